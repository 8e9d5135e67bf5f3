//! The options that choose queues and entries.

use std::time::Duration;

use onceward::outbox::{EntryId, Filter, Outbox, QueueName, Search, State, Store};

use crate::Failure;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub struct Queues {
    /// Only this queue, named as `status` shows it, such as unplug/main-brand.
    #[arg(long, value_name = "NAME")]
    pub queue: Option<String>,
    /// Only this provider's queues.
    #[arg(long, value_name = "NAME")]
    pub provider: Option<String>,
    /// Only this account's queues, and its members'.
    #[arg(long, value_name = "NAME")]
    pub account: Option<String>,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only entries in this state, or of this kind.
    #[arg(long, ignore_case = true)]
    pub state: Option<Kind>,
    /// Only those that last failed with this error code, HTTP status or result.
    #[arg(long)]
    pub code: Option<String>,
    /// Only those with this tag.
    #[arg(long)]
    tag: Option<String>,
    /// Only those with this idempotency key.
    #[arg(long)]
    key: Option<String>,
    /// Only those with this reference of the application's.
    #[arg(long)]
    reference: Option<String>,
    /// Only those that keep their order in this group.
    #[arg(long)]
    group: Option<String>,
    /// Only those enqueued at least this long ago, such as 90m, 12h or 30d.
    #[arg(long, value_name = "AGE", value_parser = duration)]
    pub older_than: Option<Duration>,
    /// Only those enqueued less than this long ago.
    #[arg(long, value_name = "AGE", value_parser = duration)]
    newer_than: Option<Duration>,
    #[command(flatten)]
    pub queues: Queues,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    /// Still to be delivered.
    Pending,
    /// It ran.
    Done,
    /// It did not run.
    Rejected,
    /// It may have run.
    Review,
    /// Pending, and it has failed before.
    Failing,
    /// Pending, and it keeps failing while others succeed.
    Stuck,
    /// Pending behind another of its group.
    Blocked,
    /// It has ended, but is pending because its hook fails.
    #[value(alias = "hook_failed")]
    HookFailed,
    /// Its answer has something to look at, or its hook fails.
    Flagged,
    /// Rejected, and not yet dealt with.
    Undismissed,
    /// Its time ran out, and it is not yet dealt with.
    Expired,
    /// The provider runs it only with a confirmation.
    #[value(alias = "needs_confirmation")]
    NeedsConfirmation,
}

impl From<Kind> for Filter {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Pending => State::Pending.into(),
            Kind::Done => State::Done.into(),
            Kind::Rejected => State::Rejected.into(),
            Kind::Review => State::Review.into(),
            Kind::Failing => Self::Failing,
            Kind::Stuck => Self::Stuck,
            Kind::Blocked => Self::Blocked,
            Kind::HookFailed => Self::HookFailed,
            Kind::Flagged => Self::Flagged,
            Kind::Undismissed => Self::Undismissed,
            Kind::Expired => Self::Expired,
            Kind::NeedsConfirmation => Self::NeedsConfirmation,
        }
    }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    // Six months taken for six minutes would prune nearly everything.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M could be minutes or months; write 5min or 5months");
    }
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "give a number and a unit, as in 90s, 15m, 12h or 30d")
}

pub fn id(text: &str) -> Result<EntryId, &'static str> {
    text.trim()
        .parse::<i64>()
        .map(EntryId::from)
        .map_err(|_| "an id is a number, as `onceward list` shows it")
}

impl Queues {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Keeps those that are chosen. Finding none is an error, so that a mistyped name does not look like a healthy queue.
    pub fn among<T>(&self, mut all: Vec<T>, name_of: impl Fn(&T) -> &QueueName) -> Result<Vec<T>, Failure> {
        let fits =
            |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| wanted.trim() == name);
        all.retain(|item| {
            let name = name_of(item);
            fits(&self.provider, &name.provider)
                && fits(&self.account, &name.account)
                && fits(&self.queue, &name.to_string())
        });
        match (&self.queue, all.len()) {
            (_, 0) if !self.is_empty() => {
                Err("no queue has that name. `onceward status` lists them, as PROVIDER/ACCOUNT, and letter case matters.".into())
            }
            (Some(_), 2..) => Err("several queues have that name; add --account to tell them apart".into()),
            _ => Ok(all),
        }
    }

    pub async fn find(&self, outbox: &Outbox<impl Store>) -> Result<Vec<QueueName>, Failure> {
        self.among(outbox.queues().await?, |name| name)
    }
}

impl Filters {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub async fn search(&self, outbox: &Outbox<impl Store>) -> Result<Search, Failure> {
        type With<T> = fn(Search, T) -> Search;
        let mut search = self.state.map_or_default(Search::from);
        let mut texts: Vec<(_, With<String>)> = vec![
            (&self.code, Search::code),
            (&self.tag, Search::tag),
            (&self.key, Search::key),
            (&self.reference, Search::reference),
            (&self.group, Search::group),
        ];
        if !self.queues.is_empty() {
            match &self.queues.find(outbox).await?[..] {
                [only] => search = search.queue(only),
                _ => texts.extend([
                    (&self.queues.provider, Search::provider as With<_>),
                    (&self.queues.account, Search::account),
                ]),
            }
        }
        for (text, with) in texts {
            search = text.iter().fold(search, |search, text| with(search, text.trim().into()));
        }
        search = self.older_than.into_iter().fold(search, Search::older_than);
        Ok(self.newer_than.into_iter().fold(search, Search::newer_than))
    }
}

/// Reads entries by their ids, in the order of those.
pub async fn named(
    outbox: &Outbox<impl Store>,
    ids: &[EntryId],
) -> Result<Vec<onceward::outbox::Entry>, Failure> {
    let found = outbox.list(Search::new().ids(ids.iter().copied()), None, u32::MAX).await?;
    match ids.iter().find(|id| found.binary_search_by_key(*id, |entry| entry.id()).is_err()) {
        Some(id) => Err(format!("the outbox has no entry {id}").into()),
        None => Ok(found),
    }
}
