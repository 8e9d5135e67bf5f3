//! What the outbox costs the application that enqueues and sends.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use onceward::omnimessage::Client;
use onceward::outbox::{self, Outbox, PgOutbox};
use sqlx::postgres::PgPoolOptions;

use crate::Result;
use crate::body::Message;
use crate::conditions::Conditions;
use crate::contenders::ours::client;
use crate::contenders::peers::new_key;
use crate::database::{Database, Store};
use crate::report::{median, row, table, whole};
use crate::server::Server;

const CLIENTS: u32 = 32;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(2);

pub async fn run() -> Result {
    let columns = ["Disk", "Plain INSERT, commits a second", "Enqueue, commits a second", "Ratio"];
    table("32 clients that each commit one write at a time, on PostgreSQL", 1, &columns);
    for (disk, flush) in [("as it is", 0), ("2 ms more for each flush", 2000)] {
        let [plain, ours] = commit_rates(flush).await?;
        row(&[disk, &whole(plain), &whole(ours), &format!("{:.2}", ours / plain)]);
    }

    let columns = ["Store", "Direct call, µs", "One plain commit, µs", "Durable send, µs", "Commits"];
    table("A durable send", 1, &columns);
    durable_send::<sqlx::Sqlite>(Store::Sqlite).await?;
    durable_send::<sqlx::Postgres>(Store::Postgres).await
}

/// `flush` is the microseconds that each flush of the log waits first.
async fn commit_rates(flush: u32) -> Result<[f64; 2]> {
    let database = Database::create(Store::Postgres).await?;
    let url = format!("{}?options[commit_delay]={flush}&options[commit_siblings]=0", database.url);
    let outbox = PgOutbox::new(PgPoolOptions::new().max_connections(CLIENTS).connect(&url).await?).await?;
    let client = client("http://127.0.0.1:1")?;
    let queue = outbox.queue("bench", &client)?;
    database.execute("CREATE TABLE plain (LIKE onceward_writes INCLUDING ALL)").await?;
    let insert = "INSERT INTO plain (queue, provider, account, key, slot, digest, method, path, frozen_at, enqueued_at, urgent, scope, body)
        VALUES (1, 'omnimessage', 'bench', $1, $2, $3, 'POST', '/messages', 1, 1, 0, 1, $4)";

    let commit = async |enqueues: bool| -> Result {
        let (mut transaction, message) = (outbox.begin().await?, Message::numbered(7));
        if enqueues {
            queue.enqueue(&mut transaction, client.messages().send(&message.typed())).await?;
        } else {
            let insert = sqlx::query(insert).bind(new_key()).bind([0_u8; 16]).bind([0_u8; 32]);
            insert.bind(serde_json::to_vec(&message)?).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    };
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (enqueues, rates) in [false, true].into_iter().zip(&mut rates) {
            let started = Instant::now();
            let keep_committing = async |_| -> Result<f64> {
                let mut commits = 0.0;
                while started.elapsed() < ROUND {
                    commits += commit(enqueues).await.map(|()| 1.0)?;
                }
                Ok(commits)
            };
            let commits: f64 = try_join_all((0..CLIENTS).map(keep_committing)).await?.iter().sum();
            rates.push(commits / started.elapsed().as_secs_f64());
        }
    }
    Ok(rates.map(|rates| median(&rates)))
}

async fn durable_send<DB: outbox::Store>(store: Store) -> Result
where
    for<'c> &'c mut DB::Connection: sqlx::Executor<'c, Database = DB>,
{
    const SENDS: usize = 1_000;
    let (database, server) = (Database::create(store).await?, Server::start(Conditions::Fair)?);
    let (outbox, client) = (Outbox::<DB>::connect(&database.url).await?, client(&server.url)?);
    let queue = outbox.queue("bench", &client)?;
    database.execute("CREATE TABLE plain (n BIGINT)").await?;
    let call = |client: &Client, number| client.messages().send(&Message::numbered(number).typed());

    let (mut times, mut commits) = ([Vec::new(), Vec::new(), Vec::new()], 0);
    for number in 0..SENDS {
        let started = Instant::now();
        call(&client, number).await?;
        let called = Instant::now();
        let mut transaction = outbox.begin().await?;
        sqlx::Executor::execute(&mut *transaction, "INSERT INTO plain VALUES (1)").await?;
        transaction.commit().await?;
        let committed = Instant::now();
        queue.send(call(&client, SENDS + number)).await?;
        for (times, time) in times.iter_mut().zip([called - started, committed - called, committed.elapsed()])
        {
            times.push(time.as_secs_f64() * 1e6);
        }
    }
    if store == Store::Postgres {
        let before = database.transactions().await?;
        for number in 0..100 {
            queue.send(call(&client, 2 * SENDS + number)).await?;
        }
        commits = database.transactions().await? - before;
    }
    let [direct, plain, durable] = times.map(|times| whole(median(&times)));
    let commits = if commits > 0 { format!("{:.1}", commits as f64 / 100.0) } else { "not counted".into() };
    row(&[store.name(), &direct, &plain, &durable, &commits]);
    Ok(())
}
