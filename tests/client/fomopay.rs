//! What is particular to FomoPay.

use std::time::Duration;

use onceward::fomopay::{Code, NewPayment, PaymentStatus};
use onceward::sandbox::Fault;
use onceward::{Effect, Error, Invalid, NextStep, Outcome};
use serde_json::json;

use crate::support::{Rig, key};

fn payment(amount: u32) -> NewPayment {
    NewPayment::new("@a", amount, "USDG")
}

#[tokio::test]
async fn a_replay_shows_the_status_now_and_is_not_paid_for_being_one() {
    let rig = Rig::new([]);
    assert!(rig.fomopay.rewards().create(&payment(5), key("k")).await.unwrap().is_confirmed());
    rig.sandbox.set_payment_status("FAILED");
    let replay = rig.fomopay.rewards().create(&payment(5), key("k")).await.unwrap();
    assert!(replay.is_replayed() && !replay.is_confirmed());
    assert_eq!(replay.into_value().status, Some(PaymentStatus::Other("FAILED".into())));
}

#[tokio::test]
async fn the_body_flag_alone_marks_a_replay() {
    let rig = Rig::new([Fault::raw(200, r#"{"payment_id":"p","idempotent_replayed": true,"fee":"1"}"#)]);
    let Ok(Outcome::Replayed(payment)) = rig.fomopay.payments().create(&payment(5)).await else { panic!() };
    assert!(!payment.is_confirmed() && payment.extra["fee"] == "1");
    assert_eq!(payment.decode::<serde_json::Value>().unwrap()["payment_id"], "p");
}

#[tokio::test]
async fn a_duplicate_names_the_original() {
    let rig = Rig::new([]);
    rig.fomopay.rewards().create(&payment(5), key("k")).await.unwrap();
    let Err(Error::KeyReused(problem)) = rig.fomopay.rewards().create(&payment(6), key("k")).await else {
        panic!()
    };
    assert_eq!((Code::of(&problem), problem.existing_id()), (Some(Code::DuplicatePayment), Some("pay_1")));
    assert!(problem.request_id().is_some() && problem.details().unwrap()["payment_id"] == "pay_1");
}

#[tokio::test]
async fn a_confirmation_is_sent_under_the_same_key() {
    let rig = Rig::new([]);
    rig.sandbox.require_confirmation("@a");
    let single = rig.fomopay.payments().create(&payment(5)).await.unwrap_err();
    let bulk = rig.fomopay.payments().bulk(&[payment(6)]).await.unwrap_err();
    assert!(matches!((&single, &bulk), (Error::ConfirmationRequired(_), Error::ConfirmationRequired(_))));
    assert_eq!((single.effect(), single.next_step()), (Effect::NotApplied, NextStep::FixRequest));

    let (single, bulk) = (single.operation().unwrap(), bulk.operation().unwrap());
    assert!(matches!(rig.fomopay.confirm(bulk, &["risk"]).await, Err(Error::Invalid(_))));
    assert_eq!(rig.fomopay.confirm(single, &["risk"]).await.unwrap().key(), single.key());
    assert_eq!(rig.fomopay.confirm_bulk(bulk, &["risk"]).await.unwrap().key(), bulk.key());
    assert_eq!(
        rig.sandbox.ledger()[0].body,
        r#"{"amount":"5","asset":"USDG","confirmations":["risk"],"recipient":"@a"}"#
    );
    assert_eq!(rig.counts(), (4, 2));
}

#[tokio::test]
async fn a_key_in_the_body_is_the_callers_key() {
    let (rig, body) = (Rig::new([]), json!({ "amount": "1", "idempotency_key": "in-body" }));
    rig.fomopay.post("/rewards", &body).await.unwrap();
    rig.fomopay.post("/rewards", &body).key(key("in-body")).await.unwrap();
    assert!(rig.sandbox.requests().iter().all(|request| request.key.as_deref() == Some("in-body")));

    let refused = [
        rig.fomopay.post("/rewards", &body).key(key("other")),
        rig.fomopay.post("/rewards", &json!({ "idempotency_key": 7 })),
        rig.fomopay.post("/payments", &json!({ "idempotencyKey": "k" })),
        rig.fomopay.post("/rewards", &json!({ "idempotency_key": "a b" })),
        rig.fomopay.post("/rewards", &json!({ "metadata": { "idempotency_key": "nested" } })),
    ];
    for call in refused {
        assert!(matches!(call.freeze(), Err(Invalid::Key(_))));
    }
}

#[tokio::test]
async fn a_keyless_write_is_retried_only_if_it_provably_did_not_run() {
    let rig = Rig::new([Fault::throttle(Duration::ZERO)]);
    assert_eq!(rig.fomopay.post("/hooks", &json!({})).await.unwrap().attempts(), 2);

    for fault in [Fault::lose_answer(), Fault::cut_answer(), Fault::status(503).after_running()] {
        let rig = Rig::new([fault]);
        let error = rig.fomopay.post("/hooks", &json!({})).await.unwrap_err();
        assert_eq!((error.effect(), error.next_step()), (Effect::Unknown, NextStep::Reconcile));
        assert!(matches!(rig.fomopay.resume(error.operation().unwrap()).await, Err(Error::Unrepeatable(_))));
        assert_eq!(rig.counts(), (1, 1));
    }
}
