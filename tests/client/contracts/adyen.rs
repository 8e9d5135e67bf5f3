//! Adyen: a hint whose absence forbids a retry, and a 422 that can mean "in progress".

use std::assert_matches;
use std::time::Duration;

use axum::response::Response;
use onceward::{Dialect, Effect, Endpoint, Error, Invalid, KeyPlace, Meaning, When};
use serde_json::json;

use super::mock::{Case, Mishap, Mock, answer, assert_in_doubt, with_header};
use crate::support::{key, key_aged};

fn dialect() -> Dialect {
    let transient = |when: When| when.and_header("transient-error", "true");
    Dialect::new("adyen")
        .auth_header("X-API-Key", "")
        .endpoint(Endpoint::post("*").keyed())
        .longest_key(64)
        // The shortest of the figures that are reported.
        .retention(Duration::from_hours(7 * 24))
        .keys_outlive_secrets()
        .code_at("/errorCode")
        .request_id_at("/pspReference")
        .rule(transient(When::code("704")), Meaning::InProgress)
        .rule(When::code("704"), Meaning::InDoubt)
        .rule(transient(When::class(4)), Meaning::TryAgain)
        .rule(transient(When::class(5)), Meaning::TryAgain)
        .rule(When::class(5), Meaning::InDoubt)
}

fn contract(case: Case, path: &str) -> Response {
    let error =
        |status, code| answer(status, json!({ "status": status, "errorCode": code, "pspReference": "E1" }));
    match case {
        Case::Ran(id) | Case::Repeat(id) | Case::ChangedBody(id) => {
            answer(200, json!({ "pspReference": id, "resultCode": "Authorised" }))
        }
        Case::InProgress if path == "/unhinted" => error(409, "704"),
        Case::InProgress => with_header("transient-error", "true", error(422, "704")),
        Case::Busy => with_header("transient-error", "true", error(503, "703")),
        Case::Crashed => error(503, "000"),
        Case::Invalid => error(422, "100"),
    }
}

async fn start() -> Mock {
    Mock::start(dialect(), KeyPlace::Header("idempotency-key"), contract).await
}

#[tokio::test]
async fn an_error_is_retried_only_if_it_says_so() {
    let adyen = start().await;
    let mishaps = [Mishap::Busy, Mishap::LoseAnswer, Mishap::StillRunning];
    let paid = adyen.through(&mishaps).post("/payments", &json!({})).await.unwrap();
    assert_eq!((&paid["pspReference"], paid.attempts(), adyen.runs()), (&json!(1), 4, 1));

    assert_in_doubt(adyen.through(&[Mishap::Crash]).post("/payments", &json!({})).await.unwrap_err());
    assert_in_doubt(adyen.through(&mishaps[1..]).post("/unhinted", &json!({})).await.unwrap_err());
    let refused = adyen.through(&[Mishap::Invalid]).post("/payments", &json!({})).await.unwrap_err();
    assert_eq!((refused.effect(), refused.problem().unwrap().request_id()), (Effect::NotApplied, Some("E1")));
    assert_eq!(adyen.runs(), 3);
}

#[tokio::test]
async fn keys_are_short_and_last_a_week() {
    let adyen = start().await;
    let pay = |key| adyen.client.post("/payments", &json!({})).key(key);
    assert_matches!(pay(key(&"k".repeat(65))).await, Err(Error::Invalid(Invalid::Key(_))));
    assert_matches!(pay(key_aged(166.0)).await, Ok(_));
    assert_matches!(pay(key_aged(168.0)).await, Err(Error::KeyExpired(_)));
}
