//! The table of advice, row by row.

use std::time::{Duration, SystemTime};

use onceward::Effect::{NotApplied, Unknown};
use onceward::NextStep::{FixRequest, Reconcile, ResumeLater, RetryLater};
use onceward::sandbox::Fault;
use onceward::testing::Stub;
use onceward::unplug::NewOrder;
use onceward::{Cause, Client, Effect, Error, GuardedOutcome, IdempotencyKey, NextStep, Outcome};
use serde_json::{Value, json};

use crate::support::{Rig, brisk, key, key_aged, write};

/// Longer than a call waits.
const WAIT: Duration = Duration::from_mins(10);
const RETRY: NextStep = RetryLater { after: WAIT };
const RESUME: NextStep = ResumeLater { after: WAIT };

#[derive(Clone, Copy, Debug)]
enum At {
    Unplug,
    Omni,
    FomoPay,
    Generic,
}

#[derive(Clone, Copy, Debug)]
enum Key {
    Generated,
    Derived,
    FirstUse,
    Stored,
    Marked,
}

fn down() -> Fault {
    Fault::status(503).header("retry-after", "600")
}

fn no_funds() -> Fault {
    Fault::problem(402, "no_funds")
}

fn replayed_refusal() -> Fault {
    no_funds().header("idempotent-replayed", "true")
}

async fn failure(at: At, kind: Key, faults: &[Fault]) -> Error {
    let rig = Rig::new(faults.iter().cloned());
    let client: Client = match at {
        At::Unplug => (*rig.unplug).clone(),
        At::Omni => (*rig.omni).clone(),
        At::FomoPay => (*rig.fomopay).clone(),
        At::Generic => rig.sandbox.generic(),
    };
    let key = match kind {
        Key::Generated => IdempotencyKey::generate(),
        Key::Derived => IdempotencyKey::derive("prize", ["1"]),
        Key::FirstUse => key("k").first_use(),
        Key::Stored => key_aged(1.0),
        Key::Marked => IdempotencyKey::stored(client.generate_key(), SystemTime::now()).unwrap(),
    };
    client.post("/payments", &json!({ "amount": "1" })).key(key).retry(brisk()).await.unwrap_err()
}

async fn check(cases: &[(At, Key, &[Fault], Effect, NextStep)]) {
    for &(at, key, faults, effect, step) in cases {
        let error = failure(at, key, faults).await;
        assert_eq!((error.effect(), error.next_step()), (effect, step), "{at:?}, {key:?}: {error}");
    }
}

#[tokio::test]
async fn the_same_code_may_run_again_if_nothing_is_in_doubt_or_its_key_will_protect_it() {
    check(&[
        (At::Unplug, Key::Generated, &[Fault::throttle(WAIT)], NotApplied, RETRY),
        (At::Omni, Key::Derived, &[Fault::throttle(WAIT)], Unknown, RETRY),
        (At::FomoPay, Key::Derived, &[down()], Unknown, RETRY),
        (At::Unplug, Key::Stored, &[down()], Unknown, RETRY),
        (At::Generic, Key::Stored, &[down()], Unknown, RETRY),
    ])
    .await;
    let rig = Rig::new([down()]);
    assert_eq!(rig.unplug.orders().create(&NewOrder::new("A")).await.unwrap_err().next_step(), RETRY);
}

#[tokio::test]
async fn only_the_operation_may_be_sent_again_if_the_same_code_would_lose_the_key_or_its_age() {
    check(&[
        (At::FomoPay, Key::Generated, &[down()], Unknown, RESUME),
        (At::Omni, Key::Derived, &[down()], Unknown, RESUME),
        (At::Unplug, Key::FirstUse, &[down()], Unknown, RESUME),
        (At::Generic, Key::Derived, &[down()], Unknown, RESUME),
    ])
    .await;
}

#[tokio::test]
async fn the_cause_may_be_fixed_if_nothing_ran_or_the_key_is_free_or_still_protects() {
    check(&[
        (At::Generic, Key::Generated, &[no_funds()], NotApplied, FixRequest),
        (At::Unplug, Key::Stored, &[no_funds()], NotApplied, FixRequest),
        (At::Omni, Key::Stored, &[no_funds()], NotApplied, FixRequest),
        (At::FomoPay, Key::Derived, &[no_funds()], NotApplied, FixRequest),
        (At::Omni, Key::Generated, &[Fault::status(500), no_funds()], NotApplied, FixRequest),
        (At::Unplug, Key::Generated, &[Fault::lose_request(), replayed_refusal()], NotApplied, FixRequest),
        // The key is free now, but it may have been used and forgotten.
        (At::Omni, Key::Derived, &[no_funds()], Unknown, FixRequest),
        // None of these shows that the key is free.
        (At::Omni, Key::Stored, &[Fault::status(401)], Unknown, FixRequest),
        (At::Unplug, Key::Marked, &[Fault::status(403)], Unknown, FixRequest),
        (At::Unplug, Key::Stored, &[Fault::raw(404, "no route")], Unknown, FixRequest),
        (At::Generic, Key::Stored, &[no_funds()], Unknown, FixRequest),
        (At::FomoPay, Key::Derived, &[Fault::lose_request(), no_funds()], Unknown, FixRequest),
    ])
    .await;
}

#[tokio::test]
async fn otherwise_the_provider_must_be_asked() {
    let final_500 = Fault::status(500).header("idempotent-replayed", "true");
    check(&[
        (At::Omni, Key::Generated, &[Fault::lose_request(), no_funds()], Unknown, Reconcile),
        (At::Omni, Key::Derived, &[Fault::status(500), Fault::status(403)], Unknown, Reconcile),
        (At::Unplug, Key::Stored, &[Fault::status(401)], Unknown, Reconcile),
        (At::Unplug, Key::Stored, &[Fault::throttle(Duration::from_hours(22))], Unknown, Reconcile),
        (At::Unplug, Key::Stored, &[final_500], Unknown, Reconcile),
        // The refusal may be a day old, and expire before the lost request arrives.
        (At::Unplug, Key::Derived, &[Fault::lose_request(), replayed_refusal()], Unknown, Reconcile),
    ])
    .await;
}

#[tokio::test]
async fn a_408_or_a_refusal_with_retry_after_ends_the_call_but_may_pass() {
    let timed_out = Fault::status(408).header("retry-after", "600");
    check(&[
        (At::Omni, Key::Stored, std::slice::from_ref(&timed_out), Unknown, RETRY),
        (At::Omni, Key::Generated, std::slice::from_ref(&timed_out), Unknown, RESUME),
        (At::Omni, Key::Generated, &[no_funds().header("retry-after", "600")], NotApplied, RETRY),
    ])
    .await;
    assert_eq!(failure(At::Omni, Key::Stored, &[Fault::status(408)]).await.attempts(), 1);
}

#[tokio::test]
async fn the_wait_before_a_rerun_outlasts_a_request_that_may_still_arrive() {
    let error = failure(At::Omni, Key::Stored, &vec![Fault::lose_request(); 6]).await;
    assert_eq!(error.next_step(), RetryLater { after: Duration::from_mins(2) });
}

#[tokio::test]
async fn a_new_key_is_needed_only_where_the_refusal_may_be_stored_and_nothing_ran() {
    let cases = [
        (At::Unplug, Key::Stored, no_funds(), true),
        (At::Generic, Key::Generated, no_funds(), true),
        (At::Generic, Key::Stored, no_funds(), false),
        (At::Unplug, Key::Generated, Fault::status(401), false),
        (At::Omni, Key::Stored, no_funds(), false),
        (At::FomoPay, Key::Stored, no_funds(), false),
    ];
    for (at, key, fault, needed) in cases {
        let error = failure(at, key, &[fault]).await;
        assert_eq!(error.needs_new_key(), needed, "{at:?}, {key:?}");
        assert_eq!(error.to_string().contains("new key"), needed, "{error}");
    }
}

#[tokio::test]
async fn the_error_says_until_when_the_key_may_be_sent() {
    let (rig, made) = (Rig::new([down(), down(), Fault::throttle(WAIT)]), SystemTime::now() - WAIT);
    let stored = || IdempotencyKey::stored("k", made).unwrap();
    let expiring = rig.write().key(stored()).await.unwrap_err();
    assert_eq!(expiring.retry_until(), Some(made + Duration::from_hours(23)));
    let permanent = rig.fomopay.post("/payments", &json!({})).key(stored()).await.unwrap_err();
    let unused = rig.write().await.unwrap_err();
    assert_eq!((permanent.retry_until(), unused.retry_until()), (None, None));
}

#[tokio::test]
async fn a_derived_key_in_doubt_is_not_sent_again_a_day_later() {
    let rig = Rig::new([down().after_running()]);
    let error = write(&rig.omni).key(IdempotencyKey::derive("prize", ["1"])).await.unwrap_err();
    assert_eq!(error.next_step(), RESUME);

    let day = Duration::from_hours(25);
    rig.sandbox.advance_provider_clock(day);
    let later = onceward::omnimessage::Client::builder().clock(move || SystemTime::now() + day);
    let later = rig.sandbox.client(later, onceward::sandbox::Provider::OmniMessage);
    let operation = serde_json::from_value(json!(error.operation())).unwrap();
    assert!(matches!(later.resume(&operation).await, Err(Error::KeyExpired(_))));
    assert_eq!(rig.counts(), (1, 1));
}

#[test]
fn a_stub_says_exactly_what_was_set() {
    let until = SystemTime::now();
    let stub = Stub::new().status(402).code("no_funds").message("Top up.").request_id("req_1").attempts(3);
    let stub = stub.header("x-balance", "0").details(json!({ "short": 5 })).existing_id("pay_1");
    let stub = stub.cause(Cause::Throttled, Some(WAIT)).needs_new_key().retry_until(until);
    let error = Error::Rejected(stub.advice(NotApplied, FixRequest).problem());
    let problem = error.problem().unwrap();
    assert_eq!((error.effect(), error.next_step(), error.attempts()), (NotApplied, FixRequest, 3));
    assert_eq!((error.needs_new_key(), error.retry_until()), (true, Some(until)));
    assert_eq!((problem.code(), problem.message()), (Some("no_funds"), Some("Top up.")));
    assert_eq!((problem.request_id(), problem.existing_id()), (Some("req_1"), Some("pay_1")));
    assert_eq!((problem.cause(), problem.retry_after()), (Some(Cause::Throttled), Some(WAIT)));
    assert!(problem.status().unwrap() == 402 && problem.headers()["x-balance"] == "0");
    assert_eq!(problem.details().unwrap()["short"], 5);
    assert_eq!(Error::Exhausted(Stub::new().problem()).next_step(), Reconcile);

    let replay = Outcome::<Value>::Replayed(Stub::new().json(&json!({ "id": "a" })).response());
    assert!(replay.is_replayed() && replay.status() == 200 && replay["id"] == "a");
    let operation = Rig::new([]).write().freeze().unwrap();
    let existing = Stub::new().body("{}").existing_id("ord_1").operation(operation.clone());
    let existing: GuardedOutcome = GuardedOutcome::AlreadyExists(existing.response());
    assert_eq!((existing.existing_id(), existing.key()), (Some("ord_1"), operation.key()));
}
