//! Measures a worker, in a process of its own so that nothing of it outlasts its trial.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{Queue, Trial};
use crate::server::Meter;
use crate::{Result, process};

const IDLE_SAMPLES: usize = 300;

#[derive(Serialize, Deserialize)]
pub struct Drained {
    /// Writes a second.
    pub rate: f64,
    /// In MiB.
    pub peak_memory: f64,
}

/// Drains a queue that holds `writes` entries, to a server that has seen none.
pub async fn drain(trial: &Trial, writes: usize) -> Result<Drained> {
    process::output(process::role("worker", &(trial, writes))?).await
}

/// Milliseconds from the start of an enqueue to the write's arrival, when the worker is idle.
pub async fn delays(trial: &Trial) -> Result<Vec<f64>> {
    process::output(process::role("idler", trial)?).await
}

/// The other side of [`drain`].
pub async fn worker((trial, writes): (Trial, usize)) -> Result {
    let (queue, meter) = (trial.open().await?, Meter::new(&trial.server)?);
    let started = Instant::now();
    while_working(&*queue, async {
        // The database is asked only at the end, so that asking does not slow the worker.
        meter.after(writes).await?;
        while !queue.is_drained().await? {
            sleep(Duration::from_millis(2)).await;
        }
        let rate = writes as f64 / started.elapsed().as_secs_f64();
        match meter.now().await?.duplicates {
            0 => process::reply(&Drained { rate, peak_memory: process::peak_memory()? }),
            duplicates => Err(format!("{duplicates} writes ran twice").into()),
        }
    })
    .await
}

/// The other side of [`delays`].
pub async fn idler(trial: Trial) -> Result {
    let (queue, meter) = (trial.open().await?, Meter::new(&trial.server)?);
    while_working(&*queue, async {
        sleep(Duration::from_millis(500)).await;
        let mut delays = Vec::new();
        for number in 0..IDLE_SAMPLES {
            // Uneven gaps, so as not to fall in step with a worker that polls.
            sleep(Duration::from_millis(rand::random_range(20..50))).await;
            let started = Instant::now();
            queue.enqueue(number..number + 1).await?;
            meter.after(number + 1).await?;
            delays.push(started.elapsed().as_secs_f64() * 1e3);
        }
        process::reply(&delays)
    })
    .await
}

async fn while_working(queue: &dyn Queue, measure: impl Future<Output = Result>) -> Result {
    tokio::select! {
        result = queue.work() => result.and(Err("the worker stopped".into())),
        result = measure => result,
    }
}
