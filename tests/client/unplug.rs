//! What is particular to unPLUG.

use std::time::Duration;

use onceward::sandbox::Fault;
use onceward::unplug::{NewOrder, OrderOutcome};
use onceward::{Effect, Error, NextStep};
use serde_json::json;

use crate::support::{Rig, brisk, key, key_aged, write};

#[tokio::test]
async fn an_order_is_credited_once_under_any_key_at_any_age() {
    let (rig, order) = (Rig::new([]), NewOrder::new("A-1"));
    let create = || rig.unplug.orders().create(&order);
    assert!(
        matches!(create().key(key("aged")).await, Ok(OrderOutcome::Created(order)) if order.id == "ord_1")
    );
    assert!(
        matches!(create().key(key("aged")).await, Ok(OrderOutcome::Replayed(order)) if order.id == "ord_1")
    );

    rig.sandbox.advance_provider_clock(Duration::from_hours(90));
    for outcome in [create().key(key_aged(90.0)).await.unwrap(), create().await.unwrap()] {
        assert!(matches!(outcome, OrderOutcome::AlreadyExists(_)));
        assert_eq!((outcome.order_id(), outcome.status().as_u16(), outcome.attempts()), ("ord_1", 409, 1));
        assert!(outcome.key().is_some() && outcome.request_id().is_some());
    }
    assert_eq!(rig.counts(), (4, 1));
}

#[tokio::test]
async fn the_order_guard_counts_only_where_it_exists() {
    let rig = Rig::new([Fault::problem(409, "order_already_exists")]);
    assert!(matches!(rig.unplug.orders().refund("o", &json!({})).await, Err(Error::Rejected(_))));
    let misshapen = rig.unplug.orders().create(&NewOrder::new("A")).returning::<onceward::Outcome>();
    assert!(misshapen.await.unwrap_err().to_string().contains("GuardedOutcome"));
    let unguarded = rig.unplug.post("/orders", &json!({ "external_order_id": null })).key(key_aged(90.0));
    assert!(matches!(unguarded.await, Err(Error::KeyExpired(_))));
}

#[tokio::test]
async fn a_key_with_another_body_is_reused() {
    let rig = Rig::new([]);
    rig.write().key(key("k")).await.unwrap();
    let error = rig.unplug.redemptions().create(&json!({})).key(key("k").first_use()).await.unwrap_err();
    assert!(matches!(&error, Error::KeyReused(problem) if problem.request_id().is_some()));
    assert_eq!((error.effect(), error.next_step()), (Effect::Unknown, NextStep::Reconcile));
}

#[tokio::test]
async fn a_members_write_survives_a_new_token_but_cannot_move_to_another_member() {
    let rig = Rig::new([]);
    let member = async |id: &str| {
        let answer = rig.unplug.member_tokens().create(&json!({ "member_id": id })).await.unwrap();
        rig.unplug.as_member(id, answer.secret("token").unwrap()).unwrap()
    };
    let (first, renewed, other) = (member("m_1").await, member("m_1").await, member("m_2").await);
    rig.sandbox.script([Fault::lose_answer()]);
    let error = write(&first).retry(brisk().attempts(1)).await.unwrap_err();
    let operation = error.operation().unwrap();

    for stranger in [&other, &rig.unplug] {
        assert!(matches!(stranger.resume(operation).await, Err(Error::WrongScope(_))));
    }
    renewed.resume(operation).await.unwrap();
    assert_eq!(rig.sandbox.ledger().iter().filter(|write| write.path == "/redemptions").count(), 1);
}
