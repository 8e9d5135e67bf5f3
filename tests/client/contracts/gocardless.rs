//! GoCardless: a conflict that means "already done", and names the resource.

use std::time::{Duration, SystemTime};

use axum::response::Response;
use onceward::{Dialect, Effect, Endpoint, GuardedOutcome, KeyPlace, Meaning, NextStep, When};
use serde_json::json;

use super::mock::{Case, Mishap, Mock, answer, assert_in_doubt, with_header};

fn dialect() -> Dialect {
    // Only calls that create take a key. Thirty days of retention are unconfirmed, so the default of one stays.
    Dialect::new("gocardless")
        .endpoint(Endpoint::post("/payments").keyed())
        .endpoint(Endpoint::post("/refunds").keyed())
        // GoCardless says that a failed request may be retried under its key.
        .stores_or_rolls_back_errors()
        .refusals_free_keys()
        .code_at("/error/errors/*/reason")
        .message_at("/error/message")
        .request_id_at("/error/request_id")
        .existing_id_at("/error/errors/*/links/conflicting_resource_id")
        .rule(When::status(409).and_code("idempotent_creation_conflict"), Meaning::AlreadyDone)
        // Any other conflict may be with a first request that is still running.
        .rule(When::status(409), Meaning::InDoubt)
}

fn contract(case: Case, _: &str) -> Response {
    let error = |status, last| {
        answer(status, json!({ "error": { "code": status, "errors": [{ "reason": "other" }, last] } }))
    };
    match case {
        Case::Ran(id) => answer(201, json!({ "payments": { "id": format!("PM{id}") } })),
        Case::Repeat(id) | Case::ChangedBody(id) => {
            let links = json!({ "conflicting_resource_id": format!("PM{id}") });
            error(409, json!({ "reason": "idempotent_creation_conflict", "links": links }))
        }
        Case::InProgress => error(409, json!({})),
        Case::Busy => {
            let reset = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(1));
            with_header("ratelimit-reset", &reset, error(429, json!({})))
        }
        Case::Crashed => error(500, json!({})),
        Case::Invalid => error(422, json!({})),
    }
}

async fn start() -> Mock {
    Mock::start(dialect(), KeyPlace::Header("idempotency-key"), contract).await
}

#[tokio::test]
async fn a_repeat_is_a_success_that_names_the_payment() {
    let gocardless = start().await;
    let pay = |mishaps| gocardless.through(mishaps).post("/payments", &json!({ "payments": {} }));
    let Ok(GuardedOutcome::AlreadyExists(found)) = pay(&[Mishap::LoseAnswer]).await else { panic!() };
    assert_eq!((found.existing_id(), gocardless.runs()), (Some("PM1"), 1));
    assert_in_doubt(pay(&[Mishap::LoseAnswer, Mishap::StillRunning]).await.unwrap_err());

    let refused = pay(&[Mishap::Invalid]).await.unwrap_err();
    assert_eq!(
        (refused.effect(), refused.needs_new_key(), gocardless.runs()),
        (Effect::NotApplied, false, 2)
    );
}

#[tokio::test]
async fn the_rate_limits_reset_is_a_date() {
    let error = start().await.through(&[Mishap::Busy]).post("/payments", &json!({})).await.unwrap_err();
    let NextStep::RetryLater { after } = error.next_step() else { panic!("{error}") };
    assert!((3500..=3601).contains(&after.as_secs()), "{after:?}");
}
