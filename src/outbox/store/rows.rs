//! How an entry's two rows map to values.

use bytes::Bytes;

use super::Result;
use super::parameter::{Columns, Parameter};
use crate::outbox::record::{EntryId, Lane, LastResult, Record, State, StoredAnswer, Word};
use crate::outbox::time::Millis;

/// The columns of `onceward_entries` that change, in the order of [`cells`].
pub(super) const CHANGING: [&str; 29] = [
    "state",
    "ending",
    "ended_at",
    "lane",
    "due_at",
    "not_before",
    "expires_at",
    "position",
    "worker",
    "claimed_at",
    "attempts",
    "attempted_at",
    "strikes",
    "hook_failures",
    "doubt_since",
    "unanswered_at",
    "stated_since",
    "scope",
    "result",
    "status",
    "code",
    "message",
    "request_id",
    "headers",
    "answer",
    "flag",
    "note",
    "dismissed",
    "pruned",
];

pub(super) fn cells(record: &Record) -> [Parameter<'_>; CHANGING.len()] {
    let Record { answer, .. } = record;
    [
        record.state.word().into(),
        Parameter::Text(record.ending.map(State::word)),
        record.ended_at.into(),
        record.lane.word().into(),
        record.due_at.into(),
        record.not_before.into(),
        record.expires_at.into(),
        record.position.into(),
        record.worker.into(),
        record.claimed_at.into(),
        i64::from(record.attempts).into(),
        record.attempted_at.into(),
        i64::from(record.strikes).into(),
        i64::from(record.hook_failures).into(),
        record.doubt_since.into(),
        record.unanswered_at.into(),
        record.stated_since.into(),
        record.scope.cast_signed().into(),
        Parameter::Text(record.result.map(LastResult::word)),
        answer.status.map(i64::from).into(),
        (&answer.code).into(),
        (&answer.message).into(),
        (&answer.request_id).into(),
        Parameter::Bytes(answer.headers.as_deref()),
        Parameter::Bytes(answer.body.as_deref()),
        (&record.flag).into(),
        (&record.note).into(),
        record.dismissed.into(),
        record.pruned.into(),
    ]
}

/// The start of a select list for [`Reader::record`], from the table `t`.
pub(super) fn record_columns() -> String {
    format!("t.id, t.queue, t.version, t.urgent, t.group_id, t.{}", CHANGING.join(", t."))
}

/// The start of a select list for [`Reader::untouched_record`]: all that enqueueing can set.
pub(super) const UNTOUCHED_COLUMNS: &str = "t.id, t.queue, t.version, t.urgent, t.group_id, t.due_at, t.not_before, t.expires_at, t.doubt_since, t.unanswered_at, t.scope";

/// The rest of a select list for [`Reader::write`], from the tables `t` and `w`. A body over `largest` bytes is left out.
pub(super) fn write_columns(largest: usize) -> String {
    format!(
        "w.method, w.path, w.key, w.slot, w.headers, w.frozen_at, w.enqueued_at, w.reference, w.tags, w.trace, w.group_name,
        length(w.body), CASE WHEN length(w.body) <= {largest} THEN w.body END,
        (SELECT 1 FROM onceward_repeats r WHERE r.entry = w.id LIMIT 1),
        CASE WHEN t.state = 'pending' AND t.position > 0 THEN nullif((SELECT id FROM onceward_entries
            WHERE group_id = t.group_id AND position IS NOT NULL ORDER BY position LIMIT 1), t.id) END"
    )
}

/// A row of `onceward_writes`, as it stands. Any of it may have been damaged.
#[derive(Clone, Default)]
pub(in crate::outbox) struct StoredWrite {
    pub method: String,
    pub path: String,
    pub key: Option<String>,
    pub slot: [u8; 16],
    pub headers: Option<String>,
    pub frozen_at: Millis,
    pub enqueued_at: Millis,
    pub reference: Option<String>,
    pub tags: Option<String>,
    pub trace: Option<String>,
    pub group: Option<String>,
    /// The body's length, unless it was pruned.
    pub size: Option<usize>,
    pub body: Option<Bytes>,
    /// It was enqueued again, and the entry has yet to hear of that.
    pub is_repeated: bool,
    /// The first entry of its group, if that is another and this one has yet to start.
    pub waits_for: Option<EntryId>,
}

/// Reads a row's columns one after another. No value is refused, so that one row cannot fail a whole query.
pub(super) struct Reader<'a, R>(pub &'a R, pub usize);

impl<R: Columns> Reader<'_, R> {
    pub fn int(&mut self) -> Result<Option<i64>> {
        self.1 += 1;
        self.0.int(self.1 - 1)
    }

    pub fn number(&mut self) -> Result<i64> {
        Ok(self.int()?.unwrap_or_default())
    }

    /// Bounded, so that arithmetic on it cannot overflow.
    pub fn time(&mut self) -> Result<Option<Millis>> {
        Ok(self.int()?.map(|at| at.clamp(0, 1 << 50)))
    }

    fn count(&mut self) -> Result<u32> {
        Ok(self.number()?.clamp(0, i32::MAX.into()) as u32)
    }

    fn blob(&mut self) -> Result<Option<Vec<u8>>> {
        self.1 += 1;
        self.0.blob(self.1 - 1)
    }

    pub fn bytes(&mut self) -> Result<Option<Bytes>> {
        Ok(self.blob()?.map(Bytes::from))
    }

    /// SQLite lets text be anything, and what is not UTF-8 reads as a replacement character.
    fn str(&mut self) -> Option<&str> {
        self.1 += 1;
        self.0.text(self.1 - 1).unwrap_or(Some("\u{fffd}"))
    }

    pub fn text(&mut self) -> Option<String> {
        self.str().map(str::to_owned)
    }

    pub fn word<W: Word>(&mut self) -> Option<W> {
        self.str().and_then(W::from_word)
    }

    fn identity(&mut self) -> Result<Record> {
        let (id, queue, version) = (EntryId(self.number()?), self.number()?, self.number()?);
        Ok(Record {
            id,
            queue,
            version,
            urgent: self.number()? != 0,
            group: self.int()?,
            ..Record::default()
        })
    }

    pub fn record(&mut self) -> Result<Record> {
        let identity = self.identity()?;
        Ok(Record {
            state: self.word().unwrap_or(State::Review),
            ending: self.word(),
            ended_at: self.time()?,
            lane: self.word().unwrap_or_default(),
            due_at: self.time()?,
            not_before: self.time()?,
            expires_at: self.time()?,
            position: self.int()?,
            worker: self.int()?,
            claimed_at: self.time()?,
            attempts: self.count()?,
            attempted_at: self.time()?,
            strikes: self.count()?,
            hook_failures: self.count()?,
            doubt_since: self.time()?,
            unanswered_at: self.time()?,
            stated_since: self.time()?,
            scope: self.number()?.cast_unsigned(),
            result: self.word(),
            answer: StoredAnswer {
                status: self.int()?.and_then(|status| status.try_into().ok()),
                code: self.text(),
                message: self.text(),
                request_id: self.text(),
                headers: self.bytes()?,
                body: self.bytes()?,
            },
            flag: self.text(),
            note: self.text(),
            dismissed: self.number()? != 0,
            pruned: self.number()? != 0,
            ..identity
        })
    }

    /// The whole record if its version is 0, which most are when they are claimed. It costs a third as much.
    pub fn untouched_record(&mut self) -> Result<Record> {
        let identity = self.identity()?;
        let (due_at, not_before, expires_at, doubt_since) =
            (self.time()?, self.time()?, self.time()?, self.time()?);
        Ok(Record {
            lane: if identity.urgent { Lane::Urgent } else { Lane::Fresh },
            position: identity.group.map(|_| identity.id.0),
            due_at,
            not_before,
            expires_at,
            doubt_since,
            stated_since: doubt_since,
            unanswered_at: self.time()?,
            scope: self.number()?.cast_unsigned(),
            ..identity
        })
    }

    pub fn write(&mut self) -> Result<StoredWrite> {
        Ok(StoredWrite {
            method: self.text().unwrap_or_default(),
            path: self.text().unwrap_or_default(),
            key: self.text(),
            slot: self.blob()?.and_then(|slot| slot.try_into().ok()).unwrap_or_default(),
            headers: self.text(),
            frozen_at: self.time()?.unwrap_or_default(),
            enqueued_at: self.time()?.unwrap_or_default(),
            reference: self.text(),
            tags: self.text(),
            trace: self.text(),
            group: self.text(),
            size: self.int()?.and_then(|size| size.try_into().ok()),
            body: self.bytes()?,
            is_repeated: self.int()?.is_some(),
            waits_for: self.int()?.map(EntryId),
        })
    }
}
