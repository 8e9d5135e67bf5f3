//! How queues stand.

use std::time::Duration;

use super::flow::PauseReason;
use super::record::{Hooked, State};
use super::schedule::QueueName;

/// A queue's name, its figures and what is going wrong in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Which queue it is.
    pub queue: QueueName,
    /// Its figures.
    pub summary: Summary,
    /// Why its entries have failed, the commonest cause first. Dismissed entries are left out.
    pub troubles: Vec<Trouble>,
    /// The reason that an operator gave for pausing it, while that pause lasts.
    pub pause_note: Option<String>,
}

/// A queue's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Entries still to be delivered.
    pub pending: u64,
    /// Pending entries that wait for another of their group.
    pub blocked: u64,
    /// Pending entries that keep failing while others succeed.
    pub stuck: u64,
    /// Entries that ran, flagged and pruned ones included.
    pub done: u64,
    /// Entries that have a flag.
    pub flagged: u64,
    /// Those of them that are pending because their hook fails.
    pub hook_failed: u64,
    /// Entries that did not run, dismissed and pruned ones included.
    pub rejected: u64,
    /// Rejected entries that nobody has dismissed.
    pub undismissed: u64,
    /// Entries that need review.
    pub review: u64,
    /// How long ago the oldest pending entry was enqueued.
    pub oldest_pending: Option<Duration>,
    /// For how long the oldest pending entry that has failed has been failing.
    pub failing: Option<Duration>,
    /// For how long delivery has been paused, if it is.
    pub paused: Option<Duration>,
    /// Why it is paused.
    pub pause_reason: Option<PauseReason>,
    /// For how long an entry has been waiting for a worker to send it, if one is due and the queue is not paused.
    pub overdue: Option<Duration>,
    /// For how long an entry could have been sent while no worker took any. A backlog that is moving does not count.
    pub unserved: Option<Duration>,
    /// For how long an entry has been waiting for a worker that has the queue's hook.
    pub hook_owed: Option<Duration>,
    /// The time between two requests, if the queue has a [stated rate](super::Outbox::limit_rate).
    pub stated_gap: Option<Duration>,
    /// How long ago a worker that can serve the queue was last seen, if one ever was.
    pub worker_seen: Option<Duration>,
    /// The ends that [need a hook](super::Outbox::require_hook).
    pub required_hook: Hooked,
}

impl Summary {
    /// Its counts of entries, each under the name of its field.
    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        [
            ("pending", self.pending),
            ("blocked", self.blocked),
            ("stuck", self.stuck),
            ("done", self.done),
            ("flagged", self.flagged),
            ("hook_failed", self.hook_failed),
            ("rejected", self.rejected),
            ("undismissed", self.undismissed),
            ("review", self.review),
        ]
        .into_iter()
    }

    /// Its spans of time, each under the name of its field.
    pub fn durations(&self) -> impl Iterator<Item = (&'static str, Option<Duration>)> + use<> {
        [
            ("oldest_pending", self.oldest_pending),
            ("failing", self.failing),
            ("paused", self.paused),
            ("overdue", self.overdue),
            ("unserved", self.unserved),
            ("hook_owed", self.hook_owed),
            ("stated_gap", self.stated_gap),
            ("worker_seen", self.worker_seen),
        ]
        .into_iter()
    }
}

/// Entries that have failed in the same way.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trouble {
    /// The state that they are in.
    pub state: State,
    /// Their [result](super::Entry::result).
    pub result: String,
    /// The provider's error code.
    pub code: Option<String>,
    /// The HTTP status of their last answer.
    pub status: Option<u16>,
    /// How many there are.
    pub entries: u64,
}
