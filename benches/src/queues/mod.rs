//! The durable queues, behind one interface. Each delivers the same keyed POST.

mod apalis;
mod graphile;
pub mod measure;
mod ours;

use std::ops::Range;

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::body::{MESSAGE_PATH, Message};
use crate::contenders::peers::{Api, Failure, new_key};
use crate::database::{Database, Store};
use crate::server::Server;

/// How many writes share a transaction when they are enqueued in bulk.
const BULK: usize = 1_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Library {
    Onceward,
    Apalis,
    Graphile,
}

impl Library {
    pub fn name(self) -> &'static str {
        match self {
            Self::Onceward => "onceward",
            Self::Apalis => "apalis",
            Self::Graphile => "graphile_worker",
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Setup {
    pub library: Library,
    pub concurrency: usize,
    /// How many jobs a tuned peer fetches at once. `None` leaves it on its defaults.
    pub batch: Option<usize>,
}

/// All that a process needs to open a queue.
#[derive(Serialize, Deserialize)]
pub struct Trial {
    setup: Setup,
    store: Store,
    database: String,
    pub server: String,
}

pub trait Queue {
    /// Enqueues these messages in one transaction.
    fn enqueue(&self, numbers: Range<usize>) -> LocalBoxFuture<'_, Result>;

    /// Delivers for ever.
    fn work(&self) -> LocalBoxFuture<'_, Result>;

    /// Whether the database records every write as done.
    fn is_drained(&self) -> LocalBoxFuture<'_, Result<bool>>;
}

impl Trial {
    pub fn new(setup: Setup, database: &Database, server: &Server) -> Self {
        Self { setup, store: database.store, database: database.url.clone(), server: server.url.clone() }
    }

    pub async fn open(&self) -> Result<Box<dyn Queue>> {
        use onceward::outbox::{PgOutbox, SqliteOutbox};
        match (self.setup.library, self.store) {
            (Library::Onceward, Store::Sqlite) => {
                ours::open(self, SqliteOutbox::connect(&self.database).await?)
            }
            (Library::Onceward, Store::Postgres) => {
                ours::open(self, PgOutbox::connect(&self.database).await?)
            }
            (Library::Apalis, Store::Sqlite) => apalis::sqlite(self).await,
            (Library::Apalis, Store::Postgres) => apalis::postgres(self).await,
            (Library::Graphile, Store::Postgres) => graphile::open(self).await,
            (Library::Graphile, Store::Sqlite) => Err("graphile_worker needs PostgreSQL".into()),
        }
    }
}

pub async fn fill(queue: &dyn Queue, numbers: Range<usize>) -> Result {
    for start in numbers.clone().step_by(BULK) {
        queue.enqueue(start..numbers.end.min(start + BULK)).await?;
    }
    Ok(())
}

/// A write as a job queue's user would store it: with its key.
#[derive(Clone, Serialize, Deserialize)]
struct Job {
    key: String,
    message: Message,
}

impl Job {
    fn new(number: usize) -> Self {
        Self { key: new_key(), message: Message::numbered(number) }
    }

    async fn send(&self, api: &Api) -> reqwest::Result<()> {
        api.post(MESSAGE_PATH, &self.key, &self.message).await.map_err(Failure::into_error)
    }
}
