//! What is particular to OmniMessage.

use onceward::omnimessage::{BatchItem, ItemStatus, Message};
use onceward::sandbox::Fault;
use onceward::{Effect, Error, NextStep};
use serde_json::{Value, json};

use crate::support::{Rig, key, key_aged};

fn messages() -> [Message; 3] {
    ["+1", "+2", "+3"].map(|to| Message::text("ch", to, "hi"))
}

#[tokio::test]
async fn only_rejected_items_are_resent_and_doing_it_twice_is_safe() {
    let rig = Rig::new([Fault::lose_answer()]);
    rig.sandbox.reject_recipient("+2");
    for _ in 0..2 {
        let batch = rig.omni.messages().send_batch(&messages()).key(key("batch-1")).await.unwrap();
        assert!(batch.is_replayed() && batch.status() == 207);
        assert_eq!(
            batch.results.iter().map(BatchItem::is_rejected).collect::<Vec<_>>(),
            [false, true, false]
        );

        rig.sandbox.accept_recipient("+2");
        let second = rig.omni.messages().resend_rejected(&batch).unwrap().unwrap().await.unwrap();
        assert_eq!(second.key().unwrap().as_str(), "f8fd4e3d-91d3-5981-90bc-b3b3b41e1f6b");
        assert!(rig.omni.messages().resend_rejected(&second).unwrap().is_none());
    }
    assert_eq!(rig.sandbox.messages().iter().map(|sent| &sent["to"]).collect::<Vec<_>>(), ["+1", "+3", "+2"]);
}

#[tokio::test]
async fn the_follow_up_is_as_old_as_the_first_batch() {
    let rig = Rig::new([]);
    rig.sandbox.reject_recipient("+2");
    let first = rig.omni.messages().send_batch(&messages()).key(key_aged(20.0)).await.unwrap();
    let follow_up = rig.omni.messages().resend_rejected(&first).unwrap().unwrap().freeze().unwrap();
    assert_eq!(json!(follow_up)["in_use_since_ms"], json!(first.operation())["in_use_since_ms"]);
}

/// The recipients of the follow-up to three messages that got this answer.
async fn resent(answer: Value) -> Result<Vec<Value>, Error> {
    let rig = Rig::new([Fault::raw(207, answer.to_string())]);
    let first = rig.omni.messages().send_batch(&messages()).await.unwrap();
    let Some(call) = rig.omni.messages().resend_rejected(&first)? else { return Ok(Vec::new()) };
    let body: Value = serde_json::from_slice(call.freeze()?.body()).unwrap();
    Ok(body["messages"].as_array().unwrap().iter().map(|message| message["to"].clone()).collect())
}

#[tokio::test]
async fn an_item_is_resent_only_if_it_is_marked_and_mapped_beyond_doubt() {
    let item = |index: Value, status| json!({ "index": index, "status": status });
    let shuffled = [item(json!(2), "rejected"), item(json!(0), "failed"), item(json!(1), "accepted")];
    assert_eq!(resent(json!({ "data": shuffled })).await.unwrap(), ["+3"]);

    for indexes in
        [json!([1, 2, 3]), json!([0, 1]), json!([0, 1, 1]), json!([0, 1, 2, 3]), json!([null, null, null])]
    {
        let results: Vec<_> =
            indexes.as_array().unwrap().iter().map(|index| item(index.clone(), "rejected")).collect();
        assert!(resent(json!({ "results": results })).await.is_err(), "{indexes}");
    }
    let error = resent(json!({ "another": "shape" })).await.unwrap_err();
    assert_eq!((error.effect(), error.next_step()), (Effect::Applied, NextStep::Reconcile));
}

#[tokio::test]
async fn an_unknown_item_status_and_unknown_fields_are_kept() {
    let rig = Rig::new([Fault::raw(207, r#"{"results":[{"status":"parked","why":1}],"cost":2}"#)]);
    let batch = rig.omni.messages().send_batch(&messages()).await.unwrap().into_value();
    assert_eq!(batch.results[0].status, Some(ItemStatus::Other("parked".into())));
    assert_eq!((&batch.results[0].json["why"], &batch.extra["cost"]), (&json!(1), &json!(2)));
}

#[tokio::test]
async fn a_refused_key_works_again_once_the_cause_is_fixed() {
    let rig = Rig::new([Fault::problem(402, "no_credit")]);
    let error = rig.omni.messages().send(&messages()[0]).await.unwrap_err();
    let Error::Rejected(problem) = error else { panic!("{error}") };
    assert!(
        problem.code() == Some("no_credit") && problem.message().is_some() && problem.request_id().is_some()
    );
    rig.omni.resume(problem.operation()).await.unwrap();
    assert_eq!(rig.sandbox.messages().len(), 1);
}
