//! Reads entries and queues.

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
use crate::outbox::store::driver::{Purpose, Store};
use crate::outbox::store::{Session, Transaction};

impl<DB: Store> Outbox<DB> {
    /// How each queue stands, in the order of their names.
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
        let (search, mut session) = (search.into(), self.tables.session().await?);
        let mut transaction = begin_reading(&mut session).await?;
        let count = transaction.count(&search).await?;
        transaction.commit().await?;
        Ok(count)
    }

    /// What has happened to an entry, oldest first: each new kind of failure, and all that operators have done.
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
        let mut session = self.tables.session().await?;
        let mut transaction = begin_reading(&mut session).await?;
        let queues = transaction.queue_ids().await?;
        transaction.commit().await?;
        Ok(queues)
    }

    async fn events(&self, queue: i64, entry: Option<EntryId>) -> Result<Vec<Event>, Error> {
        let mut session = self.tables.session().await?;
        let mut transaction = begin_reading(&mut session).await?;
        let events = transaction.history(queue, entry).await?;
        transaction.commit().await?;
        Ok(events)
    }

    async fn status_of(&self, only: Option<i64>) -> Result<Vec<Status>, Error> {
        let mut session = self.tables.session().await?;
        let mut transaction = begin_reading(&mut session).await?;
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
        let mut session = self.tables.session().await?;
        let mut transaction = begin_reading(&mut session).await?;
        let found = transaction.search(search, after.map_or(0, |last| last.id().0), limit).await?;
        let skew = transaction.skew();
        transaction.commit().await?;
        Ok(found.into_iter().map(|found| Entry::restore(found, client, skew)).collect())
    }
}

/// First lets entries hear of repeats, so that what a caller has committed shows whether or not a worker runs.
async fn begin_reading<'a, DB: Store>(
    session: &'a mut Session<'_, DB>,
) -> Result<Transaction<'a, DB>, sqlx::Error> {
    match hear_repeats(session).await {
        Err(error) if !may_only_read(&error) => Err(error),
        _ => session.begin(Purpose::Read).await,
    }
}

async fn hear_repeats<DB: Store>(session: &mut Session<'_, DB>) -> Result<(), sqlx::Error> {
    let mut more = session.has_repeats().await?;
    while more {
        let mut transaction = session.begin(Purpose::Write).await?;
        more = transaction.sweep_repeats().await?;
        transaction.commit().await?;
    }
    Ok(())
}

/// Whether a write failed because this is a replica, or a role or a file that is only for monitoring.
fn may_only_read(error: &sqlx::Error) -> bool {
    // PostgreSQL's read_only_sql_transaction and insufficient_privilege, and SQLITE_READONLY.
    error
        .as_database_error()
        .and_then(|error| error.code())
        .is_some_and(|code| ["25006", "42501", "8"].contains(&&*code))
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
