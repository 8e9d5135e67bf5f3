//! What each kind of answer leads to.

use std::time::Duration;

use onceward::sandbox::{Fault, Provider};
use onceward::{Cause, Effect, Error, GuardedOutcome, NextStep, Outcome, unplug};
use serde::Deserialize;
use serde_json::json;

use crate::support::{Rig, brisk, key, write};

#[tokio::test]
async fn a_success_carries_its_status_request_id_key_and_attempts() {
    let rig = Rig::new([Fault::status(503)]);
    let first = rig.write().key(key("k")).await.unwrap();
    assert!(matches!(first, GuardedOutcome::Created(_)));
    assert_eq!((first.status().as_u16(), first.attempts(), first.key()), (201, 2, Some(&key("k"))));
    assert!(first.request_id().unwrap().starts_with("req_"));

    let second = rig.write().key(key("k")).await.unwrap();
    assert!(matches!(second, GuardedOutcome::Replayed(_)));
    assert_eq!(second.into_value(), first.into_value());
    assert_eq!(rig.counts(), (3, 1));
}

#[tokio::test]
async fn every_passing_fault_is_retried_with_the_same_request() {
    let faults = [
        Fault::throttle(Duration::ZERO),
        Fault::lose_request(),
        Fault::lose_answer(),
        Fault::cut_answer(),
        Fault::status(500).after_running(),
        Fault::raw(502, "<h1>Bad gateway</h1>"),
        Fault::status(599),
    ];
    for fault in faults {
        let rig = Rig::new([fault.clone()]);
        rig.write().await.unwrap();
        assert_eq!(rig.counts(), (2, 1), "{fault:?}");
        let sent = rig.sandbox.requests();
        assert_eq!(
            (&sent[0].path, &sent[0].key, &sent[0].body),
            (&sent[1].path, &sent[1].key, &sent[1].body)
        );
        assert_eq!(sent[1].body, r#"{"points":5}"#);
    }
}

#[tokio::test]
async fn an_answer_that_never_comes_is_retried() {
    let rig = Rig::new([Fault::delay_answer(Duration::from_secs(60))]);
    let outcome = rig.write().retry(brisk().attempt_timeout(Duration::from_millis(500))).await.unwrap();
    assert!(matches!(outcome, GuardedOutcome::Replayed(_)));
    assert_eq!(rig.sandbox.ledger().len(), 1);
}

#[tokio::test]
async fn refusals_stop_at_once_and_say_whether_they_leave_doubt() {
    let cases = [
        (Fault::status(400), Effect::NotApplied),
        (Fault::status(401), Effect::NotApplied),
        (Fault::status(499), Effect::NotApplied),
        (Fault::problem(409, "out_of_stock"), Effect::NotApplied),
        (Fault::raw(409, "conflict"), Effect::Unknown),
        (Fault::raw(302, "").header("location", "/unplug/v1/elsewhere"), Effect::Unknown),
        (Fault::raw(307, "").header("location", "/unplug/v1/elsewhere"), Effect::Unknown),
        (Fault::status(500).header("idempotent-replayed", "true"), Effect::Unknown),
    ];
    for (fault, effect) in cases {
        let rig = Rig::new([fault.clone()]);
        let error = rig.write().await.unwrap_err();
        assert!(matches!(error, Error::Rejected(_)), "{fault:?}: {error}");
        let step = if effect == Effect::NotApplied { NextStep::FixRequest } else { NextStep::Reconcile };
        assert_eq!((error.effect(), error.next_step(), error.attempts()), (effect, step, 1), "{fault:?}");
        assert_eq!(rig.counts(), (1, 0));
    }
}

#[tokio::test]
async fn doubt_is_sticky() {
    let rig = Rig::new([Fault::lose_answer(), Fault::throttle(Duration::ZERO), Fault::status(401)]);
    let error = rig.write().await.unwrap_err();
    assert_eq!((error.effect(), error.next_step()), (Effect::Unknown, NextStep::Reconcile));
    assert!(
        error
            .to_string()
            .ends_with("It may have run: check the result with the provider before you send it again")
    );
}

#[tokio::test]
async fn a_lost_answer_and_then_in_progress_to_the_end_is_exhausted_and_unknown() {
    let busy = std::iter::repeat_n(Fault::problem(409, "idempotency_key_in_use"), 5);
    let rig = Rig::new([Fault::lose_answer()].into_iter().chain(busy));
    let error = write(&rig.omni).await.unwrap_err();
    assert!(matches!(&error, Error::Exhausted(problem) if problem.cause() == Some(Cause::InProgress)));
    assert_eq!((error.effect(), error.attempts()), (Effect::Unknown, 6));
    assert!(matches!(error.next_step(), NextStep::ResumeLater { .. }));

    rig.omni.resume(error.operation().unwrap()).await.unwrap();
    assert_eq!(rig.counts(), (7, 1));
}

#[tokio::test]
async fn an_html_page_is_classified_by_its_status_and_its_start_is_kept() {
    let page = format!("<html>\n<h1>Blocked</h1>{}", " filler".repeat(100_000));
    let error = Rig::new([Fault::raw(403, page)]).write().await.unwrap_err();
    let Error::Rejected(problem) = &error else { panic!("{error}") };
    assert_eq!((problem.status().unwrap().as_u16(), problem.code()), (403, None));
    assert!(problem.body().starts_with(b"<html>\n<h1>Blocked"));
    let message = error.to_string();
    assert!(message.contains("403, \"<html> <h1>Blocked") && message.len() < 500, "{message}");
}

#[tokio::test]
async fn a_code_never_seen_before_is_the_open_variant() {
    let rig = Rig::new([Fault::problem(418, "brand_new"), Fault::problem(400, "idempotency_key_required")]);
    for code in [unplug::Code::Other("brand_new".into()), unplug::Code::IdempotencyKeyRequired] {
        assert_eq!(unplug::Code::of(rig.write().await.unwrap_err().problem().unwrap()), Some(code));
    }
}

#[tokio::test]
async fn odd_envelopes_never_panic() {
    let deep = "[".repeat(100_000);
    let bodies = [
        "",
        "null",
        "[]",
        "7",
        r#"{"error":"text"}"#,
        r#"{"error":{"code":{},"details":7}}"#,
        "\u{0}é",
        &deep,
    ];
    for body in bodies {
        let rig = Rig::new([Fault::raw(400, body)]);
        let error = rig.fomopay.post("/payments", &json!({})).await.unwrap_err();
        assert!(matches!(&error, Error::Rejected(problem) if problem.code().is_none()), "{error}");
    }
}

#[tokio::test]
async fn a_success_that_cannot_be_decoded_is_unreadable_and_applied_only_if_json() {
    for (body, effect) in
        [(r#"{"other":1}"#, Effect::Applied), ("<p>ok</p>", Effect::Unknown), ("", Effect::Unknown)]
    {
        let rig = Rig::new([Fault::raw(200, body)]);
        let error = rig.unplug.orders().create(&unplug::NewOrder::new("A")).await.unwrap_err();
        assert!(matches!(&error, Error::Unreadable(problem) if problem.body() == body.as_bytes()));
        assert_eq!((error.effect(), error.next_step(), error.attempts()), (effect, NextStep::Reconcile, 1));
    }
}

#[tokio::test]
async fn an_empty_success_is_fine_where_nothing_is_required() {
    #[derive(Deserialize)]
    struct Optional {
        id: Option<String>,
    }
    let rig = Rig::new([Fault::raw(204, ""), Fault::raw(200, "\n")]);
    assert_eq!(rig.unplug.redemptions().create(&json!({})).await.unwrap().id(), None);
    assert_eq!(rig.write().returning::<Outcome<Optional>>().await.unwrap().into_value().id, None);
}

#[tokio::test]
async fn an_answer_past_the_limit_is_not_read() {
    let fits = format!("\"{}\"", "x".repeat(98));
    let rig = Rig::new([
        Fault::raw(200, fits.clone()),
        Fault::raw(200, fits + " "),
        Fault::raw(503, "x".repeat(999)),
    ]);
    let client =
        rig.sandbox.client(unplug::Client::builder().answer_limit(100).retry(brisk()), Provider::Unplug);
    write(&client).await.unwrap();
    let error = write(&client).await.unwrap_err();
    assert!(matches!(error, Error::Unreadable(_)) && error.to_string().contains("answer limit"), "{error}");
    assert_eq!(error.effect(), Effect::Unknown);
    assert_eq!(write(&client).await.unwrap().attempts(), 2);
}

#[tokio::test]
async fn reads_patches_and_deletes_carry_no_key_and_are_retried_where_that_is_safe() {
    let rig = Rig::new([]);
    for (client, safe) in [(&*rig.unplug, true), (&*rig.omni, true), (&*rig.fomopay, false)] {
        for (call, retried) in
            [(client.get("/a"), true), (client.patch("/a", &json!({})), safe), (client.delete("/a"), safe)]
        {
            rig.sandbox.script([Fault::status(503)]);
            assert_eq!(call.await.is_ok(), retried);
        }
    }
    assert!(rig.sandbox.requests().iter().all(|request| request.key.is_none()));
}

#[test]
fn errors_are_small_and_everything_crosses_threads() {
    fn shareable<T: Send + Sync + Clone + 'static>() {}
    shareable::<(Error, unplug::Client, onceward::Operation, unplug::OrderOutcome)>();
    assert!(size_of::<Error>() <= 32);
}
