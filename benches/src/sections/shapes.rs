//! Whether order, troubled entries, many accounts or a busy application slow the outbox down.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use onceward::omnimessage::Client;
use onceward::outbox::{self, NewEntry, Outbox, Search, State};
use serde::Deserialize;
use tokio::time::sleep;

use super::outbox::CONCURRENCY;
use crate::Result;
use crate::body::Message;
use crate::conditions::Conditions;
use crate::contenders::ours::client;
use crate::database::{Database, Store};
use crate::report::{median, row, table, whole};
use crate::server::{BROKEN_PATH, Meter, Server};

const WRITES: usize = 100_000;
const IN_EACH: usize = 10;
const TROUBLED: usize = 1_000_000;
const ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    Plain,
    Groups,
    Accounts,
    Hooked,
    Blocked,
    Scheduled,
    Failing,
    BusyApplication,
}

const SHAPES: [(Shape, &str); 8] = [
    (Shape::Plain, "no order, one account"),
    (Shape::Groups, "10,000 groups of 10"),
    (Shape::Accounts, "10,000 accounts with 10 each"),
    (Shape::Hooked, "with a hook that does nothing"),
    (Shape::Blocked, "beside 1,000,000 blocked"),
    (Shape::Scheduled, "beside 1,000,000 scheduled"),
    (Shape::Failing, "beside 1,000,000 failing"),
    (Shape::BusyApplication, "beside back-to-back 5 ms transactions"),
];

pub async fn run() -> Result {
    table(
        "Draining 100,000 entries of each shape",
        2,
        &["Store", "Entries", "Writes a second", "Against no order"],
    );
    for store in [Store::Sqlite, Store::Postgres] {
        for (shape, name) in &SHAPES[1..] {
            if (store, *shape) == (Store::Postgres, Shape::BusyApplication) {
                continue;
            }
            let [plain, rate] = compare(store, *shape).await?;
            row(&[store.name(), name, &whole(rate), &format!("{:.2}", rate / plain)]);
        }
    }
    Ok(())
}

pub async fn alone(store: Store, shape: Shape) -> Result {
    let [plain, rate] = compare(store, shape).await?;
    println!("{} writes a second, and {} with no order", whole(rate), whole(plain));
    Ok(())
}

/// The median rates with no order and in this shape, from rounds that take turns.
async fn compare(store: Store, shape: Shape) -> Result<[f64; 2]> {
    let (plain, shaped) = (Database::named(store, "plain").await?, Database::create(store).await?);
    match store {
        Store::Sqlite => compare_in::<sqlx::Sqlite>([(&plain, Shape::Plain), (&shaped, shape)]).await,
        Store::Postgres => compare_in::<sqlx::Postgres>([(&plain, Shape::Plain), (&shaped, shape)]).await,
    }
}

async fn compare_in<DB: outbox::Store>(trials: [(&Database, Shape); 2]) -> Result<[f64; 2]> {
    let mut rates = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        for ((database, shape), rates) in trials.iter().zip(&mut rates) {
            rates.push(drain::<DB>(database, *shape, round).await?);
        }
    }
    Ok(rates.map(|rates| median(&rates)))
}

async fn drain<DB: outbox::Store>(database: &Database, shape: Shape, round: usize) -> Result<f64> {
    let server = Server::start(Conditions::Fair)?;
    let (client, meter) = (client(&server.url)?, Meter::new(&server.url)?);
    let outbox = Outbox::<DB>::connect(&database.url).await?;
    if round == 0 {
        add_troubled(&outbox, database, &client, shape).await?;
    }
    let last = fill(&outbox, &client, shape, round * WRITES..(round + 1) * WRITES).await?;
    database.settle().await?;

    let base = client.clone();
    let worker = match shape {
        Shape::Accounts => {
            outbox.worker(async move |queue| Ok(Some(base.for_account(&queue.account, "secret")?.into())))
        }
        Shape::Hooked => outbox.queue("bench", &client)?.worker().on_end(async |_, _| Ok(())),
        _ => outbox.queue("bench", &client)?.worker(),
    };
    let (started, mut rate) = (Instant::now(), Err("it was not measured".into()));
    let measure = async {
        meter.after(WRITES).await?;
        while outbox.entry(last).await?.state() != State::Done
            || (shape == Shape::Hooked && has_pending(&outbox).await?)
        {
            sleep(Duration::from_millis(2)).await;
        }
        let rate = WRITES as f64 / started.elapsed().as_secs_f64();
        (meter.now().await?.duplicates == 0).then_some(rate).ok_or("a write ran twice".into())
    };
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let worker = tokio::spawn(worker.concurrency(CONCURRENCY).run_until(stopped));
    tokio::select! {
        measured = measure => rate = measured,
        failed = keep_busy(&outbox), if shape == Shape::BusyApplication => failed?,
    }
    drop(stop);
    worker.await??;
    (shape != Shape::Accounts || outbox.pool().size() <= 4).ok_or("it took over four connections")?;
    rate
}

async fn has_pending<DB: outbox::Store>(outbox: &Outbox<DB>) -> Result<bool> {
    Ok(!outbox.list(Search::from(State::Pending), None, 1).await?.is_empty())
}

/// On SQLite each of these holds the one write lock.
async fn keep_busy<DB: outbox::Store>(outbox: &Outbox<DB>) -> Result {
    loop {
        let transaction = outbox.begin().await?;
        sleep(Duration::from_millis(5)).await;
        transaction.commit().await?;
    }
}

/// Returns the last entry.
async fn fill<DB: outbox::Store>(
    outbox: &Outbox<DB>,
    client: &Client,
    shape: Shape,
    numbers: Range<usize>,
) -> Result<outbox::EntryId> {
    let (mut transaction, mut last) = (outbox.begin().await?, None);
    let together = if shape == Shape::Accounts { IN_EACH } else { 10_000 };
    for (at, start) in numbers.step_by(together).enumerate() {
        let account = if shape == Shape::Accounts { format!("tenant-{at}") } else { "bench".into() };
        let client = client.for_account(&account, "secret")?;
        let entry = |number| {
            let entry = NewEntry::new(client.messages().send(&Message::numbered(number).typed()));
            if shape == Shape::Groups { entry.group(number / IN_EACH) } else { entry }
        };
        let queue = outbox.queue(&account, &client)?;
        last = queue.enqueue_all(&mut transaction, (start..start + together).map(entry)).await?.pop();
    }
    transaction.commit().await?;
    Ok(last.ok_or("there are no entries")?.id())
}

async fn add_troubled<DB: outbox::Store>(
    outbox: &Outbox<DB>,
    database: &Database,
    client: &Client,
    shape: Shape,
) -> Result {
    if !matches!(shape, Shape::Blocked | Shape::Scheduled | Shape::Failing) {
        return Ok(());
    }
    let (queue, tomorrow) = (outbox.queue("bench", client)?, SystemTime::now() + Duration::from_hours(24));
    for start in (0..TROUBLED).step_by(10_000) {
        let entry = |number| match NewEntry::new(client.post(BROKEN_PATH, &Message::numbered(number))) {
            entry if shape == Shape::Blocked && number == start => entry.group(start).not_before(tomorrow),
            entry if shape == Shape::Blocked => entry.group(start),
            entry if shape == Shape::Scheduled => entry.not_before(tomorrow),
            entry => entry,
        };
        let mut transaction = outbox.begin().await?;
        queue.enqueue_all(&mut transaction, (start..start + 10_000).map(entry)).await?;
        transaction.commit().await?;
    }
    if shape == Shape::Failing {
        // As they stand after a few failures each, but all due at once, which is the worst case.
        let fail = "UPDATE onceward_entries SET lane = 'retry', version = 2, attempts = 3, strikes = 2, result = 'unavailable', status = 500;
            UPDATE onceward_arrivals SET lane = 'retry'";
        database.execute(fail).await?;
    }
    Ok(())
}
