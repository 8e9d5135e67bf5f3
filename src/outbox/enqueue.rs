//! Puts writes into the outbox, inside the caller's transaction.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::time::UNIX_EPOCH;

use sqlx::{Connection, Transaction};
use uuid::Uuid;

use super::store::{Cell, Columns, millis, query, query_batch};
use super::{EntryId, Error, Queue, Store};
use crate::client::call::Call;
use crate::fingerprint::{Scope, digest};
use crate::invalid::Invalid;
use crate::json;
use crate::operation::Operation;
use crate::operation::path::split_query;
use crate::outcome::{FromAnswer, GuardedOutcome};

/// What the outbox takes: a [`Call`] that has not been awaited, or an [`Operation`]. This trait is sealed.
pub trait IntoOperation: Freeze {
    /// What it returns when it succeeds.
    type Outcome: FromAnswer;
}

pub trait Freeze {
    fn into_operation(self) -> Result<Operation, Invalid>;
}

impl<O: FromAnswer> IntoOperation for Call<O> {
    type Outcome = O;
}

impl<O> Freeze for Call<O> {
    fn into_operation(self) -> Result<Operation, Invalid> {
        self.freeze()
    }
}

impl<T: Borrow<Operation>> IntoOperation for T {
    type Outcome = GuardedOutcome;
}

impl<T: Borrow<Operation>> Freeze for T {
    fn into_operation(self) -> Result<Operation, Invalid> {
        Ok(self.borrow().clone())
    }
}

/// Names an enqueued entry and the type of its [outcome](Queue::outcome).
pub struct Ticket<O = GuardedOutcome> {
    id: EntryId,
    is_new: bool,
    outcome: PhantomData<fn() -> O>,
}

impl<O> Ticket<O> {
    /// The entry's number.
    pub fn id(&self) -> EntryId {
        self.id
    }

    /// False if the outbox already had this write.
    pub fn is_new(&self) -> bool {
        self.is_new
    }
}

impl<O> fmt::Debug for Ticket<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("id", &self.id).field("is_new", &self.is_new).finish()
    }
}

/// An operation that the queue accepts.
pub(super) struct Admitted {
    pub operation: Operation,
    /// Equal for two operations if the provider would take them for the same write.
    pub slot: [u8; 16],
    pub digest: [u8; 32],
}

impl<DB: Store> Queue<DB> {
    /// Adds a write, which commits or rolls back with your transaction.
    ///
    /// The same key again gives the existing entry, however much later. The outbox is taken to hold a
    /// key's whole history, unless the key is [`stored`](crate::IdempotencyKey::stored) or already in doubt.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`] if the key is there with another request, and [`Error::Invalid`] if the write
    /// cannot be queued. Both leave the transaction usable.
    pub async fn enqueue<T: IntoOperation>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        write: T,
    ) -> Result<Ticket<T::Outcome>, Error> {
        Ok(self.insert(transaction, &[self.admit(write)?]).await?.remove(0))
    }

    /// Adds many writes, all or none, and returns their tickets in order.
    ///
    /// # Errors
    ///
    /// As for [`enqueue`](Self::enqueue), on the first write that fails.
    pub async fn enqueue_all<T: IntoOperation>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        writes: impl IntoIterator<Item = T>,
    ) -> Result<Vec<Ticket<T::Outcome>>, Error> {
        let writes = writes.into_iter().map(|write| self.admit(write)).collect::<Result<Vec<_>, _>>()?;
        let mut savepoint = Connection::begin(&mut **transaction).await?;
        let tickets = self.insert(&mut savepoint, &writes).await;
        if tickets.is_ok() {
            savepoint.commit().await?
        } else {
            savepoint.rollback().await?
        }
        tickets
    }

    pub(super) fn admit(&self, write: impl IntoOperation) -> Result<Admitted, Invalid> {
        let operation = write.into_operation()?;
        let (dialect, endpoint) = (self.client.dialect(), self.client.endpoint(&operation));
        let (method, (path, _)) = (operation.method(), split_query(operation.path()));
        let refuse = |cause: &str| {
            Err(Invalid::Operation(format!("{} {method} {path} {cause}", operation.provider())))
        };
        if !operation.request().account.admits(&self.client.keyring().current().account) {
            return refuse("was made for another provider, account or member than this queue's");
        }
        if operation.headers().next().is_some() {
            return refuse("has headers of its own, which these tables cannot hold");
        }
        if method.is_safe() {
            return refuse("is a read, and the outbox takes only writes");
        }
        if endpoint.returns_secret {
            return refuse("returns a secret, which the outbox must not store; send it directly");
        }
        if let Some(field) =
            endpoint.queued_needs.as_ref().filter(|field| json::field(operation.body(), field).is_none())
        {
            return Err(Invalid::Body(format!(
                "it needs `{field}` to be queued, since it may be sent much later"
            )));
        }
        let slot = match operation.key() {
            Some(key) => {
                let path = if dialect.keys_per_endpoint { path } else { "" };
                let whole = digest(&[&self.id.to_be_bytes(), path.as_bytes(), key.as_str().as_bytes()]);
                std::array::from_fn(|at| whole[at])
            }
            None => Uuid::new_v4().into_bytes(),
        };
        let digest = digest(&[method.as_str().as_bytes(), operation.path().as_bytes(), operation.body()]);
        Ok(Admitted { operation, slot, digest })
    }

    async fn insert<O>(
        &self,
        connection: &mut DB::Connection,
        writes: &[Admitted],
    ) -> Result<Vec<Ticket<O>>, Error> {
        const COLUMNS: [&str; 13] = [
            "queue",
            "slot",
            "digest",
            "provider",
            "account",
            "member",
            "method",
            "path",
            "key",
            "body",
            "frozen_at",
            "prior_scope",
            "doubt_age",
        ];
        // `WHERE true` tells SQLite's parser that `ON` does not start a join.
        let insert = format!(
            "INSERT INTO onceward_requests ({copied}, prior_doubt, enqueued_at)
            SELECT {copied}, {now} - doubt_age, {now} FROM batch WHERE true
            ON CONFLICT (slot) DO NOTHING RETURNING slot, id, digest, amended_digest",
            copied = COLUMNS[..12].join(", "),
            now = DB::NOW,
        );
        let rows: Vec<_> = writes.iter().map(|write| self.cells(write)).collect();
        let added = query_batch::<DB, _>(connection, COLUMNS, &rows, &insert).await?;

        let mut entries = HashMap::with_capacity(writes.len());
        for row in &added {
            entries.insert(row.blob(0)?, (row, true));
        }
        let known =
            writes.iter().map(|write| &write.slot[..]).filter(|slot| !entries.contains_key(&Some(*slot)));
        let known: Vec<_> = known.map(|slot| [slot.into()]).collect();
        let select = "SELECT slot, id, digest, amended_digest FROM onceward_requests WHERE slot IN (SELECT slot FROM batch)";
        let found = query_batch::<DB, _>(connection, ["slot"], &known, select).await?;
        for row in &found {
            entries.insert(row.blob(0)?, (row, false));
        }

        let mut tickets = Vec::with_capacity(writes.len());
        for Admitted { operation, slot, digest } in writes {
            // Missing only if it was forgotten between the two statements.
            let (row, is_new) = entries.get_mut(&Some(&slot[..])).ok_or(sqlx::Error::RowNotFound)?;
            let id = EntryId(row.number(1)?);
            if ![row.blob(2)?, row.blob(3)?].contains(&Some(digest)) {
                let key = operation.key().map(ToString::to_string).unwrap_or_default();
                return Err(Error::Conflict { key, existing: id });
            }
            if !*is_new {
                self.merge_doubt(connection, id, operation).await?;
            }
            tickets.push(Ticket { id, is_new: std::mem::take(is_new), outcome: PhantomData });
        }
        Ok(tickets)
    }

    /// Tells an entry that its write may also have been sent outside the outbox, unless it knew.
    pub(super) async fn merge_doubt(
        &self,
        connection: &mut DB::Connection,
        id: EntryId,
        operation: &Operation,
    ) -> Result<(), sqlx::Error> {
        let Some(age) = doubt_age(operation) else { return Ok(()) };
        let (since, scope) = (
            format!("{} - $2", DB::NOW),
            operation.request().scope_in(&operation.history().get()).0.cast_signed(),
        );
        let cells = [id.0, age, scope].map(Cell::from);
        // An attempt that this process saw is always news. A stated time is not, if the entry has heard it
        // before, or it would reopen what a review has settled. The minute allows for measuring it twice.
        let earlier = format!("coalesce(prior_doubt > {since} + 60000, true)");
        let is_news = if operation.attempts() > 0 { "true" } else { &earlier };
        let merge = format!(
            "UPDATE onceward_deliveries SET doubt_since = CASE WHEN doubt_since < {since} THEN doubt_since ELSE {since} END,
                scope = CASE WHEN scope = $3 OR coalesce(doubt_since, claimed_at) IS NULL THEN $3 ELSE {former} END,
                fence = CASE WHEN claimed_at IS NULL THEN fence + 1 ELSE fence END,
                state = CASE WHEN state = 'rejected' AND pruned = 0 THEN 'review' ELSE state END
            WHERE id = $1 AND state <> 'done' AND (SELECT {is_news} FROM onceward_requests WHERE id = $1) RETURNING id",
            former = Scope::OTHER.0
        );
        if !query::<DB>(connection, merge, &cells).await?.is_empty() {
            let heard = format!(
                "UPDATE onceward_requests SET prior_doubt = {since}, prior_scope = $3 WHERE id = $1 AND {earlier}"
            );
            query::<DB>(connection, heard, &cells).await?;
        }
        Ok(())
    }

    fn cells<'a>(&'a self, Admitted { operation, slot, digest }: &'a Admitted) -> [Cell<'a>; 13] {
        let doubt_age = doubt_age(operation);
        [
            self.id.into(),
            slot[..].into(),
            digest[..].into(),
            operation.provider().into(),
            (*self.account).into(),
            Cell::Text(operation.request().account.member.as_deref()),
            operation.method().as_str().into(),
            operation.path().into(),
            Cell::Text(operation.key().map(crate::key::IdempotencyKey::as_str)),
            operation.body().into(),
            operation.frozen_at().duration_since(UNIX_EPOCH).unwrap_or_default().into(),
            operation.request().scope_in(&operation.history().get()).0.cast_signed().into(),
            Cell::Int(doubt_age),
        ]
    }
}

/// For how many milliseconds a write has been in doubt. An age, since the database's clock is not ours.
fn doubt_age(operation: &Operation) -> Option<i64> {
    operation.history().get().doubt_since().map(|since| millis(since.elapsed().unwrap_or_default()))
}
