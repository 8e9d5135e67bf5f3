//! Reads the outbox.

use std::time::Duration;

use tokio::time::sleep;

use super::store::{Cell, Columns, duration, query};
use super::{Entry, EntryId, Error, IntoOperation, Outbox, Queue, State, Store, Ticket};
use crate::outcome::FromAnswer;

/// The most time between two looks at an entry that someone waits for.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Which entries to [list](Queue::list). A [`State`] converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// Those in a state.
    State(State),
    /// Those that ran, but have a [flag](Entry::flag).
    Flagged,
}

impl From<State> for Filter {
    fn from(state: State) -> Self {
        Self::State(state)
    }
}

/// How a queue stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Entries still to be delivered.
    pub pending: u64,
    /// Entries that ran, flagged and pruned ones included.
    pub done: u64,
    /// Entries that have a flag.
    pub flagged: u64,
    /// Entries that were refused.
    pub rejected: u64,
    /// Entries that need review.
    pub review: u64,
    /// How long ago the oldest pending entry was enqueued.
    pub oldest_pending: Option<Duration>,
    /// For how long the provider has refused the secret, if delivery is paused.
    pub paused: Option<Duration>,
}

/// What tells a queue from the others.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueName {
    /// The dialect's name.
    pub provider: String,
    /// The account's name.
    pub account: String,
    /// The member, for a queue whose client acts for one.
    pub member: Option<String>,
}

impl<DB: Store> Outbox<DB> {
    /// The queues that have pending entries, and so need a worker.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn pending_queues(&self) -> Result<Vec<QueueName>, Error> {
        // Hops from queue to queue in the index, in place of reading every entry.
        let sql = "WITH RECURSIVE queues (id) AS (
                SELECT min(queue) FROM onceward_deliveries UNION ALL
                SELECT (SELECT min(queue) FROM onceward_deliveries WHERE queue > queues.id) FROM queues WHERE id IS NOT NULL)
            SELECT r.provider, r.account, r.member FROM queues JOIN onceward_requests r ON r.id = (
                SELECT id FROM onceward_deliveries WHERE queue = queues.id AND state = 'pending' AND pruned = 0
                ORDER BY due_at LIMIT 1)";
        let rows = query::<DB>(&mut *self.pool.acquire().await?, sql.into(), &[]).await?;
        let name = |row: &DB::Row| {
            let text = |column| row.text(column).map(|text| text.map(str::to_owned));
            Ok(QueueName {
                provider: text(0)?.unwrap_or_default(),
                account: text(1)?.unwrap_or_default(),
                member: text(2)?,
            })
        };
        rows.iter().map(name).collect()
    }
}

impl<DB: Store> Queue<DB> {
    /// Reads an entry.
    ///
    /// # Errors
    ///
    /// [`Error::NotFound`] if this queue has none with that number.
    pub async fn entry(&self, id: EntryId) -> Result<Entry, Error> {
        let found = self.select("d.queue = $1 AND d.id = $2", &[self.id.into(), id.0.into()]).await?;
        found.into_iter().next().ok_or(Error::NotFound(id))
    }

    /// Reads the entry that has this write's key, if there is one. The bodies are not compared.
    ///
    /// # Errors
    ///
    /// If the write could not have been enqueued.
    pub async fn find(&self, write: impl IntoOperation) -> Result<Option<Entry>, Error> {
        let slot = self.admit(write)?.slot;
        Ok(self.select("r.slot = $1", &[slot[..].into()]).await?.pop())
    }

    /// Waits until an entry is no longer pending, whichever process delivers it. Commit it first.
    ///
    /// That may take days, so put a timeout around it. Dropping the future changes nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Paused`] if the queue is paused, which leaves the entry pending, and [`Error::NotFound`].
    pub async fn settled(&self, id: EntryId) -> Result<Entry, Error> {
        let mut pause = Duration::from_millis(2);
        loop {
            let entry = self.entry(id).await?;
            if entry.state != State::Pending {
                return Ok(entry);
            }
            let paused = "SELECT since FROM onceward_pauses WHERE queue = $1";
            // Only after a while, since a worker with a new secret may be about to end the pause.
            if pause == LONGEST_PAUSE && !self.query(paused.into(), &[self.id.into()]).await?.is_empty() {
                return Err(Error::Paused);
            }
            sleep(pause).await;
            pause = pause.mul_f64(1.5).min(LONGEST_PAUSE);
        }
    }

    /// Waits as [`settled`](Self::settled) does, and gives the typed outcome.
    ///
    /// # Errors
    ///
    /// As for `settled` and [`Entry::outcome`].
    pub async fn outcome<O: FromAnswer>(&self, ticket: &Ticket<O>) -> Result<O, Error> {
        self.settled(ticket.id()).await?.outcome()
    }

    /// Up to `limit` entries, in the order in which they settled or fall due. Pruned ones are left out.
    ///
    /// For the next page, pass this one's last entry as `after`.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn list(
        &self,
        filter: impl Into<Filter>,
        after: Option<&Entry>,
        limit: u32,
    ) -> Result<Vec<Entry>, Error> {
        let filter = match filter.into() {
            Filter::State(state) => format!("d.state = '{state}' AND d.pruned = 0"),
            Filter::Flagged => "d.flag IS NOT NULL".to_owned(),
        };
        let (due_at, id) = after.map_or((i64::MIN, 0), |last| (last.due_at, last.id.0));
        let page = format!(
            "d.queue = $1 AND {filter} AND (d.due_at, d.id) > ($2, $3) ORDER BY d.due_at, d.id LIMIT $4"
        );
        self.select(&page, &[self.id, due_at, id, limit.into()].map(Cell::from)).await
    }

    /// Counts the entries by state, and says whether delivery is paused.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn summary(&self) -> Result<Summary, Error> {
        let ours = "FROM onceward_deliveries WHERE queue = $1";
        let counts = [State::Pending, State::Done, State::Rejected, State::Review]
            .map(|state| format!("(SELECT count(*) {ours} AND state = '{state}')"))
            .join(", ");
        let sql = format!(
            "SELECT {counts}, (SELECT count(*) {ours} AND flag IS NOT NULL),
                (SELECT {now} - enqueued_at FROM onceward_requests WHERE id = (SELECT min(id + 0) {ours} AND state = 'pending')),
                (SELECT {now} - since FROM onceward_pauses WHERE queue = $1)",
            now = DB::NOW
        );
        let row = self.query(sql, &[self.id.into()]).await?.remove(0);
        let count = |column| row.number(column).map(i64::cast_unsigned);
        Ok(Summary {
            pending: count(0)?,
            done: count(1)?,
            rejected: count(2)?,
            review: count(3)?,
            flagged: count(4)?,
            oldest_pending: row.int(5)?.map(duration),
            paused: row.int(6)?.map(duration).filter(|_| count(0).is_ok_and(|pending| pending > 0)),
        })
    }

    async fn select(&self, condition: &str, cells: &[Cell<'_>]) -> Result<Vec<Entry>, Error> {
        let rows = self.query(format!("{} WHERE {condition}", Entry::select::<DB>()), cells).await?;
        rows.iter().map(|row| Ok(Entry::read(row, &self.client)?)).collect()
    }
}
