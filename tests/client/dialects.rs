//! Dialects made outside the crate.

use std::time::Duration;

use onceward::sandbox::{Fault, Provider};
use onceward::{Client, Dialect, Effect, Endpoint, Error, GuardedOutcome, KeyPlace, Method, NextStep, When};
use serde_json::json;

use crate::support::{Rig, brisk, key, key_aged, write};

fn client(rig: &Rig, dialect: Dialect) -> Client {
    rig.sandbox.client(Client::builder(dialect).retry(brisk()), Provider::Generic)
}

#[tokio::test]
async fn the_generic_dialect_follows_the_common_convention() {
    let rig = Rig::new([Fault::lose_answer(), Fault::raw(409, "")]);
    let client = client(&rig, Dialect::generic("any"));
    assert!(matches!(write(&client).key(key("k")).await, Ok(GuardedOutcome::Replayed(_))));
    assert!(matches!(client.post("/redemptions", &json!({})).key(key("k")).await, Err(Error::KeyReused(_))));
    assert!(matches!(write(&client).key(key_aged(25.0)).await, Err(Error::KeyExpired(_))));
    assert_eq!(rig.counts(), (4, 1));

    // The convention promises nothing of other writes, and without a key a 409 or 422 is only a refusal.
    rig.sandbox.script([Fault::status(503), Fault::status(409), Fault::status(422)]);
    for name in ["exhausted", "rejected", "rejected"] {
        let error = client.patch("/a", &json!({})).await.unwrap_err();
        assert_eq!((error.name(), error.attempts()), (name, 1));
    }
}

#[tokio::test]
async fn only_a_gateways_5xx_is_retried_unless_the_server_stores_or_rolls_back_errors() {
    let listed = Dialect::new("any").endpoint(Endpoint::post("/redemptions").keyed());
    for dialect in [Dialect::generic("any"), Dialect::ietf("any"), listed] {
        for status in [500, 501, 502, 503, 504, 505, 599] {
            let failure = || Fault::status(status).header("retry-after", "0");
            let rig = Rig::new([failure(), Fault::none(), failure(), Fault::none(), failure()]);
            let trusting = client(&rig, dialect.clone().stores_or_rolls_back_errors());
            assert_eq!(write(&trusting).await.unwrap().attempts(), 2);

            let wary = client(&rig, dialect.clone());
            _ = wary.get("/a").await;
            assert_eq!(rig.counts().0, 4, "a read is always retried");
            match write(&wary).key(key_aged(0.0)).await {
                Ok(outcome) => assert_eq!((outcome.attempts(), (502..=504).contains(&status)), (2, true)),
                Err(error) => assert_eq!(
                    (error.attempts(), error.effect(), error.next_step(), (502..=504).contains(&status)),
                    (1, Effect::Unknown, NextStep::Reconcile, false)
                ),
            }
        }
    }
}

#[tokio::test]
async fn the_ietf_dialect_quotes_its_key_and_reads_problem_details() {
    let problem =
        |status| Fault::raw(status, r#"{"type":"https://a.example/keys","title":"t","detail":"d"}"#);
    let rig = Rig::new([Fault::lose_answer(), problem(409), Fault::none(), problem(422)]);
    let client = client(&rig, Dialect::ietf("any"));
    assert_eq!(write(&client).key(key("k")).await.unwrap().attempts(), 3);
    let [sent] = &rig.sandbox.ledger()[..] else { panic!() };
    assert_eq!(sent.header("idempotency-key"), Some(r#""k""#));

    let Err(Error::KeyReused(problem)) = write(&client).key(key("k")).await else { panic!() };
    assert_eq!((problem.code(), problem.message()), (Some("https://a.example/keys"), Some("d")));
}

#[tokio::test]
async fn a_new_dialect_assumes_nothing() {
    let rig = Rig::new([Fault::lose_answer()]);
    let error = write(&client(&rig, Dialect::new("any"))).await.unwrap_err();
    assert_eq!((error.key(), rig.counts()), (None, (1, 1)));
}

#[tokio::test]
async fn the_key_and_the_secret_go_where_the_dialect_says() {
    let rig = Rig::new(std::iter::repeat_n([Fault::lose_answer(), Fault::none()], 3).flatten());
    let dialect = Dialect::generic("any").auth_header("X-Api-Key", "");
    for place in [KeyPlace::Header("X-Once"), KeyPlace::QuotedHeader("X-Once"), KeyPlace::Field("once")] {
        write(&client(&rig, dialect.clone().key_in(place))).key(key(r#"a"b\"#)).await.unwrap();
        rig.sandbox.advance_provider_clock(Duration::from_hours(25));
    }
    let sent = rig.sandbox.ledger();
    assert_eq!(
        sent.iter().map(|sent| sent.header("x-once")).collect::<Vec<_>>(),
        [Some(r#"a"b\"#), Some(r#""a\"b\\""#), None]
    );
    assert_eq!(sent[2].body, r#"{"once":"a\"b\\","points":5}"#);
    assert_eq!(
        (sent[0].header("x-api-key"), sent[0].header("authorization")),
        (Some("sk_sandbox_secret"), None)
    );
    assert!(sent.iter().all(|sent| sent.key.is_none()));
}

#[tokio::test]
async fn an_endpoints_own_rules_outrank_the_rest() {
    let rig = Rig::new([Fault::problem(409, "done_before"), Fault::raw(200, "")]);
    let dialect = Dialect::generic("any")
        .endpoint(Endpoint::post("/{any}").keyed().retention(Duration::from_mins(10)))
        .endpoint(Endpoint::post("/long").keyed().retention(Duration::MAX))
        .endpoint(Endpoint::post("/unique").keyed().guarded_by("n", When::code("done_before")))
        .endpoint(Endpoint::new(Method::PUT, "*").keyed());
    let client = client(&rig, dialect);
    assert!(matches!(client.post("/unique", &json!({ "n": 1 })).await, Ok(GuardedOutcome::AlreadyExists(_))));
    assert!(client.request(Method::PUT, "/a", &1).await.unwrap().key().is_some());
    assert!(client.post("/long", &json!({})).key(key_aged(9000.0)).await.is_ok());
    assert!(matches!(client.post("/short", &json!({})).key(key_aged(0.16)).await, Err(Error::KeyExpired(_))));
}

#[tokio::test]
async fn a_should_retry_header_overrules_the_status_but_never_safety() {
    let advise = |status, advice| Fault::status(status).header("should-retry", advice);
    let rig = Rig::new([advise(500, "false"), advise(400, "True"), Fault::none(), advise(500, "true")]);
    let client = client(&rig, Dialect::generic("any").should_retry_header("Should-Retry"));
    let refused = write(&client).await.unwrap_err();
    assert_eq!((refused.name(), refused.effect(), refused.attempts()), ("rejected", Effect::Unknown, 1));
    assert_eq!(write(&client).await.unwrap().attempts(), 2);
    assert_eq!(client.delete("/a").await.unwrap_err().attempts(), 1);
}

#[tokio::test]
async fn the_envelope_is_read_where_the_dialect_says() {
    let rig = Rig::new([Fault::raw(400, r#"{"errors":[{"no":7,"text":"t"}],"trace":"r"}"#)]);
    let dialect =
        Dialect::generic("any").code_at("/errors/0/no").message_at("/errors/0/text").request_id_at("/trace");
    let Err(Error::Rejected(problem)) = write(&client(&rig, dialect)).await else { panic!() };
    assert_eq!((problem.code(), problem.message(), problem.request_id()), (Some("7"), Some("t"), Some("r")));
}

#[test]
fn a_dialect_that_could_never_match_is_refused() {
    let cases = [
        (Dialect::new("any").code_at("error.code"), r#"write "/error/code""#),
        (Dialect::new("any").endpoint(Endpoint::post("/a/:id").keyed()), "not a path like"),
        (Dialect::new("any").endpoint(Endpoint::post("/a/*").keyed()), "not a path like"),
        (Dialect::new("any").endpoint(Endpoint::post("/a").retention(Duration::MAX)), "add `.keyed()`"),
        (Dialect::stripe().endpoint(Endpoint::post("/a").queued_only_with("n")), "bodies are forms"),
        (Dialect::new("any").replay_header("a b"), "not a header name"),
        (Dialect::new("any").key_in(KeyPlace::Header("")), "not a header name"),
    ];
    for (dialect, cause) in cases {
        let built = Client::builder(dialect).base_url("http://127.0.0.1:1").secret("s").build();
        assert!(built.unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[tokio::test]
async fn a_bare_422_cannot_mean_that_a_brand_new_key_was_reused() {
    let rig = Rig::new([Fault::status(422), Fault::lose_request(), Fault::status(422)]);
    let client = client(&rig, Dialect::generic("any"));
    let error = write(&client).await.unwrap_err();
    assert_eq!((error.name(), error.effect()), ("rejected", Effect::NotApplied));
    assert_eq!(write(&client).await.unwrap_err().name(), "key_reused");
}

#[tokio::test]
async fn stated_meanings_add_up_and_replace_the_convention() {
    let rig = Rig::new(["a", "b", "c"].map(|code| Fault::problem(409, code)));
    let dialect = Dialect::generic("any").in_progress(When::code("a")).in_progress(When::code("b"));
    let error = write(&client(&rig, dialect)).await.unwrap_err();
    assert_eq!((error.name(), error.attempts()), ("rejected", 3));
}
