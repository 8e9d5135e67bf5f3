//! What an operator does: resolve, requeue, dismiss and prune.

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;

use super::store::{Cell, Columns, query, query_batch};
use super::{Entry, EntryId, Error, IntoOperation, Queue, State, Store};
use crate::Invalid;
use crate::response::Success;

/// Small enough that workers never wait long for a lock.
const PAGE: u32 = 500;

/// What a review found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Resolution {
    /// The write ran. The entry becomes done, with this value as its answer and status 200.
    Ran(Value),
    /// The write did not run. The doubt is cleared, and it is sent again.
    DidNotRun,
    /// It is not to be sent again. The entry becomes rejected, and its effect stays unknown.
    GiveUp,
}

impl<DB: Store> Queue<DB> {
    /// Ends an entry's review.
    ///
    /// # Errors
    ///
    /// [`Error::WrongState`] unless the entry is in review and unchanged since it was read, and
    /// [`Error::Callback`] if the `on_done` hook fails.
    pub async fn resolve(&self, entry: &Entry, resolution: Resolution) -> Result<(), Error> {
        if entry.state != State::Review {
            return Err(Error::WrongState(entry.id, entry.state));
        }
        let mut transaction = self.outbox.begin().await?;
        match resolution {
            Resolution::Ran(answer) => {
                let (mut done, endpoint) = (entry.clone(), self.client.endpoint(&entry.operation));
                let body = crate::operation::body::encode(&answer)?;
                done.succeed(
                    Success::Created,
                    self.client.dialect().answer(endpoint, StatusCode::OK, None, body.clone()),
                );
                let set =
                    "state = 'done', status = 200, request_id = NULL, result = $4, answer = $5, flag = $6";
                let cells = [Cell::Text(done.result()), body[..].into(), Cell::Text(done.flag())];
                self.change(&mut transaction, entry, set, &cells).await?;
                if let Some(hook) = &self.hook {
                    hook(&mut transaction, &done).await.map_err(Error::Callback)?;
                }
            }
            Resolution::DidNotRun => {
                self.change(&mut transaction, entry, "state = 'pending', doubt_since = NULL", &[]).await?;
            }
            Resolution::GiveUp => self.change(&mut transaction, entry, "state = 'rejected'", &[]).await?,
        }
        Ok(transaction.commit().await?)
    }

    /// Puts each entry in review to your own check, and returns how many it resolved.
    ///
    /// The check returns `None` where it cannot tell.
    ///
    /// # Errors
    ///
    /// [`Error::Callback`] as soon as the check fails. What it resolved until then stands.
    pub async fn review<F, E>(&self, mut check: impl FnMut(Entry) -> F) -> Result<u64, Error>
    where
        F: Future<Output = Result<Option<Resolution>, E>>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        // An entry that is resent and comes back meanwhile joins the end of the list, and waits for next time.
        let mut left = self.summary().await?.review;
        let (mut resolved, mut last) = (0, None);
        while left > 0 {
            let mut page = self.list(State::Review, last.as_ref(), left.min(PAGE.into()) as u32).await?;
            left = if page.is_empty() { 0 } else { left - page.len() as u64 };
            for entry in &page {
                let found = check(entry.clone()).await.map_err(|error| Error::Callback(error.into()))?;
                let Some(resolution) = found else { continue };
                match self.resolve(entry, resolution).await {
                    Ok(()) => resolved += 1,
                    Err(Error::WrongState(..)) => {}
                    Err(error) => return Err(error),
                }
            }
            last = page.pop();
        }
        Ok(resolved)
    }

    /// Sends a rejected entry, or one in review, again under the same key: after a top-up, say.
    ///
    /// Any doubt is kept, so a write that could run twice goes straight back to review.
    ///
    /// # Errors
    ///
    /// [`Error::KeySpent`] where the provider may have stored its refusal, and [`Error::WrongState`].
    pub async fn requeue(&self, id: EntryId) -> Result<(), Error> {
        let entry = self.entry(id).await?;
        if entry.pruned {
            return Err(Error::Pruned(id));
        }
        self.check_requeue(&entry, entry.state == State::Rejected)?;
        self.change(&mut *self.outbox.pool.acquire().await?, &entry, "state = 'pending'", &[]).await
    }

    /// As [`requeue`](Self::requeue), with the body of `corrected`, which has the entry's path and key.
    ///
    /// # Errors
    ///
    /// As for `requeue`, and [`Error::Invalid`] if the path or the key differs.
    pub async fn requeue_with(&self, id: EntryId, corrected: impl IntoOperation) -> Result<(), Error> {
        let corrected = self.admit(corrected)?;
        let entry = self.entry(id).await?;
        let (old, new) = (&entry.operation, &corrected.operation);
        if (old.method(), old.path(), old.key()) != (new.method(), new.path(), new.key()) {
            return Err(
                Invalid::Operation(format!("it must have the method, path and key of entry {id}")).into()
            );
        }
        self.check_requeue(&entry, true)?;
        let mut transaction = self.outbox.begin().await?;
        self.change(&mut transaction, &entry, "state = 'pending', pruned = 0", &[]).await?;
        let amend = "UPDATE onceward_requests SET body = $2, amended_digest = $3 WHERE id = $1";
        query::<DB>(
            &mut transaction,
            amend.into(),
            &[id.0.into(), new.body().into(), corrected.digest[..].into()],
        )
        .await?;
        Ok(transaction.commit().await?)
    }

    fn check_requeue(&self, entry: &Entry, needs_free_key: bool) -> Result<(), Error> {
        // A request that was not allowed in never reached the provider's keys.
        let forbidden = entry.answer.as_ref().is_some_and(|answer| answer.status == StatusCode::FORBIDDEN);
        let free = self.client.dialect().refusals_free_keys
            || entry.key().is_none()
            || (forbidden && entry.operation.history().never_ran());
        match entry.state {
            State::Pending | State::Done => Err(Error::WrongState(entry.id, entry.state)),
            _ if needs_free_key && !free => Err(Error::KeySpent(entry.id)),
            _ => Ok(()),
        }
    }

    /// Takes the flag off an entry that you have dealt with, so that it can be pruned.
    ///
    /// # Errors
    ///
    /// [`Error::NotFound`] if this queue has no such entry.
    pub async fn dismiss_flag(&self, id: EntryId) -> Result<(), Error> {
        let sql = "UPDATE onceward_deliveries SET flag = NULL WHERE queue = $1 AND id = $2 RETURNING id";
        self.query(sql.into(), &[self.id.into(), id.0.into()])
            .await?
            .pop()
            .map(drop)
            .ok_or(Error::NotFound(id))
    }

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
    pub async fn purge(&self, age: Duration) -> Result<u64, Error> {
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
            "{deliveries} WHERE id IN (SELECT id FROM onceward_deliveries
                WHERE queue = $1 AND state IN ('done', 'rejected') AND {pruned} AND due_at <= {now} - $2 AND flag IS NULL
                LIMIT {PAGE} {lock}) RETURNING id",
            now = DB::NOW,
            lock = DB::SKIP_LOCKED,
        );
        let requests = format!("{requests} WHERE id IN (SELECT id FROM batch)");
        let mut swept = 0;
        loop {
            let started = tokio::time::Instant::now();
            let mut transaction = self.outbox.pool.begin_with(DB::BEGIN_ROUND).await?;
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

    /// Changes an entry that nobody has changed since it was read. `set` numbers its parameters from `$4`.
    async fn change(
        &self,
        connection: &mut DB::Connection,
        entry: &Entry,
        set: &str,
        cells: &[Cell<'_>],
    ) -> Result<(), Error> {
        let sql = format!(
            "UPDATE onceward_deliveries SET {set}, fence = fence + 1, due_at = {now}
            WHERE queue = $1 AND id = $2 AND fence = $3 RETURNING id",
            now = DB::NOW
        );
        let cells = [&[self.id, entry.id.0, entry.fence].map(Cell::from), cells].concat();
        query::<DB>(connection, sql, &cells)
            .await?
            .pop()
            .map(drop)
            .ok_or(Error::WrongState(entry.id, entry.state))
    }
}
