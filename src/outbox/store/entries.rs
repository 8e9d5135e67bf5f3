//! Finds entries for workers, and saves what became of them.

use std::collections::HashMap;

use bytes::Bytes;

use super::driver::Store;
use super::parameter::{Columns, Parameter};
use super::rows::{CHANGING, Reader, StoredWrite, UNTOUCHED_COLUMNS, cells, record_columns, write_columns};
use super::{Result, Transaction};
use crate::outbox::record::{EntryId, Lane, Record, Word};
use crate::outbox::schedule::Source;
use crate::outbox::time::Millis;
use crate::outbox::transition::Turn;

/// A larger body is read only once it is known to fit in memory.
const SMALL_BODY: usize = 4096;

/// An entry as it was read, and as it is to be saved.
pub(in crate::outbox) struct Change {
    pub before: Record,
    pub after: Record,
}

impl Change {
    pub fn new(before: Record, change: impl FnOnce(Record) -> Record) -> Self {
        Self { after: Record { version: before.version + 1, ..change(before.clone()) }, before }
    }

    /// The entry as it stands once it has been saved.
    pub fn saved(&self) -> Record {
        Record { log: Vec::new(), ..self.after.clone() }
    }

    pub fn restores_body(&self) -> bool {
        self.before.pruned && !self.after.pruned
    }
}

impl<DB: Store> Transaction<'_, DB> {
    /// Up to `limit` due entries from each queue, given with a time before which it has none. They are not locked.
    pub async fn due_entries(
        &mut self,
        source: Source,
        queues: &[(i64, Millis)],
        limit: usize,
    ) -> Result<Vec<(Record, StoredWrite)>> {
        let order = if source == Source::Newest { "DESC" } else { "ASC" };
        let due = DB::one_of(&format!(
            "SELECT id FROM onceward_entries WHERE queue = batch.queue AND lane = '{lane}' AND due_at BETWEEN batch.since AND batch.now
            ORDER BY due_at {order}, id {order} LIMIT (SELECT max(most) FROM batch)",
            lane = source.lane().word(),
        ));
        let sql = format!(
            "SELECT {UNTOUCHED_COLUMNS}, {} FROM batch CROSS JOIN onceward_entries t CROSS JOIN onceward_writes w
            WHERE t.id {due} AND w.id = t.id",
            write_columns(SMALL_BODY)
        );
        let rows: Vec<_> = queues
            .iter()
            .map(|&(id, since)| [id, since, self.now, limit as i64].map(Parameter::from))
            .collect();
        let rows = self.batch(["queue", "since", "now", "most"], &rows, &sql).await?;
        let read = |mut row: Reader<'_, _>| Ok((row.untouched_record()?, row.write()?));
        let mut found = rows.iter().map(|row| read(Reader(row, 0))).collect::<Result<Vec<_>>>()?;

        let touched: Vec<_> =
            found.iter().filter(|(entry, _)| entry.version > 0).map(|(entry, _)| entry.id.0).collect();
        let sql = format!("SELECT {} FROM onceward_entries t WHERE id IN ({{ids}})", record_columns());
        let mut whole: HashMap<_, _> = records(&self.query_ids(&sql, &touched, &[]).await?)?
            .into_iter()
            .map(|entry| (entry.id, entry))
            .collect();
        found.retain_mut(|(entry, _)| {
            let unchanged = |whole: &Record| whole.version == entry.version;
            entry.version == 0
                || whole.remove(&entry.id).filter(unchanged).map(|whole| *entry = whole).is_some()
        });
        found.sort_by_cached_key(|(entry, _)| (entry.due_at, entry.id));
        Ok(found)
    }

    pub async fn bodies(&mut self, entries: &[i64]) -> Result<HashMap<EntryId, Bytes>> {
        let rows =
            self.query_ids("SELECT id, body FROM onceward_writes WHERE id IN ({ids})", entries, &[]).await?;
        rows.iter()
            .map(|row| Ok((EntryId(row.number(0)?), Reader(row, 1).bytes()?.unwrap_or_default())))
            .collect()
    }

    /// When the next entry in each of these lanes is due, given a time before which it has none.
    pub async fn next_due(
        &mut self,
        lanes: &[(i64, Lane, Millis)],
    ) -> Result<Vec<(i64, Lane, Option<Millis>)>> {
        let sql = "SELECT queue, lane, (SELECT due_at FROM onceward_entries WHERE queue = batch.queue AND lane = batch.lane
            AND due_at >= batch.since ORDER BY due_at LIMIT 1) FROM batch";
        let rows: Vec<_> =
            lanes.iter().map(|&(id, lane, since)| [id.into(), lane.word().into(), since.into()]).collect();
        let read = |mut row: Reader<'_, _>| Ok((row.number()?, row.word().unwrap_or_default(), row.time()?));
        self.batch(["queue", "lane", "since"], &rows, sql)
            .await?
            .iter()
            .map(|row| read(Reader(row, 0)))
            .collect()
    }

    /// The turn of each of these entries that waits for another. For the rest, it has come.
    pub async fn turns(&mut self, entries: &[(&Record, &StoredWrite)]) -> Result<HashMap<EntryId, Turn>> {
        let unended = entries.iter().filter(|(entry, _)| entry.ending.is_none());
        let waiting: Vec<_> =
            unended.filter_map(|(entry, write)| Some((entry, write.waits_for?.0))).collect();
        // Held until we commit, so that whoever ends it finds ours waiting.
        let hold = format!(
            "SELECT id, position FROM onceward_entries t WHERE id IN ({{ids}}) AND position IS NOT NULL {}",
            DB::TRY_SHARE
        );
        let held =
            self.query_ids(&hold, &waiting.iter().map(|(_, first)| *first).collect::<Vec<_>>(), &[]).await?;
        let held =
            held.iter().map(|row| Ok((row.number(0)?, row.int(1)?))).collect::<Result<HashMap<_, _>>>()?;
        // Since it was read, it may have ended and been requeued behind ours.
        let turn = |entry: &Record, first| match held.get(&first) {
            Some(&position) if position < entry.position => Turn::Behind,
            _ => Turn::Unsure,
        };
        Ok(waiting.into_iter().map(|(entry, first)| (entry.id, turn(entry, first))).collect())
    }

    /// Locks up to `limit` entries that meet a condition on the table `t`, in which `$1` is the time.
    async fn lock_where(&mut self, condition: &str, limit: usize) -> Result<Vec<Record>> {
        let sql = format!(
            "SELECT {} FROM onceward_entries t WHERE {condition} AND $1 >= 0 LIMIT {limit} {}",
            record_columns(),
            DB::TRY_LOCK
        );
        records(&self.query(sql, &[self.now.into()]).await?)
    }

    pub async fn lock_expired(&mut self, limit: usize) -> Result<Vec<Record>> {
        self.lock_where(&format!("{EXPIRABLE} AND expires_at <= $1"), limit).await
    }

    /// Entries whose worker's lease has been taken away.
    pub async fn lock_abandoned(&mut self, limit: usize) -> Result<Vec<Record>> {
        self.lock_where("worker IS NOT NULL AND worker NOT IN (SELECT id FROM onceward_workers)", limit).await
    }

    /// Entries that were enqueued again. One that is claimed hears of it afterwards.
    pub async fn lock_repeated(&mut self, limit: usize) -> Result<Vec<Record>> {
        let noted =
            DB::one_of(&format!("SELECT entry FROM onceward_repeats r WHERE {UNCLAIMED} LIMIT {limit}"));
        self.lock_where(&format!("id {noted} AND worker IS NULL"), limit).await
    }

    pub async fn lock_entries(&mut self, ids: &[i64]) -> Result<Vec<Record>> {
        // With `IN`, PostgreSQL would spare itself the sort by walking every entry in order.
        let sql = format!(
            "SELECT {} FROM onceward_entries t WHERE id {} ORDER BY id {}",
            record_columns(),
            DB::one_of("{ids}"),
            DB::LOCK
        );
        records(&self.query_ids(&sql, ids, &[]).await?)
    }

    /// Saves each entry that is still as it was read, and returns how many were.
    pub async fn save(&mut self, changes: &[Change]) -> Result<usize> {
        let mut differs = [false; CHANGING.len()];
        for Change { before, after } in changes {
            let pairs = cells(before).into_iter().zip(cells(after));
            differs.iter_mut().zip(pairs).for_each(|(differs, (old, new))| *differs = *differs || old != new);
        }
        let changed =
            || CHANGING.into_iter().zip(differs).filter(|(_, differs)| *differs).map(|(column, _)| column);
        let mut values = Vec::with_capacity(changes.len() * (3 + changed().count()));
        for Change { before, after } in changes {
            values.extend([before.id.0, before.version, before.worker.unwrap_or(0)].map(Parameter::from));
            values.extend(
                cells(after).into_iter().zip(differs).filter(|(_, differs)| *differs).map(|(cell, _)| cell),
            );
        }
        // Each unary plus keeps SQLite from indexing the batch and reading the whole table against it.
        let sql = format!(
            "UPDATE onceward_entries AS t SET version = t.version + 1 {} FROM batch
            WHERE t.id = +batch.entry AND t.version = +batch.read AND coalesce(t.worker, 0) = +batch.holder",
            changed().map(|column| format!(", {column} = batch.{column}")).collect::<String>()
        );
        let columns: Vec<_> = ["entry", "read", "holder"].into_iter().chain(changed()).collect();
        let (_, saved) = self.run_batch(&columns, &values, &sql).await?;

        for Change { before, after } in changes {
            // Its lane must be looked at again, or it would seem to have an entry for that time.
            if before.due_at > Some(self.now) {
                self.wake(before.queue, before.lane, self.now);
            }
            after.due_at.inspect(|&due_at| self.wake(after.queue, after.lane, due_at));
        }
        let lines = changes.iter().flat_map(|Change { after, .. }| {
            after
                .log
                .iter()
                .map(|(event, detail)| (after.queue, Some(after.id), *event, detail.as_deref(), None))
        });
        self.log(lines.collect()).await?;
        let left = changes
            .iter()
            .filter(|Change { before, after }| before.position.is_some() && after.position.is_none());
        self.wake_groups(left.filter_map(|change| change.after.group).collect()).await?;
        Ok(saved as usize)
    }

    /// Makes the first blocked entry of each group due. It is asked again whether its turn has come when it is claimed.
    async fn wake_groups(&mut self, mut groups: Vec<i64>) -> Result<()> {
        groups.sort_unstable();
        groups.dedup();
        // Wherever it stands, since those ahead of it may be ending in a transaction that cannot see ours.
        let blocked = "position IS NOT NULL AND state = 'pending' AND due_at IS NULL AND worker IS NULL";
        let next = format!(
            "SELECT (SELECT id FROM onceward_entries WHERE group_id = batch.group_id AND {blocked}
                ORDER BY position, id LIMIT 1) FROM batch"
        );
        // An untouched entry stays so, since its time is read with it, and nobody saves a blocked one without a lock.
        let sql = format!(
            "UPDATE onceward_entries SET due_at = (SELECT max(now) FROM batch),
                version = CASE WHEN version > 0 THEN version + 1 ELSE 0 END
            WHERE id {} AND {blocked} RETURNING queue, lane",
            DB::one_of(&next)
        );
        let rows: Vec<_> = groups.iter().map(|&group| [group, self.now].map(Parameter::from)).collect();
        for row in self.batch(["group_id", "now"], &rows, &sql).await? {
            self.wake(row.number(0)?, Reader(&row, 1).word().unwrap_or_default(), self.now);
        }
        Ok(())
    }
}

/// As the index `onceward_expiring` has it.
pub(super) const EXPIRABLE: &str =
    "expires_at IS NOT NULL AND state = 'pending' AND ending IS NULL AND worker IS NULL";
/// For a repeat `r`, whether its entry can hear of it now.
pub(super) const UNCLAIMED: &str = "(SELECT worker FROM onceward_entries WHERE id = r.entry) IS NULL";

fn records(rows: &[impl Columns]) -> Result<Vec<Record>> {
    rows.iter().map(|row| Reader(row, 0).record()).collect()
}
