//! apalis, on either store.

use std::ops::Range;
use std::time::Duration;

use apalis::prelude::*;
use apalis_postgres::PostgresStorage;
use apalis_sqlite::SqliteStorage;
use apalis_sqlite::callback::HookCallbackListener;
use futures_util::future::LocalBoxFuture;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{PgPool, SqlitePool};

use super::{Job, Queue, Setup, Trial};
use crate::Result;
use crate::contenders::peers::Api;

const QUEUE: &str = "bench";
/// Backs up the wake-ups, as in its examples.
const POLL: Duration = Duration::from_millis(100);

struct Apalis {
    pool: Pool,
    api: Api,
    setup: Setup,
}

enum Pool {
    Sqlite(SqlitePool, HookCallbackListener),
    Postgres(PgPool),
}

pub async fn sqlite(trial: &Trial) -> Result<Box<dyn Queue>> {
    // `setup` turns syncing off, so it gets a pool of its own. Its other settings are kept.
    let first = SqlitePool::connect(&trial.database).await?;
    SqliteStorage::setup(&first).await?;
    first.close().await;
    let options = trial.database.parse::<SqliteConnectOptions>()?.synchronous(SqliteSynchronous::Full);
    let options = options.pragma("temp_store", "MEMORY").pragma("cache_size", "64000");
    let (pool, inserts) = SqliteStorage::connect_with_callback(&trial.database)?;
    pool.set_connect_options(options.pragma("journal_size_limit", "67108864"));
    open(trial, Pool::Sqlite(pool, inserts))
}

pub async fn postgres(trial: &Trial) -> Result<Box<dyn Queue>> {
    let pool = PgPool::connect(&trial.database).await?;
    PostgresStorage::setup(&pool).await?;
    open(trial, Pool::Postgres(pool))
}

fn open(trial: &Trial, pool: Pool) -> Result<Box<dyn Queue>> {
    Ok(Box::new(Apalis { pool, api: Api::new(&trial.server)?, setup: trial.setup }))
}

async fn send(job: Job, api: Data<Api>) -> Result {
    Ok(job.send(&api).await?)
}

impl Queue for Apalis {
    fn enqueue(&self, numbers: Range<usize>) -> LocalBoxFuture<'_, Result> {
        Box::pin(async move {
            let task = |number| Ok(TaskBuilder::new(serde_json::to_vec(&Job::new(number))?).build());
            let tasks = numbers.map(task).collect::<Result<Vec<_>>>()?;
            match &self.pool {
                Pool::Sqlite(pool, _) => {
                    let mut transaction = pool.begin().await?;
                    apalis_sqlite::queries::push_tasks(&mut *transaction, QUEUE, &tasks).await?;
                    Ok(transaction.commit().await?)
                }
                Pool::Postgres(pool) => {
                    let mut transaction = pool.begin().await?;
                    apalis_postgres::queries::push_tasks(&mut *transaction, QUEUE, tasks).await?;
                    Ok(transaction.commit().await?)
                }
            }
        })
    }

    fn work(&self) -> LocalBoxFuture<'_, Result> {
        // A macro, since the stores' types share their methods' names but no trait.
        macro_rules! work {
            ($config:ty, $backend:expr) => {
                Box::pin(async move {
                    let mut config = <$config>::default().queue(QUEUE);
                    if let Some(batch) = self.setup.batch {
                        // Fetching a job claims it, so marking it as running is a write that can be spared.
                        config = config.batch_size(batch).lock_tasks(false);
                    }
                    let worker =
                        WorkerBuilder::new("bench").backend($backend(config).poll_with_interval(POLL));
                    let worker = worker.data(self.api.clone()).concurrency(self.setup.concurrency);
                    Ok(worker.parallelize(tokio::spawn).build(send).run().await?)
                })
            };
        }
        match &self.pool {
            Pool::Sqlite(pool, inserts) => work!(apalis_sqlite::Config, |config| {
                SqliteStorage::<Job>::new(pool).with_config(config).with_callback(inserts.clone())
            }),
            Pool::Postgres(pool) => work!(apalis_postgres::Config, |config| {
                PostgresStorage::<Job>::new(pool).with_config(config).with_pubsub()
            }),
        }
    }

    fn is_drained(&self) -> LocalBoxFuture<'_, Result<bool>> {
        macro_rules! none_open {
            ($table:literal, $pool:expr) => {
                sqlx::query(concat!(
                    "SELECT 1 FROM ",
                    $table,
                    " WHERE status IN ('Pending', 'Queued', 'Running', 'Failed') LIMIT 1"
                ))
                .fetch_optional($pool)
                .await?
                .is_none()
            };
        }
        Box::pin(async {
            Ok(match &self.pool {
                Pool::Sqlite(pool, _) => none_open!("Jobs", pool),
                Pool::Postgres(pool) => none_open!("apalis.jobs", pool),
            })
        })
    }
}
