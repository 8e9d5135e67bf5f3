//! OmniMessage's own rules.

use onceward::sandbox::Provider::OmniMessage;
use serde_json::json;

use crate::support::Caller;

#[tokio::test]
async fn omnimessage_does_not_store_a_refusal() {
    let (sandbox, api) = Caller::start(OmniMessage);
    sandbox.reject_recipient("+100");
    assert_eq!(api.post("/messages", "k", json!({ "to": "+100" })).await.status, 422);
    sandbox.accept_recipient("+100");
    let sent = api.post("/messages", "k", json!({ "to": "+100" })).await;
    assert_eq!((sent.status, sent.replayed()), (202, false));
    assert_eq!(sandbox.messages(), [json!({ "to": "+100", "id": "msg_1" })]);
}

#[tokio::test]
async fn omnimessage_replays_a_batch_with_its_first_results() {
    let (sandbox, api) = Caller::start(OmniMessage);
    let batch = json!({ "messages": [{ "to": "+100" }, { "to": "+200" }] });
    sandbox.reject_recipient("+200");
    let first = api.post("/messages/batch", "k", &batch).await;
    let results = &first.body["results"];
    assert_eq!(results[0], json!({ "index": 0, "status": "accepted", "id": "msg_1" }));
    assert_eq!((&results[1]["index"], &results[1]["status"]), (&json!(1), &json!("rejected")));
    assert_eq!(results[1]["error"]["code"], "invalid_recipient");

    sandbox.accept_recipient("+200");
    let again = api.post("/messages/batch", "k", &batch).await;
    assert_eq!((first.status, again.status, again.replayed()), (207, 207, true));
    assert_eq!(again.body, first.body);
    assert_eq!(sandbox.messages().len(), 1);
}

#[tokio::test]
async fn omnimessage_takes_events_and_hands_out_fresh_secrets() {
    let (_, api) = Caller::start(OmniMessage);
    assert_eq!(api.post_keyless("/automation_events/batch", json!({ "events": [{}] })).await.status, 202);
    assert_eq!(api.post_keyless("/automation_events/batch", "{}").await.status, 400);
    for (path, field) in [("/webhook_endpoints", "secret"), ("/integration_sources", "key")] {
        let created = api.post_keyless(path, "{}").await.body;
        let rolled = api.post_keyless(&format!("{path}/1/roll_{field}"), "").await.body;
        assert_ne!(created[field].as_str().unwrap(), rolled[field].as_str().unwrap());
    }
}
