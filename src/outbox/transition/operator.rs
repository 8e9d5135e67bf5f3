//! What an operator can do to an entry.

use serde_json::Value;

use crate::error::Failure;
use crate::operation::body;
use crate::outbox::record::{LastResult, Record, State, StoredAnswer};
use crate::outbox::time::{Millis, from_time};
use crate::response::Success;
use crate::retry::classify::Verdict;
use crate::text::excerpt;

/// Something that an operator does to an entry.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// Sends a rejected entry, or one in review, again as it is. For a pending one, ends its backoff.
    ///
    /// Any doubt is kept, so a write that its key no longer guards goes straight back to review. It does not fit
    /// an entry that the server's own failure put in review, since that server may have forgotten its key.
    Requeue,
    /// Stops a pending entry: it is rejected if it did not run, and goes to review if it may have. One that
    /// has ended and only owes its hook ends without it.
    Cancel,
    /// Ends an entry's review, on your word. If that is untrue, it can cause a duplicate.
    Resolve(Resolution),
    /// Marks a rejection or a flag as dealt with, so that the entry can be pruned, and enqueueing it again does not
    /// send it.
    Dismiss,
    /// Gives a pending entry new times, in place of both that it had.
    Reschedule {
        /// It is not sent before this.
        not_before: Option<std::time::SystemTime>,
        /// It is not sent from this time on.
        expires_at: Option<std::time::SystemTime>,
    },
}

/// What a review found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Resolution {
    /// The write ran. A worker runs any hook and marks it done, with this value as its answer.
    Ran(Value),
    /// The write did not run, and is to be sent again, unless it was cancelled or has expired.
    Resend,
    /// The write did not run, and is not to be sent again. It is rejected and dismissed.
    Reject,
}

impl Action {
    /// Whether it can be done to an entry as that stands.
    pub(in crate::outbox) fn fits(&self, entry: &Record) -> bool {
        let waiting = entry.state == State::Pending && entry.worker.is_none();
        match self {
            Self::Requeue if entry.failed_midway() => false,
            Self::Requeue => {
                waiting || (matches!(entry.state, State::Rejected | State::Review) && !entry.pruned)
            }
            Self::Cancel => waiting,
            Self::Resolve(_) => entry.state == State::Review,
            Self::Dismiss => {
                (entry.state == State::Rejected && !entry.dismissed)
                    || (entry.state == State::Done && entry.flag.is_some())
            }
            Self::Reschedule { .. } => waiting && entry.ending.is_none(),
        }
    }
}

impl Record {
    /// Whether it is in review for an answer that says that the server failed, and that the dialect does not retry.
    pub(in crate::outbox) fn failed_midway(&self) -> bool {
        self.state == State::Review
            && self.verdict() == Some(Verdict::Stop(Failure::Rejected))
            && matches!(self.answer.status, Some(..300 | 500..))
    }
}

/// Returns how the entry ends, if it does.
pub(super) fn apply(entry: &mut Record, action: &Action, reason: Option<&str>, now: Millis) -> Option<State> {
    let (event, note, end) = match action {
        Action::Requeue if entry.state == State::Pending => {
            entry.strikes = 0;
            entry.wait_until(now);
            ("requeued", "requeued", None)
        }
        Action::Requeue => {
            // Sending an expired entry again is a decision that it is still wanted.
            entry.expires_at = entry.expires_at.filter(|&at| at > now);
            entry.reopen(now);
            ("requeued", "requeued", None)
        }
        Action::Cancel if let Some(end) = entry.ending => {
            entry.finish(end, now);
            ("hook_skipped", "ended without its hook", None)
        }
        Action::Cancel => {
            let end = entry.stop(LastResult::Cancelled);
            entry.log.pop();
            ("cancelled", "cancelled", Some(end))
        }
        Action::Resolve(Resolution::Ran(answer)) => {
            entry.result = Some(LastResult::Verdict(Verdict::Done(Success::Created)));
            entry.answer = StoredAnswer {
                status: Some(200),
                body: body::encode(answer).ok(),
                ..StoredAnswer::default()
            };
            ("resolved_ran", "a review found that it ran, and gave this answer", Some(State::Done))
        }
        Action::Resolve(resolution) => {
            (entry.doubt_since, entry.unanswered_at) = (None, None);
            let wanted = !matches!(entry.result, Some(LastResult::Cancelled | LastResult::Expired));
            if *resolution == Resolution::Resend && wanted {
                entry.reopen(now);
                ("resolved_resend", "a review found that it did not run", None)
            } else {
                ("resolved_reject", "a review found that it did not run", Some(State::Rejected))
            }
        }
        Action::Dismiss => {
            (entry.flag, entry.dismissed) = (None, true);
            ("dismissed", "dismissed", None)
        }
        Action::Reschedule { not_before, expires_at } => {
            (entry.not_before, entry.expires_at) = (not_before.map(from_time), expires_at.map(from_time));
            entry.wait_until(now);
            ("rescheduled", "rescheduled", None)
        }
    };
    entry.note = Some(note.into());
    entry.log.push((event, reason.map(excerpt)));
    end
}
