//! The tables that are only appended to and emptied: arrivals, repeats and history.

use std::collections::{HashMap, HashSet};

use super::driver::Store;
use super::entries::UNCLAIMED;
use super::parameter::{Columns, Parameter};
use super::rows::Reader;
use super::{Result, Session, Transaction};
use crate::fingerprint::Scope;
use crate::outbox::history::Event;
use crate::outbox::record::{EntryId, Lane, Word};
use crate::outbox::time::{Millis, to_time};
use crate::outbox::transition::Repeat;

/// The most arrivals that one transaction takes.
const ARRIVALS: usize = 5000;

const REPEAT: &str = "entry, doubt_since, scope, attempted, resend_if_refused, body";

/// A line of history: its queue, its entry, what happened, any detail, and a body that was replaced.
type HistoryRow<'a> = (i64, Option<EntryId>, &'a str, Option<&'a str>, Option<&'a [u8]>);

impl<DB: Store> Session<'_, DB> {
    /// Whether an entry could now hear that it was enqueued again.
    pub async fn has_repeats(&mut self) -> Result<bool> {
        Ok(!self
            .read(format!("SELECT 1 FROM onceward_repeats r WHERE {UNCLAIMED} LIMIT 1"))
            .await?
            .is_empty())
    }
}

impl<DB: Store> Transaction<'_, DB> {
    pub(super) fn wake(&mut self, queue: i64, lane: Lane, at: Millis) {
        self.wakes.entry((queue, lane)).and_modify(|earliest| *earliest = at.min(*earliest)).or_insert(at);
    }

    /// The queues that have yet to be told of entries that are due.
    pub fn woken_queues(&self) -> impl Iterator<Item = i64> {
        self.wakes.keys().map(|(queue, _)| *queue)
    }

    /// Takes what a queue has yet to be told. The caller has locked its row, and will save that.
    pub fn take_wakes(&mut self, queue: i64) -> impl Iterator<Item = (Lane, Millis)> {
        self.wakes
            .extract_if((queue, Lane::Urgent)..=(queue, Lane::Hook), |_, _| true)
            .map(|((_, lane), at)| (lane, at))
    }

    /// Leaves the rest for whoever next has those queues.
    pub(super) async fn post_wakes(&mut self) -> Result<()> {
        let wakes = std::mem::take(&mut self.wakes);
        let rows: Vec<_> =
            wakes.iter().map(|(&(queue, lane), &at)| [queue.into(), lane.word().into(), at.into()]).collect();
        let sql = format!(
            "INSERT INTO onceward_arrivals (queue, lane, due_at) SELECT * FROM batch WHERE true {}",
            DB::MERGE_ARRIVAL
        );
        self.batch(["queue", "lane", "due_at"], &rows, &sql).await.map(drop)
    }

    /// Takes arrivals as wakes of its own, and gives each new queue its row. Adds the queues that have new
    /// entries to `grown`, and returns whether more arrivals are left.
    pub async fn take_arrivals(&mut self, grown: &mut HashSet<i64>) -> Result<bool> {
        let row = DB::ROW_ID;
        let taken =
            DB::one_of(&format!("SELECT {row} FROM onceward_arrivals t LIMIT {ARRIVALS} {}", DB::TRY_LOCK));
        let sql =
            format!("DELETE FROM onceward_arrivals WHERE {row} {taken} RETURNING queue, lane, due_at, entry");
        let rows = self.query(sql, &[]).await?;
        for mut row in rows.iter().map(|row| Reader(row, 0)) {
            let queue = row.number()?;
            self.wake(queue, row.word().unwrap_or_default(), row.time()?.unwrap_or_default());
            grown.extend(row.int()?.map(|_| queue));
        }
        let woken: HashSet<_> = rows.iter().map(|row| row.number(0)).collect::<Result<_>>()?;
        for emptied in self.add_queues(&Vec::from_iter(woken)).await? {
            self.take_wakes(emptied).for_each(drop);
        }
        Ok(rows.len() == ARRIVALS)
    }

    /// Deletes and returns the notes on these entries.
    pub async fn take_repeats(&mut self, entries: &[i64]) -> Result<HashMap<EntryId, Vec<Repeat>>> {
        self.repeats(
            &format!("DELETE FROM onceward_repeats WHERE entry IN ({{ids}}) RETURNING {REPEAT}"),
            entries,
        )
        .await
    }

    pub async fn read_repeats(&mut self, entries: &[i64]) -> Result<HashMap<EntryId, Vec<Repeat>>> {
        self.repeats(&format!("SELECT {REPEAT} FROM onceward_repeats WHERE entry IN ({{ids}})"), entries)
            .await
    }

    async fn repeats(&mut self, sql: &str, entries: &[i64]) -> Result<HashMap<EntryId, Vec<Repeat>>> {
        let mut repeats = HashMap::<_, Vec<_>>::new();
        for mut row in self.query_ids(sql, entries, &[]).await?.iter().map(|row| Reader(row, 0)) {
            repeats.entry(EntryId(row.number()?)).or_default().push(Repeat {
                doubt_since: row.time()?,
                scope: Scope(row.number()?.cast_unsigned()),
                attempted: row.number()? != 0,
                resend_if_refused: row.number()? != 0,
                body: row.bytes()?,
            });
        }
        Ok(repeats)
    }

    pub async fn log(&mut self, lines: Vec<HistoryRow<'_>>) -> Result<()> {
        let rows: Vec<_> = lines
            .iter()
            .map(|&(queue, entry, event, detail, body)| {
                [
                    queue.into(),
                    entry.map(i64::from).into(),
                    self.now.into(),
                    event.into(),
                    Parameter::Text(detail),
                    Parameter::Bytes(body),
                ]
            })
            .collect();
        let sql = "INSERT INTO onceward_events (queue, entry, at, event, detail, body) SELECT * FROM batch";
        self.batch(["queue", "entry", "at", "event", "detail", "body"], &rows, sql).await.map(drop)
    }

    /// The history of an entry, or with none, of the queue as a whole.
    pub async fn history(&mut self, queue: i64, entry: Option<EntryId>) -> Result<Vec<Event>> {
        let (condition, id) =
            entry.map_or(("entry IS NULL AND queue = $1", queue), |entry| ("entry = $1", entry.0));
        let sql =
            format!("SELECT at, event, detail, body FROM onceward_events WHERE {condition} ORDER BY id");
        let read = |row: &DB::Row| {
            let mut rest = Reader(row, 1);
            let (name, detail) = (rest.text().unwrap_or_default(), rest.text());
            Ok(Event { at: to_time(row.number(0)?), name, detail, earlier_body: rest.bytes()? })
        };
        self.query(sql, &[id.into()]).await?.iter().map(read).collect()
    }
}
