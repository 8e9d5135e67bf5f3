//! Delivers a queue's entries.

mod crew;
mod flight;
mod hooks;
mod pause;
mod round;
mod shift;
mod tempo;

use std::fmt;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::Database;

use self::shift::Shift;
use super::{Entry, Error, Queue, Store};
use crate::invalid::BoxError;
use crate::invalid::Invalid;

type Hook<DB> = dyn for<'a> Fn(&'a mut <DB as Database>::Connection, &'a Entry) -> BoxFuture<'a, Result<(), BoxError>>
    + Send
    + Sync;

/// Delivers a [`Queue`]'s entries through its client's retry engine and pacing.
///
/// Entries are taken oldest first and sent side by side, so they may run in any order. Dropping a running
/// worker's future is like a crash: safe, but its claims are in doubt, and wait for their leases to end.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker<DB: Store> {
    queue: Queue<DB>,
    concurrency: usize,
    lease: Duration,
    hook: Option<Box<Hook<DB>>>,
}

impl<DB: Store> Worker<DB> {
    pub(super) fn new(queue: Queue<DB>) -> Self {
        Self { queue, concurrency: 128, lease: Duration::from_secs(30), hook: None }
    }

    /// The most attempts that it has under way at once, from 1 to 65,536. Default: 128.
    pub fn concurrency(self, entries: usize) -> Self {
        Self { concurrency: entries, ..self }
    }

    /// How long a dead worker's entries wait for another, from 100 ms to a day. Default: 30 s.
    ///
    /// A live worker renews its leases, so an attempt may take longer than this.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Runs `hook` in the transaction that marks an entry done, so that both commit or neither does. Give
    /// every worker of a queue the same hook.
    ///
    /// If it fails, the entry stays pending with its answer and the flag [`HOOK_FAILED`](super::HOOK_FAILED),
    /// and the hook alone is tried again. It may run in a transaction that is rolled back, so let it change
    /// nothing outside the database.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>) {
    /// use onceward::unplug::OrderOutcome;
    ///
    /// let worker = queue.worker().on_done(|database, entry| {
    ///     Box::pin(async move {
    ///         let outcome: OrderOutcome = entry.outcome()?;
    ///         let save = sqlx::query("UPDATE orders SET unplug_id = ? WHERE idempotency_key = ?");
    ///         save.bind(outcome.order_id()).bind(entry.key()).execute(database).await?;
    ///         Ok(())
    ///     })
    /// });
    /// # }
    /// ```
    pub fn on_done<F>(self, hook: F) -> Self
    where
        F: for<'a> Fn(&'a mut DB::Connection, &'a Entry) -> BoxFuture<'a, Result<(), BoxError>>,
        F: Send + Sync + 'static,
    {
        Self { hook: Some(Box::new(hook)), ..self }
    }

    /// Delivers for as long as the future is polled. To stop gracefully, use [`run_until`](Self::run_until).
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the pool is closed.
    pub async fn run(self) -> Result<(), Error> {
        self.run_until(std::future::pending::<()>()).await
    }

    /// Delivers until `stop` completes, then finishes the attempts under way and hands back the rest.
    ///
    /// It rides out database failures, and waits out a refused secret.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or if the last results cannot be stored within a lease of `stop`.
    pub async fn run_until(self, stop: impl Future) -> Result<(), Error> {
        self.check()?;
        Shift::new(self, false).work(stop).await
    }

    /// Delivers until nothing in the queue is pending.
    ///
    /// # Errors
    ///
    /// [`Error::Paused`] if the secret is refused, and [`Error::Database`] if the database fails for two
    /// minutes on end. Nothing is lost either way.
    pub async fn drain(self) -> Result<(), Error> {
        self.check()?;
        Shift::new(self, true).work(std::future::pending::<()>()).await
    }

    /// How long the database may take over one transaction.
    fn patience(&self) -> Duration {
        self.lease.max(Duration::from_secs(5))
    }

    fn check(&self) -> Result<(), Invalid> {
        if !(1..=65_536).contains(&self.concurrency) {
            Err(Invalid::Setting("a worker's concurrency must be from 1 to 65,536".into()))
        } else if !(Duration::from_millis(100)..=Duration::from_hours(24)).contains(&self.lease) {
            Err(Invalid::Setting("a worker's lease must be from 100 ms to a day".into()))
        } else {
            Ok(())
        }
    }
}

impl<DB: Store> fmt::Debug for Worker<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, concurrency, lease, .. } = self;
        f.debug_struct("Worker")
            .field("queue", queue)
            .field("concurrency", concurrency)
            .field("lease", lease)
            .finish_non_exhaustive()
    }
}
