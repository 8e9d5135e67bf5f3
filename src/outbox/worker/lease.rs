//! A worker's hold on its claims.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::outbox::store::driver::Store;
use crate::outbox::store::{Tables, Transaction};
use crate::outbox::time::{Clock, Millis, local_now, millis};
use crate::sync::lock;

/// One lease covers all of a worker's claims. Once it has ended, another worker may take them.
pub(in crate::outbox) struct Lease {
    /// The number of its row.
    pub worker: i64,
    length: Duration,
    /// When the transaction that last renewed it began. `None` until its row is known to exist.
    renewed: Mutex<Option<Moment>>,
    clock: Option<Clock>,
}

/// A time on both clocks, since the steady one stands still while a machine is suspended.
#[derive(Clone, Copy)]
pub(in crate::outbox) struct Moment(Instant, Millis);

impl Lease {
    pub fn new<DB: Store>(tables: &Tables<DB>, length: Duration) -> Self {
        let worker = rand::random_range(1..i64::MAX);
        Self { worker, length, renewed: Mutex::default(), clock: tables.clock.clone() }
    }

    pub fn local_now(&self) -> Millis {
        local_now(self.clock.as_ref())
    }

    pub fn has_row(&self) -> bool {
        lock(&self.renewed).is_some()
    }

    pub fn needs_renewal(&self) -> bool {
        !self.is_younger_than(self.length / 3)
    }

    /// Whether it is sure to last for long enough that a request can leave under it.
    pub fn holds(&self) -> bool {
        self.is_younger_than(self.length / 5 * 4)
    }

    fn is_younger_than(&self, age: Duration) -> bool {
        lock(&self.renewed).is_some_and(|Moment(steady, wall)| {
            steady.elapsed() < age && self.local_now() - wall < millis(age)
        })
    }

    /// Starts or renews it, unless it has been taken away. Once that has committed, [`confirm`](Self::confirm) it.
    pub async fn renew<DB: Store>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        queue: Option<i64>,
    ) -> Result<Option<Moment>, sqlx::Error> {
        let began = Moment(transaction.began, transaction.local_now);
        if self.has_row() {
            Ok(transaction.renew_worker(self.worker, millis(self.length)).await?.then_some(began))
        } else {
            transaction.add_worker(self.worker, queue, millis(self.length)).await.map(|()| Some(began))
        }
    }

    pub fn confirm(&self, renewed: Moment) {
        *lock(&self.renewed) = Some(renewed);
    }

    /// Makes sure that nothing more is sent under it.
    pub fn revoke(&self) {
        *lock(&self.renewed) = None;
    }
}
