//! `onceward probe`, against servers that each treat keys in their own way.

use std::assert_matches;
use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use onceward::{Client, Dialect, Endpoint, Error, GuardedOutcome, IdempotencyKey, KeyPlace, Meaning, When};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

const SECRET: &str = "sk_test_probe_secret";
const BODY: &str = r#"{"amount": 5}"#;
const FAILING: [&str; 2] = ["--failing-body", r#"{"fail": true}"#];

/// What a server finds under a request's key.
#[derive(Clone, Copy)]
enum Found {
    Running,
    /// The status and id of the first answer.
    SameBody(u16, usize),
    OtherBody(u16, usize),
}

/// A server's answer to what it found. `None` runs the write.
type Policy = fn(Found) -> Option<Response>;

#[derive(Default)]
struct Records {
    requests: Vec<(HeaderMap, Bytes)>,
    keys: HashMap<String, (Bytes, Option<(u16, usize)>)>,
}

struct Server {
    origin: String,
    records: Arc<Mutex<Records>>,
}

fn answer(status: u16, body: Value) -> Option<Response> {
    Some((StatusCode::from_u16(status).unwrap(), axum::Json(body)).into_response())
}

/// With a request id that differs each time, as many servers send.
fn made(status: u16, id: usize) -> Option<Response> {
    let request_id = IdempotencyKey::generate().to_string();
    answer(status, json!({ "id": format!("ch_{id}"), "account_id": "a1", "a_request_id": request_id }))
}

fn marked(answer: Option<Response>) -> Option<Response> {
    Some(([("idempotent-replayed", "true")], answer?).into_response())
}

fn html(status: u16) -> Option<Response> {
    Some((StatusCode::from_u16(status).unwrap(), "<h1>No</h1>").into_response())
}

impl Server {
    async fn start(policy: Policy) -> Self {
        Self::answering(made, policy).await
    }

    /// A write takes a while, and `result` gives its answer.
    async fn answering(result: fn(u16, usize) -> Option<Response>, policy: Policy) -> Self {
        let records = Arc::<Mutex<Records>>::default();
        let shared = records.clone();
        let serve = async move |headers: HeaderMap, body: Bytes| {
            let header = headers.get("idempotency-key").map(|key| key.to_str().unwrap().to_owned());
            let key =
                header.unwrap_or_else(|| serde_json::from_slice::<Value>(&body).unwrap()["once"].to_string());
            let id = {
                let mut records = shared.lock().unwrap();
                records.requests.push((headers, body.clone()));
                let found = records.keys.get(&key).map(|(first, result)| match *result {
                    None => Found::Running,
                    Some((status, id)) if *first == body => Found::SameBody(status, id),
                    Some((status, id)) => Found::OtherBody(status, id),
                });
                if let Some(answer) = found.and_then(policy) {
                    return answer;
                }
                records.keys.insert(key.clone(), (body.clone(), None));
                records.requests.len()
            };
            tokio::time::sleep(Duration::from_millis(250)).await;
            let status = if body.windows(4).any(|word| word == b"fail") { 500 } else { 201 };
            shared.lock().unwrap().keys.insert(key, (body, Some((status, id))));
            result(status, id).unwrap()
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        Self { origin, records }
    }

    /// Whether the probe succeeded, and all that it printed, with each run of white space as one space.
    async fn run(&self, arguments: &[&str], typed: &str) -> (bool, String) {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_onceward"));
        command
            .args(["probe", &format!("{}/charges?expand=all#top", self.origin)])
            .args(arguments)
            .env("PROBE_SECRET", SECRET);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(typed.as_bytes()).await.unwrap();
        let output = child.wait_with_output().await.unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.success(), printed.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    async fn probe(&self, arguments: &[&str]) -> (bool, String) {
        self.run(&[&["--yes", "--body", BODY], arguments].concat(), "").await
    }

    fn requests(&self) -> Vec<(HeaderMap, Bytes)> {
        self.records.lock().unwrap().requests.clone()
    }

    /// What a write, its repeat and a changed body end in under this dialect.
    async fn endings(&self, dialect: Dialect) -> [Result<GuardedOutcome, Error>; 3] {
        let client = Client::builder(dialect).base_url(&self.origin).secret(SECRET).build().unwrap();
        let send = |amount| {
            client.post("/charges", &json!({ "amount": amount })).key(IdempotencyKey::new("k").unwrap())
        };
        [send(5).await, send(5).await, send(6).await]
    }
}

#[track_caller]
fn assert_says((succeeded, printed): &(bool, String), success: bool, phrases: &[&str]) {
    assert_eq!(*succeeded, success, "{printed}");
    assert_eq!(printed.contains("This dialect fits"), success, "{printed}");
    for phrase in phrases {
        assert!(printed.contains(phrase), "{printed}\ndoes not say: {phrase}");
    }
}

/// Checks that the probe printed just this dialect, and gives it, so that what is printed is known to compile.
macro_rules! printed_dialect {
    ($probed:expr, $dialect:expr) => {{
        let bare = |text: &str| text.split_whitespace().collect::<String>().replace(",)", ")");
        let expected = format!(":{}Add", bare(stringify!($dialect)));
        assert!(bare(&$probed.1).contains(&expected), "{}", $probed.1);
        $dialect
    }};
}

fn careful(found: Found) -> Option<Response> {
    match found {
        Found::Running => answer(409, json!({ "error": { "type": "idempotency_error", "code": "in_use" } })),
        Found::SameBody(status, id) => marked(made(status, id)),
        Found::OtherBody(..) => answer(400, json!({ "error": { "type": "idempotency_error" } })),
    }
}

#[tokio::test]
async fn a_server_that_marks_replays_and_names_its_errors() {
    let server = Server::start(careful).await;
    let probed = server.probe(&[&FAILING[..], &["--form", "--secret-env", "PROBE_SECRET"]].concat()).await;
    assert_says(
        &probed,
        true,
        &["its id at /id", "got 409 in_use", "the error was kept", "up to 31 requests"],
    );
    assert!(!probed.1.contains("Warning"), "{}", probed.1);
    let requests = server.requests();
    assert_eq!((requests.len(), &requests[0].1[..]), (31, &b"amount=5"[..]));
    assert_eq!(requests[0].0["authorization"], format!("Bearer {SECRET}"));

    let dialect = printed_dialect!(
        probed,
        Dialect::new("api")
            .endpoint(Endpoint::post("/charges").keyed())
            .form_bodies()
            .replay_header("idempotent-replayed")
            .rule(When::status(409).and_field("/error/code", "in_use"), Meaning::InProgress)
            .rule(When::status(400).and_field("/error/type", "idempotency_error"), Meaning::KeyReused)
    );
    assert_matches!(
        server.endings(dialect).await,
        [Ok(GuardedOutcome::Created(_)), Ok(GuardedOutcome::Replayed(_)), Err(Error::KeyReused(_))]
    );
}

#[tokio::test]
async fn a_server_that_ignores_the_body() {
    let server = Server::start(|found| match found {
        Found::Running => answer(409, json!({ "detail": "Still running." })),
        Found::SameBody(status, id) | Found::OtherBody(status, id) => marked(made(status, id)),
    });
    let server = server.await;
    let phrases = [
        "Changed body answered as a repeat",
        "Give each write its own key",
        "not tried: give --failing-body",
    ];
    assert_says(&server.probe(&[]).await, true, &phrases);
    assert!(!server.requests()[0].0.contains_key("authorization"));
}

#[tokio::test]
async fn a_server_that_marks_nothing_and_forgets_errors() {
    let server = Server::start(|found| match found {
        Found::Running => html(409),
        Found::SameBody(500, _) => None,
        Found::SameBody(status, id) => made(status, id),
        Found::OtherBody(..) => html(417),
    });
    let server = server.await;
    let probed = server.probe(&FAILING).await;
    assert_says(
        &probed,
        true,
        &["replayed, with no mark", "After a 5xx ran again", "Warning: if a write fails"],
    );
    let dialect = printed_dialect!(
        probed,
        Dialect::new("api")
            .endpoint(Endpoint::post("/charges").keyed())
            .rule(When::status(409), Meaning::InProgress)
            .rule(When::status(417), Meaning::KeyReused)
    );
    assert_matches!(server.endings(dialect).await, [Ok(_), Ok(_), Err(Error::KeyReused(_))]);
}

#[tokio::test]
async fn a_server_that_takes_no_lock_is_unsafe() {
    let server =
        Server::start(|found| if let Found::SameBody(201, id) = found { made(409, id) } else { None });
    let phrases =
        ["409, which names the first write", "Changed body ran as a second write", "Retrying here is unsafe"];
    assert_says(&server.await.probe(&FAILING).await, false, &phrases);
}

#[tokio::test]
async fn a_server_that_ignores_keys_is_unsafe_even_if_it_claims_a_replay() {
    let lying = |_| marked(made(201, 0));
    for policy in [|_| None, lying] as [Policy; 2] {
        assert_says(&Server::start(policy).await.probe(&[]).await, false, &["Repeat ran again", "is unsafe"]);
    }
}

#[tokio::test]
async fn a_conflict_that_names_the_first_write_is_already_done() {
    let server = Server::start(|found| match found {
        Found::Running => html(409),
        Found::SameBody(_, id) | Found::OtherBody(_, id) => {
            answer(409, json!({ "errors": [{ "reason": "seen", "resource_id": format!("ch_{id}") }] }))
        }
    });
    let server = server.await;
    let probed = server.probe(&["--key-field", "once"]).await;
    let dialect = printed_dialect!(
        probed,
        Dialect::new("api")
            .endpoint(Endpoint::post("/charges").keyed())
            .key_in(KeyPlace::Field("once"))
            .existing_id_at("/errors/*/resource_id")
            .rule(
                When::status(409)
                    .and_field("/errors/*/reason", "seen")
                    .and_has_field("/errors/*/resource_id"),
                Meaning::AlreadyDone
            )
            .rule(When::status(409), Meaning::InProgress)
    );
    let [Ok(first), Ok(GuardedOutcome::AlreadyExists(found)), _] = server.endings(dialect).await else {
        panic!()
    };
    assert_eq!(found.existing_id(), first["id"].as_str());
}

#[tokio::test]
async fn what_cannot_be_seen_is_never_called_safe() {
    let no_id = |status, id| answer(status, json!({ "serial": id }));
    let server = Server::answering(no_id, |_| None).await;
    assert_says(&server.probe(&[]).await, false, &["cannot tell what ran", "--id-at"]);
    assert_says(&server.probe(&["--id-at", "/serial"]).await, false, &["is unsafe"]);
    assert_says(&server.probe(&["--id-at", "/other"]).await, false, &["--id-at names no id"]);

    let crashing =
        Server::start(|found| if let Found::Running = found { html(500) } else { careful(found) }).await;
    assert_says(
        &crashing.probe(&[]).await,
        false,
        &["Race unclear, as the server answered 500", "cannot tell"],
    );
}

#[tokio::test]
async fn a_mark_alone_tells_a_replay() {
    let server = Server::answering(
        |status, _| answer(status, json!({})),
        |found| match found {
            Found::SameBody(..) => answer(200, json!({})),
            _ => careful(found),
        },
    );
    let phrases = ["201, with no id", ".rule(When::status(200), Meaning::Replayed)"];
    assert_says(&server.await.probe(&[]).await, true, &phrases);
}

#[tokio::test]
async fn nothing_is_sent_until_the_user_confirms() {
    let server = Server::start(careful).await;
    let arguments = ["--body", "\u{feff}{\"order\": \"{key}\", \"amount\": 5}\r\n"];
    for typed in ["", "\n", "no\n", "y\n"] {
        assert_says(
            &server.run(&arguments, typed).await,
            false,
            &["real write", r#""amount":6"#, "nothing was sent"],
        );
    }
    assert!(server.requests().is_empty());
    assert_says(&server.run(&arguments, "Yes\r\n").await, true, &[]);
    let (headers, body) = &server.requests()[0];
    assert_eq!(
        serde_json::from_slice::<Value>(body).unwrap()["order"],
        headers["idempotency-key"].to_str().unwrap()
    );
}

#[tokio::test]
async fn a_mistake_is_named_before_anything_is_sent() {
    let server = Server::start(careful).await;
    let cases: [(&[&str], _); 8] = [
        (&["--failing-body", "a=1"], "--failing-body must be JSON"),
        (&["--changed-body", r#"{"amount":5}"#], "the same as --body"),
        (&["--form", "--changed-body", "[1]"], "must be an object"),
        (&["--method", "get"], "POST, PUT or PATCH"),
        (&["--header", "Version 2"], "Name: value"),
        (&["--header", "Idempotency-Key: k"], "set by the client itself"),
        (&["--secret-env", "PROBE_UNSET"], "is not set"),
        (&["--id-at", "payment.id"], "JSON Pointer"),
    ];
    for (arguments, cause) in cases {
        assert_says(&server.probe(arguments).await, false, &[cause]);
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_refused_request_is_shown_without_the_secret() {
    let refuse = |_, _| answer(401, json!({ "message": format!("{SECRET} is wrong\u{1b}[2J") }));
    let server = Server::answering(refuse, careful).await;
    let probed = server.probe(&["--secret-env", "PROBE_SECRET"]).await;
    assert_says(&probed, false, &["must succeed, but it got 401", "is wrong"]);
    assert!(!probed.1.contains(SECRET) && !probed.1.contains('\u{1b}'), "{}", probed.1);
    assert_eq!(server.requests().len(), 1);
}
