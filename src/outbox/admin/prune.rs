//! Makes room, by dropping what has ended and needs nobody's attention.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::outbox::Outbox;
use crate::outbox::error::Error;
use crate::outbox::queue::Queue;
use crate::outbox::record::State;
use crate::outbox::search::Search;
use crate::outbox::store::driver::{Purpose, Store};
use crate::outbox::time::millis;

/// Small enough that workers never wait long for a lock.
const PAGE: u32 = 1000;

impl<DB: Store> Outbox<DB> {
    /// Drops the bodies, answers and history of the entries that a search finds and that ended over `age` ago, and
    /// returns how many. Their keys still guard against repeats.
    ///
    /// It leaves alone what a person has yet to see: entries in review, flagged ones, and rejections that nobody has
    /// dismissed. To count what it would drop, use [`Search::prunable`].
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox) -> Result<(), onceward::outbox::Error> {
    /// let month = std::time::Duration::from_hours(30 * 24);
    /// let pruned = outbox.prune(onceward::outbox::Search::new(), month).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn prune(&self, search: impl Into<Search>, age: Duration) -> Result<u64, Error> {
        self.drop_ended(search.into().prunable(age), false).await
    }

    /// Deletes what [`prune`](Self::prune) would prune, or has. Enqueueing such a key again sends it again.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn forget(&self, search: impl Into<Search>, age: Duration) -> Result<u64, Error> {
        self.drop_ended(search.into().prunable(age), true).await
    }

    pub(in crate::outbox) async fn prune_every(&self, period: Duration, search: Search, age: Duration) {
        loop {
            if let Err(error) = self.prune(search.clone(), age).await {
                tracing::warn!(target: "onceward", %error, "the outbox could not be pruned");
            }
            sleep(period).await;
        }
    }

    async fn drop_ended(&self, search: Search, forget: bool) -> Result<u64, Error> {
        let queues = match search.queue {
            Some(queue) => vec![queue],
            None => self.queue_ids().await?.into_iter().map(|(id, _)| id).collect(),
        };
        let mut dropped = 0;
        // A queue and a state at a time, so that each page is a short run of one index.
        for queue in queues {
            for (state, pruned) in
                [(State::Done, false), (State::Rejected, false), (State::Done, true), (State::Rejected, true)]
            {
                let part = Search { queue: Some(queue), ended_in: Some((state, pruned)), ..search.clone() };
                dropped += if forget || !pruned { self.drop_part(&part, forget).await? } else { 0 };
            }
        }
        Ok(dropped)
    }

    async fn drop_part(&self, part: &Search, forget: bool) -> Result<u64, Error> {
        let (mut dropped, mut after) = (0, 0);
        loop {
            let mut session = self.tables.session().await?;
            let mut reading = session.begin(Purpose::Read).await?;
            let found = reading.search_ids(part, after, PAGE).await?;
            reading.commit().await?;
            let Some(&last) = found.last() else { return Ok(dropped) };

            let (started, mut transaction) = (Instant::now(), session.begin(Purpose::Write).await?);
            let locked = transaction.lock_prunable(&found, part.prunable.map_or(0, millis)).await?;
            if forget {
                transaction.forget(&locked).await?
            } else {
                transaction.prune(&locked).await?
            }
            transaction.commit().await?;
            drop(session);
            (dropped, after) = (dropped + locked.len() as u64, last);
            if found.len() < PAGE as usize {
                return Ok(dropped);
            }
            // Leaves other writers a gap.
            sleep(started.elapsed() / 2).await;
        }
    }
}

impl<DB: Store> Queue<DB> {
    /// As [`Outbox::prune`], for this queue.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn prune(&self, age: Duration) -> Result<u64, Error> {
        self.outbox.prune(Search::new().queue(&self.name), age).await
    }

    /// As [`Outbox::forget`], for this queue.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn forget(&self, age: Duration) -> Result<u64, Error> {
        self.outbox.forget(Search::new().queue(&self.name), age).await
    }
}
