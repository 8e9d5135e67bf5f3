//! The durable send: stores a write, and is its worker for as long as the caller waits.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::enqueue::admit::Admitted;
use super::enqueue::new_entry::IntoOperation;
use super::entry::Entry;
use super::error::Error;
use super::queue::Queue;
use super::record::{EntryId, State};
use super::schedule::Schedule;
use super::search::Search;
use super::store::driver::{Purpose, Store};
use super::store::{TRANSACTION_TIMEOUT, Transaction, in_time, is_conflict};
use super::time::{duration, next_look};
use super::transition::Turn;
use super::worker::claim::{Claim, Report, Terms};
use super::worker::lease::Lease;
use crate::client::call::check_outcome;

/// Where an entry stands for its sender.
enum Stage {
    /// With whether its queue's flow is to hear how the attempt went, even if it goes well.
    Claimed(Box<Claim>, bool),
    /// It cannot be claimed for at least this long.
    Waiting(EntryId, Duration),
    Ended(Box<Entry>),
}

impl<DB: Store> Queue<DB> {
    /// Stores a write, sends it at once from this process, and returns its typed outcome.
    ///
    /// Give it a key that your code can rebuild, and running that code again is safe for good: it returns the stored
    /// outcome. It keeps to the write's group and the queue's pace, and retries until the client's deadline. After
    /// that, or after a crash, a [worker](Self::worker) finishes it. A worker also runs any hook.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>, unplug: onceward::unplug::Client)
    /// # -> Result<(), onceward::outbox::Error> {
    /// use onceward::outbox::Error;
    /// use onceward::{IdempotencyKey, unplug::PointsAdjustment};
    ///
    /// let call = unplug.members().adjust_points("m_1", &PointsAdjustment::new(40, "goodwill"));
    /// match queue.send(call.key(IdempotencyKey::derive("complaint", ["17"]))).await {
    ///     Ok(outcome) => println!("credited as {:?}", outcome.id()),
    ///     Err(Error::Pending(entry)) => println!("entry {entry} will be delivered later"),
    ///     Err(error) => return Err(error),
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Pending`] if it is stored but has not ended in time, and otherwise as for [`enqueue`](Self::enqueue)
    /// and [`Entry::outcome`]. After [`Error::Database`] it may or may not be stored, so send it again with its key.
    pub async fn send<T: IntoOperation>(&self, write: T) -> Result<T::Outcome, Error> {
        self.send_within(write, self.client.policy().deadline).await
    }

    /// As [`send`](Self::send), but it waits for no turn or retry that would come after this much time. An attempt
    /// that is under way is finished.
    ///
    /// # Errors
    ///
    /// As for `send`.
    pub async fn send_within<T: IntoOperation>(&self, write: T, time: Duration) -> Result<T::Outcome, Error> {
        let (write, started) = (self.admit(write)?, Instant::now());
        check_outcome::<T::Outcome>(self.client.endpoint(&write.operation))?;
        let mut stage = loop {
            match in_time(self.store(&write)).await {
                // Another sender took its group's turn at the same moment.
                Err(Error::Database(error))
                    if is_conflict(&error) && started.elapsed() < TRANSACTION_TIMEOUT => {}
                stage => break stage?,
            }
        };
        let mut pause = Duration::ZERO;
        loop {
            stage = match stage {
                Stage::Ended(entry) => return entry.outcome_as(entry.record.end()),
                Stage::Claimed(claim, is_watched) => self.settle(claim.send().await, is_watched).await?,
                Stage::Waiting(id, wait) => {
                    pause = next_look(pause);
                    (wait.max(pause) < time.saturating_sub(started.elapsed())).ok_or(Error::Pending(id))?;
                    sleep(wait.max(pause)).await;
                    // It is stored, so a failing database only means that it has to wait.
                    in_time(self.try_again(id)).await.unwrap_or(Stage::Waiting(id, Duration::ZERO))
                }
            };
        }
    }

    async fn store(&self, write: &Admitted) -> Result<Stage, Error> {
        let mut session = self.outbox.tables.session().await?;
        let mut transaction = session.begin(Purpose::Write).await?;
        match self.insert::<()>(transaction.connection(), write).await {
            Ok(ticket) => self.claim(transaction, ticket.id(), ticket.is_new()).await,
            Err(error) => transaction.rollback().await.map_err(Error::from).and(Err(error)),
        }
    }

    async fn try_again(&self, id: EntryId) -> Result<Stage, Error> {
        let mut session = self.outbox.tables.session().await?;
        self.claim(session.begin(Purpose::Write).await?, id, false).await
    }

    /// Claims the entry if it may be sent now, and commits.
    async fn claim(
        &self,
        mut transaction: Transaction<'_, DB>,
        id: EntryId,
        is_new: bool,
    ) -> Result<Stage, Error> {
        if is_new {
            // The entry is due from its own statement on, which is later than the transaction began.
            transaction.read_clock().await?;
        } else {
            let mut locked = transaction.lock_entries(&[id.0]).await?;
            if locked.iter().any(|entry| entry.state == State::Pending) {
                // Its sender may be dead, or its time up, with no worker to notice.
                transaction.sweep().await?;
                locked = transaction.lock_entries(&[id.0]).await?;
            }
            transaction.hear_repeats(locked).await?;
        }
        let mut found =
            transaction.search(&Search::new().ids([id]), 0, 1).await?.pop().ok_or(Error::NotFound(id))?;
        let (now, skew) = (transaction.now, transaction.skew());
        let mut wait = found.record.due_at.map_or(0, |at| at - now);

        if found.record.ending.is_none() && found.record.due_at.is_some_and(|at| at <= now) {
            let (mut queue, may_go) = self.pace(&mut transaction, found.record.attempts == 0).await?;
            queue.hooked = queue.hooked.max(self.outbox.tables.own_hook(self.id));
            wait = if queue.needs_a_person() { i64::MAX } else { queue.next_at() - now };
            if may_go {
                let turn = transaction
                    .turns(&[(&found.record, &found.write)])
                    .await?
                    .remove(&id)
                    .unwrap_or(Turn::First);
                let lease = Arc::new(Lease::new(
                    &self.outbox.tables,
                    self.client.policy().attempt_timeout + TRANSACTION_TIMEOUT,
                ));
                let terms = Arc::new(Terms::new(&queue, &self.client, &lease, skew));
                let (change, claim) = terms.claim(found.record, found.write.clone(), turn, now);
                (found.record, wait) = (change.saved(), 0);
                transaction.save(&[change]).await?;
                if let Some(claim) = claim {
                    let renewed = lease.renew(&mut transaction, Some(0)).await?;
                    let is_watched = queue.is_restricted() || !queue.flow.breaker.traffic.has_succeeded();
                    if queue.is_restricted() {
                        queue.claimed(1, now);
                        queue.plan(false, now);
                        transaction.save_queues(&[&queue]).await?;
                    }
                    transaction.commit().await?;
                    renewed.inspect(|renewed| lease.confirm(*renewed));
                    return Ok(Stage::Claimed(claim, is_watched));
                }
            }
        }
        transaction.commit().await?;
        Ok(stage_of(Entry::restore(found, Some(&self.client), skew), duration(wait)))
    }

    /// The queue, and whether it lets one entry go. It is locked only if it limits that, so that healthy sends do not
    /// wait for each other.
    async fn pace(
        &self,
        transaction: &mut Transaction<'_, DB>,
        is_untried: bool,
    ) -> Result<(Schedule, bool), sqlx::Error> {
        let Some(queue) = transaction.queues(Some(&[self.id])).await?.pop() else {
            let hooked = transaction.hooked_in(&[self.id]).await?[&self.id];
            return Ok((
                Schedule { id: self.id, name: (*self.name).clone(), hooked, ..Schedule::default() },
                true,
            ));
        };
        if !queue.is_restricted() {
            return Ok((queue, true));
        }
        let locked = transaction.try_lock_queues(&[self.id]).await?.pop();
        let (is_locked, mut queue) = (locked.is_some(), locked.unwrap_or(queue));
        if is_untried {
            // The pause may be the work of a few bad entries.
            queue.flow.breaker.hasten();
        }
        let may_go = is_locked && queue.allowance(transaction.now) > 0;
        Ok((queue, may_go))
    }

    /// Saves an attempt's result, and ends its lease.
    async fn settle(
        &self,
        Report { change, signal, claim }: Report,
        is_watched: bool,
    ) -> Result<Stage, Error> {
        let (Claim { entry, terms, .. }, changes) = (*claim, [change]);
        let signal = signal.filter(|signal| is_watched || signal.trouble.is_some());
        let save = async || {
            let mut session = self.outbox.tables.session().await?;
            let mut transaction = session.begin(Purpose::Write).await?;
            if let Some(signal) = signal {
                let mut queue = transaction.lock_queue(&self.name).await?;
                queue.flow.observe(&[signal], transaction.now);
                queue.plan(false, transaction.now);
                transaction.save_queues(&[&queue]).await?;
            }
            let is_saved = transaction.save(&changes).await? == 1;
            transaction.remove_worker(terms.lease.worker).await?;
            transaction.commit().await.map(|()| is_saved)
        };
        let mut pause = Duration::ZERO;
        loop {
            match in_time(save()).await {
                Ok(true) => break,
                // What stands in the table now is what counts.
                Ok(false) => return Ok(Stage::Waiting(entry.id(), Duration::ZERO)),
                Err(error) if !terms.lease.holds() => {
                    tracing::warn!(target: "onceward", entry = entry.id().0, %error, "a result could not be stored");
                    return Err(Error::Pending(entry.id()));
                }
                Err(_) => pause = next_look(pause),
            }
            sleep(pause).await;
        }
        let wait = duration(entry.record.due_at.map_or(0, |at| at - terms.now()));
        Ok(stage_of(entry, wait))
    }
}

fn stage_of(entry: Entry, wait: Duration) -> Stage {
    if entry.record.end() == State::Pending {
        Stage::Waiting(entry.id(), wait)
    } else {
        Stage::Ended(entry.into())
    }
}
