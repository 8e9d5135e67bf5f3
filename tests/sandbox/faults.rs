//! Injected faults.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use onceward::sandbox::Fault;
use onceward::sandbox::Provider::{FomoPay, Generic, OmniMessage, Unplug};
use serde_json::json;

use crate::support::{Caller, HOUR, exchange, until};

#[tokio::test]
async fn a_lost_request_does_not_run_and_a_lost_answer_does() {
    let (sandbox, api) = Caller::start(Generic);
    sandbox.script([Fault::lose_request(), Fault::lose_answer()]);
    for ran in [0, 1] {
        assert!(api.write("/things", "k", "{}").send().await.is_err());
        assert_eq!(sandbox.ledger().len(), ran);
    }
    assert!(api.post("/things", "k", "{}").await.replayed());
}

#[tokio::test]
async fn a_cut_answer_has_its_head_and_half_its_body() {
    let (sandbox, api) = Caller::start(Generic);
    sandbox.fault_with(|_| Some(Fault::cut_answer()));
    let answer = exchange(&sandbox, "/generic/v1/things");
    assert!(answer.contains("content-length: 14\r\n") && answer.ends_with("\r\n\r\n{\"id\":\""), "{answer}");

    let response = api.write("/things", "k", "{}").send().await.unwrap();
    assert_eq!(response.status(), 201);
    assert!(response.bytes().await.is_err());
    assert!(api.request(Method::DELETE, "/things/1").send().await.is_err());
    assert_eq!(sandbox.ledger().len(), 3);
}

#[tokio::test]
async fn a_delayed_answer_is_stored_at_once() {
    let (sandbox, api) = Caller::start(Generic);
    sandbox.script([Fault::delay_answer(HOUR)]);
    let first = tokio::spawn(api.write("/things", "k", "{}").send());
    until(|| !sandbox.ledger().is_empty()).await;
    assert!(api.post("/things", "k", "{}").await.replayed());
    assert!(!first.is_finished());
}

#[tokio::test]
async fn a_slow_write_holds_its_key() {
    for (provider, same, changed) in [
        (Unplug, "request_in_progress", (422, "idempotency_key_reused")),
        (OmniMessage, "idempotency_key_in_use", (409, "idempotency_key_in_use")),
        (Generic, "request_in_progress", (422, "idempotency_key_reused")),
    ] {
        let (sandbox, api) = Caller::start(provider);
        sandbox.script([Fault::run_slowly(HOUR)]);
        api.abandon("/things", "k", "{}").await;
        assert_eq!(api.post("/things", "k", "{}").await.problem(), (409, same));
        assert_eq!(api.post("/things", "k", "[]").await.problem(), changed);
        assert!(sandbox.ledger().is_empty());
    }
}

#[tokio::test]
async fn a_slow_payment_outlives_its_client_and_a_repeat_waits_for_it() {
    let (sandbox, api) = Caller::start(FomoPay);
    sandbox.script([Fault::run_slowly(Duration::from_millis(200))]);
    api.abandon("/rewards", "k", "{}").await;
    assert!(api.post("/rewards", "k", "{}").await.replayed());
    assert_eq!(sandbox.ledger().len(), 1);
}

#[tokio::test]
async fn injected_errors_have_the_providers_envelope_and_request_id() {
    for (provider, code_at, code, header) in [
        (Unplug, "/code", "bad_gateway", Some("Request-Id")),
        (OmniMessage, "/error/code", "bad_gateway", Some("X-Request-Id")),
        (FomoPay, "/error/code", "BAD_GATEWAY", None),
        (Generic, "/code", "bad_gateway", Some("X-Request-Id")),
    ] {
        let (sandbox, api) = Caller::start(provider);
        sandbox.script([Fault::status(502), Fault::problem(402, "No_Funds")]);
        let reply = api.post("/things", "k", "{}").await;
        assert_eq!((reply.status, reply.body.pointer(code_at)), (502, Some(&json!(code))));
        match header {
            Some(header) => assert_eq!(reply.headers[header], "req_1"),
            None => assert_eq!(reply.body["error"]["request_id"], "req_1"),
        }
        assert_eq!(api.post("/things", "k", "{}").await.problem(), (402, "No_Funds"));
        assert!(sandbox.ledger().is_empty());
    }
}

#[tokio::test]
async fn throttling_states_its_wait() {
    let (sandbox, api) = Caller::start(Generic);
    for (millis, header) in [(3000, "3"), (50, "0.05")] {
        sandbox.script([Fault::throttle(Duration::from_millis(millis))]);
        let reply = api.get("/things").await;
        assert_eq!(reply.status, 429);
        assert_eq!(reply.headers["Retry-After"], header);
    }
}

#[tokio::test]
async fn a_raw_answer_can_hide_a_write_that_ran() {
    let (sandbox, api) = Caller::start(Generic);
    let fault = Fault::raw(504, b"\xff<html>").header("Via", "proxy");
    sandbox.script([fault.clone(), fault.after_running()]);
    for ran in [0, 1] {
        let response = api.write("/things", "k", "{}").send().await.unwrap();
        assert_eq!(response.status(), 504);
        assert_eq!(response.headers()["Via"], "proxy");
        assert_eq!(response.bytes().await.unwrap(), b"\xff<html>"[..]);
        assert_eq!(sandbox.ledger().len(), ran);
    }
    let replay = api.post("/things", "k", "{}").await;
    assert_eq!((replay.status, replay.replayed()), (201, true));
}

#[tokio::test]
async fn the_script_comes_before_the_latest_closure() {
    let (sandbox, api) = Caller::start(Generic);
    sandbox.fault_with(|_| Some(Fault::status(500)));
    sandbox.fault_with(|request| (request.path == "/bad").then(|| Fault::status(503)));
    sandbox.script([Fault::none()]);
    sandbox.script([Fault::status(418)]);
    for (path, status) in [("/bad", 200), ("/bad", 418), ("/bad", 503), ("/good", 200)] {
        assert_eq!(api.get(path).await.status, status);
    }
}

#[tokio::test]
async fn a_closure_may_call_the_sandbox() {
    let (sandbox, api) = Caller::start(Generic);
    let weak = Arc::downgrade(&sandbox);
    sandbox.fault_with(move |_| {
        let sandbox = weak.upgrade()?;
        sandbox.revoke("first-secret");
        sandbox.script([Fault::status(503)]);
        sandbox.fault_with(|_| Some(Fault::status(500)));
        None
    });
    for status in [401, 503, 500] {
        assert_eq!(api.get("/things").await.status, status);
    }
}
