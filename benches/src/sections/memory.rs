//! The heap that a waiting call holds.

use std::time::Duration;

use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::body::{Message, SMALL};
use crate::conditions::Conditions;
use crate::contenders::ours;
use crate::report::{row, table, whole};
use crate::server::{Meter, Server};
use crate::{Result, process};

const CALLS: usize = 10_000;

/// Hands over to the program that counts allocations, which would skew the other sections.
pub async fn run() -> Result {
    let status = Command::new(process::program("memory")?).status().await?;
    if status.success() { Ok(()) } else { Err("the memory section failed".into()) }
}

/// `heap` gives the bytes that are allocated now.
pub async fn measure(heap: fn() -> usize) -> Result {
    table(
        "Heap for each waiting call, beyond its body",
        1,
        &["Waiting", "Calls", "Requests sent", "Bytes a call"],
    );
    for (name, conditions) in [
        ("after a 429 with `Retry-After: 60`", Conditions::Throttled),
        ("held in an outage", Conditions::Down),
    ] {
        let server = Server::start(conditions)?;
        let (client, meter) = (ours::client(&server.url)?, Meter::new(&server.url)?);
        let before = heap();
        let call = |number| client.messages().send(&Message::numbered(number).typed()).into_future();
        let mut calls: JoinSet<_> = (0..CALLS).map(call).collect();
        let requests = until_quiet(&meter).await?;
        while calls.try_join_next().is_some() {}
        let each = (heap() - before) as f64 / calls.len() as f64 - SMALL as f64;
        row(&[name, &whole(calls.len() as f64), &whole(requests as f64), &whole(each)]);
        calls.shutdown().await;
    }
    Ok(())
}

/// Waits until no more than probes arrive, and returns the number of requests so far.
async fn until_quiet(meter: &Meter) -> Result<usize> {
    let mut before = 0;
    loop {
        sleep(Duration::from_secs(3)).await;
        let requests = meter.now().await?.requests;
        if requests > 0 && requests - before < 50 {
            return Ok(requests);
        }
        before = requests;
    }
}
