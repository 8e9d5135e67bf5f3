//! A worker that holds large bodies, and one that is frozen for longer than its lease.

use std::process::Command;
use std::time::Duration;

use onceward::Method;
use onceward::outbox::{PgOutbox, Queue, Resolution, SqliteOutbox, State};
use sqlx::Postgres;
use tokio::time::sleep;

use super::outbox::CONCURRENCY;
use crate::body::Message;
use crate::conditions::Conditions;
use crate::contenders::ours::client;
use crate::database::{Database, Store};
use crate::queues::{Library, Setup, Trial, measure};
use crate::report::{row, table, whole};
use crate::server::{Meter, Server};
use crate::{Result, process};

const LARGE_BODIES: usize = 2_000;
const STOPS: usize = 30;
const KEYLESS: usize = 5_000;

pub async fn run() -> Result {
    table("Draining 2,000 bodies of 1 MiB", 1, &["Store", "Peak memory, MiB"]);
    row(&["SQLite", &whole(large_bodies().await?)]);

    table(
        "A worker that is frozen, while its keyless entries are reviewed and resent",
        0,
        &["Stops", "Resent", "Duplicates"],
    );
    let (mut resent, mut duplicates) = (0, 0);
    for _ in 0..STOPS {
        let counts = freeze().await?;
        (resent, duplicates) = (resent + counts.0, duplicates + counts.1);
    }
    row(&[STOPS, resent, duplicates].map(|count| whole(count as f64)));
    Ok(())
}

async fn large_bodies() -> Result<f64> {
    let (database, server) = (Database::create(Store::Sqlite).await?, Server::start(Conditions::Fair)?);
    let (outbox, client) = (SqliteOutbox::connect(&database.url).await?, client(&server.url)?);
    let queue = outbox.queue("bench", &client)?;
    for number in 0..LARGE_BODIES {
        let (mut transaction, mut body) = (outbox.begin().await?, number.to_string().into_bytes());
        body.resize(1 << 20, b' ');
        queue.enqueue(&mut transaction, client.request_bytes(Method::POST, "/large", body)).await?;
        transaction.commit().await?;
    }
    let setup = Setup { library: Library::Onceward, concurrency: CONCURRENCY, batch: None };
    Ok(measure::drain(&Trial::new(setup, &database, &server), LARGE_BODIES).await?.peak_memory)
}

/// FomoPay takes no key on a path that it does not list.
async fn open(
    database: &str,
    server: &str,
) -> Result<(PgOutbox, onceward::fomopay::Client, Queue<Postgres>)> {
    let client = onceward::fomopay::Client::builder().base_url(server).secret("secret").build()?;
    let outbox =
        PgOutbox::connect(&format!("{database}?application_name=worker-{}", std::process::id())).await?;
    let queue = outbox.queue("bench", &client)?;
    Ok((outbox, client, queue))
}

/// The process that is frozen.
pub async fn victim([database, server]: [String; 2]) -> Result {
    Ok(open(&database, &server).await?.2.worker().lease(Duration::from_millis(500)).drain().await?)
}

/// Returns how many writes a review resent, and how many ran twice.
async fn freeze() -> Result<(usize, usize)> {
    let (database, server) = (Database::create(Store::Postgres).await?, Server::start(Conditions::Fair)?);
    let ((outbox, client, queue), meter) =
        (open(&database.url, &server.url).await?, Meter::new(&server.url)?);
    let mut transaction = outbox.begin().await?;
    queue
        .enqueue_all(
            &mut transaction,
            (0..KEYLESS).map(|number| client.post("/keyless", &Message::numbered(number))),
        )
        .await?;
    transaction.commit().await?;

    let mut victim = process::role("victim", &[&database.url, &server.url])?.spawn()?;
    let id = victim.id().to_string();
    let signal = |name: &str| Command::new("kill").args([name, &id]).status();
    meter.after(rand::random_range(500..2_000)).await?;
    signal("-STOP")?;
    // PostgreSQL would end its transaction too, but only after ten seconds.
    database
        .execute(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'worker-{id}'"
        ))
        .await?;
    queue.worker().drain().await?;
    let mut resent = 0;
    for entry in queue.list(State::Review, None, u32::MAX).await? {
        if !meter.has_run(entry.operation().body()).await? {
            queue.resolve(&entry, Resolution::Resend).await?;
            resent += 1;
        }
    }
    queue.worker().drain().await?;
    signal("-CONT")?;
    victim.wait()?;
    sleep(Duration::from_millis(50)).await;
    Ok((resent, meter.now().await?.duplicates))
}
