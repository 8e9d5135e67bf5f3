//! PayPal: retention and key limits by endpoint, and a replay told by its status.

use std::assert_matches;
use std::time::Duration;

use axum::response::Response;
use onceward::{Dialect, Endpoint, Error, GuardedOutcome, Invalid, KeyPlace, Meaning, When};
use serde_json::json;

use super::mock::{Case, Mishap, Mock, answer, assert_in_doubt};
use crate::support::{key, key_aged};

const ORDERS: &str = "/v2/checkout/orders";
const PAYOUTS: &str = "/v1/payments/payouts";
const REFUND: &str = "/v2/payments/captures/C1/refund";

fn dialect() -> Dialect {
    let kept = |path, hours| Endpoint::post(path).keyed().retention(Duration::from_hours(hours));
    Dialect::new("paypal")
        .key_in(KeyPlace::Header("PayPal-Request-Id"))
        // Reported for the endpoints that state no limit.
        .longest_key(38)
        .endpoint(kept(ORDERS, 6).longest_key(108).rule(When::status(200), Meaning::Replayed))
        .endpoint(kept("/v1/billing/subscriptions", 72))
        .endpoint(kept(PAYOUTS, 30 * 24).longest_key(1000))
        .endpoint(kept("/v2/payments/captures/{id}/refund", 45 * 24))
        // PayPal says that a 5xx may be retried under its key.
        .stores_or_rolls_back_errors()
        .code_at("/details/*/issue")
        .request_id_at("/debug_id")
        .in_progress(When::status(409).and_code("PREVIOUS_REQUEST_IN_PROGRESS"))
}

fn contract(case: Case, path: &str) -> Response {
    let error = |status, issue| answer(status, json!({ "debug_id": "d1", "details": [{ "issue": issue }] }));
    match case {
        Case::Repeat(id) if path == ORDERS => answer(200, json!({ "id": id })),
        Case::Ran(id) | Case::Repeat(id) | Case::ChangedBody(id) => answer(201, json!({ "id": id })),
        Case::InProgress => error(409, "PREVIOUS_REQUEST_IN_PROGRESS"),
        Case::Busy | Case::Crashed => answer(500, json!({ "debug_id": "d1" })),
        Case::Invalid => answer(400, json!({ "debug_id": "d1" })),
    }
}

async fn start() -> Mock {
    Mock::start(dialect(), KeyPlace::Header("paypal-request-id"), contract).await
}

#[tokio::test]
async fn only_an_orders_status_tells_a_replay() {
    let (paypal, body) = (start().await, json!({}));
    let mishaps = [Mishap::Busy, Mishap::LoseAnswer, Mishap::StillRunning];
    assert_matches!(paypal.client.post(ORDERS, &body).await, Ok(GuardedOutcome::Created(_)));
    assert_matches!(paypal.through(&mishaps[..2]).post(ORDERS, &body).await, Ok(GuardedOutcome::Replayed(_)));
    assert_matches!(paypal.through(&mishaps).post(REFUND, &body).await, Ok(GuardedOutcome::Created(_)));
    // An endpoint that is not listed may ignore the key.
    assert_in_doubt(paypal.through(&[Mishap::LoseAnswer]).post("/unlisted", &body).await.unwrap_err());
    assert_eq!(paypal.runs(), 4);
}

#[tokio::test]
async fn each_endpoint_has_its_own_limits() {
    let paypal = start().await;
    let post = |path, key| paypal.client.post(path, &json!({})).key(key);
    for (path, hours, longest) in [(ORDERS, 6.0, 108), (PAYOUTS, 720.0, 1000), (REFUND, 1080.0, 38)] {
        assert_matches!(post(path, key_aged(hours - 1.5)).await, Ok(_));
        assert_matches!(post(path, key_aged(hours)).await, Err(Error::KeyExpired(_)));
        assert_matches!(post(path, key(&"k".repeat(longest))).await, Ok(_));
        let too_long = onceward::IdempotencyKey::new("k".repeat(longest + 1));
        assert_matches!(too_long.and_then(|key| post(path, key).freeze()), Err(Invalid::Key(_)));
    }
}
