//! unPLUG's own rules.

use onceward::sandbox::Provider::Unplug;
use serde_json::json;

use crate::support::{Caller, HOUR};

#[tokio::test]
async fn unplug_requires_keys_only_where_documented() {
    let (_, api) = Caller::start(Unplug);
    for path in [
        "/members",
        "/members/1/points_adjustments",
        "/redemptions",
        "/orders?x=1",
        "/orders/1/refunds",
        "/offers/1/grants",
        "/challenges/1/enrollments",
    ] {
        assert_eq!(api.post_keyless(path, "{}").await.problem(), (400, "idempotency_key_required"));
    }
    for path in ["/member_tokens", "/notes"] {
        assert_eq!(api.post_keyless(path, json!({ "member_id": "m" })).await.status, 201);
    }
}

#[tokio::test]
async fn unplug_credits_an_order_once_for_ever_and_stores_the_refusal() {
    let (sandbox, api) = Caller::start(Unplug);
    let order = json!({ "external_order_id": "till-7", "total": "9.50" });
    let created = api.post("/orders", "k", &order).await.body;
    assert_eq!(created, json!({ "id": "ord_1", "external_order_id": "till-7", "total": "9.50" }));
    assert_eq!(api.get("/orders/ord_1").await.body, created);
    assert_eq!(api.get("/orders/ord_2").await.status, 404);

    sandbox.advance_provider_clock(1000 * HOUR);
    for (key, replayed) in [("k", false), ("new", false), ("new", true)] {
        let again = api.post("/orders", key, &order).await;
        assert_eq!((again.problem(), again.replayed()), ((409, "order_already_exists"), replayed));
        assert_eq!(again.body["order_id"], "ord_1");
    }
    assert_eq!(sandbox.ledger().len(), 1);
}

#[tokio::test]
async fn unplug_tokens_of_one_member_share_keys() {
    let (_, api) = Caller::start(Unplug);
    api.post("/redemptions", "k", "{}").await;
    for (member, replayed) in [("ada", false), ("ada", true), ("bo", false), ("first-secret", false)] {
        let issued = api.post_keyless("/member_tokens", json!({ "member_id": member })).await;
        let member = api.with_secret(issued.body["token"].as_str().unwrap());
        assert_eq!(member.post("/redemptions", "k", "{}").await.replayed(), replayed);
    }
}

#[tokio::test]
async fn unplug_keeps_a_key_for_all_the_paths_of_one_template() {
    let (sandbox, api) = Caller::start(Unplug);
    assert!(!api.post("/members/ada/points_adjustments", "k", "{}").await.replayed());
    assert!(api.post("/members/bo/points_adjustments", "k", "{}").await.replayed());
    assert_eq!(api.post("/members/bo/points_adjustments", "k", r#"{"points":1}"#).await.status, 422);
    assert!(!api.post("/orders/ada/refunds", "k", "{}").await.replayed());
    assert_eq!(sandbox.ledger().len(), 2);
}
