//! Makes room, by dropping what is settled.

use std::time::Duration;

use sqlx::AssertSqlSafe;

use super::store::{Columns, query, query_batch};
use super::{Error, Queue, Store};

/// Small enough that workers never wait long for a lock.
const PAGE: u32 = 500;
const PATIENCE: Duration = Duration::from_secs(30);

impl<DB: Store> Queue<DB> {
    /// Drops the bodies of entries that were done or rejected over `age` ago, and returns how many.
    ///
    /// Their keys still guard against repeats. Flagged entries are left alone.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn prune(&self, age: Duration) -> Result<u64, Error> {
        let deliveries = "UPDATE onceward_deliveries SET pruned = 1, answer = NULL, fence = fence + 1";
        self.sweep(age, "pruned = 0", deliveries, "UPDATE onceward_requests SET body = NULL").await
    }

    /// Deletes what [`prune`](Self::prune) would prune, or has. Enqueueing such a key again sends it again.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn forget(&self, age: Duration) -> Result<u64, Error> {
        self.sweep(
            age,
            "pruned IN (0, 1)",
            "DELETE FROM onceward_deliveries",
            "DELETE FROM onceward_requests",
        )
        .await
    }

    async fn sweep(
        &self,
        age: Duration,
        pruned: &str,
        deliveries: &str,
        requests: &str,
    ) -> Result<u64, Error> {
        let deliveries = format!(
            "{deliveries} WHERE id IN (SELECT id FROM onceward_deliveries d
                WHERE queue = $1 AND state IN ('done', 'rejected') AND {pruned} AND due_at <= {now} - $2 AND flag IS NULL
                LIMIT {PAGE} {lock}) RETURNING id",
            now = DB::NOW,
            lock = DB::SKIP_LOCKED,
        );
        let requests = format!("{requests} WHERE id IN (SELECT id FROM batch)");
        let mut swept = 0;
        loop {
            let started = tokio::time::Instant::now();
            let mut transaction =
                self.outbox.pool.begin_with(AssertSqlSafe(DB::begin_round(PATIENCE))).await?;
            let rows =
                query::<DB>(&mut transaction, deliveries.clone(), &[self.id.into(), age.into()]).await?;
            let ids = rows
                .iter()
                .map(|row| Ok([row.number(0)?.into()]))
                .collect::<Result<Vec<_>, sqlx::Error>>()?;
            query_batch::<DB, _>(&mut transaction, ["id"], &ids, &requests).await?;
            transaction.commit().await?;
            swept += ids.len() as u64;
            if ids.len() < PAGE as usize {
                return Ok(swept);
            }
            // Leaves other writers a gap.
            tokio::time::sleep(started.elapsed() / 2).await;
        }
    }
}
