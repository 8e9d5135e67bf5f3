//! Delivers a queue's entries.

mod flight;
mod pause;
mod round;
mod shift;

use std::time::Duration;

use self::shift::Shift;
use super::{Error, Queue, Store};
use crate::Invalid;

/// Delivers a [`Queue`]'s entries through its client's retry engine and pacing.
///
/// Entries are taken oldest first and sent side by side, so they may run in any order. Dropping a running
/// worker's future is like a crash: safe, but its claims are in doubt, and wait for their leases to end.
#[derive(Debug)]
#[must_use = "a worker does nothing until it is run"]
pub struct Worker<DB: Store> {
    queue: Queue<DB>,
    concurrency: usize,
    lease: Duration,
}

impl<DB: Store> Worker<DB> {
    pub(super) fn new(queue: Queue<DB>) -> Self {
        Self { queue, concurrency: 128, lease: Duration::from_secs(30) }
    }

    /// The most entries that it holds at once, from 1 to 65,536. Default: 128.
    pub fn concurrency(self, entries: usize) -> Self {
        Self { concurrency: entries, ..self }
    }

    /// How long a dead worker's entries wait for another, from 100 ms to a day. Default: 30 s.
    ///
    /// A live worker renews its leases, so an attempt may take longer than this.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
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
