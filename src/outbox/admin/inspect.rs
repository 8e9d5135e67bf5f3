//! Reads entries and queues.

use std::time::Duration;

use tokio::time::timeout;

use crate::client::Client;
use crate::outbox::Outbox;
use crate::outbox::enqueue::new_entry::IntoOperation;
use crate::outbox::entry::Entry;
use crate::outbox::error::Error;
use crate::outbox::history::Event;
use crate::outbox::queue::Queue;
use crate::outbox::record::EntryId;
use crate::outbox::schedule::QueueName;
use crate::outbox::search::Search;
use crate::outbox::status::{Status, Summary};
use crate::outbox::store::Session;
use crate::outbox::store::driver::{Purpose, Store};

const LOCK_WAIT: Duration = Duration::from_millis(250);

impl<DB: Store> Outbox<DB> {
    /// How each queue stands, in the order of their names.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox) -> Result<(), onceward::outbox::Error> {
    /// for status in outbox.status().await? {
    ///     println!("{} has {} pending", status.queue, status.summary.pending);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn status(&self) -> Result<Vec<Status>, Error> {
        let mut all = self.status_of(None).await?;
        all.sort_by(|a, b| a.queue.cmp(&b.queue));
        Ok(all)
    }

    /// The queues that have entries or settings, in the order of their names.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn queues(&self) -> Result<Vec<QueueName>, Error> {
        let mut session = self.tables.session().await?;
        let mut transaction = session.begin(Purpose::Read).await?;
        let mut names = transaction.queue_names().await?;
        transaction.commit().await?;
        names.sort();
        Ok(names)
    }

    /// The queues that have pending entries.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn pending_queues(&self) -> Result<Vec<QueueName>, Error> {
        Ok(self.queue_ids().await?.into_iter().filter_map(|(_, name)| name).collect())
    }

    /// Reads an entry of any queue.
    ///
    /// # Errors
    ///
    /// [`Error::NotFound`] if none has that number.
    pub async fn entry(&self, id: EntryId) -> Result<Entry, Error> {
        self.list(Search::new().ids([id]), None, 1).await?.pop().ok_or(Error::NotFound(id))
    }

    /// Up to `limit` entries of all queues, in the order of their numbers. For the next page, pass this one's last
    /// entry as `after`.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox) -> Result<(), onceward::outbox::Error> {
    /// use onceward::outbox::{Search, State};
    ///
    /// for entry in outbox.list(Search::from(State::Rejected).tag("payroll"), None, 100).await? {
    ///     println!("{} {:?}", entry.id(), entry.error());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn list(
        &self,
        search: impl Into<Search>,
        after: Option<&Entry>,
        limit: u32,
    ) -> Result<Vec<Entry>, Error> {
        self.search(&search.into(), None, after, limit).await
    }

    /// How many entries a search finds.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn count(&self, search: impl Into<Search>) -> Result<u64, Error> {
        let (search, mut session) = (search.into(), self.up_to_date().await?);
        let mut transaction = session.begin(Purpose::Read).await?;
        let count = transaction.count(&search).await?;
        transaction.commit().await?;
        Ok(count)
    }

    /// What has happened to an entry, oldest first: each new kind of failure, and all that operators have done.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox, id: onceward::outbox::EntryId)
    /// # -> Result<(), onceward::outbox::Error> {
    /// for event in outbox.history(id).await? {
    ///     println!("{:?} {} {:?}", event.at, event.name, event.detail);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn history(&self, id: EntryId) -> Result<Vec<Event>, Error> {
        self.events(0, Some(id)).await
    }

    /// What operators have done to a queue as a whole, oldest first.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn queue_history(&self, queue: &QueueName) -> Result<Vec<Event>, Error> {
        self.events(queue.id(), None).await
    }

    pub(super) async fn queue_ids(&self) -> Result<Vec<(i64, Option<QueueName>)>, Error> {
        let mut session = self.up_to_date().await?;
        let mut transaction = session.begin(Purpose::Read).await?;
        let queues = transaction.queue_ids().await?;
        transaction.commit().await?;
        Ok(queues)
    }

    /// A session in which what callers have enqueued again shows, whether or not a worker runs. That takes a write,
    /// which a replica or a monitoring role cannot make, and which is not worth waiting for.
    async fn up_to_date(&self) -> Result<Session<'_, DB>, sqlx::Error> {
        let mut session = self.tables.session().await?;
        if !session.has_repeats().await? {
            return Ok(session);
        }
        while let Ok(Ok(mut transaction)) = timeout(LOCK_WAIT, session.begin(Purpose::Write)).await
            && let Ok(more) = transaction.sweep_repeats().await
            && transaction.commit().await.is_ok()
            && more
        {}
        drop(session);
        self.tables.session().await
    }

    async fn events(&self, queue: i64, entry: Option<EntryId>) -> Result<Vec<Event>, Error> {
        let mut session = self.up_to_date().await?;
        let mut transaction = session.begin(Purpose::Read).await?;
        let events = transaction.history(queue, entry).await?;
        transaction.commit().await?;
        Ok(events)
    }

    async fn status_of(&self, only: Option<i64>) -> Result<Vec<Status>, Error> {
        let mut session = self.up_to_date().await?;
        let mut transaction = session.begin(Purpose::Read).await?;
        let all = transaction.status(only).await?;
        transaction.commit().await?;
        Ok(all.into_values().collect())
    }

    async fn search(
        &self,
        search: &Search,
        client: Option<&Client>,
        after: Option<&Entry>,
        limit: u32,
    ) -> Result<Vec<Entry>, Error> {
        // An entry that is sought by its key may be sought inside the caller's own transaction.
        let mut session =
            if search.filters.is_empty() { self.tables.session().await? } else { self.up_to_date().await? };
        let mut transaction = session.begin(Purpose::Read).await?;
        let mut found = transaction.search(search, after.map_or(0, |last| last.id().0), limit).await?;
        transaction.foresee_repeats(&mut found).await?;
        let skew = transaction.skew();
        transaction.commit().await?;
        Ok(found.into_iter().map(|found| Entry::restore(found, client, skew)).collect())
    }
}

impl<DB: Store> Queue<DB> {
    /// Reads an entry.
    ///
    /// # Errors
    ///
    /// [`Error::NotFound`] if this queue has none with that number.
    pub async fn entry(&self, id: EntryId) -> Result<Entry, Error> {
        self.list(Search::new().ids([id]), None, 1).await?.pop().ok_or(Error::NotFound(id))
    }

    /// Reads the entry that has this write's key, if there is one. The bodies are not compared.
    ///
    /// # Errors
    ///
    /// If the write could not have been enqueued.
    pub async fn find(&self, write: impl IntoOperation) -> Result<Option<Entry>, Error> {
        let write = self.admit(write)?;
        let Some(key) = write.operation.key() else { return Ok(None) };
        Ok(self.list(Search { slot: Some(write.slot), ..Search::new().key(key) }, None, 1).await?.pop())
    }

    /// As [`Outbox::list`], within this queue.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn list(
        &self,
        search: impl Into<Search>,
        after: Option<&Entry>,
        limit: u32,
    ) -> Result<Vec<Entry>, Error> {
        let search = Search { queue: Some(self.id), ..search.into() };
        self.outbox.search(&search, Some(&self.client), after, limit).await
    }

    /// Counts the entries by state, and says whether delivery is paused.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn summary(&self) -> Result<Summary, Error> {
        Ok(self.outbox.status_of(Some(self.id)).await?.pop().map_or_default(|status| status.summary))
    }
}
