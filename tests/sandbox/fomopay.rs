//! FomoPay's own rules.

use onceward::sandbox::Provider::FomoPay;
use serde_json::{Value, json};

use crate::support::Caller;

#[tokio::test]
async fn fomopay_compares_what_a_payment_means() {
    let (_, api) = Caller::start(FomoPay);
    let payment = json!({ "recipient": "@Ada", "amount": "25", "metadata": { "a": 1, "b": 2 } });
    assert_eq!(api.post("/rewards", "k", &payment).await.body["idempotent_replayed"], false);
    for amount in [r#""25.00""#, "25", "2.5e1"] {
        let same = format!(r#"{{"metadata":{{"b":2,"a":1}}, "amount":{amount}, "recipient":"ada"}}"#);
        assert_eq!(api.post("/rewards", "k", same).await.body["idempotent_replayed"], true);
    }
    for field in
        ["recipient", "amount", "asset", "memo", "reason", "metadata", "vault", "visibility", "source"]
    {
        let mut changed = payment.clone();
        changed[field] = json!("26");
        let refused = api.post("/rewards", "k", changed).await;
        assert_eq!(refused.problem(), (409, "DUPLICATE_PAYMENT"), "{field}");
        assert_eq!(refused.body["error"]["details"]["payment_id"], "pay_1");
    }
}

#[tokio::test]
async fn fomopay_refuses_an_amount_that_it_cannot_read() {
    let (_, api) = Caller::start(FomoPay);
    for amount in ["", "lots", "1e4294967295", "1e-4294967295", "0.1e-4294967295", "9e28", &"9".repeat(99)] {
        assert_eq!(api.post_keyless("/payments", json!({ "amount": amount })).await.status, 400, "{amount}");
    }
}

#[tokio::test]
async fn fomopay_takes_its_key_from_the_header_or_the_body() {
    let (sandbox, api) = Caller::start(FomoPay);
    let keyed = json!({ "idempotency_key": "k" });
    assert_eq!(api.post_keyless("/rewards", "{}").await.status, 400);
    assert_eq!(api.post("/rewards", "other", &keyed).await.status, 400);
    assert_eq!(api.post_keyless("/rewards", &keyed).await.status, 201);
    assert!(api.post("/rewards", "k", &keyed).await.replayed());
    assert!(api.post("/rewards", "k", "{}").await.replayed());
    for _ in 0..2 {
        api.post_keyless("/payments", "{}").await;
        api.post("/webhooks", "ignored", "{}").await;
    }
    assert_eq!(sandbox.ledger().len(), 5);
}

#[tokio::test]
async fn fomopay_refusals_leave_the_key_unused() {
    let (sandbox, api) = Caller::start(FomoPay);
    let payment = |confirmations: Value| json!({ "recipient": "ada", "confirmations": confirmations });
    sandbox.reject_recipient("@Ada");
    sandbox.require_confirmation("@ADA");
    assert_eq!(api.post("/rewards", "k", payment(json!([]))).await.status, 422);
    sandbox.accept_recipient("ada");
    assert_eq!(api.post("/rewards", "k", payment(json!([]))).await.problem(), (428, "CONFIRMATION_REQUIRED"));
    assert_eq!(api.post("/rewards", "k", payment(json!(["risk"]))).await.status, 201);
    assert!(api.post("/rewards", "k", payment(Value::Null)).await.replayed());
    assert_eq!(sandbox.ledger().len(), 1);
}

#[tokio::test]
async fn fomopay_shows_a_payments_status_now() {
    let (sandbox, api) = Caller::start(FomoPay);
    assert_eq!(api.post("/payments", "k", "{}").await.body["status"], "CONFIRMED");
    sandbox.set_payment_status("FAILED");
    for key in ["k", "new"] {
        assert_eq!(api.post("/payments", key, "{}").await.body["status"], "FAILED");
    }
    assert_eq!(api.get("/payments/pay_1").await.body["status"], "FAILED");
}

#[tokio::test]
async fn fomopay_pays_all_of_a_bulk_request_or_none() {
    let (sandbox, api) = Caller::start(FomoPay);
    let bulk = |second: &str| json!({ "rows": [{ "recipient": "ada" }, { "recipient": second }] });
    sandbox.reject_recipient("cy");
    assert_eq!(api.post("/payments/bulk", "k", bulk("cy")).await.status, 422);
    let first = api.post("/payments/bulk", "k", bulk("bo")).await.body;
    assert_eq!(first["payments"][0]["payment_id"], "pay_1");

    sandbox.set_payment_status("PENDING");
    let again = api.post("/payments/bulk", "k", bulk("@Bo")).await.body;
    assert_eq!((&again["id"], &again["idempotent_replayed"]), (&first["id"], &json!(true)));
    assert_eq!(again["payments"][1]["status"], "PENDING");
    assert_eq!(api.post("/payments/bulk", "k", bulk("di")).await.problem(), (409, "DUPLICATE_PAYMENT"));
    assert_eq!(sandbox.ledger().len(), 1);
}
