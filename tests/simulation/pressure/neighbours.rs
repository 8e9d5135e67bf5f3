//! What one endpoint's traffic and troubles do to another's calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use onceward::http::{Request, Response};
use onceward::{Bytes, Client, Dialect, RetryPolicy};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::support::{BASE_URL, reply};

/// A client whose provider is given each path and the seconds so far. `/slow` takes 2 s, and the rest 20 ms.
fn client(answer: impl Fn(&str, u64) -> Response<Bytes> + Send + Sync + 'static) -> Client {
    let start = Instant::now();
    let transport = move |request: Request<Bytes>| {
        let name = request.uri().path().rsplit('/').next().unwrap();
        let (takes, answer) =
            (if name == "slow" { 2000 } else { 20 }, answer(name, start.elapsed().as_secs()));
        async move {
            sleep(Duration::from_millis(takes)).await;
            Ok(answer)
        }
    };
    let builder = Client::builder(Dialect::new("simulated")).base_url(BASE_URL).secret("s");
    builder.seed(1).transport(transport).build().unwrap()
}

/// Starts a call at this interval until the test ends.
fn keep_calling(client: &Client, path: &'static str, milliseconds: u64) {
    let client = client.clone();
    tokio::spawn(async move {
        loop {
            tokio::spawn(client.get(path).retry(RetryPolicy::default().attempts(1)).into_future());
            sleep(Duration::from_millis(milliseconds)).await;
        }
    });
}

/// The whole seconds that so many calls take, which all start at once and must succeed.
async fn seconds_for(client: &Client, path: &str, calls: usize) -> u64 {
    let start = Instant::now();
    let calls: JoinSet<_> = (0..calls).map(|_| client.get(path).into_future()).collect();
    assert!(calls.join_all().await.iter().all(Result::is_ok));
    start.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn a_busy_endpoint_does_not_use_up_anothers_quota() {
    let left = Arc::new(AtomicU64::new(100));
    let client = client(move |name, _| match name {
        "slow" => {
            reply(200, &[("ratelimit", &format!("default;r={};t=60", left.fetch_sub(1, Relaxed) - 1))], "{}")
        }
        _ => reply(200, &[], "{}"),
    });
    keep_calling(&client, "/fast", 2);
    for _ in 0..2 {
        seconds_for(&client, "/slow", 10).await;
    }
    assert_eq!(seconds_for(&client, "/slow", 10).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_endpoint_does_not_keep_anothers_outage_from_being_probed() {
    let client = client(|name, now| match name {
        "down" => reply(if now < 3 { 503 } else { 200 }, &[], "{}"),
        _ => reply(429, &[("retry-after", "1")], ""),
    });
    keep_calling(&client, "/throttled", 100);
    assert_eq!(seconds_for(&client, "/down", 400).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_failure_long_ago_does_not_hold_an_endpoint_in_anothers_outage() {
    let client = client(|name, now| reply(if name == "down" || now == 0 { 503 } else { 200 }, &[], "{}"));
    client.get("/well").retry(RetryPolicy::default().attempts(1)).await.unwrap_err();
    sleep(Duration::from_hours(1)).await;
    let _failing: JoinSet<_> = (0..500).map(|_| client.get("/down").into_future()).collect();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(seconds_for(&client, "/well", 1).await, 0);
}

#[tokio::test(start_paused = true)]
async fn many_endpoints_do_not_push_out_a_quota_that_is_used_up() {
    let client = client(|name, _| match name {
        "scarce" => reply(200, &[("ratelimit", "default;r=0;t=20")], "{}"),
        _ => reply(200, &[], "{}"),
    });
    seconds_for(&client, "/scarce", 1).await;
    for length in 1..=200 {
        seconds_for(&client, &"a".repeat(length), 1).await;
    }
    assert_eq!(seconds_for(&client, "/scarce", 1).await, 16);
}
