//! A dialect's table of rules.

use onceward::sandbox::{Fault, Provider};
use onceward::{
    Client, Dialect, Effect, Endpoint, GuardedOutcome, KeyPlace, Meaning, Method, Path, RetryPolicy, When,
};
use serde_json::json;

use crate::support::Rig;

fn client(rig: &Rig, dialect: &Dialect) -> Client {
    let builder = Client::builder(dialect.clone()).retry(RetryPolicy::default().attempts(1));
    rig.sandbox.client(builder, Provider::Generic)
}

/// What one attempt at this path ends in.
async fn ending(dialect: &Dialect, path: &str, answer: Fault) -> String {
    match client(&Rig::new([answer]), dialect).post(path, &json!({})).await {
        Ok(GuardedOutcome::Created(_)) => "created".into(),
        Ok(GuardedOutcome::Replayed(_)) => "replayed".into(),
        Ok(GuardedOutcome::AlreadyExists(found)) => format!("exists as {:?}", found.existing_id()),
        Err(error) => {
            let name = error.problem().unwrap().cause().map_or(error.name(), |cause| cause.name());
            format!("{name}{}", if error.effect() == Effect::NotApplied { "" } else { " in doubt" })
        }
    }
}

#[tokio::test]
async fn any_answer_can_be_given_any_meaning() {
    let meanings = [
        (Meaning::Created, "created"),
        (Meaning::Replayed, "replayed"),
        (Meaning::AlreadyDone, "exists as None"),
        (Meaning::InProgress, "in_progress in doubt"),
        (Meaning::KeyReused, "key_reused in doubt"),
        (Meaning::NeedsConfirmation, "confirmation_required"),
        (Meaning::Refused, "rejected"),
        (Meaning::TryAgain, "unavailable in doubt"),
        (Meaning::InDoubt, "rejected in doubt"),
    ];
    for (meaning, expected) in meanings {
        let dialect = Dialect::generic("any").rule(When::code("odd"), meaning);
        for status in [200, 303, 400, 500] {
            let expected =
                if (meaning, status) == (Meaning::TryAgain, 400) { "unavailable" } else { expected };
            assert_eq!(
                ending(&dialect, "/a", Fault::raw(status, r#"{"code":"odd"}"#)).await,
                expected,
                "{status}"
            );
        }
    }
}

#[tokio::test]
async fn the_endpoints_rules_come_first_then_the_dialects_then_the_setters_then_the_status() {
    let dialect = Dialect::generic("any")
        .confirmation_required(When::status(400))
        .rule(When::status(400).and_code("a"), Meaning::TryAgain)
        .rule(When::class(4).and_has_field("/code"), Meaning::InDoubt)
        .endpoint(Endpoint::post("/own").keyed().rule(When::code("a"), Meaning::Refused));
    let cases = [
        ("/own", Fault::problem(400, "a"), "rejected"),
        ("/other", Fault::problem(400, "a"), "unavailable"),
        ("/own", Fault::problem(400, "b"), "rejected in doubt"),
        ("/own", Fault::raw(400, ""), "confirmation_required"),
        ("/own", Fault::raw(429, ""), "throttled"),
    ];
    for (path, answer, expected) in cases {
        assert_eq!(ending(&dialect, path, answer).await, expected);
    }
}

#[tokio::test]
async fn a_rule_searches_whole_arrays() {
    let dialect = Dialect::new("any")
        .endpoint(Endpoint::post("/a").keyed())
        .existing_id_at("/errors/*/links/id")
        .rule(When::status(409).and_field("/errors/*/reason", "seen"), Meaning::AlreadyDone)
        .rule(When::class(4).and_field("/errors/0/no", 704), Meaning::InProgress);
    let cases = [
        (r#"{"errors":[{"reason":"x"},7,{"reason":"seen","links":{"id":"p1"}}]}"#, r#"exists as Some("p1")"#),
        (r#"{"errors":[{"no":"704"}]}"#, "in_progress in doubt"),
        (r#"{"errors":[{"no":704}]}"#, "in_progress in doubt"),
        (r#"{"errors":[{"no":1},{"no":704}]}"#, "rejected in doubt"),
    ];
    for (body, expected) in cases {
        assert_eq!(ending(&dialect, "/a", Fault::raw(409, body)).await, expected);
    }
}

#[tokio::test]
async fn a_rule_matches_headers_and_their_absence() {
    let dialect = Dialect::generic("any")
        .rule(When::class(5).and_header("Transient-Error", "true"), Meaning::TryAgain)
        .rule(When::class(5), Meaning::InDoubt)
        .rule(When::class(2).and_has_header("X-Seen"), Meaning::Replayed);
    let cases = [
        (Fault::status(503).header("transient-error", "TRUE; why=load"), "unavailable in doubt"),
        (Fault::status(503).header("transient-error", "false"), "rejected in doubt"),
        (Fault::status(503), "rejected in doubt"),
        (Fault::raw(200, "{}").header("x-seen", ""), "replayed"),
        (Fault::raw(200, "{}"), "created"),
    ];
    for (answer, expected) in cases {
        assert_eq!(ending(&dialect, "/a", answer).await, expected);
    }
}

#[tokio::test]
async fn a_dialect_can_be_made_from_strings_that_do_not_last() {
    let dialect = {
        let settings = String::from("parcels /shipments/{id} X-Once /fault/kind busy");
        let [name, path, header, pointer, code] = settings.split(' ').collect::<Vec<_>>()[..] else {
            panic!()
        };
        Dialect::new(name)
            .endpoint(Endpoint::post(path).keyed())
            .key_in(KeyPlace::Header(header))
            .code_at(pointer)
            .in_progress(When::code(code))
    };
    let busy = Fault::raw(423, r#"{"fault":{"kind":"busy"}}"#);
    assert_eq!(ending(&dialect, "/shipments/7", busy).await, "in_progress in doubt");
}

#[test]
fn a_template_with_an_action_matches_only_that_action() {
    let keyed = |path| Endpoint::post(path).keyed();
    let dialect = Dialect::new("any").endpoint(keyed("/jobs/{id}:run")).endpoint(keyed("/tasks/{id}"));
    let client = client(&Rig::new([]), &dialect);
    let has_key = |path: Path| client.post(path, &json!({})).freeze().unwrap().key().is_some();
    for path in ["/jobs/7:run", "/Jobs/7:RUN/", "/tasks/7"] {
        assert!(has_key(path.into()), "{path}");
    }
    for path in
        ["/jobs/7:cancel", "/jobs/7", "/jobs/:run", "/jobs/7:rerun", "/jobs/7:a:run", "/tasks/7:cancel"]
    {
        assert!(!has_key(path.into()), "{path}");
    }
    assert!(
        has_key(Path::new("/jobs/{id}:run").param("urn:é")) && has_key(Path::new("/tasks/{id}").param("a:b"))
    );
}

#[test]
fn the_keys_field_is_only_data_where_a_repeat_is_harmless() {
    let dialect = Dialect::generic("any")
        .key_in(KeyPlace::Field("once"))
        .endpoint(Endpoint::post("/cancel").repeatable());
    let cancel = client(&Rig::new([]), &dialect).post("/cancel", &json!({ "once": "k" })).freeze().unwrap();
    assert_eq!((cancel.key(), cancel.body()), (None, &br#"{"once":"k"}"#[..]));
}

#[test]
fn a_rule_that_can_never_apply_is_refused() {
    let any = || Dialect::generic("any");
    let refusing = |when| any().rule(when, Meaning::Refused);
    let post = || Endpoint::post("/a");
    let guarded = || post().keyed().guarded_by("n", When::code("seen"));
    let (excluded, hidden) = ("exclude each other", "an earlier rule for Refused takes all its answers");
    let cases = [
        (refusing(When::status(4090)), "no answer has its status"),
        (refusing(When::class(1)), "no answer has its status"),
        (refusing(When::code("")), "its code is empty"),
        (refusing(When::any().and_field("/a", "")), "its value is empty"),
        (refusing(When::any().and_only_fields([""; 0])), "it allows no field"),
        (refusing(When::any().and_has_field("a.b")), r#"write "/a/b""#),
        (refusing(When::any().and_has_header("a b")), "not a header name"),
        (refusing(When::code("a").and_code("b")), excluded),
        (refusing(When::code("a").and_field("/code", "b")), excluded),
        (refusing(When::any().and_header("a", "1").and_header("A", "2")), excluded),
        (refusing(When::code("a").and_only_fields(["error"])), excluded),
        (refusing(When::class(4)).rule(When::status(404).and_code("a"), Meaning::TryAgain), hidden),
        (refusing(When::code("a")).key_reused(When::code("a")), hidden),
        (refusing(When::class(4)).endpoint(guarded()), hidden),
        (any().endpoint(guarded().rule(When::any(), Meaning::Refused)), hidden),
        (any().in_progress(When::status(429).and_code("busy")), "what a 429 means"),
        (any().endpoint(post().rule(When::status(409), Meaning::InProgress)), "add `.keyed()`"),
        (any().endpoint(Endpoint::new(Method::HEAD, "/a")), "never sent"),
    ];
    let build = |dialect| Client::builder(dialect).base_url("http://127.0.0.1:1").secret("s").build();
    for (dialect, cause) in cases {
        let refusal = build(dialect).expect_err(cause).to_string();
        assert!(refusal.contains(cause), "{refusal} does not say {cause}");
    }
    build(refusing(When::any().and_field("/a/*", 1).and_field("/a/*", 2))).unwrap();
    build(refusing(When::status(422))).unwrap();
}
