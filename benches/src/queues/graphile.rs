//! graphile_worker.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, Worker, WorkerContext, WorkerOptions,
    WorkerUtils,
};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use super::{Job, Queue, Trial};
use crate::Result;
use crate::contenders::peers::Api;

struct Graphile {
    pool: PgPool,
    worker: Worker,
    utils: WorkerUtils,
}

pub async fn open(trial: &Trial) -> Result<Box<dyn Queue>> {
    // The size of the pool that it would open itself.
    let pool = PgPoolOptions::new().max_connections(20).connect(&trial.database).await?;
    let mut options = WorkerOptions::default()
        .pg_pool(pool.clone())
        .concurrency(trial.setup.concurrency)
        .listen_os_shutdown_signals(false)
        .add_extension(Api::new(&trial.server)?)
        .define_job::<Job>();
    if let Some(batch) = trial.setup.batch {
        options = options
            .local_queue(LocalQueueConfig::default().with_size(batch))
            .complete_job_batch_delay(Duration::from_millis(5));
    }
    let worker = options.init().await?;
    Ok(Box::new(Graphile { pool, utils: worker.create_utils(), worker }))
}

impl TaskHandler for Job {
    const IDENTIFIER: &'static str = "send";

    async fn run(self, context: WorkerContext) -> impl IntoTaskHandlerResult {
        self.send(context.get_ext().expect("the worker was given an API")).await
    }
}

impl Queue for Graphile {
    fn enqueue(&self, numbers: Range<usize>) -> LocalBoxFuture<'_, Result> {
        Box::pin(async move {
            let spec = JobSpec::default();
            let mut transaction = self.pool.begin().await?;
            let mut utils = self.utils.clone().with_executor(&mut transaction);
            match numbers.len() {
                1 => drop(utils.add_job(Job::new(numbers.start), spec).await?),
                _ => drop(
                    utils
                        .add_jobs(&numbers.map(|number| (Job::new(number), &spec)).collect::<Vec<_>>())
                        .await?,
                ),
            }
            Ok(transaction.commit().await?)
        })
    }

    fn work(&self) -> LocalBoxFuture<'_, Result> {
        Box::pin(async { Ok(self.worker.run().await?) })
    }

    /// It deletes a job that is done.
    fn is_drained(&self) -> LocalBoxFuture<'_, Result<bool>> {
        let any = sqlx::query("SELECT 1 FROM graphile_worker._private_jobs LIMIT 1");
        Box::pin(async { Ok(any.fetch_optional(&self.pool).await?.is_none()) })
    }
}
