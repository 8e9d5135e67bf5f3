//! Square: a key in the body, limits by endpoint, and codes inside an array.

use std::assert_matches;
use std::time::Duration;

use axum::response::Response;
use onceward::{Dialect, Endpoint, Error, Invalid, KeyPlace, When};
use serde_json::json;

use super::mock::{Case, Mishap, Mock, answer, assert_in_doubt};
use crate::support::{key, key_aged};

fn dialect() -> Dialect {
    Dialect::new("square")
        .key_in(KeyPlace::Field("idempotency_key"))
        .endpoint(Endpoint::post("/v2/payments").keyed().longest_key(45))
        .endpoint(Endpoint::post("/v2/orders").keyed().longest_key(192))
        // Here the field names the payment to cancel.
        .endpoint(Endpoint::post("/v2/payments/cancel").repeatable())
        // Square states none, so a key is trusted for little more than one call's retries.
        .retention(Duration::from_mins(5))
        .code_at("/errors/*/code")
        .message_at("/errors/*/detail")
        .key_reused(When::code("IDEMPOTENCY_KEY_REUSED"))
}

fn contract(case: Case, _: &str) -> Response {
    let errors = |status, last| answer(status, json!({ "errors": [{ "code": "OTHER" }, { "code": last }] }));
    match case {
        Case::Ran(id) | Case::Repeat(id) => answer(200, json!({ "payment": { "id": id } })),
        Case::ChangedBody(_) => errors(400, "IDEMPOTENCY_KEY_REUSED"),
        Case::Busy => errors(429, "RATE_LIMITED"),
        Case::Crashed => errors(500, "OTHER"),
        Case::InProgress | Case::Invalid => errors(400, "OTHER"),
    }
}

async fn start() -> Mock {
    Mock::start(dialect(), KeyPlace::Field("idempotency_key"), contract).await
}

#[tokio::test]
async fn the_key_in_the_body_protects_a_payment() {
    let square = start().await;
    let pay = |mishaps, amount| square.through(mishaps).post("/v2/payments", &json!({ "amount": amount }));
    let paid = pay(&[Mishap::Busy, Mishap::LoseAnswer], 5).key(key("k")).await.unwrap();
    assert_eq!((&paid["payment"]["id"], paid.attempts()), (&json!(1), 3));
    assert_matches!(pay(&[], 6).key(key("k")).await, Err(Error::KeyReused(_)));
    assert_in_doubt(pay(&[Mishap::Crash], 5).await.unwrap_err());
    // An answer that the dialect does not know for "in progress" must not pass for a refusal.
    assert_in_doubt(pay(&[Mishap::LoseAnswer, Mishap::StillRunning], 5).await.unwrap_err());
    assert_eq!(square.runs(), 3);
}

#[tokio::test]
async fn each_endpoint_has_its_own_use_for_the_field() {
    let square = start().await;
    let post = |path| square.client.post(path, &json!({ "idempotency_key": "k".repeat(46) })).freeze();
    assert_matches!(post("/v2/payments"), Err(Invalid::Key(_)));
    assert_matches!(post("/v2/orders").unwrap().key(), Some(_));
    assert_matches!(post("/v2/payments/cancel").unwrap().key(), None);
    let old = square.client.post("/v2/payments", &json!({})).key(key_aged(0.1)).await;
    assert_matches!(old, Err(Error::KeyExpired(_)));
}
