//! An entry, as read from its rows.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::StatusCode;

use super::store::{Columns, duration};
use super::{Error, Store};
use crate::advice::{Advice, Effect, NextStep};
use crate::answer::Answer;
use crate::client::Client;
use crate::dialect::when::Reply;
use crate::error::Failure;
use crate::fingerprint::Scope;
use crate::history::History;
use crate::key::IdempotencyKey;
use crate::operation::Operation;
use crate::operation::{self, Request};
use crate::outcome::FromAnswer;
use crate::problem::Cause;
use crate::problem::Details;
use crate::response::{Receipt, Success};
use crate::retry::classify::Verdict;

/// The flag on an entry that ran, but whose `on_done` hook failed. Its [note](Entry::note) says why.
pub const HOOK_FAILED: &str = "hook_failed";

/// An entry's number, which is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

/// Where an entry stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// A worker will send it, or is sending it.
    Pending,
    /// It ran, once. See whether it has a [flag](Entry::flag).
    Done,
    /// It did not run: it was refused or cancelled.
    Rejected,
    /// It may have run, and is not resent until someone finds out.
    Review,
}

impl State {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Done => "done",
            Self::Rejected => "rejected",
            Self::Review => "review",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::Pending, Self::Done, Self::Rejected, Self::Review]
            .into_iter()
            .find(|state| state.name() == name)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How many attempts the row `d` may have made.
pub(super) const ATTEMPTS: &str = "d.attempts + CASE WHEN d.claimed_at IS NULL THEN 0 ELSE 1 END";

/// How the `result` column spells each verdict. These words are stored, so they never change.
const RESULTS: [(&str, Verdict); 19] = [
    ("created", Verdict::Done(Success::Created)),
    ("replayed", Verdict::Done(Success::Replayed)),
    ("already_exists", Verdict::Done(Success::AlreadyExists)),
    ("connect", Verdict::Retry(Cause::Connect)),
    ("not_sent", Verdict::Retry(Cause::NotSent)),
    ("timeout", Verdict::Retry(Cause::Timeout)),
    ("dropped", Verdict::Retry(Cause::Dropped)),
    ("throttled", Verdict::Retry(Cause::Throttled)),
    ("unavailable", Verdict::Retry(Cause::Unavailable)),
    ("in_progress", Verdict::Retry(Cause::InProgress)),
    ("held", Verdict::Retry(Cause::Held)),
    ("rejected", Verdict::Stop(Failure::Rejected)),
    ("key_reused", Verdict::Stop(Failure::KeyReused)),
    ("confirmation_required", Verdict::Stop(Failure::ConfirmationRequired)),
    ("exhausted", Verdict::Stop(Failure::Exhausted)),
    ("unreadable", Verdict::Stop(Failure::Unreadable)),
    ("key_expired", Verdict::Stop(Failure::KeyExpired)),
    ("wrong_scope", Verdict::Stop(Failure::WrongScope)),
    ("unrepeatable", Verdict::Stop(Failure::Unrepeatable)),
];

/// A write in the outbox, as it stood when it was read.
#[derive(Clone)]
pub struct Entry {
    pub(super) id: EntryId,
    pub(super) state: State,
    pub(super) client: Client,
    pub(super) operation: Operation,
    pub(super) pruned: bool,
    pub(super) flag: Option<String>,
    pub(super) note: Option<String>,
    /// The last attempt's verdict and answer.
    pub(super) verdict: Option<Verdict>,
    pub(super) answer: Option<Answer>,
    pub(super) due_at: i64,
    /// Rises with every claim and every change by hand, so that a stale writer changes nothing.
    pub(super) fence: i64,
    enqueued_at: i64,
}

impl Entry {
    /// The entry's number.
    pub fn id(&self) -> EntryId {
        self.id
    }

    /// Where it stands.
    pub fn state(&self) -> State {
        self.state
    }

    /// The request. Its body is empty once the entry is pruned.
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    /// The request's key.
    pub fn key(&self) -> Option<&IdempotencyKey> {
        self.operation.key()
    }

    /// Why a person should look at an entry that ran, such as [`crate::fomopay::NOT_CONFIRMED`].
    pub fn flag(&self) -> Option<&str> {
        self.flag.as_deref()
    }

    /// What an operator last did to it, or why its hook last failed.
    pub fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    /// When the first attempt that may have run began: where a review should start looking.
    pub fn in_doubt_since(&self) -> Option<SystemTime> {
        self.operation.history().get().doubt_since().filter(|_| self.receipt().is_none())
    }

    /// When it was enqueued, on the database's clock.
    pub fn enqueued_at(&self) -> SystemTime {
        UNIX_EPOCH + duration(self.enqueued_at)
    }

    /// When a worker may next take it, if it is pending.
    pub fn due_at(&self) -> Option<SystemTime> {
        (self.state == State::Pending).then(|| UNIX_EPOCH + duration(self.due_at))
    }

    /// The typed outcome of an entry that is done.
    ///
    /// # Errors
    ///
    /// [`Error::Rejected`] or [`Error::NeedsReview`] with the reason, [`Error::Cancelled`],
    /// [`Error::WrongState`] while it is
    /// pending, and [`Error::Pruned`] or [`Error::Unreadable`] if it is done but has no answer of this type.
    pub fn outcome<O: FromAnswer>(&self) -> Result<O, Error> {
        match (self.state, self.error(), self.receipt()) {
            (State::Rejected, Some(error), _) => Err(Error::Rejected(error)),
            (State::Review, Some(error), _) => Err(Error::NeedsReview(error)),
            (State::Rejected | State::Review, None, _) => Err(Error::Cancelled(self.id)),
            (State::Done, ..) if self.pruned => Err(Error::Pruned(self.id)),
            (State::Done, _, Some(receipt)) => O::from_receipt(receipt).map_err(Error::Unreadable),
            (state, ..) => Err(Error::WrongState(self.id, state)),
        }
    }

    /// Why it is rejected, why it needs review, or why its last attempt failed.
    pub fn error(&self) -> Option<crate::error::Error> {
        let verdict = self.verdict?;
        let stop = match verdict {
            Verdict::Done(_) => return None,
            Verdict::Retry(_) => Failure::Exhausted,
            Verdict::Stop(stop) => stop,
        };
        let advice = match self.state {
            State::Rejected => Advice::new(Effect::NotApplied, NextStep::FixRequest),
            _ => Advice::new(Effect::Unknown, NextStep::Reconcile),
        };
        let cause = if let Verdict::Retry(cause) = verdict { Some(cause) } else { None };
        let details = Details::new(self.operation.clone(), self.operation.attempts(), advice);
        Some(stop.with(Details {
            answer: self.answer.clone(),
            cause,
            queued: self.state == State::Pending,
            ..details
        }))
    }

    /// The stored success, if there is one.
    pub(super) fn receipt(&self) -> Option<Receipt> {
        let Verdict::Done(success) = self.verdict? else { return None };
        let (operation, answer) = (self.operation.clone(), self.answer.clone()?);
        Some(Receipt { success, attempts: operation.attempts(), operation, answer })
    }

    /// Records a success, and flags it if the endpoint says so.
    pub(super) fn succeed(&mut self, success: Success, answer: Answer) {
        let flag = self.client.endpoint(&self.operation).flag;
        self.flag = flag.and_then(|flag| flag(&self.operation, &answer.body)).map(str::to_owned);
        (self.state, self.verdict, self.answer) = (State::Done, Some(Verdict::Done(success)), Some(answer));
    }

    /// The verdict as the `result` column spells it.
    pub(super) fn result(&self) -> Option<&'static str> {
        RESULTS.iter().find(|(_, verdict)| Some(*verdict) == self.verdict).map(|(name, _)| *name)
    }

    /// The start of a query for [`read`](Self::read). An open claim reads as an attempt that left doubt.
    pub(super) fn select<DB: Store>() -> String {
        format!(
            "SELECT d.id, d.state, d.pruned, d.due_at, d.fence, {ATTEMPTS},
                {now} - coalesce(d.doubt_since, d.claimed_at), d.scope, d.result, d.flag,
                d.status, d.request_id, d.answer, r.method, r.path, r.key, r.body, r.frozen_at, r.enqueued_at, d.note
            FROM onceward_deliveries d JOIN onceward_requests r ON r.id = d.id",
            now = DB::NOW
        )
    }

    pub(super) fn read(row: &impl Columns, client: &Client) -> Result<Self, sqlx::Error> {
        let id = EntryId(row.number(0)?);
        let damaged =
            |column: &str| sqlx::Error::Decode(format!("outbox entry {id} has a damaged {column}").into());
        let bytes = |column| row.blob(column).map(|bytes| Bytes::copy_from_slice(bytes.unwrap_or_default()));
        let request = Request {
            account: client.keyring().current().account.clone(),
            headers: Default::default(),
            scope: Scope(row.number(7)?.cast_unsigned()),
            marked: false,
            method: operation::method(row.text(13)?.unwrap_or_default()).map_err(|_| damaged("method"))?,
            path: row.text(14)?.unwrap_or_default().to_owned().into(),
            key: row.text(15)?.map(IdempotencyKey::new).transpose().map_err(|_| damaged("key"))?,
            body: bytes(16)?,
            frozen_at: UNIX_EPOCH + duration(row.number(17)?),
        };
        let attempts = row.number(5)?.try_into().unwrap_or(u32::MAX);
        // The row is the whole history. Its age is measured on the database's clock, and moved to ours.
        let doubt_since =
            row.int(6)?.map(|age| SystemTime::now().checked_sub(duration(age)).unwrap_or(UNIX_EPOCH));
        let mut history = doubt_since.into_iter().fold(History::default(), History::doubted_since);
        (history.attempts, history.origin) = (attempts, crate::history::KeyOrigin::Dated);
        let operation = Operation::restored(request, history);

        let answer = match row.int(10)?.and_then(|status| StatusCode::from_u16(status.try_into().ok()?).ok())
        {
            Some(status) => {
                let request_id = row.blob(11)?.map(|id| String::from_utf8_lossy(id).into_owned());
                let reply = Reply { status, headers: Default::default(), body: bytes(12)? };
                let answer = client.dialect().read_error(client.endpoint(&operation), reply);
                Some(Answer { request_id, body: bytes(12)?, ..answer })
            }
            None => None,
        };
        let result = row.text(8)?;
        Ok(Self {
            id,
            state: row.text(1)?.and_then(State::named).ok_or_else(|| damaged("state"))?,
            client: client.clone(),
            operation,
            pruned: row.number(2)? != 0,
            flag: row.text(9)?.map(str::to_owned),
            note: row.text(19)?.map(str::to_owned),
            verdict: RESULTS.iter().find(|(name, _)| Some(*name) == result).map(|(_, verdict)| *verdict),
            answer,
            due_at: row.number(3)?,
            fence: row.number(4)?,
            enqueued_at: row.number(18)?,
        })
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("id", &self.id)
            .field("state", &self.state)
            .field("operation", &self.operation)
            .field("attempts", &self.operation.attempts())
            .field("result", &self.result())
            .field("flag", &self.flag)
            .finish_non_exhaustive()
    }
}
