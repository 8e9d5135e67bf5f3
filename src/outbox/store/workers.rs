//! Workers' leases, and the one query with which an idle worker looks for work.

use super::driver::Store;
use super::entries::{EXPIRABLE, UNCLAIMED};
use super::parameter::Parameter;
use super::queues::may_run_hooks;
use super::rows::Reader;
use super::{Result, Tables, Transaction};
use crate::outbox::record::Hooked;
use crate::outbox::time::Millis;

/// What a look found.
pub(in crate::outbox) struct Look {
    pub now: Millis,
    pub has_arrivals: bool,
    /// An entry has expired or been enqueued again, or a lease has ended.
    pub needs_sweep: bool,
    /// When the next of the worker's queues has an entry to send, and when one has a hook to run.
    pub send_at: Option<Millis>,
    pub hook_at: Option<Millis>,
}

impl<DB: Store> Tables<DB> {
    /// Looks at one queue, or at all. Its cost does not depend on how many there are.
    pub async fn look(&self, only: Option<i64>, except: &[i64], hook: Hooked) -> Result<Look> {
        let (ours, now) = (among("id", only, except), self.now_sql());
        let first = |column: &str, condition: &str| {
            format!(
                "(SELECT {column} FROM onceward_queues t WHERE {column} IS NOT NULL AND {ours} AND {condition} ORDER BY {column} LIMIT 1)"
            )
        };
        let sql = format!(
            "SELECT {now}, (SELECT 1 FROM onceward_arrivals LIMIT 1), (SELECT 1 FROM onceward_repeats r WHERE {UNCLAIMED} LIMIT 1),
                (SELECT expires_at FROM onceward_entries WHERE {EXPIRABLE} ORDER BY expires_at LIMIT 1),
                (SELECT min(lease_until) FROM onceward_workers), {}, {}",
            first("due_at", "true"),
            first("hook_due_at", &may_run_hooks(hook)),
        );
        let rows = self.session().await?.read(sql).await?;
        let mut row = Reader(&rows[0], 0);
        let (now, has_arrivals, has_repeats) = (row.number()?, row.int()?.is_some(), row.int()?.is_some());
        let ended = [row.time()?, row.time()?].into_iter().flatten().any(|at| at <= now);
        Ok(Look {
            now,
            has_arrivals,
            needs_sweep: has_repeats || ended,
            send_at: row.time()?,
            hook_at: row.time()?,
        })
    }

    /// What is left to deliver in these queues, at one moment: whether anything can go or is under way, and
    /// whether anything is in a queue that an operator has paused.
    pub async fn unfinished(&self, only: Option<i64>, except: &[i64], hook: Hooked) -> Result<(bool, bool)> {
        let (ours, of_ours) = (among("id", only, except), among("queue", only, except));
        let sql = format!(
            "SELECT coalesce((SELECT 1 FROM onceward_arrivals LIMIT 1), (SELECT 1 FROM onceward_repeats LIMIT 1),
                    (SELECT 1 FROM onceward_entries WHERE worker IS NOT NULL AND {of_ours} ORDER BY worker LIMIT 1),
                    (SELECT 1 FROM onceward_queues t WHERE {ours} AND (due_at IS NOT NULL OR hook_due_at IS NOT NULL AND {}) LIMIT 1)),
                (SELECT 1 FROM onceward_queues WHERE {ours} AND paused_at IS NOT NULL
                    AND coalesce(urgent_due_at, fresh_due_at, retry_due_at) IS NOT NULL LIMIT 1)",
            may_run_hooks(hook)
        );
        let rows = self.session().await?.read(sql).await?;
        let mut row = Reader(&rows[0], 0);
        Ok((row.int()?.is_some(), row.int()?.is_some()))
    }
}

/// A condition on a queue's id. The unary plus keeps the database from choosing an index by it.
fn among(column: &str, only: Option<i64>, except: &[i64]) -> String {
    let except = except.iter().fold("0".to_owned(), |list, id| format!("{list}, {id}"));
    let column = if column == "id" { column.to_owned() } else { format!("+{column}") };
    format!("{column} NOT IN ({except}){}", only.map_or_default(|id| format!(" AND {column} = {id}")))
}

impl<DB: Store> Transaction<'_, DB> {
    /// Starts a lease, for one queue or for all.
    pub async fn add_worker(&mut self, id: i64, queue: Option<i64>, lease: Millis) -> Result<()> {
        let cells = [id.into(), queue.into(), self.now.into(), (self.now + lease).into()];
        self.query(
            "INSERT INTO onceward_workers (id, queue, seen_at, lease_until) VALUES ($1, $2, $3, $4)",
            &cells,
        )
        .await
        .map(drop)
    }

    /// Returns whether the lease was still there, and with it all the worker's claims.
    pub async fn renew_worker(&mut self, id: i64, lease: Millis) -> Result<bool> {
        let sql = "UPDATE onceward_workers SET seen_at = $2, lease_until = $3 WHERE id = $1 RETURNING id";
        Ok(!self.query(sql, &[id, self.now, self.now + lease].map(Parameter::from)).await?.is_empty())
    }

    pub async fn remove_worker(&mut self, id: i64) -> Result<()> {
        self.query("DELETE FROM onceward_workers WHERE id = $1", &[id.into()]).await.map(drop)
    }

    /// Takes away the leases that have ended.
    pub async fn remove_dead_workers(&mut self) -> Result<()> {
        let dead = DB::one_of(&format!(
            "SELECT id FROM onceward_workers t WHERE lease_until <= $1 {}",
            DB::TRY_LOCK
        ));
        self.query(format!("DELETE FROM onceward_workers WHERE id {dead}"), &[self.now.into()])
            .await
            .map(drop)
    }
}
