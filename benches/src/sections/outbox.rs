//! The outbox against job queues that make the same POST.

use std::time::Instant;

use crate::Result;
use crate::body::{Body, Message};
use crate::conditions::Conditions;
use crate::contenders::peers::Retries;
use crate::contenders::{Contender, drive};
use crate::database::Database;
use crate::database::Store::{self, Postgres, Sqlite};
use crate::queues::Library::{self, Apalis, Graphile, Onceward};
use crate::queues::{Setup, Trial, fill, measure};
use crate::report::{median, quantile, row, table, whole};
use crate::server::Server;

/// Onceward's default.
pub(super) const CONCURRENCY: usize = 128;
const WRITES: usize = 20_000;
/// For the peers on their defaults, which would take minutes over the longer queue.
const FEW_WRITES: usize = 1_000;
const ROUNDS: usize = 5;

/// Each library, with a batch size beyond which a peer drains no faster.
const FIELD: [(Store, Library, Option<usize>); 5] = [
    (Sqlite, Onceward, None),
    (Sqlite, Apalis, Some(2_000)),
    (Postgres, Onceward, None),
    (Postgres, Apalis, Some(2_000)),
    (Postgres, Graphile, Some(2_000)),
];

pub async fn run() -> Result {
    drain_rates().await?;
    costs().await
}

pub async fn alone(store: Store, setup: Setup, writes: usize) -> Result {
    println!("{} writes a second", whole(drain_rate(store, setup, writes).await?));
    Ok(())
}

async fn drain_rates() -> Result {
    let mut runs = Vec::new();
    for (store, library, best) in FIELD {
        for batch in best.map(Some).into_iter().chain([None]) {
            runs.push((store, Setup { library, concurrency: CONCURRENCY, batch }, Vec::new()));
        }
    }
    let mut ceiling = Vec::new();
    // Interleaved, so that a slow spell falls on all alike.
    for _ in 0..ROUNDS {
        ceiling.push(rate_with_no_queue().await?);
        for (store, setup, rates) in &mut runs {
            let writes = if setup.library == Onceward || setup.batch.is_some() { WRITES } else { FEW_WRITES };
            rates.push(drain_rate(*store, *setup, writes).await?);
        }
    }
    table("Draining a queue", 3, &["Store", "Queue", "Settings", "Writes a second", "Range"]);
    for (store, setup, rates) in runs {
        let settings = setup
            .batch
            .map_or("default".into(), |batch| format!("tuned, batches of {}", whole(batch as f64)));
        rate_row([store.name(), setup.library.name(), &settings], &rates);
    }
    rate_row(["none", "none", "the POSTs alone, with tuned reqwest"], &ceiling);
    Ok(())
}

fn rate_row([store, queue, settings]: [&str; 3], rates: &[f64]) {
    let range = format!("{} to {}", whole(quantile(rates, 0.0)), whole(quantile(rates, 1.0)));
    row(&[store, queue, settings, &whole(median(rates)), &range]);
}

/// What a queue that cost nothing would reach.
async fn rate_with_no_queue() -> Result<f64> {
    let server = Server::start(Conditions::Fair)?;
    let sender = Contender::Tuned.connect(&server.url, Retries::Usual)?;
    let bodies = (0..WRITES).map(|number| Body::one(Message::numbered(number))).collect();
    let started = Instant::now();
    Ok(drive(sender, bodies, WRITES, CONCURRENCY).await as f64 / started.elapsed().as_secs_f64())
}

async fn drain_rate(store: Store, setup: Setup, writes: usize) -> Result<f64> {
    let (database, server) = (Database::create(store).await?, Server::start(Conditions::Fair)?);
    let trial = Trial::new(setup, &database, &server);
    fill(&*trial.open().await?, 0..writes).await?;
    database.settle().await?;
    Ok(measure::drain(&trial, writes).await?.rate)
}

/// The peers are on their defaults here, since batching does nothing for one write.
async fn costs() -> Result {
    let columns =
        ["Store", "Queue", "Enqueue one, µs", "In bulk, µs each", "Delay, median ms", "Delay, p99 ms"];
    table("Enqueueing, and the delay until an idle worker sends", 2, &columns);
    for (store, library, _) in FIELD {
        let (database, server) = (Database::create(store).await?, Server::start(Conditions::Fair)?);
        let trial = Trial::new(Setup { library, concurrency: CONCURRENCY, batch: None }, &database, &server);
        let delays = measure::delays(&trial).await?;
        let [typical, worst] = [0.5, 0.99].map(|share| format!("{:.1}", quantile(&delays, share)));

        let queue = trial.open().await?;
        let mut singles = Vec::new();
        for number in 0..1_000 {
            singles.push(microseconds(queue.enqueue(number..number + 1)).await?);
        }
        let bulk = microseconds(fill(&*queue, 0..WRITES)).await? / WRITES as f64;
        row(&[store.name(), library.name(), &whole(median(&singles)), &whole(bulk), &typical, &worst]);
    }
    Ok(())
}

async fn microseconds(work: impl Future<Output = Result>) -> Result<f64> {
    let started = Instant::now();
    work.await?;
    Ok(started.elapsed().as_secs_f64() * 1e6)
}
