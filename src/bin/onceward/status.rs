//! `onceward status`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use onceward::outbox::{Alert, Outbox, Status, Store};

use crate::describe::{self, number, span, timestamp};
use crate::select::{self, Queues};
use crate::table::{Column, table};
use crate::terminal::{Output, wrap};
use crate::{Failure, advice, json};

/// The exit status of a check that finds something. It differs from that of a check that could not be made.
const NEEDS_A_PERSON: u8 = 3;
/// Only so many queues are explained in words, and only so many errors in each.
const MOST_EXPLAINED: usize = 20;
const MOST_ERRORS: usize = 5;
/// A watch gives up on an answer after this long, and asks again.
const WATCH_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Report {
    /// The same as --queue.
    #[arg(value_name = "QUEUE", conflicts_with = "queue")]
    name: Option<String>,
    /// Refreshes until you stop it, every 2s or as often as you say.
    #[arg(long, value_name = "EVERY", num_args = 0..=1, default_missing_value = "2s", value_parser = select::duration)]
    watch: Option<Duration>,
    /// Shows only the queues that need a person, and exits with 3 if there are any.
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    /// How long trouble that may pass must last to need a person. Default: 5m.
    #[arg(long, value_name = "TIME", value_parser = select::duration)]
    grace: Option<Duration>,
    #[command(flatten)]
    queues: Queues,
}

impl Report {
    pub async fn run(mut self, outbox: &Outbox<impl Store>, output: Output) -> Result<ExitCode, Failure> {
        self.queues.queue = self.queues.queue.take().or(self.name.take());
        let (mut lines, needs_a_person) = self.read(outbox, output).await?;
        let Some(pause) = self.watch else {
            let printed = output.lines(lines);
            return if self.check && needs_a_person {
                Ok(NEEDS_A_PERSON.into())
            } else {
                Ok(printed.map(|()| ExitCode::SUCCESS)?)
            };
        };
        loop {
            if !output.json {
                if io::stdout().is_terminal() {
                    print!("\x1b[H\x1b[2J");
                }
                lines.insert(0, format!("At {}:", timestamp(SystemTime::now())));
            }
            output.lines(lines)?;
            // The database may be the very thing that is in trouble.
            lines = loop {
                tokio::time::sleep(pause).await;
                let read = tokio::time::timeout(WATCH_TIMEOUT, self.read(outbox, output)).await;
                match read.unwrap_or_else(|_| Err("the database did not answer in time".into())) {
                    Ok((lines, _)) => break lines,
                    Err(error) => crate::report(&error),
                }
            };
        }
    }

    /// The lines to print, and whether anything needs a person.
    async fn read(
        &self,
        outbox: &Outbox<impl Store>,
        output: Output,
    ) -> Result<(Vec<String>, bool), Failure> {
        let grace = self.grace.unwrap_or(Alert::GRACE);
        let all = self.queues.among(outbox.status().await?, |status| &status.queue)?;
        let (alerting, calm): (Vec<_>, Vec<_>) =
            all.iter().partition(|status| !status.alerts(grace).is_empty());
        let shown = if self.check { alerting.clone() } else { all.iter().collect() };
        if output.json {
            let records = shown.iter().map(|status| json::status(status, grace).to_string());
            return Ok((records.collect(), !alerting.is_empty()));
        }

        let mut lines = if shown.is_empty() { Vec::new() } else { figures(&shown, grace) };
        let eventful = alerting.iter().chain(calm.iter().filter(|_| !self.check));
        let mut explained = eventful
            .map(|status| (status, details(status, grace, MOST_ERRORS)))
            .filter(|(_, lines)| !lines.is_empty());
        for (status, details) in explained.by_ref().take(MOST_EXPLAINED) {
            lines.extend([vec![String::new()], wrap("", &status.queue.to_string()), details].concat());
        }
        lines.extend((!lines.is_empty()).then(String::new));
        if explained.next().is_some() {
            lines.push("More queues have trouble. To have one explained, run `onceward show QUEUE`.".into());
        }
        lines.push(match (alerting.len(), all.len()) {
            (_, 0) => "Nothing has been enqueued yet.".into(),
            (0, _) => "Nothing needs a person.".into(),
            (count, of) => {
                format!("A person is needed in {} of {}.", number(count as u64), describe::queues(of))
            }
        });
        Ok((lines, !alerting.is_empty()))
    }
}

pub fn figures(all: &[&Status], grace: Duration) -> Vec<String> {
    use Column::{Figure, Text};
    let counts = ["PENDING", "REVIEW", "REJECTED", "DONE", "OLDEST", "WORKER"].map(Figure);
    let columns: Vec<_> = [Text("QUEUE")].into_iter().chain(counts).chain([Text("ALERTS")]).collect();
    let row = |status: &&Status| {
        let summary = &status.summary;
        let counts = [summary.pending, summary.review, summary.rejected, summary.done].map(number);
        let oldest = summary.oldest_pending.map_or("-".into(), span);
        let worker = summary.worker_seen.map_or("not seen".into(), |age| format!("{} ago", span(age)));
        let alerts = status.alerts(grace).into_iter().map(Alert::name).collect::<Vec<_>>().join(" ");
        [status.queue.to_string()].into_iter().chain(counts).chain([oldest, worker, alerts]).collect()
    };
    table(&columns, all.iter().map(row))
}

/// What is wrong in a queue, what to do about it, and its commonest errors.
pub fn details(status: &Status, grace: Duration, most_errors: usize) -> Vec<String> {
    let (mut lines, summary, alerts) = (Vec::new(), &status.summary, status.alerts(grace));
    // A pause is always explained, and so is a worker's absence once it is past a hiccup.
    let unserved = (summary.unserved > Some(Duration::from_secs(30))).then_some(Alert::NoWorker);
    let early = [summary.pause_reason.map(Alert::Paused), unserved];
    for alert in Alert::ALL.iter().filter(|alert| alerts.contains(alert) || early.contains(&Some(**alert))) {
        lines.extend(advice::for_alert(*alert, status).lines(&label(alert.name())));
    }
    if summary.blocked > 0 {
        lines.extend(wrap(
            &label("blocked"),
            &format!("{} behind another of the same group.", describe::entries(summary.blocked)),
        ));
    }
    if let Some(gap) = summary.stated_gap {
        lines.extend(wrap(&label("rate"), &format!("Limited to {}.", describe::rate(gap))));
    }
    let errors = status.troubles.iter().take(most_errors).map(describe::trouble);
    let others =
        status.troubles.len().checked_sub(most_errors + 1).map(|more| format!("and {} more", more + 1));
    for (at, error) in errors.chain(others).enumerate() {
        lines.extend(wrap(&label(if at == 0 { "errors" } else { "" }), &error));
    }
    lines
}

pub fn label(name: &str) -> String {
    format!("  {name:<16}")
}
