//! A worker's one transaction: store results, renew leases and claim more, under a single commit.

use std::collections::HashSet;
use std::time::Duration;

use sqlx::Connection;
use tokio::time::Instant;

use super::flight::Landing;
use crate::operation::Scope;
use crate::outbox::store::{Cell, Columns, duration, query, query_batch};
use crate::outbox::{Entry, EntryId, Error, Queue, State, Store};

/// Only the holder of an entry's latest claim may write to it.
const FENCED: &str = "d.id = batch.entry AND d.fence = batch.fence AND d.claimed_at IS NOT NULL";

/// A failing hook is tried again after this long for each try so far, up to a minute.
const HOOK_RETRY: Duration = Duration::from_millis(250);

/// What a worker wants done.
pub(super) struct Round<'a, DB: Store> {
    pub queue: &'a Queue<DB>,
    pub landed: &'a [Landing],
    /// The entries whose leases to renew, with their fences.
    pub renew: Vec<(EntryId, i64)>,
    pub claim: usize,
    /// The place in the queue to claim from.
    pub from: Place,
    pub scope: Scope,
    pub lease: Duration,
    pub paused: Option<bool>,
}

/// An entry's due time and number, by which the queue is ordered.
pub(super) type Place = (i64, i64);

pub(super) const HEAD: Place = (i64::MIN, 0);

/// What was committed.
pub(super) struct Committed {
    /// A moment before the database started the leases.
    pub at: Instant,
    pub renewed: HashSet<EntryId>,
    pub claimed: Vec<Entry>,
    /// The place of the last entry claimed.
    pub reached: Place,
}

impl<DB: Store> Round<'_, DB> {
    pub async fn run(&self) -> Result<Committed, Error> {
        match self.transact(false).await {
            // Savepoints cost too much to take before a hook has failed.
            Err(Error::Callback(_)) => self.transact(true).await,
            result => result,
        }
    }

    async fn transact(&self, isolate_hooks: bool) -> Result<Committed, Error> {
        let mut transaction = self.queue.outbox.pool.begin_with(DB::BEGIN_ROUND).await?;
        let at = Instant::now();
        let stored = self.store(&mut transaction).await?;
        let renewed = self.renew(&mut transaction).await?;
        let (claimed, reached) = self.claim(&mut transaction).await?;
        self.record_pause(&mut transaction).await?;
        self.run_hooks(&mut transaction, &stored, isolate_hooks).await?;
        transaction.commit().await?;
        Ok(Committed { at, renewed, claimed, reached })
    }

    async fn store(&self, connection: &mut DB::Connection) -> Result<HashSet<EntryId>, sqlx::Error> {
        let columns = [
            "entry",
            "fence",
            "state",
            "wait",
            "attempts",
            "doubt",
            "result",
            "flag",
            "status",
            "request_id",
            "answer",
        ];
        let sql = format!(
            "UPDATE onceward_deliveries AS d SET state = batch.state, due_at = {now} + batch.wait, claimed_at = NULL,
                doubt_since = CASE WHEN batch.doubt = 1 THEN coalesce(d.doubt_since, d.claimed_at) END,
                attempts = batch.attempts, result = batch.result, flag = batch.flag, status = batch.status,
                request_id = batch.request_id, answer = batch.answer
            FROM batch WHERE {FENCED} RETURNING id",
            now = DB::NOW
        );
        let rows: Vec<_> = self.landed.iter().map(cells).collect();
        ids(&query_batch::<DB, _>(connection, columns, &rows, &sql).await?)
    }

    async fn renew(&self, connection: &mut DB::Connection) -> Result<HashSet<EntryId>, sqlx::Error> {
        let sql = format!(
            "UPDATE onceward_deliveries AS d SET due_at = {now} + batch.lease FROM batch WHERE {FENCED} RETURNING id",
            now = DB::NOW
        );
        let rows: Vec<_> =
            self.renew.iter().map(|&(id, fence)| [id.0.into(), fence.into(), self.lease.into()]).collect();
        ids(&query_batch::<DB, _>(connection, ["entry", "fence", "lease"], &rows, &sql).await?)
    }

    /// A claim is the record that the write may have been sent. If it is never settled, the next claim
    /// turns it into doubt, and keeps the scope that it was made in.
    async fn claim(&self, connection: &mut DB::Connection) -> Result<(Vec<Entry>, Place), sqlx::Error> {
        if self.claim == 0 {
            return Ok((Vec::new(), self.from));
        }
        let due = format!(
            "SELECT due_at, id FROM onceward_deliveries
            WHERE queue = $1 AND state = 'pending' AND pruned = 0 AND (due_at, id) > ($2, $3) AND due_at <= {now}
            ORDER BY due_at, id LIMIT $4 {lock}",
            now = DB::NOW,
            lock = DB::SKIP_LOCKED
        );
        let cells = [self.queue.id, self.from.0, self.from.1, self.claim as i64].map(Cell::from);
        let due = query::<DB>(connection, due, &cells).await?;
        let reached = due
            .last()
            .map_or(Ok(self.from), |last| Ok::<_, sqlx::Error>((last.number(0)?, last.number(1)?)))?;
        let rows = due
            .iter()
            .map(|row| Ok([row.number(1)?.into(), self.lease.into(), self.scope.0.cast_signed().into()]));
        let rows = rows.collect::<Result<Vec<[Cell<'_>; 3]>, sqlx::Error>>()?;

        let columns = ["entry", "lease", "scope"];
        let take = format!(
            "UPDATE onceward_deliveries AS d SET fence = d.fence + 1, claimed_at = {now}, due_at = {now} + batch.lease,
                doubt_since = coalesce(d.doubt_since, d.claimed_at),
                attempts = d.attempts + CASE WHEN d.claimed_at IS NULL THEN 0 ELSE 1 END,
                scope = CASE WHEN coalesce(d.doubt_since, d.claimed_at) IS NULL THEN batch.scope ELSE d.scope END
            FROM batch WHERE d.id = batch.entry",
            now = DB::NOW
        );
        query_batch::<DB, _>(connection, columns, &rows, &take).await?;
        let read = format!("{} JOIN batch ON batch.entry = d.id", Entry::select::<DB>(true));
        let rows = query_batch::<DB, _>(connection, columns, &rows, &read).await?;
        Ok((rows.iter().map(|row| Entry::read(row, &self.queue.client)).collect::<Result<_, _>>()?, reached))
    }

    async fn record_pause(&self, connection: &mut DB::Connection) -> Result<(), sqlx::Error> {
        let sql = match self.paused {
            Some(true) => {
                format!("INSERT INTO onceward_pauses VALUES ($1, {}) ON CONFLICT DO NOTHING", DB::NOW)
            }
            Some(false) => "DELETE FROM onceward_pauses WHERE queue = $1".to_owned(),
            None => return Ok(()),
        };
        query::<DB>(connection, sql, &[self.queue.id.into()]).await.map(drop)
    }

    async fn run_hooks(
        &self,
        connection: &mut DB::Connection,
        stored: &HashSet<EntryId>,
        isolate: bool,
    ) -> Result<(), Error> {
        let Some(hook) = &self.queue.hook else { return Ok(()) };
        if let Some(script) = DB::BEFORE_HOOKS {
            DB::run(connection, script.into(), None).await?;
        }
        for Landing { entry, .. } in self.landed {
            if entry.state != State::Done || !stored.contains(&entry.id) {
                continue;
            }
            if !isolate {
                hook(connection, entry).await.map_err(Error::Callback)?;
                continue;
            }
            let mut savepoint = connection.begin().await?;
            let result = async {
                hook(&mut savepoint, entry).await?;
                Ok(check_alive::<DB>(&mut savepoint).await?)
            };
            let result: crate::outbox::queue::HookResult = result.await;
            let Err(error) = result else {
                savepoint.commit().await?;
                continue;
            };
            savepoint.rollback().await?;
            tracing::error!(target: "onceward", entry = entry.id.0, %error, "the on_done hook failed, and will be retried");
            let wait = HOOK_RETRY.saturating_mul(entry.operation.attempts()).min(Duration::from_mins(1));
            let sql = format!(
                "UPDATE onceward_deliveries SET state = 'pending', flag = NULL, due_at = {} + $2 WHERE id = $1",
                DB::NOW
            );
            query::<DB>(connection, sql, &[entry.id.0.into(), wait.into()]).await?;
        }
        check_alive::<DB>(connection).await.map_err(|error| Error::Callback(error.into()))
    }
}

/// If a hook swallowed a failed statement, PostgreSQL would answer `COMMIT` by quietly rolling back.
async fn check_alive<DB: Store>(connection: &mut DB::Connection) -> Result<(), sqlx::Error> {
    query::<DB>(connection, "SELECT 1".into(), &[]).await.map(drop)
}

/// How long until an entry is due, leased ones included. `None` if nothing is pending.
pub(super) async fn next_due<DB: Store>(queue: &Queue<DB>) -> Result<Option<Duration>, Error> {
    let sql = format!(
        "SELECT due_at - {} FROM onceward_deliveries WHERE queue = $1 AND state = 'pending' AND pruned = 0
        ORDER BY due_at LIMIT 1",
        DB::NOW
    );
    let first = queue.query(sql, &[queue.id.into()]).await?.pop();
    Ok(first.map(|row| row.number(0)).transpose()?.map(duration))
}

fn cells(Landing { entry, wait, .. }: &Landing) -> [Cell<'_>; 11] {
    let answer = entry.answer.as_ref();
    let doubt = !entry.operation.history().never_ran();
    [
        entry.id.0.into(),
        entry.fence.into(),
        entry.state.name().into(),
        (*wait).into(),
        i64::from(entry.operation.attempts()).into(),
        i64::from(doubt).into(),
        Cell::Text(entry.result()),
        Cell::Text(entry.flag()),
        Cell::Int(answer.map(|answer| answer.status.as_u16().into())),
        Cell::Blob(answer.and_then(|answer| answer.request_id.as_deref()).map(str::as_bytes)),
        Cell::Blob(answer.map(|answer| &answer.body[..])),
    ]
}

fn ids(rows: &[impl Columns]) -> Result<HashSet<EntryId>, sqlx::Error> {
    rows.iter().map(|row| row.number(0).map(EntryId)).collect()
}
