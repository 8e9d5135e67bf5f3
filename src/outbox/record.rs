//! The part of an entry that changes, as a plain value.

use std::fmt;

use bytes::Bytes;

use super::time::Millis;
use crate::error::Failure;
use crate::fingerprint::Scope;
use crate::problem::Cause;
use crate::response::Success;
use crate::retry::classify::Verdict;

/// An entry that has failed this often while others succeeded is stuck.
pub(super) const STUCK: u32 = 5;

/// An entry's number, which is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId(pub(super) i64);

impl From<i64> for EntryId {
    fn from(number: i64) -> Self {
        Self(number)
    }
}

impl From<EntryId> for i64 {
    fn from(id: EntryId) -> Self {
        id.0
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A value that is stored as a word. These words never change.
pub(super) trait Word: Copy + PartialEq + 'static {
    const WORDS: &[(&str, Self)];

    fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, value)| *value == self).map_or("", |(word, _)| word)
    }

    fn from_word(word: &str) -> Option<Self> {
        Self::WORDS.iter().find(|(listed, _)| *listed == word).map(|(_, value)| *value)
    }
}

/// Where an entry stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// A worker will send it, is sending it, or has yet to run its hook.
    #[default]
    Pending,
    /// It ran, once. See whether it has a [flag](super::Entry::flag).
    Done,
    /// It did not run: it was refused or cancelled, or it expired.
    Rejected,
    /// It may have run, and is not resent until someone finds out.
    Review,
}

impl Word for State {
    const WORDS: &[(&str, Self)] = &[
        ("pending", Self::Pending),
        ("done", Self::Done),
        ("rejected", Self::Rejected),
        ("review", Self::Review),
    ];
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.word())
    }
}

/// A queue's entries wait in separate lines, so that no kind can crowd out another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Urgent,
    #[default]
    Fresh,
    /// Its last attempt failed.
    Retry,
    /// It has ended, and only its hook is owed.
    Hook,
}

impl Word for Lane {
    const WORDS: &[(&str, Self)] =
        &[("urgent", Self::Urgent), ("fresh", Self::Fresh), ("retry", Self::Retry), ("hook", Self::Hook)];
}

/// The ends for which a queue's entries need a hook to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hooked {
    /// None.
    #[default]
    Never,
    /// Only `done`, as for [`on_done`](super::Worker::on_done).
    Done,
    /// Every end, as for [`on_end`](super::Worker::on_end).
    Always,
}

impl Word for Hooked {
    const WORDS: &[(&str, Self)] = &[("never", Self::Never), ("done", Self::Done), ("always", Self::Always)];
}

impl Hooked {
    pub(super) fn covers(self, end: State) -> bool {
        self == Self::Always || (self == Self::Done && end == State::Done)
    }
}

/// The last thing that became of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LastResult {
    Verdict(Verdict),
    Cancelled,
    Expired,
    Damaged,
}

impl Word for LastResult {
    const WORDS: &[(&str, Self)] = &[
        ("created", Self::Verdict(Verdict::Done(Success::Created))),
        ("replayed", Self::Verdict(Verdict::Done(Success::Replayed))),
        ("already_exists", Self::Verdict(Verdict::Done(Success::AlreadyExists))),
        ("connect", Self::Verdict(Verdict::Retry(Cause::Connect))),
        ("not_sent", Self::Verdict(Verdict::Retry(Cause::NotSent))),
        ("credential", Self::Verdict(Verdict::Retry(Cause::Credential))),
        ("timeout", Self::Verdict(Verdict::Retry(Cause::Timeout))),
        ("dropped", Self::Verdict(Verdict::Retry(Cause::Dropped))),
        ("throttled", Self::Verdict(Verdict::Retry(Cause::Throttled))),
        ("unavailable", Self::Verdict(Verdict::Retry(Cause::Unavailable))),
        ("in_progress", Self::Verdict(Verdict::Retry(Cause::InProgress))),
        ("held", Self::Verdict(Verdict::Retry(Cause::Held))),
        ("rejected", Self::Verdict(Verdict::Stop(Failure::Rejected))),
        ("key_reused", Self::Verdict(Verdict::Stop(Failure::KeyReused))),
        ("confirmation_required", Self::Verdict(Verdict::Stop(Failure::ConfirmationRequired))),
        ("exhausted", Self::Verdict(Verdict::Stop(Failure::Exhausted))),
        ("unreadable", Self::Verdict(Verdict::Stop(Failure::Unreadable))),
        ("key_expired", Self::Verdict(Verdict::Stop(Failure::KeyExpired))),
        ("wrong_scope", Self::Verdict(Verdict::Stop(Failure::WrongScope))),
        ("unrepeatable", Self::Verdict(Verdict::Stop(Failure::Unrepeatable))),
        ("cancelled", Self::Cancelled),
        ("expired", Self::Expired),
        ("damaged", Self::Damaged),
    ];
}

/// A row of `onceward_entries`, where each column is explained.
#[derive(Clone, Default)]
pub(super) struct Record {
    pub id: EntryId,
    pub queue: i64,
    pub version: i64,
    pub state: State,
    pub ending: Option<State>,
    pub ended_at: Option<Millis>,

    pub lane: Lane,
    pub due_at: Option<Millis>,
    pub urgent: bool,
    pub not_before: Option<Millis>,
    pub expires_at: Option<Millis>,
    pub group: Option<i64>,
    pub position: Option<i64>,
    pub worker: Option<i64>,
    pub claimed_at: Option<Millis>,

    pub attempts: u32,
    pub attempted_at: Option<Millis>,
    pub strikes: u32,
    pub hook_failures: u32,
    pub doubt_since: Option<Millis>,
    pub unanswered_at: Option<Millis>,
    pub stated_since: Option<Millis>,
    pub scope: u64,

    pub result: Option<LastResult>,
    pub answer: StoredAnswer,
    pub flag: Option<String>,
    pub note: Option<String>,
    pub dismissed: bool,
    pub pruned: bool,

    /// Lines for its history, which are saved with it and not read back.
    pub log: Vec<(&'static str, Option<String>)>,
}

/// The last attempt's answer. If none came, `message` alone says why.
#[derive(Clone, Default)]
pub(super) struct StoredAnswer {
    pub status: Option<u16>,
    pub code: Option<String>,
    pub message: Option<String>,
    pub request_id: Option<String>,
    pub headers: Option<Bytes>,
    pub body: Option<Bytes>,
}

impl Record {
    pub fn scope(&self) -> Scope {
        Scope(self.scope)
    }

    /// The state that it is in, or will be in once its hook has run.
    pub fn end(&self) -> State {
        self.ending.unwrap_or(self.state)
    }

    /// Whether a worker has claimed it to send it, and so may be doing that now.
    pub fn is_being_sent(&self) -> bool {
        self.worker.is_some() && self.ending.is_none()
    }

    pub fn has_expired(&self, now: Millis) -> bool {
        self.expires_at.is_some_and(|at| now >= at)
    }

    pub fn verdict(&self) -> Option<Verdict> {
        if let Some(LastResult::Verdict(verdict)) = self.result { Some(verdict) } else { None }
    }
}
