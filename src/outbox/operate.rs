//! What an operator does to an entry: resolve, requeue, cancel or dismiss.

use http::StatusCode;
use serde_json::Value;

use super::store::{Cell, Columns, query};
use super::{Entry, EntryId, Error, IntoOperation, Queue, State, Store};
use crate::invalid::BoxError;
use crate::invalid::Invalid;
use crate::operation::body;

/// What a review found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Resolution {
    /// The write ran. A worker marks it done, with this value as its answer, and runs its hook.
    Ran(Value),
    /// The write did not run, and is to be sent again, unless it was [cancelled](Queue::cancel).
    Resend,
    /// The write did not run, and is not to be sent again.
    Reject,
}

impl<DB: Store> Queue<DB> {
    /// Ends an entry's review, on your word.
    ///
    /// # Errors
    ///
    /// [`Error::WrongState`] unless the entry is in review and unchanged since it was read.
    pub async fn resolve(&self, entry: &Entry, resolution: Resolution) -> Result<(), Error> {
        if entry.state != State::Review {
            return Err(Error::WrongState(entry.id, entry.state));
        }
        let connection = &mut *self.outbox.pool.acquire().await?;
        match resolution {
            Resolution::Ran(answer) => {
                let set =
                    "state = 'pending', result = 'created', status = $4, request_id = NULL, answer = $5,
                    note = 'a review found that it ran, and gave this answer'";
                let (status, answer) = (i64::from(StatusCode::OK.as_u16()), body::encode(&answer)?);
                self.change(connection, entry, set, &[status.into(), answer[..].into()]).await
            }
            Resolution::Resend | Resolution::Reject => {
                let state = if resolution == Resolution::Resend && entry.verdict.is_some() {
                    State::Pending
                } else {
                    State::Rejected
                };
                let set = format!(
                    "state = '{state}', doubt_since = NULL, note = 'a review found that it did not run'"
                );
                self.change(connection, entry, &set, &[]).await
            }
        }
    }

    /// Puts each entry in review to your own check, and returns how many it resolved.
    ///
    /// The check returns `None` where it cannot tell.
    ///
    /// # Errors
    ///
    /// [`Error::Callback`] with the check's first failure, once the other entries have had their turn.
    pub async fn review(
        &self,
        mut check: impl AsyncFnMut(Entry) -> Result<Option<Resolution>, BoxError>,
    ) -> Result<u64, Error> {
        // An entry that is resent and comes back meanwhile falls after this, and waits for next time.
        let began = self.query(format!("SELECT {}", DB::NOW), &[]).await?[0].number(0)?;
        let (mut resolved, mut last, mut failure) = (0, None, None);
        loop {
            let mut page = self.list(State::Review, last.as_ref(), 100).await?;
            page.retain(|entry| entry.due_at <= began);
            for entry in &page {
                match check(entry.clone()).await {
                    Ok(Some(resolution)) => match self.resolve(entry, resolution).await {
                        Ok(()) => resolved += 1,
                        Err(Error::WrongState(..)) => {}
                        Err(error) => return Err(error),
                    },
                    Ok(None) => {}
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
            last = page.pop();
            if last.is_none() {
                return failure.map_or(Ok(resolved), |error| Err(Error::Callback(error)));
            }
        }
    }

    /// Sends a rejected entry, or one in review, again as it is: after a top-up, say.
    ///
    /// That is always safe. Any doubt is kept, so a write that could run twice goes straight back to
    /// review, and a provider that stores refusals gives the same one again.
    ///
    /// # Errors
    ///
    /// [`Error::WrongState`] or [`Error::Pruned`].
    pub async fn requeue(&self, id: EntryId) -> Result<(), Error> {
        let entry = self.entry(id).await?;
        match entry.state {
            State::Pending | State::Done => Err(Error::WrongState(id, entry.state)),
            _ if entry.pruned => Err(Error::Pruned(id)),
            _ => {
                self.change(
                    &mut *self.outbox.pool.acquire().await?,
                    &entry,
                    "state = 'pending', note = 'requeued'",
                    &[],
                )
                .await
            }
        }
    }

    /// As [`requeue`](Self::requeue), with the body of `corrected`, which has the entry's path and key.
    ///
    /// # Errors
    ///
    /// Where a refusal may use up its key: [`Error::KeySpent`], or [`Error::NeedsReview`] if the write may
    /// have run. Also [`Error::WrongState`], and [`Error::Invalid`] if the path or the key differs.
    pub async fn requeue_with(&self, id: EntryId, corrected: impl IntoOperation) -> Result<(), Error> {
        let corrected = self.admit(corrected)?;
        let entry = self.entry(id).await?;
        let (old, new) = (&entry.operation, &corrected.operation);
        if (old.method(), old.path(), old.key()) != (new.method(), new.path(), new.key()) {
            return Err(
                Invalid::Operation(format!("it must have the method, path and key of entry {id}")).into()
            );
        }
        let key_is_free = self.client.dialect().refusals_free_keys || entry.key().is_none();
        match (entry.state, entry.error()) {
            (State::Rejected | State::Review, _) if key_is_free => {}
            (State::Rejected, _) => return Err(Error::KeySpent(id)),
            (State::Review, Some(why)) => return Err(Error::NeedsReview(why)),
            (state, _) => return Err(Error::WrongState(id, state)),
        }
        let mut transaction = self.outbox.begin().await?;
        self.change(
            &mut transaction,
            &entry,
            "state = 'pending', pruned = 0, note = 'requeued with a new body'",
            &[],
        )
        .await?;
        let amend = "UPDATE onceward_requests SET body = $2, amended_digest = $3 WHERE id = $1";
        query::<DB>(
            &mut transaction,
            amend.into(),
            &[id.0.into(), new.body().into(), corrected.digest[..].into()],
        )
        .await?;
        self.merge_doubt(&mut transaction, id, new).await?;
        Ok(transaction.commit().await?)
    }

    /// Stops a pending entry, and returns its new state: rejected if it did not run, in review if it may
    /// have, and done if it ran and only its hook was owed.
    ///
    /// # Errors
    ///
    /// [`Error::WrongState`] if it is not pending, or if a worker's lease on it is running.
    pub async fn cancel(&self, id: EntryId) -> Result<State, Error> {
        // A failed hook's flag may have covered one that matters more.
        let mut entry = self.entry(id).await?;
        if let Some(receipt) = entry.receipt() {
            entry.succeed(receipt.success, receipt.answer);
        }
        let sql = format!(
            "UPDATE onceward_deliveries SET fence = fence + 1, due_at = {now}, note = 'cancelled', flag = coalesce($3, flag),
                state = CASE WHEN {ran} THEN 'done' WHEN {doubt} IS NULL THEN 'rejected' ELSE 'review' END,
                result = CASE WHEN {ran} THEN result END, doubt_since = {doubt}, claimed_at = NULL
            WHERE queue = $1 AND id = $2 AND state = 'pending' AND (claimed_at IS NULL OR due_at <= {now}) RETURNING id",
            now = DB::NOW,
            ran = "result IN ('created', 'replayed', 'already_exists')",
            doubt = "coalesce(doubt_since, claimed_at)",
        );
        let cancelled =
            !self.query(sql, &[self.id.into(), id.0.into(), Cell::Text(entry.flag())]).await?.is_empty();
        let state = self.entry(id).await?.state;
        if cancelled { Ok(state) } else { Err(Error::WrongState(id, state)) }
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
            WHERE queue = $1 AND id = $2 AND fence = $3 AND state <> 'pending' RETURNING id",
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
