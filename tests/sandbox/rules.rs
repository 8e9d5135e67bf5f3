//! The rules that every provider shares.

use std::time::Duration;

use http::Method;
use onceward::sandbox::Provider::{FomoPay, Generic, OmniMessage, Unplug};
use onceward::sandbox::{Fault, Sandbox};
use serde_json::json;

use crate::support::{Caller, HOUR, WRITES, exchange, reply, until};

#[test]
fn it_serves_a_test_that_has_no_runtime() {
    let sandbox = Sandbox::start().unwrap();
    assert!(exchange(&sandbox, "/generic/v1/things").starts_with("HTTP/1.1 201"));
    for outside in ["/things", "/generic/v10/things"] {
        assert!(exchange(&sandbox, outside).starts_with("HTTP/1.1 404"));
    }
    assert_eq!(sandbox.ledger().len(), 1);
}

#[tokio::test]
async fn dropping_it_ends_the_requests_that_it_holds() {
    let (sandbox, api) = Caller::start(Generic);
    sandbox.script([Fault::run_slowly(Duration::MAX)]);
    let call = tokio::spawn(api.write("/things", "k", "{}").send());
    until(|| !sandbox.requests().is_empty()).await;
    drop((sandbox, api));
    assert!(call.await.unwrap().is_err());
}

#[tokio::test]
async fn a_repeat_is_replayed_and_a_changed_request_is_refused() {
    let expected = [
        (201, 201, (422, "idempotency_key_reused")),
        (202, 202, (409, "idempotency_key_reused")),
        (201, 200, (409, "DUPLICATE_PAYMENT")),
        (201, 201, (422, "idempotency_key_reused")),
    ];
    for ((provider, path), (created, replayed, reused)) in WRITES.into_iter().zip(expected) {
        let (sandbox, api) = Caller::start(provider);
        let first = api.post(path, "k", r#"{"memo":"a"}"#).await;
        let again = api.post(path, "k", r#"{"memo":"a"}"#).await;
        assert_eq!((first.status, first.replayed()), (created, false));
        assert_eq!((again.status, again.replayed()), (replayed, true));
        assert_eq!(api.post(path, "k", r#"{"memo":"b"}"#).await.problem(), reused);
        if provider != FomoPay {
            assert_eq!(again.body, first.body);
            assert_eq!(api.post(path, "k", r#"{"memo": "a"}"#).await.problem(), reused);
        }
        assert_eq!(sandbox.ledger().len(), 1);
    }
}

#[tokio::test]
async fn keys_last_a_day_except_at_fomopay() {
    for (provider, path) in WRITES {
        let (sandbox, api) = Caller::start(provider);
        api.post(path, "k", "{}").await;
        sandbox.advance_provider_clock(23 * HOUR);
        assert!(api.post(path, "k", "{}").await.replayed());
        for by in [HOUR, Duration::MAX] {
            sandbox.advance_provider_clock(by);
            assert_eq!(api.post(path, "k", "{}").await.replayed(), provider == FomoPay);
        }
    }
}

#[tokio::test]
async fn keys_have_each_providers_scope() {
    for (provider, path) in WRITES {
        let (_, api) = Caller::start(provider);
        api.post(path, "k", "{}").await;
        let other_secret = api.with_secret("second-secret").post(path, "k", "{}").await;
        assert_eq!(other_secret.replayed(), matches!(provider, OmniMessage | FomoPay));
        let other_path = api.post("/payments", "k", r#"{"memo":"b"}"#).await;
        assert_eq!(other_path.status == 201, provider == Unplug);
    }
    let (sandbox, api) = Caller::start(Generic);
    for (provider, path) in WRITES {
        Caller { provider, ..api.clone() }.post(path, "k", "{}").await;
    }
    assert_eq!(sandbox.ledger().len(), 4);
    assert_eq!(api.post("/elsewhere", "k", "{}").await.status, 422);
}

#[tokio::test]
async fn a_key_has_1_to_255_characters() {
    for (provider, path) in WRITES {
        let (_, api) = Caller::start(provider);
        assert!(api.post(path, &"k".repeat(255), "{}").await.status < 300);
        assert_eq!(api.post(path, &"k".repeat(256), "{}").await.status, 400);
        assert_eq!(api.post(path, "", "{}").await.status, 400);
        assert_eq!(api.post(path, "a b", "{}").await.status == 400, provider == FomoPay);
    }
}

#[tokio::test]
async fn a_missing_or_revoked_secret_gets_no_write_and_no_replay() {
    for (provider, path) in WRITES {
        let (sandbox, api) = Caller::start(provider);
        assert_eq!(api.with_secret("").post(path, "k", "{}").await.status, 401);
        assert_eq!(reply(api.http.get(sandbox.url(provider) + path)).await.status, 401);
        assert!(!api.post(path, "k", "{}").await.replayed());
        sandbox.revoke("first-secret");
        assert_eq!(api.post(path, "k", "{}").await.status, 401);
        assert_eq!(sandbox.ledger().len(), 1);
    }
}

#[tokio::test]
async fn other_methods_ignore_keys_and_only_writes_reach_the_ledger() {
    for (provider, _) in WRITES {
        let (sandbox, api) = Caller::start(provider);
        assert_eq!(api.get("/things/a%2Fb?page=2").await.body, json!({ "id": "a/b" }));
        for (method, status) in [(Method::PATCH, 200), (Method::DELETE, 204), (Method::PUT, 405)] {
            let reply = reply(api.request(method, "/things/1").header("Idempotency-Key", "k")).await;
            assert_eq!((reply.status, reply.replayed()), (status, false));
        }
        let ran: Vec<_> = sandbox.ledger().into_iter().map(|request| request.method).collect();
        assert_eq!(ran, [Method::PATCH, Method::DELETE]);
    }
}

#[tokio::test]
async fn requests_are_recorded_as_sent_and_debug_hides_the_secret() {
    let (sandbox, api) = Caller::start(Unplug);
    api.post("/members/a%20b/notes?x=1", "k", r#"{ "n": 1 }"#).await;
    let request = &sandbox.requests()[0];
    assert_eq!((request.provider, &request.method), (Unplug, &Method::POST));
    assert_eq!((&*request.path, request.key.as_deref()), ("/members/a%20b/notes?x=1", Some("k")));
    assert_eq!((&*request.body, request.json()), (&br#"{ "n": 1 }"#[..], json!({ "n": 1 })));
    assert_eq!(request.header("Authorization"), Some("Bearer first-secret"));
    assert!(!format!("{request:?} {sandbox:?}").contains("first-secret"));
}

#[tokio::test]
async fn strange_bodies_are_answered() {
    let deep = "[".repeat(10_000);
    let bodies = ["", "\0", "7", "[]", &deep, r#"{"rows":[1],"messages":{},"to":[],"idempotency_key":4}"#];
    let paths = ["", "/", "/orders", "/member_tokens", "/messages", "/messages/batch", "/payments/bulk"];
    for (provider, _) in WRITES {
        let (_, api) = Caller::start(provider);
        for (n, (path, body)) in paths.iter().flat_map(|path| bodies.map(|body| (path, body))).enumerate() {
            assert!(api.post(path, &n.to_string(), body).await.status <= 400, "{provider:?} {path}");
        }
    }
}

#[tokio::test]
async fn racing_repeats_run_once() {
    for (provider, path) in WRITES {
        let (sandbox, api) = Caller::start(provider);
        sandbox.fault_with(|_| Some(Fault::run_slowly(Duration::from_millis(2))));
        let calls = (0..100).map(|n| reply(api.write(path, &format!("k{}", n / 10), "{}")));
        calls.collect::<tokio::task::JoinSet<_>>().join_all().await;
        assert_eq!((sandbox.requests().len(), sandbox.ledger().len()), (100, 10));
    }
}
