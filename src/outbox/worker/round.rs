//! A worker's one transaction: store results, renew leases and claim more, under a single commit.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Connection};
use tokio::time::{Instant, timeout};

use super::Worker;
use super::flight::{Landing, Moment};
use crate::fingerprint::Scope;
use crate::outbox::entry::ATTEMPTS;
use crate::outbox::store::{Cell, Columns, duration, query, query_batch};
use crate::outbox::{Entry, EntryId, Error, Store};

/// Only the holder of an entry's latest claim may write to it.
const FENCED: &str = "d.id = batch.entry AND d.fence = batch.held AND d.claimed_at IS NOT NULL";

/// What a worker wants done.
pub(super) struct Round<'a, DB: Store> {
    pub worker: &'a Worker<DB>,
    pub landed: &'a [Landing],
    /// The entries in flight, with their fences, and from when their leases are to be renewed.
    pub in_flight: &'a [(EntryId, i64)],
    pub renew_at: Instant,
    pub claim: usize,
    /// The place in the queue to claim from.
    pub from: Place,
    pub scope: Scope,
    pub paused: Option<bool>,
}

/// An entry's due time and number, by which the queue is ordered.
pub(super) type Place = (i64, i64);

pub(super) const HEAD: Place = (i64::MIN, 0);

/// What was committed.
pub(super) struct Committed {
    /// A moment before the database started the leases.
    pub at: Moment,
    /// The entries whose leases were renewed, if that was due.
    pub renewed: Option<HashSet<(EntryId, i64)>>,
    pub claimed: Vec<Entry>,
}

impl<DB: Store> Round<'_, DB> {
    pub async fn run(&self) -> Result<Committed, Error> {
        match self.commit().await {
            Err(_) if self.worker.hook.is_some() && !self.done().is_empty() => {
                self.isolate_hooks().await?;
                self.commit().await
            }
            result => result,
        }
    }

    /// Safe to repeat, as what was stored once is no longer claimed.
    pub(super) async fn commit(&self) -> Result<Committed, Error> {
        let mut connection = self.worker.queue.outbox.pool.acquire().await?;
        let result = timeout(self.worker.patience(), self.transact(&mut connection)).await;
        result.unwrap_or_else(|_| Err(abandon(connection)))
    }

    async fn transact(&self, connection: &mut DB::Connection) -> Result<Committed, Error> {
        let mut transaction =
            connection.begin_with(AssertSqlSafe(DB::begin_round(self.worker.patience()))).await?;
        // Only now, since starting may have waited long for a lock.
        let at = Moment::now();
        let stored = self.store(&mut transaction).await?;
        let renewed =
            if at.steady >= self.renew_at { Some(self.renew(&mut transaction).await?) } else { None };
        let claimed = self.claim(&mut transaction).await?;
        self.record_pause(&mut transaction).await?;
        self.run_hooks(&mut transaction, &stored).await?;
        transaction.commit().await?;
        Ok(Committed { at, renewed, claimed })
    }

    /// Doubt that the row gained during the flight, from a repeated enqueue, is kept. Returns the entries
    /// that were stored, if there is a hook to run for them.
    async fn store(&self, connection: &mut DB::Connection) -> Result<HashSet<EntryId>, sqlx::Error> {
        let columns = [
            "entry",
            "held",
            "state",
            "wait",
            "attempts",
            "doubt",
            "result",
            "flag",
            "note",
            "status",
            "request_id",
            "answer",
        ];
        let sql = format!(
            "UPDATE onceward_deliveries AS d SET due_at = {now} + batch.wait, claimed_at = NULL,
                state = CASE WHEN batch.state = 'rejected' AND d.doubt_since IS NOT NULL THEN 'review' ELSE batch.state END,
                doubt_since = CASE WHEN batch.doubt = 1 THEN coalesce(d.doubt_since, d.claimed_at) ELSE d.doubt_since END,
                attempts = batch.attempts, result = batch.result, flag = batch.flag, status = batch.status,
                note = batch.note, request_id = batch.request_id, answer = batch.answer
            FROM batch WHERE {FENCED} {returning}",
            now = DB::NOW,
            returning = if self.worker.hook.is_some() { "RETURNING id" } else { "" }
        );
        let rows: Vec<_> = self.landed.iter().map(cells).collect();
        let stored = query_batch::<DB, _>(connection, columns, &rows, &sql).await?;
        stored.iter().map(|row| row.number(0).map(EntryId)).collect()
    }

    async fn renew(&self, connection: &mut DB::Connection) -> Result<HashSet<(EntryId, i64)>, sqlx::Error> {
        let sql = format!(
            "UPDATE onceward_deliveries AS d SET due_at = {now} + batch.lease FROM batch WHERE {FENCED} RETURNING id, fence",
            now = DB::NOW
        );
        let rows: Vec<_> = self
            .in_flight
            .iter()
            .map(|&(id, fence)| [id.0.into(), fence.into(), self.worker.lease.into()])
            .collect();
        let renewed = query_batch::<DB, _>(connection, ["entry", "held", "lease"], &rows, &sql).await?;
        renewed.iter().map(|row| Ok((EntryId(row.number(0)?), row.number(1)?))).collect()
    }

    /// A claim is the record that the write may have been sent. If it is never settled, the next claim
    /// turns it into doubt, and keeps the scope that it was made in.
    async fn claim(&self, connection: &mut DB::Connection) -> Result<Vec<Entry>, sqlx::Error> {
        if self.claim == 0 {
            return Ok(Vec::new());
        }
        let Worker { queue, lease, .. } = self.worker;
        let due = format!(
            "{select} WHERE d.queue = $1 AND d.state = 'pending' AND d.pruned = 0
                AND (d.due_at, d.id) > ($2, $3) AND d.due_at <= {now} ORDER BY d.due_at, d.id LIMIT $4 {lock}",
            select = Entry::select::<DB>(),
            now = DB::NOW,
            lock = DB::SKIP_LOCKED
        );
        let cells = [queue.id, self.from.0, self.from.1, self.claim as i64].map(Cell::from);
        let rows = query::<DB>(connection, due, &cells).await?;
        let mut claimed =
            rows.iter().map(|row| Entry::read(row, &queue.client)).collect::<Result<Vec<_>, _>>()?;
        claimed.iter_mut().for_each(|entry| entry.fence += 1);

        let take = format!(
            "UPDATE onceward_deliveries AS d SET fence = d.fence + 1, claimed_at = {now}, due_at = {now} + batch.lease,
                doubt_since = coalesce(d.doubt_since, d.claimed_at), attempts = {ATTEMPTS},
                scope = CASE WHEN coalesce(d.doubt_since, d.claimed_at) IS NULL THEN batch.scope ELSE d.scope END
            FROM batch WHERE d.id = batch.entry",
            now = DB::NOW
        );
        let scope = self.scope.0.cast_signed();
        let rows: Vec<_> =
            claimed.iter().map(|entry| [entry.id.0.into(), (*lease).into(), scope.into()]).collect();
        query_batch::<DB, _>(connection, ["entry", "lease", "scope"], &rows, &take).await?;
        Ok(claimed)
    }

    async fn record_pause(&self, connection: &mut DB::Connection) -> Result<(), sqlx::Error> {
        let sql = match self.paused {
            Some(true) => {
                format!("INSERT INTO onceward_pauses VALUES ($1, {}) ON CONFLICT DO NOTHING", DB::NOW)
            }
            Some(false) => "DELETE FROM onceward_pauses WHERE queue = $1".to_owned(),
            None => return Ok(()),
        };
        query::<DB>(connection, sql, &[self.worker.queue.id.into()]).await.map(drop)
    }
}

/// Closes a connection that has gone silent. The pool would wait on it for ever.
fn abandon<DB: Store>(connection: PoolConnection<DB>) -> Error {
    drop(connection.detach());
    sqlx::Error::Io(io::Error::new(io::ErrorKind::TimedOut, "the transaction took longer than a lease"))
        .into()
}

/// How long until an entry is due, leased ones included. `None` if nothing is pending.
pub(super) async fn next_due<DB: Store>(worker: &Worker<DB>) -> Result<Option<Duration>, Error> {
    let sql = format!(
        "SELECT due_at - {} FROM onceward_deliveries WHERE queue = $1 AND state = 'pending' AND pruned = 0
        ORDER BY due_at LIMIT 1",
        DB::NOW
    );
    let mut connection = worker.queue.outbox.pool.acquire().await?;
    let rows = timeout(worker.patience(), query::<DB>(&mut connection, sql, &[worker.queue.id.into()])).await;
    let first = rows.map_err(|_| abandon(connection))??.pop();
    Ok(first.map(|row| row.number(0)).transpose()?.map(duration))
}

fn cells(Landing { entry, wait, .. }: &Landing) -> [Cell<'_>; 12] {
    let answer = entry.answer.as_ref();
    let doubt = !entry.operation.history().get().never_ran();
    [
        entry.id.0.into(),
        entry.fence.into(),
        entry.state.name().into(),
        (*wait).into(),
        i64::from(entry.operation.attempts()).into(),
        i64::from(doubt).into(),
        Cell::Text(entry.result()),
        Cell::Text(entry.flag()),
        Cell::Text(entry.note()),
        Cell::Int(answer.map(|answer| answer.status.as_u16().into())),
        Cell::Blob(answer.and_then(|answer| answer.request_id.as_deref()).map(str::as_bytes)),
        Cell::Blob(answer.map(|answer| &answer.body[..])),
    ]
}
