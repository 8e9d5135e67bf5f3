//! `onceward requeue`, `cancel`, `dismiss` and `resolve`.

use std::collections::BTreeMap;

use onceward::outbox::{Action, Entry, EntryId, Outbox, Resolution, State, Store};
use serde_json::{Value, json};

use crate::describe::{self, entries, entry_table, failed_midway, number};
use crate::list::PAGE;
use crate::select::{self, Filters, Kind};
use crate::terminal::{Output, Progress, confirm, explain, tell};
use crate::{Consent, Failure};

/// A preview lists so many of the entries that filters find.
pub const SAMPLE: usize = 10;

#[derive(clap::Args)]
pub struct Change {
    /// The entries, by id. Or use filters, or --all.
    #[arg(value_name = "ID", value_parser = select::id, value_delimiter = ',')]
    ids: Vec<EntryId>,
    /// Every entry that allows it.
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("finding").required(true))]
pub struct Resolve {
    /// The entries, by id. It takes no filters, since each must have been looked up.
    #[arg(value_name = "ID", required = true, value_parser = select::id, value_delimiter = ',')]
    ids: Vec<EntryId>,
    /// The provider's records show the write. It becomes done.
    #[arg(long, group = "finding")]
    ran: bool,
    /// With --ran, the answer that the application reads as the outcome. Default: {}.
    #[arg(long, value_name = "JSON", conflicts_with = "did_not_run", value_parser = answer)]
    answer: Option<Value>,
    /// You are sure that it did not run. It is sent again, so if you are wrong it runs twice.
    #[arg(long, group = "finding")]
    did_not_run: bool,
    /// With --did-not-run, rejects it and sends nothing.
    #[arg(long, conflicts_with = "ran")]
    reject: bool,
    #[command(flatten)]
    consent: Consent,
}

fn answer(text: &str) -> Result<Value, String> {
    serde_json::from_str(text)
        .map_err(|_| r#"give the provider's record as JSON, such as '{"id": "pay_1"}'"#.into())
}

impl Change {
    pub async fn run(
        self,
        outbox: &Outbox<impl Store>,
        action: Action,
        output: Output,
    ) -> Result<(), Failure> {
        let run = Run::new(outbox, action, &self.consent, output);
        match (self.ids.is_empty(), self.filters.is_empty()) {
            (true, true) if !self.all => Err("name the entries by id or with filters, or pass --all".into()),
            (true, _) => run.on_found(&self.filters).await,
            (false, true) => run.on_named(&self.ids).await,
            (false, false) => Err("give ids or filters, and not both".into()),
        }
    }
}

impl Resolve {
    pub async fn run(self, outbox: &Outbox<impl Store>, output: Output) -> Result<(), Failure> {
        let resolution = match (self.ran, self.reject) {
            _ if self.answer.is_some() && self.ids.len() > 1 => {
                return Err("an answer belongs to one entry; give one id".into());
            }
            (true, _) => Resolution::Ran(self.answer.unwrap_or(json!({}))),
            (_, true) => Resolution::Reject,
            _ => Resolution::Resend,
        };
        Run::new(outbox, Action::Resolve(resolution), &self.consent, output).on_named(&self.ids).await
    }
}

/// One action on its way through the entries.
struct Run<'a, DB: Store> {
    outbox: &'a Outbox<DB>,
    action: Action,
    consent: &'a Consent,
    output: Output,
    /// How many entries it has left in each state.
    changed: BTreeMap<String, u64>,
}

impl<'a, DB: Store> Run<'a, DB> {
    fn new(outbox: &'a Outbox<DB>, action: Action, consent: &'a Consent, output: Output) -> Self {
        Self { outbox, action, consent, output, changed: BTreeMap::new() }
    }

    /// Changes nothing unless every one of them allows it.
    async fn on_named(mut self, ids: &[EntryId]) -> Result<(), Failure> {
        let named = select::named(self.outbox, ids).await?;
        if let Some((entry, why)) = named.iter().find_map(|entry| Some((entry, self.refusal(entry)?))) {
            let (id, done) = (entry.id(), self.words().1.to_lowercase());
            return Err(format!(
                "entry {id} cannot be {done}, as it is {why}.\nNothing was changed. See `onceward show {id}`."
            )
            .into());
        }
        self.ask(&named, named.len())?;
        self.apply(&named).await?;
        match self.finish(named.len())? {
            0 => Ok(()),
            _ => Err("not every entry was changed; look at them again with `onceward show`".into()),
        }
    }

    /// Finds them all first, so that nothing is changed that the person was not told of.
    async fn on_found(mut self, filters: &Filters) -> Result<(), Failure> {
        let search = filters.search(self.outbox).await?;
        let (mut ids, mut sample, mut left_out) = (Vec::new(), Vec::new(), BTreeMap::<_, u64>::new());
        let (mut last, mut progress) = (None, Progress::start());
        loop {
            let mut page = self.outbox.list(search.clone(), last.as_ref(), PAGE).await?;
            for entry in &page {
                match self.objection(entry, filters) {
                    Some(why) => *left_out.entry(why).or_default() += 1,
                    None => {
                        ids.push(entry.id());
                        sample.extend((sample.len() < SAMPLE).then(|| entry.clone()));
                    }
                }
            }
            if page.len() < PAGE as usize {
                break;
            }
            last = page.pop();
            progress.update(&format!(
                "Found {} so far, up to id {}",
                entries(ids.len() as u64),
                last.as_ref().map_or_default(Entry::id)
            ));
        }
        drop(progress);
        left_out.iter().for_each(|(why, count)| explain(&format!("Leaving out {}: {why}.", entries(*count))));
        if !ids.is_empty() {
            self.ask(&sample, ids.len())?;
        }

        let mut progress = Progress::start();
        for (page, at) in ids.chunks(PAGE as usize).zip((0..).step_by(PAGE as usize)) {
            progress.update(&format!("{} {} of {}", self.words().1, number(at), entries(ids.len() as u64)));
            let mut current = self.outbox.list(search.clone().ids(page.iter().copied()), None, PAGE).await?;
            current.retain(|entry| self.objection(entry, filters).is_none());
            self.apply(&current).await?;
        }
        drop(progress);
        self.finish(ids.len()).map(drop)
    }

    /// Why the action cannot be done to an entry, if it cannot.
    fn refusal(&self, entry: &Entry) -> Option<&'static str> {
        if self.action == Action::Requeue && failed_midway(entry) {
            return Some("in review, and the provider may have forgotten its key");
        }
        // Whether the worker that has it is still alive shows only when the action is applied.
        let may_be_free =
            entry.state() == State::Pending && matches!(self.action, Action::Requeue | Action::Cancel);
        (!may_be_free && !entry.allows(&self.action)).then(|| match (entry.state(), &self.action) {
            (_, Action::Resolve(_)) => "not in review",
            (State::Review, _) => "in review, which `onceward resolve` ends",
            (State::Pending, _) => "still pending",
            (State::Done, Action::Dismiss) => "done, with no flag",
            (State::Done, _) => "done",
            (State::Rejected, Action::Cancel) => "already rejected",
            (State::Rejected, Action::Dismiss) => "already dismissed",
            (State::Rejected, _) => "pruned",
        })
    }

    /// Why a filter passes over an entry. A broad one must not undo what someone decided about a single write, which
    /// may since have been made another way.
    fn objection(&self, entry: &Entry, filters: &Filters) -> Option<&'static str> {
        let asks_for =
            |code: &str| filters.code.as_ref().is_some_and(|asked| asked.trim().eq_ignore_ascii_case(code));
        let has_ended = entry.state() != State::Pending;
        self.refusal(entry).or(match self.action {
            Action::Requeue if entry.is_dismissed() => Some("dismissed, and so requeued only by id"),
            Action::Requeue if has_ended && entry.result() == Some("cancelled") && !asks_for("cancelled") => {
                Some("cancelled, and so requeued only by id or with --code cancelled")
            }
            Action::Requeue
                if has_ended
                    && entry.is_expired()
                    && filters.state != Some(Kind::Expired)
                    && !asks_for("expired") =>
            {
                Some("expired, and so requeued only by id or with --state expired")
            }
            Action::Cancel if entry.awaits_hook().is_some() && filters.state != Some(Kind::HookFailed) => {
                Some("ended but for the hook, which is skipped only by id or with --state hook-failed")
            }
            _ => None,
        })
    }

    /// The action's verb, its past, and what comes of it.
    fn words(&self) -> (&'static str, &'static str, &'static str) {
        match &self.action {
            Action::Requeue => (
                "Requeue",
                "Requeued",
                "Each is sent again with its own key and body. One that could run twice goes back to review, and one that has ended only has its hook tried again.",
            ),
            Action::Cancel => (
                "Cancel",
                "Cancelled",
                "Each is rejected, or goes to review if it may have run. One that only awaits its hook ends without it.",
            ),
            Action::Resolve(Resolution::Ran(_)) => (
                "Resolve",
                "Resolved",
                "You state that each ran. It is never sent again, and a worker marks it done.",
            ),
            Action::Resolve(Resolution::Resend) => (
                "Resolve",
                "Resolved",
                "You state that none of them ran. Each is sent again, unless it was cancelled or has expired. If one did run, IT WILL RUN TWICE.",
            ),
            Action::Resolve(_) => (
                "Resolve",
                "Resolved",
                "You state that none of them ran. Each is rejected. If one did run, the application will not know, and may make it again.",
            ),
            _ => ("Dismiss", "Dismissed", "Each stops raising an alert, and can be pruned. Nothing is sent."),
        }
    }

    fn ask(&self, sample: &[Entry], count: usize) -> Result<(), Failure> {
        if self.consent.yes {
            return Ok(());
        }
        let (verb, _, effect) = self.words();
        preview(sample, count as u64, effect);
        if let Action::Resolve(Resolution::Ran(answer)) = &self.action {
            explain(&format!(
                "The application will read {answer} as the provider's answer, which cannot be changed later. --answer sets it."
            ));
        }
        confirm(&format!("{verb} {}?", entries(count as u64)))
    }

    async fn apply(&mut self, entries: &[Entry]) -> Result<(), Failure> {
        let changed = self.outbox.apply(entries, &self.action, self.consent.reason.as_deref()).await;
        let changed = changed.map_err(|error| {
            format!("{error}\nSome entries may have been changed. It is safe to run this again.")
        })?;
        changed.iter().for_each(|(_, state)| *self.changed.entry(state.to_string()).or_default() += 1);
        if self.output.json {
            let action = self.words().1.to_lowercase();
            let record = |(id, state): &(EntryId, State)| json!({ "id": i64::from(*id), "action": action, "state": state.to_string() });
            self.output.records(changed.iter().map(record))?;
        }
        Ok(())
    }

    /// Reports, and returns how many of the `planned` entries it did not change.
    fn finish(&self, planned: usize) -> Result<u64, Failure> {
        let total = self.changed.values().sum();
        let states: Vec<_> =
            self.changed.iter().map(|(state, count)| format!("{} {state}", number(*count))).collect();
        let sentence = match total {
            0 => "Nothing was changed.".to_owned(),
            _ => format!("{} {}: {}.", self.words().1, entries(total), states.join(", ")),
        };
        self.output.result(&sentence, [])?;
        if total > 0 && matches!(self.action, Action::Resolve(Resolution::Ran(_))) {
            explain("Each is listed as pending until a worker has marked it done. It is not sent again.");
        }
        let missed = planned as u64 - total;
        if missed > 0 {
            explain(&format!(
                "Left out {} that changed meanwhile, or that a worker has just now.",
                describe::entries(missed)
            ));
        }
        Ok(missed)
    }
}

/// Shows the first of so many entries, and what would become of them.
pub fn preview(sample: &[Entry], count: u64, effect: &str) {
    entry_table(sample).iter().for_each(tell);
    if count > sample.len() as u64 {
        tell(format!("… and {} more.", number(count - sample.len() as u64)));
    }
    tell("");
    explain(effect);
}
