//! The sandbox keeps each provider's rules. These tests speak plain HTTP, so that no client code is involved.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method};
use onceward::sandbox::Provider::{FomoPay, Generic, OmniMessage, Unplug};
use onceward::sandbox::{Fault, Provider, Sandbox};
use serde_json::{Value, json};

const HOUR: Duration = Duration::from_secs(3600);
/// For each provider, a path that takes a key.
const WRITES: [(Provider, &str); 4] =
    [(Unplug, "/redemptions"), (OmniMessage, "/messages"), (FomoPay, "/rewards"), (Generic, "/things")];

#[derive(Clone)]
struct Caller {
    sandbox: Arc<Sandbox>,
    http: reqwest::Client,
    provider: Provider,
    secret: String,
}

#[derive(Debug)]
struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Value,
}

impl Caller {
    fn start(provider: Provider) -> (Arc<Sandbox>, Self) {
        let sandbox = Arc::new(Sandbox::start().unwrap());
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        (Arc::clone(&sandbox), Self { sandbox, http, provider, secret: "first-secret".into() })
    }

    fn with_secret(&self, secret: &str) -> Self {
        Self { secret: secret.into(), ..self.clone() }
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, self.sandbox.url(self.provider) + path).bearer_auth(&self.secret)
    }

    fn write(&self, path: &str, key: &str, body: impl ToString) -> reqwest::RequestBuilder {
        self.request(Method::POST, path).header("Idempotency-Key", key).body(body.to_string())
    }

    async fn post(&self, path: &str, key: &str, body: impl ToString) -> Reply {
        reply(self.write(path, key, body)).await
    }

    async fn post_keyless(&self, path: &str, body: impl ToString) -> Reply {
        reply(self.request(Method::POST, path).body(body.to_string())).await
    }

    async fn get(&self, path: &str) -> Reply {
        reply(self.request(Method::GET, path)).await
    }

    /// Sends a write whose fault never lets it be answered promptly, and hangs up once it has arrived.
    async fn abandon(&self, path: &str, key: &str, body: &str) {
        let before = self.sandbox.requests().len();
        let call = tokio::spawn(self.write(path, key, body).send());
        until(|| self.sandbox.requests().len() > before).await;
        // One thread serves everything in turn, so by the end of a later request the write has been admitted.
        self.get("/ping").await;
        call.abort();
    }
}

impl Reply {
    fn replayed(&self) -> bool {
        self.headers.get("Idempotent-Replayed").is_some_and(|value| value == "true")
    }

    fn problem(&self) -> (u16, &str) {
        (self.status, self.body.get("error").unwrap_or(&self.body)["code"].as_str().unwrap_or_default())
    }
}

async fn reply(request: reqwest::RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Reply {
        status,
        headers,
        body: serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default(),
    }
}

async fn until(done: impl Fn() -> bool) {
    while !done() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Sends a write with no HTTP client, and gives all that comes back.
fn exchange(sandbox: &Sandbox, target: &str) -> String {
    let url = sandbox.url(Generic);
    let mut stream = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
    let request = format!("POST {target} HTTP/1.1\r\nAuthorization: Bearer s\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

// Every provider

#[test]
fn it_serves_a_test_that_has_no_runtime() {
    let sandbox = Sandbox::start().unwrap();
    assert!(exchange(&sandbox, "/generic/v1/things").starts_with("HTTP/1.1 201"));
    for outside in ["/things", "/generic/v10/things"] {
        assert!(exchange(&sandbox, outside).starts_with("HTTP/1.1 404"));
    }
    assert_eq!(sandbox.ledger().len(), 1);
}

#[tokio::test]
async fn dropping_it_ends_the_requests_that_it_holds() {
    let (sandbox, api) = Caller::start(Generic);
    sandbox.script([Fault::run_slowly(Duration::MAX)]);
    let call = tokio::spawn(api.write("/things", "k", "{}").send());
    until(|| !sandbox.requests().is_empty()).await;
    drop((sandbox, api));
    assert!(call.await.unwrap().is_err());
}

#[tokio::test]
async fn a_repeat_is_replayed_and_a_changed_request_is_refused() {
    let expected = [
        (201, 201, (422, "idempotency_key_reused")),
        (202, 202, (409, "idempotency_key_reused")),
        (201, 200, (409, "DUPLICATE_PAYMENT")),
        (201, 201, (422, "idempotency_key_reused")),
    ];
    for ((provider, path), (created, replayed, reused)) in WRITES.into_iter().zip(expected) {
        let (sandbox, api) = Caller::start(provider);
        let first = api.post(path, "k", r#"{"memo":"a"}"#).await;
        let again = api.post(path, "k", r#"{"memo":"a"}"#).await;
        assert_eq!((first.status, first.replayed()), (created, false));
        assert_eq!((again.status, again.replayed()), (replayed, true));
        assert_eq!(api.post(path, "k", r#"{"memo":"b"}"#).await.problem(), reused);
        if provider != FomoPay {
            assert_eq!(again.body, first.body);
            assert_eq!(api.post(path, "k", r#"{"memo": "a"}"#).await.problem(), reused);
        }
        assert_eq!(sandbox.ledger().len(), 1);
    }
}

#[tokio::test]
async fn keys_last_a_day_except_at_fomopay() {
    for (provider, path) in WRITES {
        let (sandbox, api) = Caller::start(provider);
        api.post(path, "k", "{}").await;
        sandbox.advance_provider_clock(23 * HOUR);
        assert!(api.post(path, "k", "{}").await.replayed());
        for by in [HOUR, Duration::MAX] {
            sandbox.advance_provider_clock(by);
            assert_eq!(api.post(path, "k", "{}").await.replayed(), provider == FomoPay);
        }
    }
}

#[tokio::test]
async fn keys_have_each_providers_scope() {
    for (provider, path) in WRITES {
        let (_, api) = Caller::start(provider);
        api.post(path, "k", "{}").await;
        let other_secret = api.with_secret("second-secret").post(path, "k", "{}").await;
        assert_eq!(other_secret.replayed(), matches!(provider, OmniMessage | FomoPay));
        let other_path = api.post("/payments", "k", r#"{"memo":"b"}"#).await;
        assert_eq!(other_path.status == 201, provider == Unplug);
    }
    let (sandbox, api) = Caller::start(Generic);
    for (provider, path) in WRITES {
        Caller { provider, ..api.clone() }.post(path, "k", "{}").await;
    }
    assert_eq!(sandbox.ledger().len(), 4);
    assert_eq!(api.post("/elsewhere", "k", "{}").await.status, 422);
}

#[tokio::test]
async fn a_key_has_1_to_255_characters() {
    for (provider, path) in WRITES {
        let (_, api) = Caller::start(provider);
        assert!(api.post(path, &"k".repeat(255), "{}").await.status < 300);
        assert_eq!(api.post(path, &"k".repeat(256), "{}").await.status, 400);
        assert_eq!(api.post(path, "", "{}").await.status, 400);
        assert_eq!(api.post(path, "a b", "{}").await.status == 400, provider == FomoPay);
    }
}

#[tokio::test]
async fn a_missing_or_revoked_secret_gets_no_write_and_no_replay() {
    for (provider, path) in WRITES {
        let (sandbox, api) = Caller::start(provider);
        assert_eq!(api.with_secret("").post(path, "k", "{}").await.status, 401);
        assert_eq!(reply(api.http.get(sandbox.url(provider) + path)).await.status, 401);
        assert!(!api.post(path, "k", "{}").await.replayed());
        sandbox.revoke("first-secret");
        assert_eq!(api.post(path, "k", "{}").await.status, 401);
        assert_eq!(sandbox.ledger().len(), 1);
    }
}

#[tokio::test]
async fn other_methods_ignore_keys_and_only_writes_reach_the_ledger() {
    for (provider, _) in WRITES {
        let (sandbox, api) = Caller::start(provider);
        assert_eq!(api.get("/things/a%2Fb?page=2").await.body, json!({ "id": "a/b" }));
        for (method, status) in [(Method::PATCH, 200), (Method::DELETE, 204), (Method::PUT, 405)] {
            let reply = reply(api.request(method, "/things/1").header("Idempotency-Key", "k")).await;
            assert_eq!((reply.status, reply.replayed()), (status, false));
        }
        let ran: Vec<_> = sandbox.ledger().into_iter().map(|request| request.method).collect();
        assert_eq!(ran, [Method::PATCH, Method::DELETE]);
    }
}

#[tokio::test]
async fn requests_are_recorded_as_sent_and_debug_hides_the_secret() {
    let (sandbox, api) = Caller::start(Unplug);
    api.post("/members/a%20b/notes?x=1", "k", r#"{ "n": 1 }"#).await;
    let request = &sandbox.requests()[0];
    assert_eq!((request.provider, &request.method), (Unplug, &Method::POST));
    assert_eq!((&*request.path, request.key.as_deref()), ("/members/a%20b/notes?x=1", Some("k")));
    assert_eq!((&*request.body, request.json()), (&br#"{ "n": 1 }"#[..], json!({ "n": 1 })));
    assert_eq!(request.header("Authorization"), Some("Bearer first-secret"));
    assert!(!format!("{request:?} {sandbox:?}").contains("first-secret"));
}

#[tokio::test]
async fn strange_bodies_are_answered() {
    let deep = "[".repeat(10_000);
    let bodies = ["", "\0", "7", "[]", &deep, r#"{"rows":[1],"messages":{},"to":[],"idempotency_key":4}"#];
    let paths = ["", "/", "/orders", "/member_tokens", "/messages", "/messages/batch", "/payments/bulk"];
    for (provider, _) in WRITES {
        let (_, api) = Caller::start(provider);
        for (n, (path, body)) in paths.iter().flat_map(|path| bodies.map(|body| (path, body))).enumerate() {
            assert!(api.post(path, &n.to_string(), body).await.status <= 400, "{provider:?} {path}");
        }
    }
}

#[tokio::test]
async fn racing_repeats_run_once() {
    for (provider, path) in WRITES {
        let (sandbox, api) = Caller::start(provider);
        sandbox.fault_with(|_| Some(Fault::run_slowly(Duration::from_millis(2))));
        let calls = (0..100).map(|n| reply(api.write(path, &format!("k{}", n / 10), "{}")));
        calls.collect::<tokio::task::JoinSet<_>>().join_all().await;
        assert_eq!((sandbox.requests().len(), sandbox.ledger().len()), (100, 10));
    }
}

// Faults

#[tokio::test]
async fn a_lost_request_does_not_run_and_a_lost_answer_does() {
    let (sandbox, api) = Caller::start(Generic);
    sandbox.script([Fault::lose_request(), Fault::lose_answer()]);
    for ran in [0, 1] {
        assert!(api.write("/things", "k", "{}").send().await.is_err());
        assert_eq!(sandbox.ledger().len(), ran);
    }
    assert!(api.post("/things", "k", "{}").await.replayed());
}

#[tokio::test]
async fn a_cut_answer_has_its_head_and_half_its_body() {
    let (sandbox, api) = Caller::start(Generic);
    sandbox.fault_with(|_| Some(Fault::cut_answer()));
    let answer = exchange(&sandbox, "/generic/v1/things");
    assert!(answer.contains("content-length: 14\r\n") && answer.ends_with("\r\n\r\n{\"id\":\""), "{answer}");

    let response = api.write("/things", "k", "{}").send().await.unwrap();
    assert_eq!(response.status(), 201);
    assert!(response.bytes().await.is_err());
    assert!(api.request(Method::DELETE, "/things/1").send().await.is_err());
    assert_eq!(sandbox.ledger().len(), 3);
}

#[tokio::test]
async fn a_delayed_answer_is_stored_at_once() {
    let (sandbox, api) = Caller::start(Generic);
    sandbox.script([Fault::delay_answer(HOUR)]);
    let first = tokio::spawn(api.write("/things", "k", "{}").send());
    until(|| !sandbox.ledger().is_empty()).await;
    assert!(api.post("/things", "k", "{}").await.replayed());
    assert!(!first.is_finished());
}

#[tokio::test]
async fn a_slow_write_holds_its_key() {
    for (provider, same, changed) in [
        (Unplug, "request_in_progress", (422, "idempotency_key_reused")),
        (OmniMessage, "idempotency_key_in_use", (409, "idempotency_key_in_use")),
        (Generic, "request_in_progress", (422, "idempotency_key_reused")),
    ] {
        let (sandbox, api) = Caller::start(provider);
        sandbox.script([Fault::run_slowly(HOUR)]);
        api.abandon("/things", "k", "{}").await;
        assert_eq!(api.post("/things", "k", "{}").await.problem(), (409, same));
        assert_eq!(api.post("/things", "k", "[]").await.problem(), changed);
        assert!(sandbox.ledger().is_empty());
    }
}

#[tokio::test]
async fn a_slow_payment_outlives_its_client_and_a_repeat_waits_for_it() {
    let (sandbox, api) = Caller::start(FomoPay);
    sandbox.script([Fault::run_slowly(Duration::from_millis(200))]);
    api.abandon("/rewards", "k", "{}").await;
    assert!(api.post("/rewards", "k", "{}").await.replayed());
    assert_eq!(sandbox.ledger().len(), 1);
}

#[tokio::test]
async fn injected_errors_have_the_providers_envelope_and_request_id() {
    for (provider, code_at, code, header) in [
        (Unplug, "/code", "bad_gateway", Some("Request-Id")),
        (OmniMessage, "/error/code", "bad_gateway", Some("X-Request-Id")),
        (FomoPay, "/error/code", "BAD_GATEWAY", None),
        (Generic, "/code", "bad_gateway", Some("X-Request-Id")),
    ] {
        let (sandbox, api) = Caller::start(provider);
        sandbox.script([Fault::status(502), Fault::problem(402, "No_Funds")]);
        let reply = api.post("/things", "k", "{}").await;
        assert_eq!((reply.status, reply.body.pointer(code_at)), (502, Some(&json!(code))));
        match header {
            Some(header) => assert_eq!(reply.headers[header], "req_1"),
            None => assert_eq!(reply.body["error"]["request_id"], "req_1"),
        }
        assert_eq!(api.post("/things", "k", "{}").await.problem(), (402, "No_Funds"));
        assert!(sandbox.ledger().is_empty());
    }
}

#[tokio::test]
async fn throttling_states_its_wait() {
    let (sandbox, api) = Caller::start(Generic);
    for (millis, header) in [(3000, "3"), (50, "0.05")] {
        sandbox.script([Fault::throttle(Duration::from_millis(millis))]);
        let reply = api.get("/things").await;
        assert_eq!(reply.status, 429);
        assert_eq!(reply.headers["Retry-After"], header);
    }
}

#[tokio::test]
async fn a_raw_answer_can_hide_a_write_that_ran() {
    let (sandbox, api) = Caller::start(Generic);
    let fault = Fault::raw(504, b"\xff<html>").header("Via", "proxy");
    sandbox.script([fault.clone(), fault.after_running()]);
    for ran in [0, 1] {
        let response = api.write("/things", "k", "{}").send().await.unwrap();
        assert_eq!(response.status(), 504);
        assert_eq!(response.headers()["Via"], "proxy");
        assert_eq!(response.bytes().await.unwrap(), b"\xff<html>"[..]);
        assert_eq!(sandbox.ledger().len(), ran);
    }
    let replay = api.post("/things", "k", "{}").await;
    assert_eq!((replay.status, replay.replayed()), (201, true));
}

#[tokio::test]
async fn the_script_comes_before_the_latest_closure() {
    let (sandbox, api) = Caller::start(Generic);
    sandbox.fault_with(|_| Some(Fault::status(500)));
    sandbox.fault_with(|request| (request.path == "/bad").then(|| Fault::status(503)));
    sandbox.script([Fault::none()]);
    sandbox.script([Fault::status(418)]);
    for (path, status) in [("/bad", 200), ("/bad", 418), ("/bad", 503), ("/good", 200)] {
        assert_eq!(api.get(path).await.status, status);
    }
}

#[tokio::test]
async fn a_closure_may_call_the_sandbox() {
    let (sandbox, api) = Caller::start(Generic);
    let weak = Arc::downgrade(&sandbox);
    sandbox.fault_with(move |_| {
        let sandbox = weak.upgrade()?;
        sandbox.revoke("first-secret");
        sandbox.script([Fault::status(503)]);
        sandbox.fault_with(|_| Some(Fault::status(500)));
        None
    });
    for status in [401, 503, 500] {
        assert_eq!(api.get("/things").await.status, status);
    }
}

// unPLUG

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

// OmniMessage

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

// FomoPay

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
