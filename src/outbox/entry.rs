//! An entry, as its users see it.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::error::Error;
use super::record::{EntryId, LastResult, Record, STUCK, State, Word};
use super::schedule::QueueName;
use super::time::{Millis, to_time};
use super::transition::Action;
use crate::advice::{Advice, Effect, NextStep};
use crate::answer::{Answer, Envelope};
use crate::client::Client;
use crate::dialect::when::Reply;
use crate::error::Failure;
use crate::invalid::BoxError;
use crate::key::IdempotencyKey;
use crate::operation::Operation;
use crate::outcome::FromAnswer;
use crate::problem::Details;
use crate::response::{Receipt, Success};
use crate::retry::classify::Verdict;

/// The flag on an entry that has ended, but stays pending because its hook failed. Its [note](Entry::note) says why.
pub const HOOK_FAILED: &str = "hook_failed";

/// A write in the outbox, as it stood when it was read.
#[derive(Clone)]
pub struct Entry {
    pub(super) record: Record,
    pub(super) operation: Operation,
    pub(super) queue: Arc<QueueName>,
    /// Its queue's, unless it was read from the outbox as a whole.
    pub(super) client: Option<Client>,
    pub(super) labels: Labels,
    pub(super) waits_for: Option<EntryId>,
}

/// What was stored with a write, for people and for the application.
#[derive(Clone, Default)]
pub(super) struct Labels {
    pub enqueued_at: Millis,
    pub reference: Option<String>,
    pub tags: Vec<String>,
    pub group: Option<String>,
}

impl Entry {
    /// The entry's number.
    pub fn id(&self) -> EntryId {
        self.record.id
    }

    /// The queue that it is in.
    pub fn queue(&self) -> &QueueName {
        &self.queue
    }

    /// Where it stands.
    pub fn state(&self) -> State {
        self.record.state
    }

    /// The state that it will take once its hook has run, if that is all that it is pending for.
    pub fn awaits_hook(&self) -> Option<State> {
        self.record.ending
    }

    /// The request. Its body is empty once the entry is pruned.
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    /// The request's key.
    pub fn key(&self) -> Option<&IdempotencyKey> {
        self.operation.key()
    }

    /// Your own [reference](super::NewEntry::reference).
    pub fn reference(&self) -> Option<&str> {
        self.labels.reference.as_deref()
    }

    /// Your own [tags](super::NewEntry::tag).
    pub fn tags(&self) -> &[String] {
        &self.labels.tags
    }

    /// The group in which it keeps its order: the one that you named, or the resource that it writes to.
    pub fn group(&self) -> Option<&str> {
        self.labels.group.as_deref()
    }

    /// The first unfinished entry of its group, if it has to wait for that.
    pub fn waits_for(&self) -> Option<EntryId> {
        self.waits_for
    }

    /// Why a person should look at it, such as [`HOOK_FAILED`] or a flag that its endpoint raised.
    pub fn flag(&self) -> Option<&str> {
        if self.record.hook_failures > 0 { Some(HOOK_FAILED) } else { self.record.flag.as_deref() }
    }

    /// What an operator last did to it, why its hook last failed, or how it is damaged.
    pub fn note(&self) -> Option<&str> {
        self.record.note.as_deref()
    }

    /// The last thing that became of it, in a word: a success such as `created`, the [name](crate::Error::name) of an
    /// error or of its [cause](crate::Cause::name), `cancelled`, `expired` or `damaged`.
    pub fn result(&self) -> Option<&'static str> {
        self.record.result.map(Word::word)
    }

    /// The status and body of its last answer, if one came.
    pub fn last_answer(&self) -> Option<(StatusCode, &[u8])> {
        let answer = &self.record.answer;
        Some((StatusCode::from_u16(answer.status?).ok()?, answer.body.as_deref().unwrap_or_default()))
    }

    /// The provider's id for its last answered request.
    pub fn request_id(&self) -> Option<&str> {
        self.record.answer.request_id.as_deref()
    }

    /// Whether it is sent before the others of its queue.
    pub fn is_urgent(&self) -> bool {
        self.record.urgent
    }

    /// Whether it keeps failing while others succeed, and so is tried only rarely.
    pub fn is_stuck(&self) -> bool {
        self.record.end() == State::Pending && self.record.strikes >= STUCK
    }

    /// Whether it ended because its time ran out. It is rejected if it did not run, and in review if it may have.
    pub fn is_expired(&self) -> bool {
        self.record.end() != State::Pending && self.record.result == Some(LastResult::Expired)
    }

    /// Whether someone has marked its rejection or its flag as dealt with.
    pub fn is_dismissed(&self) -> bool {
        self.record.dismissed
    }

    /// Whether its body, its answer and its history have been [pruned](super::Outbox::prune).
    pub fn is_pruned(&self) -> bool {
        self.record.pruned
    }

    /// Whether an action can be [applied](super::Outbox::apply) to it as it stands.
    pub fn allows(&self, action: &Action) -> bool {
        action.fits(&self.record)
    }

    /// When the first attempt that may have run began: where a review should start looking.
    pub fn in_doubt_since(&self) -> Option<SystemTime> {
        self.operation.history().get().doubt_since().filter(|_| self.record.end() != State::Done)
    }

    /// When it was enqueued, on the database's clock.
    pub fn enqueued_at(&self) -> SystemTime {
        to_time(self.labels.enqueued_at)
    }

    /// When a worker may next take it. `None` if it has ended, is blocked, or is with a worker now.
    pub fn due_at(&self) -> Option<SystemTime> {
        self.record.due_at.max(self.record.due_at.and(self.record.not_before)).map(to_time)
    }

    /// The time before which it is not sent.
    pub fn not_before(&self) -> Option<SystemTime> {
        self.record.not_before.map(to_time)
    }

    /// The time from which it is not sent.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.record.expires_at.map(to_time)
    }

    /// The typed outcome of an entry that is done.
    ///
    /// # Errors
    ///
    /// If it is not done: [`Error::Rejected`] or [`Error::NeedsReview`] with the reason, [`Error::Cancelled`],
    /// [`Error::Expired`] or [`Error::Damaged`], and [`Error::WrongState`] while it is pending. If it is done but has
    /// no answer of this type, [`Error::Pruned`] or [`Error::Unreadable`].
    pub fn outcome<O: FromAnswer>(&self) -> Result<O, Error> {
        self.outcome_as(self.state())
    }

    pub(super) fn outcome_as<O: FromAnswer>(&self, state: State) -> Result<O, Error> {
        let id = self.id();
        match (state, self.record.result) {
            (State::Pending, _) => Err(Error::WrongState(id, state)),
            (State::Done, _) if self.record.pruned => Err(Error::Pruned(id)),
            (State::Done, _) if let Some(receipt) = self.receipt() => {
                O::from_receipt(receipt).map_err(Error::Unreadable)
            }
            (_, Some(LastResult::Cancelled)) => Err(Error::Cancelled(id)),
            (_, Some(LastResult::Expired)) => Err(Error::Expired(id, effect_in(state))),
            (State::Rejected, _) if let Some(error) = self.error() => Err(Error::Rejected(error)),
            (State::Review, _) if let Some(error) = self.error() => Err(Error::NeedsReview(error)),
            _ => Err(Error::Damaged(id, self.note().unwrap_or("its result cannot be read").into())),
        }
    }

    /// Why it is rejected, why it needs review, or why its last attempt failed.
    ///
    /// While it is pending the advice is [`Reconcile`](NextStep::Reconcile), since only the outbox may send it.
    pub fn error(&self) -> Option<crate::error::Error> {
        let (failure, cause) = match self.record.verdict()? {
            Verdict::Done(_) => return None,
            Verdict::Retry(cause) => (Failure::Exhausted, Some(cause)),
            Verdict::Stop(failure) => (failure, None),
        };
        let (end, answer) = (self.record.end(), self.answer());
        let next_step = if end == State::Rejected { NextStep::FixRequest } else { NextStep::Reconcile };
        let keeps_refusals = self.client.as_ref().is_some_and(|client| !client.dialect().refusals_free_keys);
        let needs_new_key =
            end == State::Rejected && failure == Failure::Rejected && keeps_refusals && self.key().is_some();
        let advice = Advice { needs_new_key, ..Advice::new(effect_in(end), next_step) };
        let is_explained = answer.as_ref().is_some_and(|answer| answer.message().is_some());
        let source = self
            .record
            .answer
            .message
            .as_deref()
            .filter(|_| !is_explained)
            .map(|why| BoxError::from(why).into());
        let details = Details::new(self.operation.clone(), self.operation.attempts(), advice);
        Some(failure.with(Details { answer, cause, source, queued: end == State::Pending, ..details }))
    }

    /// The stored success, if there is one.
    pub(super) fn receipt(&self) -> Option<Receipt> {
        let Verdict::Done(success) = self.record.verdict()? else { return None };
        let (operation, answer) = (self.operation.clone(), self.answer()?);
        Some(Receipt { success, attempts: operation.attempts(), operation, answer })
    }

    fn answer(&self) -> Option<Answer> {
        let (stored, (status, _)) = (&self.record.answer, self.last_answer()?);
        let (headers, body) =
            (stored.headers.as_deref().map_or_default(headers), stored.body.clone().unwrap_or_default());
        let is_plain =
            matches!(self.record.verdict(), Some(Verdict::Done(Success::Created | Success::Replayed)));
        let answer = match &self.client {
            Some(client) if !is_plain && stored.body.is_some() => {
                client.dialect().read_error(client.endpoint(&self.operation), Reply { status, headers, body })
            }
            _ => {
                let envelope = || Envelope {
                    code: stored.code.clone(),
                    message: stored.message.clone(),
                    ..Envelope::default()
                };
                Answer {
                    status,
                    headers,
                    body,
                    envelope: (!is_plain).then(envelope).map(Box::new),
                    ..Answer::default()
                }
            }
        };
        Some(Answer { request_id: stored.request_id.clone(), ..answer })
    }
}

fn effect_in(state: State) -> Effect {
    if state == State::Rejected { Effect::NotApplied } else { Effect::Unknown }
}

fn headers(lines: &[u8]) -> HeaderMap {
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?))
    };
    lines.split(|&byte| byte == b'\n').filter_map(header).collect()
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("id", &self.id())
            .field("state", &self.state())
            .field("operation", &self.operation)
            .field("attempts", &self.operation.attempts())
            .field("result", &self.result())
            .field("flag", &self.flag())
            .finish_non_exhaustive()
    }
}
