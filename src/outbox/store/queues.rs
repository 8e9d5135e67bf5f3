//! Queues' rows.

use std::collections::HashMap;

use super::driver::Store;
use super::parameter::{Columns, Parameter};
use super::rows::Reader;
use super::{Result, Transaction};
use crate::outbox::record::{Hooked, Record, Word};
use crate::outbox::schedule::{QueueName, Schedule};

/// The ends that need a hook in the queue `t`.
const HOOKED: &str =
    "coalesce(t.hooked, (SELECT value FROM onceward_settings WHERE name = 'hooked'), 'never')";

const CHANGING: [&str; 9] = [
    "due_at",
    "urgent_due_at",
    "fresh_due_at",
    "retry_due_at",
    "hook_due_at",
    "paused_at",
    "send_gap_us",
    "flow",
    "seen_at",
];

/// Whether a worker whose hook covers so much may end the entries of the queue `t`.
pub(super) fn may_run_hooks(hook: Hooked) -> String {
    let covered =
        Hooked::WORDS.iter().filter(|(_, needed)| *needed <= hook).map(|(word, _)| format!("'{word}'"));
    format!("{HOOKED} IN ({})", covered.collect::<Vec<_>>().join(", "))
}

fn select() -> String {
    format!("SELECT id, provider, account, member, {HOOKED}, {} FROM onceward_queues t", CHANGING.join(", "))
}

fn read(rows: &[impl Columns]) -> Result<Vec<Schedule>> {
    let read = |mut row: Reader<'_, _>| {
        Ok(Schedule {
            id: row.number()?,
            name: row.queue_name(),
            hooked: row.word().unwrap_or(Hooked::Always),
            due_at: row.time()?,
            lanes: [row.time()?, row.time()?, row.time()?, row.time()?],
            paused_at: row.time()?,
            send_gap_us: row.int()?.filter(|&gap| gap > 0),
            // What cannot be read is learnt again.
            flow: row.text().and_then(|flow| serde_json::from_str(&flow).ok()).unwrap_or_default(),
            seen_at: row.time()?,
        })
    };
    rows.iter().map(|row| read(Reader(row, 0))).collect()
}

impl<R: Columns> Reader<'_, R> {
    pub fn queue_name(&mut self) -> QueueName {
        QueueName {
            provider: self.text().unwrap_or_default(),
            account: self.text().unwrap_or_default(),
            member: self.text(),
        }
    }
}

impl<DB: Store> Transaction<'_, DB> {
    /// These queues, or all, without a lock.
    pub async fn queues(&mut self, ids: Option<&[i64]>) -> Result<Vec<Schedule>> {
        match ids {
            Some(ids) => {
                read(&self.query_ids(&format!("{} WHERE id IN ({{ids}})", select()), ids, &[]).await?)
            }
            None => read(&self.query(select(), &[]).await?),
        }
    }

    /// Locks those of these queues that no other transaction has.
    pub async fn try_lock_queues(&mut self, ids: &[i64]) -> Result<Vec<Schedule>> {
        read(
            &self
                .query_ids(&format!("{} WHERE id IN ({{ids}}) {}", select(), DB::TRY_LOCK), ids, &[])
                .await?,
        )
    }

    /// Locks a queue, and first gives it a row if it has none.
    pub async fn lock_queue(&mut self, name: &QueueName) -> Result<Schedule> {
        let add = "INSERT INTO onceward_queues (id, provider, account, member) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        self.query(
            add,
            &[name.id().into(), (*name.provider).into(), (*name.account).into(), (&name.member).into()],
        )
        .await?;
        let rows =
            self.query(format!("{} WHERE id = $1 {}", select(), DB::LOCK), &[name.id().into()]).await?;
        read(&rows)?.pop().ok_or(sqlx::Error::RowNotFound)
    }

    /// Locks the queues that have waited longest, of those with something to send and those owed a `hook`.
    pub async fn lock_due_queues(
        &mut self,
        hook: Hooked,
        except: &[i64],
        limit: usize,
    ) -> Result<Vec<Schedule>> {
        let (except, mut due) = (format!("{except:?}"), Vec::new());
        let lines = [("due_at", "true".to_owned()), ("hook_due_at", may_run_hooks(hook))];
        for (column, condition) in lines {
            let sql = format!(
                "{} WHERE {column} <= $2 AND {condition} AND id NOT IN ({}) ORDER BY {column} LIMIT $3 {}",
                select(),
                DB::INTEGERS,
                DB::TRY_LOCK
            );
            due.extend(read(
                &self.query(sql, &[(*except).into(), self.now.into(), (limit as i64).into()]).await?,
            )?);
        }
        Ok(due)
    }

    /// Gives these queues their rows. Returns those that can have none, as their entries have been deleted.
    pub(super) async fn add_queues(&mut self, ids: &[i64]) -> Result<Vec<i64>> {
        let add = "WITH missing (id) AS ({ids}) INSERT INTO onceward_queues (id, provider, account, member)
            SELECT queue, provider, account, member FROM missing CROSS JOIN onceward_writes w
            WHERE w.id = (SELECT id FROM onceward_entries WHERE queue = missing.id ORDER BY queue, state LIMIT 1)
            ORDER BY queue ON CONFLICT DO NOTHING";
        let missing = self.missing_queues(ids).await?;
        self.query_ids(add, &missing, &[]).await?;
        self.missing_queues(&missing).await
    }

    async fn missing_queues(&mut self, ids: &[i64]) -> Result<Vec<i64>> {
        let sql = "WITH wanted (id) AS ({ids}) SELECT id FROM wanted
            WHERE NOT EXISTS (SELECT 1 FROM onceward_queues WHERE id = wanted.id)";
        self.query_ids(sql, ids, &[]).await?.iter().map(|row| row.number(0)).collect()
    }

    pub async fn save_queues(&mut self, queues: &[&Schedule]) -> Result<()> {
        let flows: Vec<_> = queues.iter().map(|queue| serde_json::to_string(&queue.flow).ok()).collect();
        let cells = queues.iter().zip(&flows).flat_map(|(queue, flow)| {
            let [urgent, fresh, retry, hook] = queue.lanes;
            let numbers = [
                Some(queue.id),
                queue.due_at,
                urgent,
                fresh,
                retry,
                hook,
                queue.paused_at,
                queue.send_gap_us,
            ];
            numbers.map(Parameter::from).into_iter().chain([flow.into(), queue.seen_at.into()])
        });
        let set = CHANGING.map(|column| format!("{column} = batch.{column}")).join(", ");
        let sql = format!("UPDATE onceward_queues AS t SET {set} FROM batch WHERE t.id = +batch.queue");
        let (columns, cells) = ([&["queue"], &CHANGING[..]].concat(), cells.collect::<Vec<_>>());
        self.run_batch(&columns, &cells, &sql).await.map(drop)
    }

    /// The ends that need a hook in the queue of each of these entries, whether or not it has a row yet.
    pub async fn hooked(&mut self, entries: &[Record]) -> Result<HashMap<i64, Hooked>> {
        let mut stated = self.hooked_in(&entries.iter().map(|entry| entry.queue).collect::<Vec<_>>()).await?;
        stated.iter_mut().for_each(|(queue, hooked)| *hooked = self.tables.own_hook(*queue).max(*hooked));
        Ok(stated)
    }

    /// As the tables have it.
    pub async fn hooked_in(&mut self, queues: &[i64]) -> Result<HashMap<i64, Hooked>> {
        let sql = format!(
            "WITH wanted (id) AS ({{ids}}) SELECT wanted.id, {HOOKED} FROM wanted LEFT JOIN onceward_queues t ON t.id = wanted.id"
        );
        let rows = self.query_ids(&sql, queues, &[]).await?;
        rows.iter().map(|row| Ok((row.number(0)?, Reader(row, 1).word().unwrap_or(Hooked::Always)))).collect()
    }

    /// Sets the ends that need a hook in one queue, or else in all.
    pub async fn set_hooked(&mut self, queue: Option<i64>, hooked: Hooked) -> Result<()> {
        let word = Parameter::from(hooked.word());
        if let Some(queue) = queue {
            return self
                .query("UPDATE onceward_queues SET hooked = $1 WHERE id = $2", &[word, queue.into()])
                .await
                .map(drop);
        }
        let set =
            "INSERT INTO onceward_settings VALUES ('hooked', $1) ON CONFLICT (name) DO UPDATE SET value = $1";
        self.query(set, &[word]).await.map(drop)
    }

    /// Makes the queues that need a hook for these ends, or else all, follow the setting for all.
    pub async fn clear_hooked(&mut self, ends: Option<Hooked>) -> Result<()> {
        let sql = "UPDATE onceward_queues SET hooked = NULL WHERE hooked = coalesce($1, hooked)";
        self.query(sql, &[Parameter::Text(ends.map(Word::word))]).await.map(drop)
    }

    /// The queues that are only probed, and have something to probe with.
    pub async fn probed_queues(&mut self) -> Result<Vec<i64>> {
        let sql = r#"SELECT id FROM onceward_queues WHERE due_at > $1 AND flow LIKE '%"pause":{%'"#;
        self.query(sql, &[self.now.into()]).await?.iter().map(|row| row.number(0)).collect()
    }
}
