//! Settings of a queue as a whole, which all its workers obey.

use std::time::Duration;

use crate::invalid::Invalid;
use crate::outbox::Outbox;
use crate::outbox::error::Error;
use crate::outbox::record::Hooked;
use crate::outbox::schedule::{QueueName, Schedule};
use crate::outbox::store::driver::{Purpose, Store};
use crate::outbox::time::Millis;
use crate::sync::lock;
use crate::text::excerpt;

impl<DB: Store> Outbox<DB> {
    /// Stops a queue's entries from being sent until it is [resumed](Self::resume). Enqueueing goes on.
    ///
    /// Attempts that are under way finish, and so do those that a worker was about to start.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox, queue: onceward::outbox::Queue<sqlx::Sqlite>)
    /// # -> Result<(), onceward::outbox::Error> {
    /// outbox.pause(queue.name(), Some("audit")).await?;
    /// outbox.resume(queue.name(), Some("the audit is over")).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn pause(&self, queue: &QueueName, reason: Option<&str>) -> Result<(), Error> {
        self.control(queue, "paused", reason, |queue, now| queue.paused_at = queue.paused_at.or(Some(now)))
            .await
    }

    /// Ends an operator's pause. If the provider's failures paused the queue, it is tried again within a second.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn resume(&self, queue: &QueueName, reason: Option<&str>) -> Result<(), Error> {
        let resume = |queue: &mut Schedule, _| {
            queue.paused_at = None;
            queue.flow.breaker.hasten();
        };
        self.control(queue, "resumed", reason, resume).await
    }

    /// States a queue's rate, as so many requests in a span of time, or lifts it with `None`. All workers together
    /// keep to it, evenly spaced.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox, queue: onceward::outbox::Queue<sqlx::Sqlite>)
    /// # -> Result<(), onceward::outbox::Error> {
    /// outbox.limit_rate(queue.name(), Some((600, std::time::Duration::from_mins(1)))).await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the rate is not from one request a day to a million a second, or if the database fails.
    pub async fn limit_rate(&self, queue: &QueueName, rate: Option<(u32, Duration)>) -> Result<(), Error> {
        let gap = |(requests, span): (u32, Duration)| {
            let gap = span
                .checked_div(requests)
                .filter(|gap| (Duration::from_micros(1)..=Duration::from_hours(24)).contains(gap));
            gap.ok_or_else(|| {
                Invalid::Setting("a queue's rate must be from one request a day to a million a second".into())
            })
        };
        let gap = rate.map(gap).transpose()?;
        let detail = rate.map_or("no limit".into(), |(requests, span)| format!("{requests} in {span:?}"));
        let limit =
            |queue: &mut Schedule, _| queue.set_gap(gap.map(|gap| gap.as_nanos().div_ceil(1000) as i64));
        self.control(queue, "rate_set", Some(&detail), limit).await
    }

    /// States which ends need a hook in one queue, or with `None`, in all.
    ///
    /// A worker that has a hook states that by itself when it starts. Call this to state it before any has, or with
    /// [`Hooked::Never`] once you have removed your hook for good. A [worker for all queues](Self::worker) states its
    /// hook for all, so give `Never` to any queue that another worker serves without one.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox, queue: onceward::outbox::Queue<sqlx::Sqlite>)
    /// # -> Result<(), onceward::outbox::Error> {
    /// outbox.require_hook(Some(queue.name()), onceward::outbox::Hooked::Always).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn require_hook(&self, queue: Option<&QueueName>, ends: Hooked) -> Result<(), Error> {
        let mut session = self.tables.session().await?;
        let mut transaction = session.begin(Purpose::Write).await?;
        match queue {
            Some(queue) => drop(transaction.lock_queue(queue).await?),
            None => transaction.clear_hooked(None).await?,
        }
        let queue = queue.map(QueueName::id);
        transaction.set_hooked(queue, ends).await?;
        lock(&self.tables.own_hooks)
            .retain(|theirs, _| queue.is_some() && theirs.is_some() && *theirs != queue);
        Ok(transaction.commit().await?)
    }

    /// Adds a line to a queue's [history](Self::queue_history), such as why you pruned it.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn log(&self, queue: &QueueName, event: &str, detail: Option<&str>) -> Result<(), Error> {
        self.control(queue, &excerpt(event), detail, |_, _| {}).await
    }

    async fn control(
        &self,
        name: &QueueName,
        event: &str,
        detail: Option<&str>,
        change: impl FnOnce(&mut Schedule, Millis),
    ) -> Result<(), Error> {
        let mut session = self.tables.session().await?;
        let mut transaction = session.begin(Purpose::Write).await?;
        let (mut queue, detail) = (transaction.lock_queue(name).await?, detail.map(excerpt));
        change(&mut queue, transaction.now);
        queue.plan(false, transaction.now);
        transaction.save_queues(&[&queue]).await?;
        transaction.log(vec![(queue.id, None, event, detail.as_deref(), None)]).await?;
        Ok(transaction.commit().await?)
    }
}
