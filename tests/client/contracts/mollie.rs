//! Mollie: keys that last an hour, and a 400 with no code that may or may not be about the key.

use std::assert_matches;
use std::time::Duration;

use axum::response::Response;
use onceward::{Dialect, Effect, Error, GuardedOutcome, KeyPlace, RetryPolicy, When};
use serde_json::json;

use super::mock::{Case, Mishap, Mock, answer, assert_in_doubt, with_header};
use crate::support::{key, key_aged};

fn dialect() -> Dialect {
    Dialect::generic("mollie").retention(Duration::from_hours(1)).key_reused(When::status(400))
}

fn contract(case: Case, _: &str) -> Response {
    let error = |status| answer(status, json!({ "status": status, "title": "Error", "detail": "No." }));
    match case {
        Case::Ran(id) => answer(201, json!({ "id": id })),
        Case::Repeat(id) => with_header("idempotent-replayed", "true", answer(201, json!({ "id": id }))),
        Case::InProgress => error(409),
        Case::ChangedBody(_) | Case::Invalid => error(400),
        Case::Busy => error(429),
        Case::Crashed => error(500),
    }
}

async fn start() -> Mock {
    Mock::start(dialect(), KeyPlace::Header("idempotency-key"), contract).await
}

#[tokio::test]
async fn a_400_is_a_plain_refusal_only_under_a_key_that_is_new() {
    let mollie = start().await;
    let pay = |mishaps, amount| mollie.through(mishaps).post("/payments", &json!({ "amount": amount }));
    let mishaps = [Mishap::Busy, Mishap::LoseAnswer, Mishap::StillRunning];
    assert_matches!(pay(&mishaps, 5).key(key("k")).await, Ok(GuardedOutcome::Replayed(_)));
    assert_matches!(pay(&[], 6).key(key("k")).await, Err(Error::KeyReused(_)));
    assert_eq!(pay(&[Mishap::Invalid], 0).await.unwrap_err().effect(), Effect::NotApplied);
    assert_in_doubt(pay(&[Mishap::Crash], 5).await.unwrap_err());
    assert_eq!(mollie.runs(), 2);
}

#[tokio::test]
async fn a_key_lasts_an_hour_and_only_under_its_secret() {
    let mollie = start().await;
    let pay = |mishaps| mollie.through(mishaps).post("/payments", &json!({}));
    assert_matches!(pay(&[]).key(key_aged(0.8)).await, Ok(_));
    assert_matches!(pay(&[]).key(key_aged(1.0)).await, Err(Error::KeyExpired(_)));

    let lost = pay(&[Mishap::LoseAnswer]).retry(RetryPolicy::default().attempts(1)).await.unwrap_err();
    mollie.client.rotate_secret("next-secret").unwrap();
    assert_matches!(mollie.client.resume(lost.operation().unwrap()).await, Err(Error::WrongScope(_)));
}
