//! Stripe's dialect, and its form bodies.

use std::assert_matches;
use std::collections::HashMap;

use onceward::sandbox::{Fault, Provider};
use onceward::{
    Builder, Client, Dialect, Effect, Error, GuardedOutcome, Invalid, Method, NextStep, Operation,
};
use serde_json::{Value, json};

use crate::support::{Rig, brisk, key, key_aged};

const FORM: &str = "application/x-www-form-urlencoded";

fn builder() -> Builder {
    Client::builder(Dialect::stripe()).retry(brisk())
}

fn offline() -> Client {
    builder().base_url("http://127.0.0.1:1/v1").secret("sk_test_1").build().unwrap()
}

fn form(value: &impl serde::Serialize) -> Result<String, Invalid> {
    Ok(String::from_utf8(offline().post("/charges", value).freeze()?.body().into()).unwrap())
}

fn error(status: u16, error: Value) -> Fault {
    Fault::raw(status, json!({ "error": error }).to_string())
}

async fn charge(faults: impl IntoIterator<Item = Fault>) -> Result<GuardedOutcome, Error> {
    let rig = Rig::new(faults);
    rig.sandbox.client(builder(), Provider::Generic).post("/charges", &json!({ "amount": 5 })).await
}

#[test]
fn a_form_has_these_bytes_for_good() {
    let cases = [
        (json!({ "b": true, "a": -5, "c": 1.5 }), "a=-5&b=true&c=1.5"),
        (
            json!({ "items": [{ "price": "p", "tax": ["t", "u"] }] }),
            "items[0][price]=p&items[0][tax][0]=t&items[0][tax][1]=u",
        ),
        (
            json!({ "metadata": { "a&b=c": "é +&=[]%\n-._~" } }),
            "metadata[a%26b%3Dc]=%C3%A9%20%2B%26%3D%5B%5D%25%0A-._~",
        ),
        (json!({ "unset": "", "none": null, "list": [], "map": {} }), "unset="),
        (
            json!({ "large": 1e21, "small": 1e-7, "whole": u64::MAX }),
            "large=1000000000000000000000&small=0.0000001&whole=18446744073709551615",
        ),
        (json!({}), ""),
        (Value::Null, ""),
    ];
    for (value, expected) in cases {
        assert_eq!(form(&value).unwrap(), expected);
    }
    let eleven = form(&json!({ "n": Vec::from_iter(0..11) })).unwrap();
    assert!(eleven.ends_with("&n[9]=9&n[10]=10"), "{eleven}");
    let shuffled = || form(&HashMap::<_, _>::from_iter((0..50).map(|n| (n, n)))).unwrap();
    assert_eq!(shuffled(), shuffled());
}

#[test]
fn what_a_form_cannot_hold_is_refused_by_name() {
    let cases = [
        (json!([1]), "must be an object"),
        (
            json!({ "metadata": { "a][b": 1 } }),
            "`metadata[a%5D%5Bb]` has a name that is empty or holds a bracket",
        ),
        (json!({ "metadata": { "": 1 } }), "`metadata[]` has a name"),
        (json!({ "items": [1, null] }), "`items[1]` is null or empty"),
        ((0..40).fold(json!(1), |inner, _| json!({ "a": inner })), "over 32 levels"),
        (json!({ "n".repeat(1 << 20): vec![0; 100_000] }), "over 64 MiB"),
    ];
    for (value, cause) in cases {
        assert_matches!(form(&value), Err(Invalid::Body(message)) if message.contains(cause), "{cause}");
    }
}

#[test]
fn a_ready_made_form_and_a_body_of_another_type_are_left_alone() {
    let (stripe, value) = (offline(), json!({ "a": 1 }));
    let cases = [
        (stripe.request_bytes(Method::POST, "/a", "b=1&a=+"), FORM, "b=1&a=+"),
        (stripe.post("/a", &value).content_type(FORM), FORM, "a=1"),
        (stripe.post("/a", &value).content_type("application/json"), "application/json", r#"{"a":1}"#),
    ];
    for (call, content_type, body) in cases {
        let operation = call.freeze().unwrap();
        assert_eq!((operation.content_type(), operation.body()), (content_type, body.as_bytes()));
    }
}

#[test]
fn a_path_as_stripes_pages_spell_it_is_refused_with_the_cause() {
    let refusal = offline().post("/v1/charges", &()).freeze().unwrap_err().to_string();
    assert!(refusal.contains("/v1 belongs at the end of the base URL"), "{refusal}");
}

#[tokio::test]
async fn a_saved_operation_is_resent_as_the_same_form_and_only_for_its_account() {
    let rig = Rig::new([Fault::lose_answer()]);
    let client = |header, account| rig.sandbox.client(builder().header(header, account), Provider::Generic);
    for header in ["Stripe-Account", "Stripe-Context"] {
        let call = client(header, "acct_1").post("/charges", &json!({ "amount": 5 })).key(key("k"));
        let saved = serde_json::to_string(&call.freeze().unwrap()).unwrap();
        let operation: Operation = serde_json::from_str(&saved).unwrap();
        assert_matches!(client(header, "acct_2").resume(&operation).await, Err(Error::WrongScope(_)));
        assert_matches!(client(header, "acct_1").resume(&operation).await, Ok(GuardedOutcome::Replayed(_)));
    }
    assert_eq!(rig.counts(), (3, 1));
    for sent in rig.sandbox.requests() {
        assert_eq!((sent.header("content-type"), &sent.body[..]), (Some(FORM), &b"amount=5"[..]));
    }
}

#[tokio::test]
async fn a_declined_card_needs_a_new_key() {
    let declined =
        json!({ "type": "card_error", "code": "card_declined", "message": "No.", "param": "source" });
    let error = charge([error(402, declined).header("request-id", "req_1")]).await.unwrap_err();
    assert_eq!(
        (error.effect(), error.next_step(), error.needs_new_key()),
        (Effect::NotApplied, NextStep::FixRequest, true)
    );
    let problem = error.problem().unwrap();
    assert_eq!(
        [
            problem.code(),
            problem.message(),
            problem.request_id(),
            problem.details().unwrap()["param"].as_str()
        ],
        ["card_declined", "No.", "req_1", "source"].map(Some)
    );
}

#[tokio::test]
async fn a_declined_card_settles_a_key_of_your_own_but_an_invalid_request_does_not() {
    let declined = || error(402, json!({ "type": "card_error", "code": "card_declined" }));
    let invalid = || error(400, json!({ "type": "invalid_request_error", "code": "parameter_missing" }));
    let cases = [
        (key_aged(1.0), declined(), Effect::NotApplied, true),
        // Stripe may have forgotten a write under it.
        (key("derived"), declined(), Effect::Unknown, true),
        (key_aged(1.0), invalid(), Effect::Unknown, false),
        (key_aged(1.0), invalid().header("idempotent-replayed", "true"), Effect::NotApplied, true),
    ];
    for (key, answer, effect, needs_new_key) in cases {
        let rig = Rig::new([answer]);
        let stripe = rig.sandbox.client(builder(), Provider::Generic);
        let error = stripe.post("/charges", &json!({ "amount": 5 })).key(key).await.unwrap_err();
        assert_eq!(
            (error.effect(), error.next_step(), error.needs_new_key()),
            (effect, NextStep::FixRequest, needs_new_key)
        );
    }
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn an_outbox_rejects_a_declined_card_and_does_not_wait_for_funds() {
    use onceward::outbox::{SqliteOutbox, State};

    let rig = Rig::new([error(402, json!({ "type": "card_error", "code": "card_declined" }))]);
    let (stripe, folder) = (rig.sandbox.client(builder(), Provider::Generic), tempfile::tempdir().unwrap());
    let outbox =
        SqliteOutbox::connect(&format!("sqlite://{}/shop.db", folder.path().display())).await.unwrap();
    let queue = outbox.queue("shop", &stripe).unwrap();
    let mut transaction = outbox.begin().await.unwrap();
    let ticket =
        queue.enqueue(&mut transaction, stripe.post("/charges", &json!({ "amount": 5 }))).await.unwrap();
    transaction.commit().await.unwrap();
    queue.worker().drain().await.unwrap();
    assert_eq!((queue.entry(ticket.id()).await.unwrap().state(), rig.counts()), (State::Rejected, (1, 0)));
}

#[tokio::test]
async fn what_may_pass_is_retried() {
    let faults = [
        error(409, json!({ "type": "idempotency_error", "code": "idempotency_key_in_use" })),
        error(429, json!({ "type": "invalid_request_error", "code": "lock_timeout" })),
        error(400, json!({ "type": "invalid_request_error" })).header("stripe-should-retry", "true"),
        error(500, json!({ "type": "api_error" })),
    ];
    assert_eq!(charge(faults).await.unwrap().attempts(), 5);
}

#[tokio::test]
async fn what_cannot_pass_ends_in_doubt() {
    let typed = |status, kind| error(status, json!({ "type": kind }));
    let cases = [
        (typed(400, "idempotency_error"), "key_reused"),
        (typed(500, "api_error").header("idempotent-replayed", "true"), "rejected"),
        (typed(503, "api_error").header("stripe-should-retry", "false"), "rejected"),
        (typed(409, "invalid_request_error").header("idempotent-replayed", "true"), "rejected"),
        (typed(409, "invalid_request_error").header("stripe-should-retry", "false"), "rejected"),
        (typed(200, "api_error"), "rejected"),
    ];
    for (answer, name) in cases {
        let error = charge([answer]).await.unwrap_err();
        assert_eq!(
            (error.name(), error.attempts(), error.effect(), error.next_step()),
            (name, 1, Effect::Unknown, NextStep::Reconcile),
            "{error}"
        );
    }
}
