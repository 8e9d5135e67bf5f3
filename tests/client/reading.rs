//! Answers as servers really write them.

use std::assert_matches;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use onceward::fomopay::NewPayment;
use onceward::omnimessage::Message;
use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::unplug::{self, NewOrder};
use onceward::{Client, Dialect, Effect, Error, NextStep, RetryPolicy};
use serde_json::json;

use crate::support::{Rig, key_aged, write};

const SECRET: &str = "sk/live+key=0123";

#[tokio::test]
async fn an_echoed_secret_is_starred_out_however_it_is_spelt() {
    let sandbox = Sandbox::start().unwrap();
    let client = sandbox.client(unplug::Client::builder().secret(SECRET), Provider::Unplug);
    let spellings = [
        SECRET,
        r"sk\/live+key=0123",
        r"sk/live\u002Bkey\u003d0123",
        r"\u0073k/live+key=012\u0033",
        "sk%2Flive%2bkey%3D0123",
        r"sk\/live%2Bkey=0123",
    ];
    for spelt in spellings {
        let (echo, starred) =
            (format!("50% {spelt} {spelt}%"), format!("50% {0} {0}%", "*".repeat(spelt.len())));
        let answer =
            |status| Fault::raw(status, format!(r#"{{"detail":"{echo}"}}"#)).header("request-id", &echo);
        sandbox.script([answer(201), answer(400)]);

        let outcome = write(&client).await.unwrap();
        assert_eq!((outcome["detail"].as_str(), outcome.request_id()), (Some(&*starred), Some(&*starred)));
        assert_eq!(outcome.headers()["request-id"], starred);
        let error = write(&client).await.unwrap_err();
        let problem = error.problem().unwrap();
        assert_eq!((problem.message(), problem.request_id()), (Some(&*starred), Some(&*starred)));
    }
}

#[tokio::test]
async fn a_sandboxs_client_keeps_its_builders_secret() {
    let sandbox = Sandbox::start().unwrap();
    let own = sandbox.client(unplug::Client::builder().secret(SECRET), Provider::Unplug);
    write(&own).await.unwrap();
    write(&sandbox.unplug()).await.unwrap();
    for (request, secret) in sandbox.requests().iter().zip([SECRET, Sandbox::SECRET]) {
        assert_eq!(request.header("authorization").unwrap(), format!("Bearer {secret}"));
    }
}

#[tokio::test]
async fn a_200_that_holds_only_the_error_envelope_is_no_success() {
    let (flat, nested) = (r#"{"code":"no","detail":"d"}"#, r#" { "error": {"code":"no","message":"d"}}"#);
    let rig = Rig::new([flat, nested, nested].map(|body| Fault::raw(200, body)));
    rig.sandbox
        .script([Fault::raw(200, flat).header("content-type", "application/problem+json; charset=utf-8")]);
    let errors = [
        rig.write().await.unwrap_err(),
        rig.omni.messages().send(&Message::text("ch", "+1", "hi")).await.unwrap_err(),
        rig.fomopay.post("/payments", &json!({})).await.unwrap_err(),
        write(&rig.sandbox.generic()).await.unwrap_err(),
    ];
    for error in errors {
        assert_eq!((error.problem().unwrap().code(), error.effect()), (Some("no"), Effect::Unknown));
    }

    // A result may have a code or an error of its own.
    let results =
        [r#"{"code":"SAVE5","id":"r_1"}"#, r#"{"error":{"code":"no"},"id":"m_1"}"#, r#"{"error":null}"#];
    rig.sandbox.script(results.map(|body| Fault::raw(200, body)));
    rig.write().await.unwrap();
    write(&rig.omni).await.unwrap();
    write(&rig.omni).await.unwrap();
}

#[tokio::test]
async fn a_byte_order_mark_is_passed_over() {
    let rig = Rig::new([
        Fault::raw(409, "\u{feff}{\"code\":\"request_in_progress\"}"),
        Fault::raw(201, "\u{feff}{\"id\":\"ord_7\"}"),
    ]);
    let once = RetryPolicy::default().attempts(1);
    let error = rig.write().retry(once).await.unwrap_err();
    assert_eq!((error.name(), error.problem().unwrap().code()), ("exhausted", Some("request_in_progress")));
    assert_eq!(rig.unplug.orders().create(&NewOrder::new("A")).await.unwrap().order_id(), "ord_7");
}

#[tokio::test]
async fn an_id_may_be_a_number() {
    let rig = Rig::new([
        Fault::raw(201, r#"{"id":90417}"#),
        Fault::raw(409, r#"{"code":"order_already_exists","order_id":90417}"#),
        Fault::raw(201, r#"{"id":90417}"#),
        Fault::raw(201, r#"{"payment_id":90417,"status":"CONFIRMED"}"#),
        Fault::raw(201, r#"{"id":1.5}"#),
    ]);
    let order = || rig.unplug.orders().create(&NewOrder::new("A"));
    assert_eq!(order().await.unwrap().order_id(), "90417");
    assert_eq!(order().await.unwrap().order_id(), "90417");
    assert_eq!(rig.unplug.redemptions().create(&json!({})).await.unwrap().id(), Some("90417"));
    assert_eq!(
        rig.fomopay.payments().create(&NewPayment::new("@a", 1, "USDG")).await.unwrap().payment_id,
        "90417"
    );
    assert_matches!(order().await, Err(Error::Unreadable(_)));
}

/// The wait that an answer asks for, if the server's clock says 12:00:00 on 4 January 2026.
async fn asked(status: u16, headers: &[(&str, &str)]) -> Option<f64> {
    let dated = Fault::status(status).header("date", "Sun, 04 Jan 2026 12:00:00 GMT");
    let rig = Rig::new([headers.iter().fold(dated, |answer, (name, value)| answer.header(name, value))]);
    let error = rig.write().retry(RetryPolicy::default().attempts(1)).await.unwrap_err();
    error.problem().unwrap().retry_after().map(|wait| wait.as_secs_f64())
}

#[tokio::test]
async fn every_common_way_to_ask_for_a_wait_is_read() {
    let cases = [
        ("retry-after", "1767528002", 2.0),
        ("retry-after", "1767528002500", 2.5),
        ("retry-after", "1767527000", 0.0),
        ("retry-after-ms", "250", 0.25),
        ("x-ratelimit-reset", "1767528030", 30.0),
        ("x-rate-limit-reset", "7", 7.0),
        ("ratelimit-reset", "Sun, 04 Jan 2026 12:01:00 GMT", 60.0),
        ("ratelimit-reset", "2026-01-04T12:00:09Z", 9.0),
        ("ratelimit", r#""default";r=0;t=30"#, 30.0),
        ("ratelimit", r#""day";r=90;t=8000, "second";r=0;t=1"#, 1.0),
        ("ratelimit", r#""day";r=0;t=8000, "second";r=0;t=1"#, 8000.0),
        ("ratelimit", "limit=10, remaining=0, reset=5", 5.0),
    ];
    for (name, value, seconds) in cases {
        assert_eq!(asked(429, &[(name, value)]).await, Some(seconds), "{name}: {value}");
    }
    assert_eq!(asked(429, &[("ratelimit-reset", "9"), ("retry-after", "3")]).await, Some(3.0));
    assert_eq!(asked(429, &[("ratelimit-reset", "9"), ("retry-after", "soon")]).await, Some(9.0));
    // A quota's reset comes with every answer.
    assert_eq!(asked(503, &[("ratelimit-reset", "9")]).await, None);
}

#[tokio::test]
async fn a_unix_time_is_read_against_our_clock_if_the_answer_has_no_date() {
    let now = UNIX_EPOCH + Duration::from_secs(1_767_528_000);
    let rig = Rig::new([Fault::status(429).header("retry-after", "1767528002").header("date", "")]);
    let builder = Client::builder(Dialect::generic("any")).retry(RetryPolicy::default().attempts(1));
    let client = rig.sandbox.client(builder.clock(move || -> SystemTime { now }), Provider::Generic);
    assert_eq!(
        write(&client).await.unwrap_err().next_step(),
        NextStep::RetryLater { after: Duration::from_secs(2) }
    );
}

#[tokio::test]
async fn a_408_and_a_4xx_with_retry_after_end_the_call_but_may_pass() {
    let locked = Fault::problem(423, "locked").header("retry-after", "7");
    let rig = Rig::new([Fault::status(408), Fault::status(408), locked]);
    let stored = rig.write().key(key_aged(1.0)).await.unwrap_err();
    assert_matches!((stored.effect(), stored.next_step()), (Effect::Unknown, NextStep::RetryLater { .. }));
    let generated = rig.write().await.unwrap_err();
    assert_matches!(
        (generated.effect(), generated.next_step()),
        (Effect::Unknown, NextStep::ResumeLater { .. })
    );
    let locked = rig.write().await.unwrap_err();
    let after = Duration::from_secs(7);
    assert_eq!((locked.effect(), locked.next_step()), (Effect::NotApplied, NextStep::RetryLater { after }));
    assert_eq!(rig.counts(), (3, 0));
}

#[tokio::test]
async fn responses_and_problems_give_the_answers_headers() {
    let marked = |fault: Fault| fault.header("x-quota", "1").header("x-quota", "2");
    let rig = Rig::new([marked(Fault::raw(201, "{}")), marked(Fault::status(402)), Fault::lose_answer()]);
    let (outcome, error) = (rig.write().await.unwrap(), rig.write().await.unwrap_err());
    for headers in [outcome.headers(), error.problem().unwrap().headers()] {
        assert_eq!(headers.get_all("x-quota").iter().next_back().unwrap(), "2");
    }
    let unanswered = rig.fomopay.post("/hooks", &json!({})).await.unwrap_err();
    assert!(unanswered.problem().unwrap().headers().is_empty());
}
