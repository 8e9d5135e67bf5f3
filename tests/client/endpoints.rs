//! Every typed method's HTTP method, path and key policy.

use onceward::fomopay::NewPayment;
use onceward::omnimessage::Message;
use onceward::unplug::{NewOrder, PointsAdjustment};
use onceward::{Call, Client, FromAnswer, Method};
use serde_json::json;

use crate::support::{Rig, key};

/// Sends the call, and checks that it was a POST to `path` with a key. Says whether its answer is secret.
async fn keyed_post<O: FromAnswer>(rig: &Rig, client: &Client, call: Call<O>, path: &str) -> bool {
    let operation = call.freeze().unwrap();
    assert!(client.resume(&operation).returning::<O>().await.is_ok(), "{path}");
    let sent = rig.sandbox.requests().pop().unwrap();
    assert_eq!((&sent.method, sent.path.as_str()), (&Method::POST, path));
    assert_eq!(sent.key.as_deref(), Some(operation.key().unwrap().as_str()));
    assert_eq!(sent.header("authorization"), Some("Bearer sk_sandbox_secret"));
    assert_eq!(sent.header("content-type"), Some("application/json"));
    client.returns_secret(&operation)
}

macro_rules! check {
    ($rig:ident, $client:ident: $($path:literal $($secret:ident)? => $call:expr,)*) => {{
        $(assert_eq!(keyed_post(&$rig, &$client, $call, $path).await, stringify!($($secret)?) == "secret", $path);)*
        $rig.sandbox.requests().len()
    }};
}

#[tokio::test]
async fn unplug() {
    let (rig, body) = (Rig::new([]), json!({ "member_id": "m_1" }));
    let unplug = &rig.unplug;
    let checked = check! { rig, unplug:
        "/members" => unplug.members().create(&body),
        "/members/x/points_adjustments" => unplug.members().adjust_points("x", &PointsAdjustment::new(1, "goodwill")),
        "/redemptions" => unplug.redemptions().create(&body),
        "/orders" => unplug.orders().create(&NewOrder::new("A")),
        "/orders/ord_1/refunds" => unplug.orders().refund("ord_1", &body),
        "/offers/x/grants" => unplug.offers().grant("x", &body),
        "/challenges/x/enrollments" => unplug.challenges().enroll("x", &body),
        "/member_tokens" secret => unplug.member_tokens().create(&body),
        "/any/other" => unplug.post("/any/other", &body),
    };
    assert_eq!(checked, 9);

    assert_eq!(unplug.orders().get("ord_1").await.unwrap().extra["external_order_id"], "A");
    let read = rig.sandbox.requests().pop().unwrap();
    assert_eq!((read.method, read.path.as_str(), read.key), (Method::GET, "/orders/ord_1", None));
}

#[tokio::test]
async fn omnimessage() {
    let (rig, body, message) = (Rig::new([]), json!({ "events": [{}] }), Message::text("ch", "+1", "hi"));
    let omni = &rig.omni;
    let checked = check! { rig, omni:
        "/messages" => omni.messages().send(&message),
        "/messages/batch" => omni.messages().send_batch(&[message]),
        "/channels" => omni.channels().connect(&body),
        "/webhook_endpoints" secret => omni.webhook_endpoints().create(&body),
        "/webhook_endpoints/x/roll_secret" secret => omni.webhook_endpoints().roll_secret("x", &body),
        "/webhook_endpoints/x/test" => omni.webhook_endpoints().test("x", &body),
        "/contacts" => omni.contacts().create(&body),
        "/contacts/upsert" => omni.contacts().upsert(&body),
        "/contacts/tags" => omni.contacts().tag(&body),
        "/contact_lists" => omni.contact_lists().create(&body),
        "/contact_lists/x/members" => omni.contact_lists().add_members("x", &body),
        "/contact_lists/x/members/remove" => omni.contact_lists().remove_members("x", &body),
        "/campaigns" => omni.campaigns().create(&body),
        "/campaigns/x/launch" => omni.campaigns().launch("x", &body),
        "/campaigns/x/pause" => omni.campaigns().pause("x", &body),
        "/campaigns/x/resume" => omni.campaigns().resume("x", &body),
        "/campaigns/x/cancel" => omni.campaigns().cancel("x", &body),
        "/integration_sources" secret => omni.integration_sources().register(&body),
        "/integration_sources/x/roll_key" secret => omni.integration_sources().roll_key("x", &body),
        "/automation_events" => omni.automation_events().push(&body),
        "/automation_events/batch" => omni.automation_events().push_batch(&body),
        "/ingest/shop/x" => omni.integration_sources().ingest("shop", "x", "{}"),
        "/test/inbound_messages" => omni.messages().simulate_inbound(&body),
    };
    assert_eq!(checked, 23);
}

#[tokio::test]
async fn fomopay() {
    let (rig, payment) = (Rig::new([]), NewPayment::new("@a", 1, "USDG"));
    let fomopay = &rig.fomopay;
    let checked = check! { rig, fomopay:
        "/rewards" => fomopay.rewards().create(&payment, key("k")),
        "/payments" => fomopay.payments().create(&payment),
        "/payments/bulk" => fomopay.payments().bulk(&[payment]),
    };
    assert_eq!(checked, 3);

    assert_eq!(fomopay.post("/any/other", &json!({})).await.unwrap().key(), None);
    assert_eq!(rig.sandbox.requests()[3].key, None);
}
