//! Whether the outbox slows down or swells as its tables grow.

use super::outbox::CONCURRENCY;
use crate::Result;
use crate::conditions::Conditions;
use crate::database::{Database, Store};
use crate::queues::{Library, Setup, Trial, fill, measure};
use crate::report::{row, table, whole};
use crate::server::{Meter, Server};

const FEW: usize = 100_000;
const MANY: usize = 1_000_000;

pub async fn run() -> Result {
    let columns =
        ["Store", "Pending", "Done", "Writes a second, first 100,000", "Whole queue", "Peak memory, MiB"];
    table("Draining a large table", 1, &columns);
    for store in [Store::Sqlite, Store::Postgres] {
        drain(&Database::create(store).await?, FEW, 0).await?;
        let database = Database::create(store).await?;
        drain(&database, MANY, 0).await?;
        drain(&database, FEW, MANY).await?;
    }
    Ok(())
}

/// Adds `pending` writes to a table that has `done` already, and drains them.
async fn drain(database: &Database, pending: usize, done: usize) -> Result {
    let server = Server::start(Conditions::Fair)?;
    let setup = Setup { library: Library::Onceward, concurrency: CONCURRENCY, batch: None };
    let (trial, meter) = (Trial::new(setup, database, &server), Meter::new(&server.url)?);
    fill(&*trial.open().await?, done..done + pending).await?;
    database.settle().await?;
    let (first, all) = tokio::try_join!(meter.after(FEW), measure::drain(&trial, pending))?;
    let figures =
        [pending as f64, done as f64, first.writes as f64 / first.seconds, all.rate, all.peak_memory];
    row(&[&[database.store.name().to_owned()], &figures.map(whole)[..]].concat());
    Ok(())
}
