//! `onceward pause`, `resume`, `rate` and `hook`, which change whole queues.

use std::time::Duration;

use onceward::outbox::{self, Alert, Hooked, Outbox, PauseReason, QueueName, Store};
use serde_json::json;

use crate::change::SAMPLE;
use crate::describe::{self, number};
use crate::select::{self, Queues};
use crate::terminal::{Output, Progress, confirm, explain, tell};
use crate::{Consent, Failure, json, status};

#[derive(clap::Args)]
pub struct Control {
    /// The same as --queue.
    #[arg(value_name = "QUEUE", conflicts_with_all = ["queue", "all"])]
    name: Option<String>,
    /// Every queue that the outbox has now.
    #[arg(long, conflicts_with_all = ["queue", "provider", "account"])]
    all: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    queues: Queues,
}

#[derive(clap::Args)]
pub struct Rate {
    /// So many requests in a span of time, such as 10/s, 600/min or 50/10s, or `none`.
    #[arg(value_parser = rate)]
    rate: Setting,
    #[command(flatten)]
    control: Control,
}

#[derive(clap::Args)]
#[command(mut_arg("all", |all| all.help("Every queue, and those still to come")))]
pub struct Hook {
    /// `never`; `done`, as for Worker::on_done; or `always`, as for Worker::on_end.
    #[arg(value_parser = ends)]
    ends: Hooked,
    #[command(flatten)]
    control: Control,
}

#[derive(Clone, Copy)]
pub enum Setting {
    Pause,
    Resume,
    Rate(Option<(u32, Duration)>),
    Hook(Hooked),
}

fn rate(text: &str) -> Result<Setting, &'static str> {
    let stated = || {
        let (requests, span) = text.split_once('/')?;
        let span = select::duration(span).or_else(|_| select::duration(&format!("1{span}"))).ok()?;
        Some((requests.trim().parse().ok().filter(|&requests| requests > 0)?, span))
    };
    match stated() {
        None if !text.eq_ignore_ascii_case("none") => {
            Err("give a rate such as 10/s, 600/min or 50/10s, or `none`")
        }
        rate => Ok(Setting::Rate(rate)),
    }
}

fn ends(text: &str) -> Result<Hooked, &'static str> {
    let all = [Hooked::Never, Hooked::Done, Hooked::Always];
    all.into_iter()
        .find(|ends| describe::hook(*ends).eq_ignore_ascii_case(text))
        .ok_or("give never, done or always")
}

impl Rate {
    pub async fn run(self, outbox: &Outbox<impl Store>, output: Output) -> Result<(), Failure> {
        self.control.run(outbox, self.rate, output).await
    }
}

impl Hook {
    pub async fn run(self, outbox: &Outbox<impl Store>, output: Output) -> Result<(), Failure> {
        self.control.run(outbox, Setting::Hook(self.ends), output).await
    }
}

impl Control {
    pub async fn run(
        mut self,
        outbox: &Outbox<impl Store>,
        setting: Setting,
        output: Output,
    ) -> Result<(), Failure> {
        self.queues.queue = self.queues.queue.take().or(self.name.take());
        if self.queues.is_empty() && !self.all {
            return Err("name the queues with --queue, --provider or --account, or pass --all".into());
        }
        let chosen = self.queues.among(outbox.status().await?, |status| &status.queue)?;
        let (action, done, effect) = setting.words();
        if !self.consent.yes {
            status::figures(&chosen.iter().take(SAMPLE).collect::<Vec<_>>(), Alert::GRACE)
                .iter()
                .for_each(tell);
            if chosen.len() > SAMPLE {
                tell(format!("… and {} more.", number((chosen.len() - SAMPLE) as u64)));
            }
            tell("");
            explain(&effect);
            confirm(&format!("Change {}?", describe::queues(chosen.len())))?;
        }

        if let (Setting::Hook(ends), true) = (setting, self.all) {
            outbox.require_hook(None, ends).await?;
        }
        let mut progress = Progress::start();
        for (status, at) in chosen.iter().zip(0..) {
            progress.update(&format!("{done} {} of {}", number(at), describe::queues(chosen.len())));
            self.apply(outbox, &status.queue, setting).await?;
        }
        drop(progress);
        let records = chosen.iter().map(|status| json::of_queue(&status.queue, json!({ "action": action })));
        output.result(&format!("{done} {}.", describe::queues(chosen.len())), records)?;

        let is_probed = |reason| reason != PauseReason::Operator;
        if matches!(setting, Setting::Resume)
            && chosen.iter().any(|status| status.summary.pause_reason.is_some_and(is_probed))
        {
            explain("A queue that failures paused stays so until a try succeeds. See `onceward status`.");
        }
        Ok(())
    }

    async fn apply(
        &self,
        outbox: &Outbox<impl Store>,
        queue: &QueueName,
        setting: Setting,
    ) -> Result<(), outbox::Error> {
        let reason = self.consent.reason.as_deref();
        match setting {
            Setting::Pause => outbox.pause(queue, reason).await,
            Setting::Resume => outbox.resume(queue, reason).await,
            Setting::Rate(rate) => {
                outbox.limit_rate(queue, rate).await?;
                if reason.is_some() { outbox.log(queue, "reason", reason).await } else { Ok(()) }
            }
            Setting::Hook(ends) => {
                if !self.all {
                    outbox.require_hook(Some(queue), ends).await?;
                }
                let detail = format!(
                    "{}{}",
                    describe::hook(ends),
                    reason.map_or_default(|reason| format!("; {reason}"))
                );
                outbox.log(queue, "hook_set", Some(&detail)).await
            }
        }
    }
}

impl Setting {
    /// Its name in a record, what was done, and what comes of it.
    fn words(self) -> (&'static str, &'static str, String) {
        let hook = |effect: &str| ("hook_set", "Set the required hook of", effect.into());
        match self {
            Self::Pause => ("paused", "Paused", "Nothing is sent until `onceward resume`. Attempts under way finish, enqueueing goes on, and entries can still expire.".into()),
            Self::Resume => ("resumed", "Resumed", "Sending goes on. A queue that failures paused is tried again within a second.".into()),
            Self::Rate(None) => ("rate_set", "Lifted the rate of", "Workers send as fast as the provider lets them.".into()),
            Self::Rate(Some((requests, span))) => {
                let span = humantime::format_duration(span);
                ("rate_set", "Set the rate of", format!("In each queue, all workers together send at most {requests} in {span}, evenly spaced."))
            }
            Self::Hook(Hooked::Never) => hook("Any worker may end entries, those that now await a hook included, and the application is not told. A worker that starts with a hook requires it again."),
            Self::Hook(Hooked::Done) => hook("An entry that ran stays pending until a worker has run its hook."),
            Self::Hook(Hooked::Always) => hook("However an entry ends, it stays pending until a worker has run its hook."),
        }
    }
}
