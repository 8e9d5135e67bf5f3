//! Puts writes into the outbox, inside the caller's transaction.

pub(super) mod admit;
pub(super) mod new_entry;
pub(super) mod statement;

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;

use sqlx::Transaction;

use self::admit::Admitted;
use self::new_entry::IntoOperation;
use super::error::Error;
use super::queue::Queue;
use super::record::EntryId;
use super::store::driver::Store;
use crate::outcome::GuardedOutcome;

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

impl<DB: Store> Queue<DB> {
    /// Adds a write, which commits or rolls back with your transaction.
    ///
    /// The same key again gives the existing entry, however much later. If the provider refused that entry, and keeps
    /// no refusal under a key, it is sent again, unless it has been dismissed. The outbox is taken to hold a key's whole
    /// history, unless the key is [`stored`](crate::IdempotencyKey::stored) or already in doubt.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox, queue: onceward::outbox::Queue<sqlx::Sqlite>, bank: onceward::Client)
    /// # -> Result<(), onceward::outbox::Error> {
    /// let key = onceward::IdempotencyKey::derive("invoice", ["A-1"]);
    /// let payout = bank.post("/payouts", &serde_json::json!({ "cents": 500 })).key(key);
    ///
    /// let mut transaction = outbox.begin().await?;
    /// let ticket = queue.enqueue(&mut transaction, payout).await?;
    /// transaction.commit().await?;
    /// # Ok(())
    /// # }
    /// ```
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
        let write = self.admit(write)?;
        let ticket = self.insert(transaction, &write).await;
        self.outbox.tables.enqueued.send_replace(());
        ticket
    }

    /// Adds many writes, all or none, and returns their tickets in order.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox, queue: onceward::outbox::Queue<sqlx::Sqlite>, bank: onceward::Client)
    /// # -> Result<(), onceward::outbox::Error> {
    /// let payouts = ["A-1", "A-2"].map(|invoice| {
    ///     let key = onceward::IdempotencyKey::derive("invoice", [invoice]);
    ///     bank.post("/payouts", &serde_json::json!({ "invoice": invoice })).key(key)
    /// });
    ///
    /// let mut transaction = outbox.begin().await?;
    /// let tickets = queue.enqueue_all(&mut transaction, payouts).await?;
    /// transaction.commit().await?;
    /// # Ok(())
    /// # }
    /// ```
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
        let tables = &self.outbox.tables;
        tables.savepoint(transaction, "SAVEPOINT").await?;
        let tickets = self.insert_all(transaction, &writes).await;
        if tickets.is_err() {
            tables.savepoint(transaction, "ROLLBACK TO").await?;
        }
        tables.savepoint(transaction, "RELEASE").await?;
        tables.enqueued.send_replace(());
        tickets
    }

    pub(super) async fn insert<O>(
        &self,
        connection: &mut DB::Connection,
        write: &Admitted,
    ) -> Result<Ticket<O>, Error> {
        write.ticket(&self.outbox.tables.enqueue_one(connection, &self.given(write)).await?)
    }

    async fn insert_all<O>(
        &self,
        connection: &mut DB::Connection,
        writes: &[Admitted],
    ) -> Result<Vec<Ticket<O>>, Error> {
        let mut firsts = HashMap::with_capacity(writes.len());
        let is_first: Vec<_> = writes
            .iter()
            .enumerate()
            .map(|(at, write)| *firsts.entry(write.slot).or_insert(at) == at)
            .collect();
        let given: Vec<_> = writes
            .iter()
            .zip(&is_first)
            .filter(|(_, first)| **first)
            .map(|(write, _)| self.given(write))
            .collect();
        let receipts: HashMap<_, _> =
            self.outbox.tables.enqueue_many(connection, &given).await?.into_iter().collect();

        let mut tickets = Vec::with_capacity(writes.len());
        for (write, is_first) in writes.iter().zip(is_first) {
            tickets.push(match receipts.get(&write.slot[..]).filter(|_| is_first) {
                Some(receipt) => write.ticket(receipt)?,
                // A key that the list holds twice is a repeat like any other.
                None => self.insert(connection, write).await?,
            });
        }
        Ok(tickets)
    }
}
