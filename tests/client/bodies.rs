//! The same value always gives the same bytes.

use std::collections::HashMap;

use onceward::fomopay::{Decimal, NewPayment};
use onceward::omnimessage::Message;
use onceward::unplug::{NewOrder, PointsAdjustment};
use onceward::{Call, Invalid, Method};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::Rig;

fn text<O>(call: Call<O>) -> String {
    String::from_utf8(call.freeze().unwrap().body().to_vec()).unwrap()
}

#[test]
fn typed_bodies_never_change() {
    let rig = Rig::new([]);
    let order = NewOrder::new("A-1").placed_at(1_767_528_000).with("amount", "4.50");
    assert_eq!(
        text(rig.unplug.orders().create(&order)),
        r#"{"amount":"4.50","external_order_id":"A-1","placed_at":"2026-01-04T12:00:00Z"}"#
    );
    assert_eq!(
        text(
            rig.unplug
                .members()
                .adjust_points("m", &PointsAdjustment::new(-5, "goodwill").note("é\n\"\u{1}"))
        ),
        r#"{"note":"é\n\"\u0001","points":-5,"reason":"goodwill"}"#
    );
    let message = Message::text("ch", "+1", "hi").reference("r").metadata("z", 1).metadata("a", true);
    let sent = r#"{"channel":"ch","metadata":{"a":true,"z":1},"reference":"r","text":{"body":"hi"},"to":"+1","type":"text"}"#;
    assert_eq!(text(rig.omni.messages().send(&message)), sent);
    assert_eq!(text(rig.omni.messages().send_batch(&[message])), format!(r#"{{"messages":[{sent}]}}"#));

    let payment = NewPayment::new("@a", Decimal::new(125_000, 4), "USDG").memo("m").reason("r").vault("v");
    let payment = payment.visibility("p").source("s").metadata("k", 1).confirmations(["c"]);
    let sent = r#"{"amount":"12.5","asset":"USDG","confirmations":["c"],"memo":"m","metadata":{"k":1},"reason":"r","recipient":"@a","source":"s","vault":"v","visibility":"p"}"#;
    assert_eq!(text(rig.fomopay.payments().create(&payment)), sent);
    assert_eq!(text(rig.fomopay.payments().bulk(&[payment])), format!(r#"{{"rows":[{sent}]}}"#));
}

#[test]
fn numbers_never_change() {
    let numbers = (1.0, 0.1, -0.0, 1e16, 1e-7, 0.1_f32, u128::MAX, i64::MIN);
    assert_eq!(
        text(Rig::new([]).unplug.post("/a", &numbers)),
        "[1.0,0.1,-0.0,1e16,1e-7,0.1,340282366920938463463374607431768211455,-9223372036854775808]"
    );
}

/// `.ci/run` also runs this with serde_json's `arbitrary_precision`, under which a `Value` keeps these spellings.
#[test]
fn numbers_in_a_value_do_not_depend_on_how_they_were_spelt() {
    let rig = Rig::new([]);
    let cases = [
        ("[4.50,0.10,1.0,100,-7,0]", "[4.5,0.1,1.0,100,-7,0]"),
        ("[-0,-0.0,0.0,0e0]", "[-0.0,-0.0,0.0,0.0]"),
        ("[1E2,1e+16,25e-8,1.5E300,1e-999]", "[100.0,1e16,2.5e-7,1.5e300,0.0]"),
        ("[18446744073709551615,-9223372036854775808]", "[18446744073709551615,-9223372036854775808]"),
        ("[100000000000000000000,-10000000000000000000]", "[1e20,-1e19]"),
    ];
    for (spelt, sent) in cases {
        assert_eq!(text(rig.unplug.post("/a", &serde_json::from_str::<Value>(spelt).unwrap())), sent);
    }
    assert_eq!(
        text(rig.unplug.post("/a", &json!([1e16, 1e-7, 0.1 + 0.2]))),
        "[1e16,1e-7,0.30000000000000004]"
    );

    let exact = serde_json::value::RawValue::from_string("1.000000000000000000010".into()).unwrap();
    assert_eq!(text(rig.unplug.post("/a", &exact)), exact.get());
    let endless = serde_json::from_str::<Value>("1e999");
    assert!(!endless.is_ok_and(|endless| rig.unplug.post("/a", &endless).freeze().is_ok()));
}

/// Every `HashMap` has its own random order, just as it would in another process.
#[test]
fn hash_maps_give_the_same_bytes_every_time() {
    let rig = Rig::new([]);
    for _ in 0..20 {
        let inner: HashMap<_, _> = [(10, ()), (9, ()), (1, ())].into();
        let body: HashMap<_, _> = ["b", "a b", "a", "é"].map(|name| (name, [inner.clone()])).into();
        let inner = r#"[{"1":null,"10":null,"9":null}]"#;
        assert_eq!(
            text(rig.unplug.post("/a", &body)),
            format!(r#"{{"a":{inner},"a b":{inner},"b":{inner},"é":{inner}}}"#)
        );
    }
}

/// The tests build serde_json with `preserve_order`, so these objects really are out of order.
#[test]
fn any_json_is_sorted_and_otherwise_unchanged() {
    fn random(dice: &mut SmallRng, depth: u32) -> Value {
        let length = dice.random_range(0..5);
        match dice.random_range(0..if depth == 0 { 2 } else { 5 }) {
            0 => json!(dice.random::<i32>()),
            1 => json!("},\"{"),
            2 => (0..length).map(|_| random(dice, depth - 1)).collect(),
            _ => {
                (0..length).map(|_| (dice.random_range(0..30).to_string(), random(dice, depth - 1))).collect()
            }
        }
    }
    let (rig, mut dice, mut reordered) = (Rig::new([]), SmallRng::seed_from_u64(1), 0);
    for _ in 0..2000 {
        let value = random(&mut dice, 4);
        let mut sorted = value.clone();
        sorted.sort_all_objects();
        let (given, sorted) = (value.to_string(), sorted.to_string());
        reordered += u32::from(given != sorted);
        assert_eq!(text(rig.unplug.post("/a", &value)), sorted);
    }
    assert!(reordered > 500);
}

#[tokio::test]
async fn raw_bytes_pass_untouched() {
    let (rig, bytes) = (Rig::new([]), &b"{ \"z\": 1.10, \"a\": \"\xff\" }\r\n"[..]);
    rig.unplug.request_bytes(Method::POST, "/a", bytes).await.unwrap();
    assert_eq!(rig.sandbox.requests()[0].body, bytes);
}

#[test]
fn a_body_that_cannot_be_sent_names_the_cause() {
    let rig = Rig::new([]);
    let refusals = [
        (
            rig.unplug.orders().create(&NewOrder::new("A").with("external_order_id", "B")).freeze(),
            "set twice",
        ),
        (rig.unplug.orders().create(&NewOrder::new("A").placed_at("noon")).freeze(), "not a time"),
        (rig.unplug.post("/a", &HashMap::from([((1, 2), 3)])).freeze(), "key must be a string"),
        (rig.unplug.request_bytes(Method::POST, "/a", vec![0; (64 << 20) + 1]).freeze(), "64 MiB"),
        (rig.unplug.request(Method::GET, "/a", &1).freeze(), "no body"),
    ];
    for (result, cause) in refusals {
        assert!(matches!(&result, Err(Invalid::Body(why)) if why.contains(cause)), "{result:?}");
    }
}
