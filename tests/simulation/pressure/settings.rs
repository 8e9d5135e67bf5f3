//! When requests leave under a stated quota, and with pacing off.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceward::{Builder, Client, Dialect, NextStep, OAuth, Pacing, RetryPolicy};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::support::{BASE_URL, lock, reply};

type Headers = &'static [(&'static str, &'static str)];

fn builder(pacing: Pacing) -> Builder {
    Client::builder(Dialect::new("simulated")).base_url(BASE_URL).secret("s").pacing(pacing)
}

/// Makes one call and then `calls` at once, which all get this answer. Returns the whole second in which
/// each of those was sent.
async fn seconds_sent(pacing: Pacing, status: u16, headers: Headers, calls: usize) -> Vec<u64> {
    let (start, sent) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let log = sent.clone();
    let transport = move |_| {
        lock(&log).push(start.elapsed().as_secs());
        async move {
            sleep(Duration::from_millis(10)).await;
            Ok(reply(status, headers, "{}"))
        }
    };
    let client =
        builder(pacing).retry(RetryPolicy::default().attempts(1)).transport(transport).build().unwrap();
    assert_eq!(client.get("/a").await.is_ok(), status == 200);
    let workers: JoinSet<_> = (0..calls).map(|_| client.get("/a").into_future()).collect();
    workers.join_all().await;
    lock(&sent).split_off(1)
}

#[tokio::test(start_paused = true)]
async fn a_users_quota_may_be_used_at_once_and_no_faster() {
    let quota = Pacing::Quota { requests: 3, per: Duration::from_secs(10) };
    assert_eq!(seconds_sent(quota, 200, &[], 7).await, [0, 0, 10, 10, 10, 20, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_is_used_up_is_waited_for_in_every_form() {
    let forms: [Headers; 6] = [
        &[("ratelimit", r#""day";r=900;t=50, "burst";r=0;t=7"#)],
        &[("ratelimit", "limit=10, remaining=0, reset=7")],
        &[("ratelimit-remaining", "0"), ("ratelimit-reset", "7")],
        &[("x-rate-limit-remaining", " 0 "), ("x-rate-limit-reset", "7.5")],
        &[
            ("x-ratelimit-remaining", "0"),
            ("x-ratelimit-reset", "1800000007"),
            ("date", "Fri, 15 Jan 2027 08:00:00 GMT"),
        ],
        &[
            ("ratelimit-remaining", "0"),
            ("ratelimit-reset", "Fri, 15 Jan 2027 08:00:07 GMT"),
            ("date", "Fri, 15 Jan 2027 08:00:00 GMT"),
        ],
    ];
    for headers in forms {
        assert_eq!(seconds_sent(Pacing::Adaptive, 200, headers, 1).await, [7], "{headers:?}");
        assert_eq!(seconds_sent(Pacing::Off, 200, headers, 1).await, [0], "{headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_has_room_or_makes_no_sense_holds_nobody() {
    let forms: [Headers; 6] = [
        &[("ratelimit", "default;r=18446744073709551615;t=7")],
        &[("ratelimit", "default;r=0;t=99999999999999999999999")],
        &[("ratelimit", "default;r=0;t=3600")],
        &[("ratelimit", "default;r=0;t=0")],
        &[("ratelimit-remaining", "-1"), ("ratelimit-reset", "7")],
        &[("ratelimit-remaining", "0")],
    ];
    for headers in forms {
        assert_eq!(seconds_sent(Pacing::Adaptive, 200, headers, 20).await, [0; 20], "{headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_endpoints_quota_does_not_hold_another() {
    let transport = |request: onceward::http::Request<_>| async move {
        let left =
            if request.uri().path().ends_with("/rare") { "default;r=5;t=60" } else { "default;r=900;t=60" };
        Ok(reply(200, &[("ratelimit", left)], "{}"))
    };
    let (client, start) = (builder(Pacing::Adaptive).transport(transport).build().unwrap(), Instant::now());
    for call in 0..100 {
        client.get(if call % 20 == 0 { "/rare" } else { "/common" }).await.unwrap();
    }
    assert!(start.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn with_pacing_off_an_outage_holds_nobody() {
    for pacing in [Pacing::Adaptive, Pacing::Off] {
        let client = builder(pacing).transport(|_| async { Ok(reply(503, &[], "")) }).build().unwrap();
        let once = RetryPolicy::default().attempts(1);
        let start = Instant::now();
        let calls: JoinSet<_> = (0..100).map(|_| client.get("/a").retry(once).into_future()).collect();
        calls.join_all().await;
        assert_eq!(start.elapsed().is_zero(), pacing == Pacing::Off);
    }
}

#[test]
fn a_quota_that_nothing_could_meet_is_refused() {
    for (requests, per) in [(0, Duration::from_secs(1)), (1, Duration::ZERO), (1, Duration::MAX)] {
        let error = builder(Pacing::Quota { requests, per }).build().unwrap_err();
        assert!(error.to_string().contains("a quota needs"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_quota_has_no_room_for_in_time_ends_at_once_and_says_when() {
    let quota = Pacing::Quota { requests: 1, per: Duration::from_hours(1) };
    let headers = [("ratelimit", "default;r=0;t=20")];
    for (pacing, seconds) in [(quota, 3600), (Pacing::Adaptive, 20)] {
        let client = builder(pacing).transport(move |_| async move { Ok(reply(200, &headers, "{}")) });
        let (client, start) = (client.build().unwrap(), Instant::now());
        client.get("/a").await.unwrap();
        let error = client.get("/a").deadline(Duration::from_secs(5)).await.unwrap_err();
        assert!(start.elapsed().is_zero());
        assert!(
            matches!(error.next_step(), NextStep::RetryLater { after } if after.as_secs() == seconds),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_waited_for_a_token_keep_to_the_quota() {
    let (start, sent) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let log = sent.clone();
    let transport = move |request: onceward::http::Request<_>| {
        let is_token = request.uri().path() == "/token";
        lock(&log).extend((!is_token).then(|| start.elapsed().as_secs()));
        async move {
            sleep(Duration::from_secs(if is_token { 3 } else { 0 })).await;
            Ok(reply(200, &[], r#"{"access_token":"t"}"#))
        }
    };
    let client = builder(Pacing::Quota { requests: 2, per: Duration::from_secs(1) });
    let client =
        client.secret(OAuth::new("http://localhost/token", "id", "s")).transport(transport).build().unwrap();
    let calls: JoinSet<_> = (0..6).map(|_| client.get("/a").into_future()).collect();
    calls.join_all().await;
    assert_eq!(*lock(&sent), [3, 3, 4, 4, 5, 5]);
}

#[tokio::test(start_paused = true)]
async fn calls_to_any_number_of_endpoints_keep_to_the_quota() {
    let quota = Pacing::Quota { requests: 100, per: Duration::from_secs(1) };
    let client = builder(quota).transport(|_| async { Ok(reply(200, &[], "{}")) }).build().unwrap();
    let start = Instant::now();
    let calls: JoinSet<_> = (1..=500).map(|length| client.get("a".repeat(length)).into_future()).collect();
    assert!(calls.join_all().await.iter().all(Result::is_ok));
    assert_eq!(start.elapsed().as_secs(), 4);
}
