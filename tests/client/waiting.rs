//! Backoff, `Retry-After` and the deadline.

use std::time::Duration;

use onceward::sandbox::{Fault, Provider};
use onceward::{Cause, Effect, Error, GuardedOutcome, NextStep, RetryPolicy, fomopay, unplug};

use crate::support::{Rig, brisk, recording_waits, write};

const MS: Duration = Duration::from_millis(1);

fn throttle(retry_after: &str) -> Fault {
    Fault::status(429).header("retry-after", retry_after)
}

async fn waits(policy: RetryPolicy, faults: impl IntoIterator<Item = Fault>) -> Vec<Duration> {
    let rig = Rig::new(faults);
    let (builder, waits) = recording_waits(unplug::Client::builder().retry(policy));
    let client = rig.sandbox.client(builder, Provider::Unplug);
    write(&client).await.unwrap();
    let (waits, arrivals) = (waits.lock().unwrap().clone(), rig.sandbox.requests());
    for (wait, pair) in waits.iter().zip(arrivals.windows(2)) {
        assert!(pair[1].at - pair[0].at >= *wait, "the wait was announced but not kept");
    }
    waits
}

#[tokio::test]
async fn a_fractional_retry_after_is_a_floor_with_at_most_the_backoff_above_it() {
    let wait = waits(brisk(), [throttle("0.25")]).await[0];
    assert!((250 * MS..=251 * MS).contains(&wait), "{wait:?}");
}

#[tokio::test]
async fn a_retry_after_that_asks_for_nothing_gets_the_normal_backoff() {
    let policy = RetryPolicy::default().backoff(8 * MS, 8 * MS).proportional_jitter(0.0);
    for value in ["0", "Mon, 01 Jan 2001 00:00:00 GMT", "soon", "-5", "NaN", "inf", "", "1 2"] {
        assert_eq!(waits(policy, [throttle(value)]).await, [8 * MS], "{value:?}");
    }
}

#[tokio::test]
async fn a_wait_past_the_deadline_returns_at_once_with_the_wait() {
    let by_server_clock =
        throttle("Mon, 01 Jan 2001 02:00:00 GMT").header("date", "Mon, 01 Jan 2001 00:00:00 GMT");
    let cases = [
        (throttle("3600"), Duration::from_secs(3600)),
        (throttle("99999999999"), Duration::from_secs(99_999_999_999)),
        (throttle(&"9".repeat(400)), Duration::MAX),
        (by_server_clock, Duration::from_secs(7200)),
    ];
    for (fault, after) in cases {
        let error = Rig::new([fault]).write().await.unwrap_err();
        assert!(
            matches!(&error, Error::Exhausted(problem) if problem.retry_after() == Some(after)),
            "{error}"
        );
        assert_eq!((error.effect(), error.next_step()), (Effect::NotApplied, NextStep::RetryLater { after }));
    }
}

#[tokio::test]
async fn a_retry_that_would_outlive_the_key_is_not_advised() {
    let error = Rig::new([Fault::lose_answer(), throttle("90000")]).write().await.unwrap_err();
    assert!(matches!(error, Error::Exhausted(_)));
    assert_eq!(error.next_step(), NextStep::Reconcile);

    // No attempt left doubt, so a later run is as safe as this one was.
    let unsent = Rig::new([throttle("90000")]).write().key(crate::support::key("k")).await.unwrap_err();
    assert_eq!(unsent.next_step(), NextStep::RetryLater { after: Duration::from_secs(90_000) });
}

#[tokio::test]
async fn two_hundred_attempts_stay_at_the_cap() {
    let waits = waits(brisk().attempts(200).deadline(Duration::MAX), vec![Fault::status(500); 199]).await;
    assert_eq!(waits.len(), 199);
    assert!(waits[0] <= MS && waits[1] <= 2 * MS && waits.iter().all(|&wait| wait <= 4 * MS));
    assert!(
        waits[100..].iter().any(|&wait| wait > 3 * MS) && waits[100..].iter().any(|&wait| wait < MS),
        "no jitter"
    );
}

#[tokio::test]
async fn a_dropped_connection_is_retried_sooner_at_first() {
    let waits = waits(RetryPolicy::default(), vec![Fault::lose_answer(); 2]).await;
    assert!(waits[0] <= 16 * MS && waits[1] <= 94 * MS, "{waits:?}");
}

#[tokio::test]
async fn a_quick_retry_that_finds_the_write_running_waits_a_second_for_it() {
    let rig = Rig::new([Fault::run_slowly(900 * MS), Fault::lose_request()]);
    let (builder, waits) = recording_waits(unplug::Client::builder());
    let client = rig.sandbox.client(builder, Provider::Unplug);
    let operation = write(&client).freeze().unwrap();
    let first = tokio::spawn(client.resume(&operation).into_future());
    while rig.sandbox.requests().is_empty() {
        tokio::time::sleep(MS).await;
    }
    first.abort();

    assert!(matches!(client.resume(&operation).await, Ok(GuardedOutcome::Replayed(_))));
    assert!(waits.lock().unwrap()[1] >= 1000 * MS);
    assert_eq!(rig.counts(), (4, 1));
}

#[tokio::test]
async fn the_deadline_cuts_an_attempt_short() {
    let rig = Rig::new([Fault::delay_answer(Duration::from_secs(600))]);
    let error = rig.write().deadline(200 * MS).await.unwrap_err();
    assert!(matches!(&error, Error::Exhausted(problem) if problem.cause() == Some(Cause::Timeout)));
    assert_eq!((error.effect(), error.attempts()), (Effect::Unknown, 1));
}

#[tokio::test]
async fn fomopays_own_schedule_is_a_preset() {
    let waits = waits(fomopay::retry_policy(), [Fault::lose_request(), Fault::status(503)]).await;
    assert!(
        (375 * MS..=625 * MS).contains(&waits[0]) && (750 * MS..=1250 * MS).contains(&waits[1]),
        "{waits:?}"
    );
}
