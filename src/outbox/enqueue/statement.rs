//! Enqueueing through a database driver of the user's.

use std::fmt;
use std::marker::PhantomData;

use super::Ticket;
use super::admit::Admitted;
use super::new_entry::IntoOperation;
use crate::invalid::Invalid;
use crate::outbox::error::Error;
use crate::outbox::queue::Queue;
use crate::outbox::store::driver::Store;
use crate::outbox::store::parameter::Parameter;

/// The one SQL statement that enqueues a write, for any database driver to run in your transaction.
///
/// It is the statement that [`enqueue`](Queue::enqueue) runs, and has the same guarantees.
#[must_use = "nothing is enqueued until you run the statement"]
pub struct Statement<DB: Store, O> {
    queue: Queue<DB>,
    write: Admitted,
    outcome: PhantomData<fn() -> O>,
}

impl<DB: Store> Queue<DB> {
    /// The statement that enqueues a write, for Diesel, SeaORM, tokio-postgres, rusqlite or another version of sqlx.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>, write: onceward::Operation)
    /// # -> Result<(), onceward::outbox::Error> {
    /// # fn query_text(_: &str, _: &[onceward::outbox::Parameter<'_>]) -> String { String::new() }
    /// let statement = queue.statement(&write)?;
    /// let receipt = query_text(statement.sql(), &statement.parameters()); // With your driver, in your transaction.
    /// let ticket = statement.ticket(&receipt)?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the write cannot be queued.
    pub fn statement<T: IntoOperation>(&self, write: T) -> Result<Statement<DB, T::Outcome>, Invalid> {
        Ok(Statement { write: self.admit(write)?, queue: self.clone(), outcome: PhantomData })
    }
}

impl<DB: Store, O> Statement<DB, O> {
    /// Its text, which is the same for every write. It returns one row, whose first column is text named `receipt`.
    pub fn sql(&self) -> &str {
        self.queue.outbox.tables.enqueue_statement(&self.queue.given(&self.write))
    }

    /// The values to bind, in order.
    pub fn parameters(&self) -> Vec<Parameter<'_>> {
        self.queue.given(&self.write).into()
    }

    /// Reads the text that the statement returned. Call it before you commit.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`] if the key is there with another request. Nothing was enqueued then.
    pub fn ticket(&self, receipt: &str) -> Result<Ticket<O>, Error> {
        self.queue.outbox.tables.enqueued.send_replace(());
        self.write.ticket(receipt)
    }
}

impl<DB: Store, O> fmt::Debug for Statement<DB, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement").field("operation", &self.write.operation).finish_non_exhaustive()
    }
}
