//! What the layer makes of a request.

use std::time::{Duration, SystemTime};

use onceward::http::Request;
use onceward::middleware::Outcome;
use onceward::sandbox::{Fault, Provider};
use onceward::{Client, Dialect, IdempotencyKey, KeyPlace, TransportError};

use crate::support::{BODY, Kind, Rig, brisk, for_both, generic, stream};

for_both! {
    async fn each_write_gets_a_key_and_is_otherwise_unchanged(kind: Kind) {
        let builder = generic().header("version", "2").header("tenant", "default");
        let (rig, body) = (Rig::with(kind, builder, Provider::Generic, [Fault::lose_answer()]), "{ \"b\": 1, \"a\": 2 }");
        for _ in 0..2 {
            rig.http.send(rig.request("POST", "/shipments?note=a%20b").header("tenant", "own"), body).await;
        }
        let keys = rig.sent("idempotency-key");
        assert!(keys[0] == keys[1] && keys[1] != keys[2], "{keys:?}");
        assert_eq!([rig.sent("version"), rig.sent("tenant"), rig.sent("content-type")], [["2"; 3], ["own"; 3], [""; 3]]);
        assert!(rig.sandbox.requests().iter().all(|sent| sent.body == body && sent.path == "/shipments?note=a%20b"));
    }

    async fn the_callers_key_is_kept(kind: Kind) {
        let (rig, key) = (Rig::new(kind, [Fault::lose_answer()]), |text| IdempotencyKey::new(text).unwrap());
        let in_header = || rig.post().header("Idempotency-Key", "order-1");
        assert_eq!(rig.send(in_header()).await.report().key(), Some(&key("order-1")));
        assert!(matches!(rig.send(rig.post().extension(key("order-1"))).await.report().outcome(), Outcome::Replayed));
        assert_eq!(rig.http.send(in_header(), "{}").await.error().name(), "key_reused");
        assert_eq!(rig.sent("idempotency-key"), ["order-1"; 4]);

        rig.send(in_header().extension(key("order-2"))).await.assert_invalid("two keys");
        rig.send(in_header().header("idempotency-key", "order-2")).await.assert_invalid("set twice");
        rig.send(rig.post().header("idempotency-key", "")).await.assert_invalid("empty");
        rig.send(rig.request("PUT", "/shipments/1").extension(key("order-2"))).await.assert_invalid("takes no key");
        let old = IdempotencyKey::stored("order-3", SystemTime::now() - Duration::from_hours(25)).unwrap();
        assert_eq!(rig.send(rig.post().extension(old)).await.error().name(), "key_expired");
        assert_eq!(rig.counts(), (4, 1));
    }

    async fn a_quoted_key_is_sent_as_the_caller_spelt_it(kind: Kind) {
        let rig = Rig::with(kind, Client::builder(Dialect::ietf("parcels")), Provider::Generic, []);
        let generated = rig.write().await.report().key().unwrap().to_string();
        for spelt in [r#""order-1""#, "order-1"] {
            assert_eq!(rig.send(rig.post().header("idempotency-key", spelt)).await.report().key().unwrap().as_str(), "order-1");
        }
        assert_eq!(rig.sent("idempotency-key"), [&format!(r#""{generated}""#), r#""order-1""#, "order-1"]);
    }

    async fn a_key_goes_into_the_body_where_the_dialect_says_so(kind: Kind) {
        let builder = || Client::builder(Dialect::generic("parcels").key_in(KeyPlace::Field("key"))).retry(brisk());
        let rig = Rig::with(kind, builder(), Provider::Generic, [Fault::lose_answer()]);
        // Tells the sandbox where to look.
        rig.sandbox.client(builder(), Provider::Generic);
        let ending = rig.send(rig.post().header("content-length", BODY.len())).await;
        assert_eq!(rig.sandbox.ledger()[0].json()["key"], ending.report().key().unwrap().as_str());
        rig.http.send(rig.post(), stream()).await.assert_invalid("to hold the key");
        assert_eq!(rig.counts(), (2, 1));
    }

    async fn a_form_goes_to_stripe_as_it_is_and_for_its_own_account(kind: Kind) {
        let builder = Client::builder(Dialect::stripe()).retry(brisk().attempts(1));
        let rig = Rig::with(kind, builder, Provider::Generic, [Fault::lose_request(), Fault::raw(200, "{}")]);
        let post = |account| {
            let request = rig.request("POST", "/refunds").header("stripe-account", account);
            request.header("content-type", "application/x-www-form-urlencoded")
        };
        let operation = rig.http.send(post("acct_1"), "b=1&a=2").await.error().operation().unwrap().clone();
        rig.http.send(post("acct_2").extension(operation.clone()), "b=1&a=2").await.assert_invalid("account");
        assert_eq!(rig.http.send(post("acct_1").extension(operation), "b=1&a=2").await.status(), Some(200));
        assert!(rig.sandbox.requests().iter().all(|sent| sent.body == "b=1&a=2"));
    }

    async fn a_request_for_another_api_passes_untouched(kind: Kind) {
        let rig = Rig::with(kind, generic().secret("sk_ours"), Provider::Generic, []);
        let elsewhere = Rig::new(kind, [Fault::status(503)]);
        for url in [format!("{}/shipments", elsewhere.url), rig.sandbox.url(Provider::Unplug), format!("{}1", rig.url)] {
            let ending = rig.send(Request::post(&url)).await;
            assert!(ending.status() >= Some(400) && ending.report.is_none(), "{ending:?}");
            rig.send(Request::post(&url).extension(IdempotencyKey::generate())).await.assert_invalid("base URL");
        }
        for rig in [&rig, &elsewhere] {
            assert_eq!([rig.sent("idempotency-key"), rig.sent("authorization")], [[""]; 2]);
        }
    }
}

#[test]
fn settings_for_a_network_of_its_own_are_refused() {
    let builder = || generic().base_url("http://localhost");
    let offline = async |_| Err(TransportError::not_sent("offline"));
    for builder in [builder().http(|http| http), builder().transport(offline)] {
        assert!(builder.build_layer().unwrap_err().to_string().contains("do not apply to a layer"));
    }
    assert!(generic().build_layer().unwrap_err().to_string().contains("needs a base URL"));
}

#[cfg(feature = "opentelemetry")]
for_both! {
    async fn each_attempt_carries_the_trace_context(kind: Kind) {
        use opentelemetry::trace::{FutureExt, SpanContext, TraceContextExt, TraceFlags, TraceState};

        let rig = Rig::new(kind, [Fault::lose_answer()]);
        let parent = SpanContext::new(0xabc.into(), 7.into(), TraceFlags::SAMPLED, true, TraceState::NONE);
        rig.write().with_context(opentelemetry::Context::new().with_remote_span_context(parent)).await;
        assert_eq!(rig.sent("traceparent"), vec![format!("00-{:032x}-{:016x}-01", 0xabc, 7); 2]);
    }
}
