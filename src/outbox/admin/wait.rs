//! Waits for an entry to end.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::outbox::enqueue::Ticket;
use crate::outbox::entry::Entry;
use crate::outbox::error::Error;
use crate::outbox::queue::Queue;
use crate::outbox::record::{EntryId, State};
use crate::outbox::store::driver::{Purpose, Store};
use crate::outbox::time::next_look;
use crate::outcome::FromAnswer;

impl<DB: Store> Queue<DB> {
    /// Waits until an entry is no longer pending, whichever process delivers it. Commit it first.
    ///
    /// That may take days. Dropping the future changes nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Paused`] if the secret is refused or an operator has paused the queue, which leaves the entry pending,
    /// and [`Error::NotFound`].
    pub async fn settled(&self, id: EntryId) -> Result<Entry, Error> {
        let mut pause = Duration::ZERO;
        loop {
            let entry = self.entry(id).await?;
            if entry.state() != State::Pending {
                return Ok(entry);
            }
            if entry.awaits_hook().is_none() && entry.record.worker.is_none() && self.needs_a_person().await?
            {
                return Err(Error::Paused);
            }
            pause = next_look(pause);
            sleep(pause).await;
        }
    }

    /// Waits as [`settled`](Self::settled) does, and gives the typed outcome.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>, ticket: onceward::outbox::Ticket)
    /// # -> Result<(), onceward::outbox::Error> {
    /// println!("paid as {}", queue.outcome(&ticket).await?["id"]);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `settled` and [`Entry::outcome`].
    pub async fn outcome<O: FromAnswer>(&self, ticket: &Ticket<O>) -> Result<O, Error> {
        self.settled(ticket.id()).await?.outcome()
    }

    /// As [`outcome`](Self::outcome), but waits no longer than this.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>, ticket: onceward::outbox::Ticket)
    /// # -> Result<(), onceward::outbox::Error> {
    /// match queue.outcome_within(&ticket, std::time::Duration::from_secs(5)).await {
    ///     Err(onceward::outbox::Error::Pending(id)) => println!("entry {id} is still on its way"),
    ///     outcome => println!("paid as {}", outcome?["id"]),
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Also [`Error::Pending`] once the time is up. The entry is still delivered.
    pub async fn outcome_within<O: FromAnswer>(
        &self,
        ticket: &Ticket<O>,
        time: Duration,
    ) -> Result<O, Error> {
        if let Ok(outcome) = timeout(time, self.outcome(ticket)).await {
            return outcome;
        }
        // However short the time, an entry that has ended is not called pending.
        match self.entry(ticket.id()).await?.outcome() {
            Err(Error::WrongState(id, _)) => Err(Error::Pending(id)),
            outcome => outcome,
        }
    }

    async fn needs_a_person(&self) -> Result<bool, Error> {
        let mut session = self.outbox.tables.session().await?;
        let mut transaction = session.begin(Purpose::Read).await?;
        let queue = transaction.queues(Some(&[self.id])).await?.pop();
        transaction.commit().await?;
        Ok(queue.is_some_and(|queue| queue.needs_a_person()))
    }
}
