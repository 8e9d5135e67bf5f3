//! Who gets through the gate, and when.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{Gate, Pass};
use crate::pace::Signal::{self, Failed, Served, Throttled};
use crate::pace::setting::Pacing;

const ROUTE: u64 = 0;
const OTHER_ROUTE: u64 = 1;
const ROUND_TRIP: Duration = Duration::from_millis(20);
const DEADLINE: Duration = Duration::from_mins(2);

fn enter(gate: &Gate, route: u64, started: Instant, attempts: u32) -> impl Future<Output = Option<Pass<'_>>> {
    gate.enter(route, attempts, started..started + DEADLINE, Instant::now()).map(Result::ok)
}

/// Makes an attempt that must not have to wait.
async fn at_once(gate: &Gate, route: u64, started: Instant, attempts: u32, signal: Signal) {
    let pass = enter(gate, route, started, attempts).now_or_never().flatten().expect("the call had to wait");
    sleep(ROUND_TRIP).await;
    pass.report(signal, None, Instant::now());
}

/// Whether some of a hundred new calls would have to wait.
fn is_paced(gate: &Gate) -> bool {
    (0..100).any(|_| enter(gate, ROUTE, Instant::now(), 0).now_or_never().is_none())
}

/// A gate that has just seen twenty calls fail.
async fn held() -> Arc<Gate> {
    let gate = Arc::new(Gate::new(Pacing::Adaptive));
    let mut passes = Vec::new();
    for _ in 0..20 {
        passes.extend(enter(&gate, ROUTE, Instant::now(), 0).await);
    }
    sleep(ROUND_TRIP).await;
    passes.into_iter().for_each(|pass| pass.report(Failed, None, Instant::now()));
    assert!(is_paced(&gate));
    gate
}

/// Tries until the provider is `back`. Returns the attempts made, and when the last one was sent.
async fn call(gate: Arc<Gate>, back: Instant) -> (u32, Instant) {
    let (started, mut attempts) = (Instant::now(), 0);
    loop {
        let pass = enter(&gate, ROUTE, started, attempts).await.expect("the deadline passed");
        let sent = Instant::now();
        attempts += 1;
        sleep(ROUND_TRIP).await;
        pass.report(if sent < back { Failed } else { Served }, None, Instant::now());
        if sent >= back {
            return (attempts, sent);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_call_never_waits() {
    let (gate, started) = (Gate::new(Pacing::Adaptive), Instant::now());
    for attempts in 0..50 {
        at_once(&gate, ROUTE, started, attempts, Failed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_each_throttled_once_never_wait() {
    let gate = Gate::new(Pacing::Adaptive);
    for _ in 0..50 {
        let started = Instant::now();
        at_once(&gate, ROUTE, started, 0, Throttled { told: false }).await;
        at_once(&gate, ROUTE, started, 1, Served).await;
    }
}

#[tokio::test(start_paused = true)]
async fn probes_take_turns_and_the_rest_follow_without_a_stampede() {
    let (gate, back) = (held().await, Instant::now() + Duration::from_secs(10));
    let calls: JoinSet<_> = (0..200).map(|_| call(gate.clone(), back)).collect();
    let calls = calls.join_all().await;
    assert!(calls.iter().all(|(attempts, _)| *attempts <= 2));
    let sent = || calls.iter().map(|(_, sent)| *sent);
    let (first, last) = (sent().min().unwrap(), sent().max().unwrap());
    assert!(sent().filter(|sent| *sent < first + 2 * ROUND_TRIP).count() < 20);
    assert!(last < back + Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_calls_go_oldest_first() {
    let (gate, back) = (held().await, Instant::now());
    let calls: Vec<_> = (0..10_000).map(|_| tokio::spawn(call(gate.clone(), back))).collect();
    let mut sent = Vec::new();
    for call in calls {
        sent.push(call.await.unwrap().1);
    }
    assert!(sent.is_sorted());
    assert!(size_of_val(&enter(&gate, ROUTE, back, 0)) < 512);
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_while_an_answer_would_still_be_in_time() {
    let (gate, now) = (held().await, Instant::now());
    assert!(gate.enter(ROUTE, 0, now..now + 2 * ROUND_TRIP, now).await.is_err());
    assert_eq!(now.elapsed(), ROUND_TRIP);
}

#[tokio::test(start_paused = true)]
async fn a_hold_lasts_longer_the_more_calls_it_has_but_not_for_ever() {
    for (calls, seconds) in [(50, 3), (200, 12), (2000, 30)] {
        let (gate, started) = (held().await, Instant::now());
        let waits = (0..calls).map(|_| async {
            enter(&gate, ROUTE, started, 1).await.unwrap().report(Failed, None, Instant::now());
        });
        futures_util::future::join_all(waits).await;
        assert!((seconds / 2..=seconds).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_gives_up_its_place() {
    let (gate, now) = (held().await, Instant::now());
    let [first, second] = [(); 2].map(|()| tokio::spawn(call(gate.clone(), now)));
    sleep(ROUND_TRIP).await;
    first.abort();
    assert!(second.await.unwrap().1 < now + 5 * ROUND_TRIP);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_not_polled_blocks_nobody() {
    let (gate, now) = (held().await, Instant::now());
    let mut neglected = Box::pin(enter(&gate, ROUTE, now, 0));
    assert!(neglected.as_mut().now_or_never().is_none());
    assert!(call(gate.clone(), now).await.1 < now + Duration::from_secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_held_route_leaves_the_others_alone() {
    let gate = held().await;
    at_once(&gate, OTHER_ROUTE, Instant::now(), 0, Served).await;
}

#[tokio::test(start_paused = true)]
async fn trouble_is_forgotten_after_calm_or_silence() {
    let (gate, back) = (held().await, Instant::now());
    while back.elapsed() < Duration::from_secs(4) {
        call(gate.clone(), back).await;
    }
    assert!(!is_paced(&gate));

    let gate = held().await;
    sleep(Duration::from_secs(21)).await;
    assert!(!is_paced(&gate));
    let started = Instant::now();
    for attempts in 0..6 {
        at_once(&gate, ROUTE, started, attempts, Failed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn endless_routes_do_not_push_out_a_held_one() {
    let gate = held().await;
    let mut passes = Vec::new();
    for route in OTHER_ROUTE..1000 {
        passes.push(enter(&gate, route, Instant::now(), 0).await.unwrap());
        if route % 2 == 0 {
            passes.pop();
        }
    }
    assert!(enter(&gate, ROUTE, Instant::now(), 0).now_or_never().is_none());
}
