//! The one function that says what becomes of an entry. It is pure, and the store only saves what it returns.

mod attempt;
mod operator;

use bytes::Bytes;

pub use self::attempt::UNEXPECTED_REPLAY;
pub(super) use self::attempt::{Attempt, Sender, trouble_in};
pub use self::operator::{Action, Resolution};
use super::record::{Hooked, Lane, LastResult, Record, State, Word};
use super::time::Millis;
use crate::error::Failure;
use crate::fingerprint::Scope;
use crate::retry::classify::Verdict;

/// A failed hook is tried again after this long, and then twice as long each time, up to the second.
const HOOK_WAIT: (Millis, Millis) = (250, 300_000);
/// How soon an entry is looked at again when the one ahead of it in its group was changing.
const GROUP_WAIT: Millis = 10;
/// Two statements of one time differ by less than this, though each is measured against another clock.
const SAME_TIME: Millis = 60_000;

/// What has happened to an entry.
#[derive(Clone, Copy)]
pub(super) enum Event<'a> {
    /// It is due, and this worker could send it now.
    Due {
        worker: i64,
        sender: Sender<'a>,
        turn: Turn,
    },
    /// The attempt that it was claimed for is over.
    Attempted(Attempt<'a>),
    /// Its worker gives it back, having done nothing with it, to the place in line that it had.
    Returned {
        due_at: Millis,
    },
    /// Its worker's lease has ended.
    Abandoned,
    /// Its time has run out.
    Expired,
    /// Its request cannot be read.
    Damaged(&'a str),
    /// Its write was enqueued again.
    Repeated(&'a Repeat),
    /// This worker is about to run its hook.
    HookDue {
        worker: i64,
    },
    /// Its hook has run, or is no longer needed.
    HookRan,
    HookFailed(&'a str),
    /// An operator has acted on it, as [`Action::fits`] allows, and perhaps said why.
    Operated(&'a Action, Option<&'a str>),
}

/// Whether an entry is the first in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    First,
    /// The entry ahead of it cannot end before this one is saved, and will wake it when it does.
    Behind,
    /// The entry ahead of it is being changed, and may be ending.
    Unsure,
}

/// What a caller knew when they enqueued a write that the outbox already had.
pub(super) struct Repeat {
    pub doubt_since: Option<Millis>,
    pub scope: Scope,
    /// The doubt comes from an attempt that the caller saw, and not only from a key's stated age.
    pub attempted: bool,
    /// The provider keeps no refusal under a key.
    pub resend_if_refused: bool,
    /// The body, if the entry's own was pruned.
    pub body: Option<Bytes>,
}

/// `hooked` says which ends need a hook in the entry's queue.
pub(super) fn transition(mut entry: Record, event: Event<'_>, hooked: Hooked, now: Millis) -> Record {
    let end = match event {
        Event::Due { .. } if entry.has_expired(now) => return transition(entry, Event::Expired, hooked, now),
        Event::Due { .. } if entry.not_before > Some(now) => {
            entry.wait_until(now);
            None
        }
        Event::Due { worker, sender, turn: Turn::First } => attempt::claim(&mut entry, worker, sender, now),
        Event::Due { turn, .. } => {
            entry.due_at = (turn == Turn::Unsure).then_some(now + GROUP_WAIT);
            None
        }
        Event::Attempted(attempt) => attempt::record(&mut entry, attempt, now),
        Event::Returned { due_at } => {
            entry.wait_until(due_at);
            None
        }
        Event::Abandoned => {
            abandon(&mut entry, now);
            None
        }
        Event::Expired => Some(entry.stop(LastResult::Expired)),
        Event::Damaged(why) => {
            (entry.result, entry.note) = (Some(LastResult::Damaged), Some(why.into()));
            entry.log.push(("damaged", Some(why.into())));
            Some(State::Review)
        }
        Event::Repeated(repeat) => hear_repeat(&mut entry, repeat, now),
        Event::HookDue { worker } => {
            (entry.worker, entry.claimed_at, entry.due_at) = (Some(worker), Some(now), None);
            None
        }
        Event::HookRan => {
            entry.finish(entry.end(), now);
            None
        }
        Event::HookFailed(why) => {
            if entry.hook_failures == 0 {
                entry.log.push(("hook_failed", Some(why.into())));
            }
            entry.wait_until(now + (HOOK_WAIT.0 << entry.hook_failures.min(20)).min(HOOK_WAIT.1));
            (entry.hook_failures, entry.note) = (entry.hook_failures.saturating_add(1), Some(why.into()));
            None
        }
        Event::Operated(action, reason) => operator::apply(&mut entry, action, reason, now),
    };
    if let Some(end) = end {
        if end == State::Rejected {
            (entry.doubt_since, entry.unanswered_at) = (None, None);
        }
        // A review can be resolved before any worker has stated its hook, as just after an upgrade.
        if hooked.covers(end) || matches!(event, Event::Operated(Action::Resolve(Resolution::Ran(_)), _)) {
            entry.reopen(now);
            (entry.ending, entry.lane, entry.due_at) = (Some(end), Lane::Hook, Some(now));
        } else {
            entry.finish(end, now);
        }
        entry.dismissed = end == State::Rejected && matches!(event, Event::Operated(Action::Resolve(_), _));
    }
    entry
}

/// A claim is the record that the write may have been sent, so one that is never settled becomes doubt.
fn abandon(entry: &mut Record, now: Millis) {
    if entry.is_being_sent() {
        entry.doubt_since = entry.doubt_since.or(entry.claimed_at);
        (entry.attempts, entry.unanswered_at) = (entry.attempts.saturating_add(1), Some(now));
        entry.log.push(("abandoned", Some("its worker's lease ended, and it may have been sent".into())));
    }
    entry.wait_until(now);
}

/// Learns that the write may also have been sent outside the outbox, and sends a refused one again.
fn hear_repeat(entry: &mut Record, repeat: &Repeat, now: Millis) -> Option<State> {
    if entry.end() == State::Done {
        return None;
    }
    // An attempt that the caller saw is always news. A stated time is not, if the entry has heard it before,
    // or it would reopen what a review has settled.
    let is_earlier = |since: Millis| entry.stated_since.is_none_or(|heard| since + SAME_TIME < heard);
    let news = repeat.doubt_since.filter(|&since| repeat.attempted || is_earlier(since));
    if let Some(since) = news {
        let one_scope = entry.doubt_since.is_none() || entry.scope() == repeat.scope;
        entry.scope = if one_scope { repeat.scope } else { Scope::OTHER }.0;
        entry.doubt_since = Some(entry.doubt_since.map_or(since, |known| known.min(since)));
        entry.stated_since = Some(entry.stated_since.map_or(since, |heard| heard.min(since)));
        entry.unanswered_at = entry.unanswered_at.max(repeat.attempted.then_some(now));
    }
    if entry.end() != State::Rejected || (entry.pruned && repeat.body.is_none()) {
        return None;
    }
    let refused =
        matches!(entry.verdict(), Some(Verdict::Stop(Failure::Rejected | Failure::ConfirmationRequired)));
    // What an operator has dismissed may since have been done another way.
    if refused && repeat.resend_if_refused && !entry.dismissed {
        entry.reopen(now);
        entry.log.push(("enqueued_again", None));
        None
    } else {
        news.map(|_| State::Review)
            .inspect(|_| entry.log.push(("doubted", Some("it may have been sent elsewhere".into()))))
    }
}

impl Record {
    /// Gives up any claim, and is due `at` some time, or when it is scheduled.
    fn wait_until(&mut self, at: Millis) {
        let scheduled = self.not_before.filter(|_| self.ending.is_none());
        (self.worker, self.claimed_at, self.due_at) = (None, None, scheduled.max(Some(at)));
    }

    /// Makes it pending and due, with a place in its group.
    fn reopen(&mut self, now: Millis) {
        (self.state, self.ending, self.ended_at) = (State::Pending, None, None);
        (self.strikes, self.hook_failures, self.dismissed, self.pruned) = (0, 0, false, false);
        self.lane = if self.urgent { Lane::Urgent } else { Lane::Fresh };
        self.position = self.position.or(self.group.map(|_| self.id.0));
        self.wait_until(now);
    }

    /// Records why it will not be sent, and returns where that leaves it.
    fn stop(&mut self, why: LastResult) -> State {
        self.result = Some(why);
        self.log.push((why.word(), None));
        if self.doubt_since.is_some() { State::Review } else { State::Rejected }
    }

    fn finish(&mut self, end: State, now: Millis) {
        if self.hook_failures > 0 && self.result != Some(LastResult::Damaged) {
            self.note = None;
        }
        (self.state, self.ending, self.ended_at, self.hook_failures) = (end, None, Some(now), 0);
        (self.worker, self.claimed_at, self.due_at) = (None, None, None);
        // An entry in review keeps its group waiting, since it may yet be sent.
        self.position = self.position.or(self.group.map(|_| self.id.0)).filter(|_| end == State::Review);
        self.pruned = false;
    }
}
