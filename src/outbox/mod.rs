//! Exactly once across crashes, restarts and days.
//!
//! Enqueue a call in the transaction that writes your own row, and a [`Worker`] delivers it.
//!
//! ```
//! # #[cfg(all(feature = "sqlite", feature = "sandbox"))]
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (sandbox, folder) = (onceward::sandbox::Sandbox::start()?, tempfile::tempdir()?);
//! # let (unplug, url) = (sandbox.unplug(), format!("sqlite://{}/shop.db", folder.path().display()));
//! use onceward::outbox::SqliteOutbox;
//! use onceward::unplug::NewOrder;
//!
//! let outbox = SqliteOutbox::connect(&url).await?;
//! let queue = outbox.queue("main-brand", &unplug)?;
//!
//! let mut transaction = outbox.begin().await?;
//! // Write your own row here.
//! let order = NewOrder::new("till-4-0381").placed_at("2027-01-04T12:00:00Z");
//! let ticket = queue.enqueue(&mut transaction, unplug.orders().create(&order)).await?;
//! transaction.commit().await?;
//!
//! queue.worker().drain().await?;
//! println!("credited as {}", queue.outcome(&ticket).await?.order_id());
//! # Ok(())
//! # }
//! # #[cfg(not(all(feature = "sqlite", feature = "sandbox")))]
//! # fn main() {}
//! ```

// What an entry and a queue are, and what becomes of them. All of it is pure.
mod flow;
mod identity;
mod record;
mod schedule;
mod time;
mod transition;

// What users hold.
mod alert;
mod entry;
mod error;
#[cfg(feature = "metrics")]
mod gauges;
mod history;
mod options;
mod queue;
mod search;
mod status;

// The tables, and all that drives them.
mod admin;
mod enqueue;
mod restore;
mod send;
mod store;
mod upkeep;
mod worker;

use std::fmt;
use std::sync::Arc;

use sqlx::{Pool, Transaction};

pub use self::alert::Alert;
pub use self::enqueue::Ticket;
pub use self::enqueue::new_entry::{IntoOperation, NewEntry};
pub use self::enqueue::statement::Statement;
pub use self::entry::{Entry, HOOK_FAILED};
pub use self::error::Error;
pub use self::flow::PauseReason;
#[cfg(feature = "metrics")]
pub use self::gauges::Gauges;
pub use self::history::Event;
pub use self::options::Options;
pub use self::queue::Queue;
pub use self::record::{EntryId, Hooked, State};
pub use self::schedule::QueueName;
pub use self::search::{Filter, Search};
pub use self::status::{Status, Summary, Trouble};
use self::store::Tables;
pub use self::store::driver::Store;
pub use self::store::parameter::Parameter;
pub use self::transition::{Action, Resolution, UNEXPECTED_REPLAY};
pub use self::worker::Worker;
#[cfg(feature = "sandbox")]
pub use self::worker::stepped::SteppedWorker;
use crate::client::Client;
use crate::invalid::Invalid;

/// An outbox in SQLite.
#[cfg(feature = "sqlite")]
pub type SqliteOutbox = Outbox<sqlx::Sqlite>;

/// An outbox in PostgreSQL.
#[cfg(feature = "postgres")]
pub type PgOutbox = Outbox<sqlx::Postgres>;

/// The outbox's tables in one database, which any number of [queues](Self::queue) share. Clones are cheap.
pub struct Outbox<DB: Store> {
    tables: Arc<Tables<DB>>,
}

impl<DB: Store> Outbox<DB> {
    /// Uses your pool as it is, and creates or upgrades the outbox's tables.
    ///
    /// The outbox is as durable as the pool: if a commit can be lost, so can the record that a write was sent.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(pool: sqlx::SqlitePool) -> Result<(), onceward::outbox::Error> {
    /// let outbox = onceward::outbox::Outbox::new(pool).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails, or its tables were made by a later release.
    pub async fn new(pool: Pool<DB>) -> Result<Self, Error> {
        Self::new_with(pool, &Options::new()).await
    }

    /// As [`new`](Self::new), with the tables in a schema or left to your own migrations.
    ///
    /// # Errors
    ///
    /// Also [`Error::OlderFormat`] if the tables are only to be verified, and are missing or out of date.
    pub async fn new_with(pool: Pool<DB>, options: &Options) -> Result<Self, Error> {
        let tables = Tables::new(pool, options.checked_schema::<DB>()?, options.clock.clone()).await?;
        if options.verify_only {
            tables.verify().await?
        } else {
            tables.migrate().await?
        }
        Ok(Self { tables: tables.into() })
    }

    /// Opens a fully durable pool, and does as [`new`](Self::new). A missing SQLite file is created.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example() -> Result<(), onceward::outbox::Error> {
    /// let outbox = onceward::outbox::SqliteOutbox::connect("sqlite://shop.db").await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `new`, or if the URL names an in-memory database.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::connect_with(url, &Options::new()).await
    }

    /// As [`connect`](Self::connect), with the tables in a schema or left to your own migrations.
    ///
    /// # Errors
    ///
    /// As for `connect` and [`new_with`](Self::new_with).
    pub async fn connect_with(url: &str, options: &Options) -> Result<Self, Error> {
        options.checked_schema::<DB>()?;
        Self::new_with(DB::open(url.trim(), !options.verify_only).await?, options).await
    }

    /// The pool, for your own queries.
    pub fn pool(&self) -> &Pool<DB> {
        &self.tables.pool
    }

    /// Starts a transaction to enqueue in. Any transaction will do, but on SQLite this one takes the write
    /// lock at once, so that reading before you write cannot fail with "database is locked".
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn begin(&self) -> Result<Transaction<'static, DB>, sqlx::Error> {
        self.pool().begin_with(DB::BEGIN).await
    }

    /// The queue of one account at the client's provider, or of one member if the client acts for one.
    ///
    /// `account` is a name that you choose and keep for good. It is stored, so never use the secret.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox, bank: onceward::Client)
    /// # -> Result<(), onceward::outbox::Error> {
    /// let queue = outbox.queue("main-account", &bank)?;
    /// tokio::spawn(queue.worker().run());
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the name is empty, over 255 bytes, the secret, or has control characters or a space at an end, or if
    /// the client was [given](crate::Builder::account) another.
    pub fn queue(&self, account: &str, client: &Client) -> Result<Queue<DB>, Invalid> {
        Queue::new(self.clone(), account, client)
    }
}

impl<DB: Store> Clone for Outbox<DB> {
    fn clone(&self) -> Self {
        Self { tables: self.tables.clone() }
    }
}

/// Leaves out the pool, whose options hold the database's password.
impl<DB: Store> fmt::Debug for Outbox<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").field("store", &DB::NAME).finish_non_exhaustive()
    }
}
