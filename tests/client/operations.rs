//! Frozen operations, in memory and through a queue.

use std::time::Duration;

use onceward::sandbox::{Fault, Provider};
use onceward::unplug::{self, NewOrder, OrderOutcome};
use onceward::{Effect, Error, Invalid, Method, NextStep, Operation};
use serde_json::{Value, json};

use crate::support::{Rig, brisk, key, key_aged};

/// Format 1, which every later release must open.
const FORMAT_1: &str = r#"{"format":1,"provider":"unplug","member":null,"method":"POST","path":"/orders","key":"k-1","body_base64":"eyJleHRlcm5hbF9vcmRlcl9pZCI6IkEtMSJ9","frozen_at_ms":1767528000000,"in_use_since_ms":1767527000000,"scope":"d815fe2d488a7113","attempts":2}"#;

/// Format 2, likewise.
const FORMAT_2: &str = r#"{"format":2,"provider":"unplug","member":null,"method":"POST","path":"/orders","key":"k-2","body_base64":"eyJleHRlcm5hbF9vcmRlcl9pZCI6IkEtMSJ9","frozen_at_ms":1767528000000,"in_use_since_ms":1767527000000,"scope":"d815fe2d488a7113","attempts":2,"account":"shop","account_headers":"c115cfd2226e9ea5","secrets":"0123456789abcdef d815fe2d488a7113","headers":"content-type: text/csv\nx-till: 4\n","key_origin":"stored","unanswered_at_ms":1767528010000}"#;

fn through_a_queue(operation: &Operation) -> Operation {
    serde_json::from_str(&serde_json::to_string(operation).unwrap()).unwrap()
}

#[tokio::test]
async fn format_1_opens_and_sends() {
    let (rig, operation) = (Rig::new([]), serde_json::from_str::<Operation>(FORMAT_1).unwrap());
    let (before, after) = (serde_json::from_str::<Value>(FORMAT_1).unwrap(), json!(operation));
    for (field, value) in before.as_object().unwrap().iter().filter(|(field, _)| *field != "format") {
        assert_eq!(&after[field], value, "{field}");
    }
    assert_eq!(rig.unplug.resume(&operation).returning::<OrderOutcome>().await.unwrap().order_id(), "ord_1");
    assert_eq!(rig.sandbox.ledger()[0].body, r#"{"external_order_id":"A-1"}"#);

    let today = json!(rig.unplug.orders().create(&NewOrder::new("A-1")).freeze().unwrap());
    assert_eq!(today["scope"], json!(operation)["scope"], "a secret's fingerprint has changed");
}

#[test]
fn a_damaged_or_newer_operation_is_refused_with_the_cause() {
    let cases = [
        ("format", json!(3), "upgrade onceward"),
        ("path", json!("/../x"), "path"),
        ("key", json!("a\r\nb"), "key"),
        ("method", json!("CONNECT"), "method"),
        ("body_base64", json!("!"), "body_base64"),
        ("frozen_at_ms", json!(i64::MAX), "frozen_at_ms"),
        ("in_use_since_ms", json!(-1), "time"),
        ("scope", json!("x"), "scope"),
    ];
    for (field, value, cause) in cases {
        let mut stored: Value = serde_json::from_str(FORMAT_1).unwrap();
        stored[field] = value;
        assert!(
            serde_json::from_value::<Operation>(stored).unwrap_err().to_string().contains(cause),
            "{field}"
        );
    }
}

#[tokio::test]
async fn a_copy_delivered_twice_runs_once() {
    let rig = Rig::new([]);
    let operation = rig.write().freeze().unwrap();
    for _ in 0..2 {
        assert_eq!(rig.unplug.resume(&through_a_queue(&operation)).await.unwrap().key(), operation.key());
    }
    assert_eq!(rig.counts(), (2, 1));
    let rekeyed = rig.unplug.resume(&operation).key(key("other")).await.unwrap_err();
    assert_eq!((rekeyed.name(), rekeyed.effect()), ("invalid", Effect::Unknown));
}

#[tokio::test]
async fn a_deserialised_operation_counts_as_possibly_sent_and_keeps_its_age() {
    let rig = Rig::new([Fault::status(403)]);
    let fresh = through_a_queue(&rig.write().freeze().unwrap());
    assert_eq!(rig.unplug.resume(&fresh).await.unwrap_err().effect(), Effect::Unknown);

    let old = through_a_queue(&rig.write().key(key_aged(30.0)).freeze().unwrap());
    assert!(matches!(rig.unplug.resume(&old).await, Err(Error::KeyExpired(_))));

    let redated = rig.unplug.resume(&rig.write().key(key("aged")).freeze().unwrap()).key(key_aged(30.0));
    assert!(matches!(redated.await, Err(Error::KeyExpired(_))));

    let keyless = through_a_queue(&rig.fomopay.post("/hooks", &json!({})).freeze().unwrap());
    assert!(matches!(rig.fomopay.resume(&keyless).await, Err(Error::Unrepeatable(_))));
    assert_eq!(rig.counts(), (1, 0));
}

#[tokio::test]
async fn a_write_in_doubt_is_refused_under_another_secret_unless_it_is_an_order() {
    let rig = Rig::new([Fault::lose_answer(), Fault::lose_answer(), Fault::throttle(Duration::ZERO)]);
    let [first, other] = ["first", "other"].map(|secret| {
        let builder = unplug::Client::builder().account("brand").secret(secret).retry(brisk().attempts(1));
        rig.sandbox.client(builder, Provider::Unplug)
    });
    let doubted = crate::support::write(&first).await.unwrap_err();
    let order = first.orders().create(&NewOrder::new("A")).await.unwrap_err();
    let throttled = crate::support::write(&first).await.unwrap_err();

    let operation = doubted.operation().unwrap();
    let rebuilt = crate::support::write(&other).key(doubted.key().unwrap());
    for call in [other.resume(operation), other.resume(&through_a_queue(operation)), rebuilt] {
        let error = call.await.unwrap_err();
        assert!(matches!(error, Error::WrongScope(_)), "{error}");
        assert_eq!((error.effect(), error.next_step()), (Effect::Unknown, NextStep::Reconcile));
    }
    assert_eq!(other.resume(order.operation().unwrap()).await.unwrap().existing_id(), Some("ord_1"));
    other.resume(throttled.operation().unwrap()).await.unwrap();
    assert_eq!(rig.sandbox.ledger().len(), 3);
}

#[tokio::test]
async fn an_operation_goes_only_to_its_own_provider() {
    let rig = Rig::new([]);
    let error = rig.omni.resume(&rig.write().freeze().unwrap()).await.unwrap_err();
    assert!(matches!(error, Error::WrongScope(_)));
    assert_eq!((error.next_step(), rig.counts()), (NextStep::FixRequest, (0, 0)));
}

#[tokio::test]
async fn format_2_opens_and_sends() {
    let (rig, operation) = (Rig::new([]), serde_json::from_str::<Operation>(FORMAT_2).unwrap());
    assert_eq!(serde_json::to_string(&operation).unwrap(), FORMAT_2);
    assert_eq!((operation.account(), operation.content_type()), (Some("shop"), "text/csv"));
    rig.fomopay.resume(&operation).await.unwrap_err();
    rig.unplug.resume(&operation).await.unwrap();
    let [sent] = &rig.sandbox.requests()[..] else { panic!() };
    assert_eq!((sent.header("content-type"), sent.header("x-till")), (Some("text/csv"), Some("4")));

    // Were one of these taken as absent, the write could go to any account, or with the wrong headers.
    for field in ["secrets", "headers", "key_origin"] {
        let mut stored = json!(operation);
        stored.as_object_mut().unwrap().remove(field);
        assert!(serde_json::from_value::<Operation>(stored).unwrap_err().to_string().contains(field));
    }
}

#[test]
fn both_formats_open_from_a_serde_format_that_names_no_fields() {
    let format_1 = (
        (
            1_u32,
            "unplug",
            None::<&str>,
            "POST",
            "/orders",
            Some("k-1"),
            "eyJleHRlcm5hbF9vcmRlcl9pZCI6IkEtMSJ9",
        ),
        (1_767_528_000_000_i64, 1_767_527_000_000_i64, "d815fe2d488a7113", 2_u32),
    );
    let [first, second] = [FORMAT_1, FORMAT_2].map(|text| serde_json::from_str::<Operation>(text).unwrap());
    // Each is followed by more of the job, which a reader that took too many fields would eat.
    let jobs = [postcard::to_vec(&(format_1, "rest")), postcard::to_vec(&(&second, "rest"))];
    for (job, expected) in jobs.into_iter().zip([first, second]) {
        let (operation, rest): (Operation, String) = postcard::from_bytes(&job.unwrap()).unwrap();
        assert_eq!((json!(operation), &*rest), (json!(expected), "rest"));
    }
}

#[tokio::test]
async fn a_calls_own_headers_go_out_however_it_is_sent() {
    let rig = Rig::new([Fault::lose_answer()]);
    let builder = unplug::Client::builder().header("X-Till", "client's").header("X-Shop", "1").retry(brisk());
    let client = rig.sandbox.client(builder, Provider::Unplug);
    let call = || {
        client.request_bytes(Method::POST, "/imports", "a,b\n").content_type("text/csv").header("X-Till", "4")
    };

    call().await.unwrap();
    let frozen = call().freeze().unwrap();
    assert_eq!(frozen.headers().collect::<Vec<_>>(), [("content-type", "text/csv"), ("x-till", "4")]);
    client.resume(&frozen).await.unwrap();
    client.resume(&through_a_queue(&call().freeze().unwrap())).await.unwrap();
    #[cfg(feature = "blocking")]
    {
        let call = call();
        tokio::task::spawn_blocking(|| call.wait().unwrap()).await.unwrap();
    }

    assert_eq!(rig.sandbox.requests().len(), 4 + usize::from(cfg!(feature = "blocking")));
    for sent in rig.sandbox.requests() {
        let headers = ["content-type", "x-till", "x-shop"].map(|name| sent.header(name).unwrap());
        assert_eq!((headers, &*sent.body), (["text/csv", "4", "1"], &b"a,b\n"[..]));
    }
}

#[test]
fn a_header_that_cannot_be_a_calls_own_is_refused() {
    let rig = Rig::new([]);
    for (name, value) in [("Authorization", "x"), ("idempotency-key", "x"), ("a b", "x"), ("x", "a\r\nb: c")]
    {
        assert!(matches!(rig.write().header(name, value).freeze(), Err(Invalid::Header(_))), "{name}");
    }
    let frozen = rig.unplug.resume(&rig.write().freeze().unwrap());
    assert!(matches!(frozen.header("x", "y").freeze(), Err(Invalid::Operation(_))));
}

#[tokio::test]
async fn headers_that_change_with_each_attempt_are_never_stored() {
    let rig = Rig::new([Fault::lose_answer()]);
    let builder = unplug::Client::builder().retry(brisk()).before_attempt(|operation, headers| {
        headers.insert("x-trace", format!("span-{}", operation.attempts()).try_into().unwrap());
    });
    let client = rig.sandbox.client(builder, Provider::Unplug);
    let outcome = crate::support::write(&client).await.unwrap();
    let sent = rig.sandbox.requests();
    assert_eq!([sent[0].header("x-trace"), sent[1].header("x-trace")], [Some("span-1"), Some("span-2")]);
    assert!(!json!(outcome.operation()).to_string().contains("span-"));
}
