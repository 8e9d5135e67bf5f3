//! OAuth client credentials, against a token endpoint on a socket.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::http::{HeaderMap, Request, Response, StatusCode};
use axum::{Router, routing};
use futures_util::future::join_all;
use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::{
    Builder, Bytes, Cause, Client, Credential, Dialect, Effect, Error, GuardedOutcome, IdempotencyKey,
    NextStep, OAuth, Step,
};
use tokio::net::TcpListener;

use crate::support::{brisk, write};

const SECRET: &str = "hush/hush hush+";

/// Gives out `token-1`, `token-2` and so on, each for an hour, once its script of other answers has run out.
#[derive(Default)]
struct Issuer {
    script: VecDeque<(u16, String)>,
    /// Each request's `Authorization` and body.
    asked: Vec<(Option<String>, String)>,
}

async fn issue(
    State(issuer): State<Arc<Mutex<Issuer>>>,
    headers: HeaderMap,
    form: String,
) -> (StatusCode, String) {
    let mut issuer = issuer.lock().unwrap();
    issuer.asked.push((headers.get("authorization").map(|value| value.to_str().unwrap().into()), form));
    let token = format!(r#"{{"access_token":"token-{}","expires_in":3600}}"#, issuer.asked.len());
    let (status, body) = issuer.script.pop_front().unwrap_or((200, token));
    (status.try_into().unwrap(), body)
}

struct Rig {
    sandbox: Sandbox,
    issuer: Arc<Mutex<Issuer>>,
    oauth: OAuth,
    now: Arc<Mutex<SystemTime>>,
}

impl Rig {
    async fn new(script: &[(u16, &str)]) -> Self {
        let script = script.iter().map(|&(status, body)| (status, body.into())).collect();
        let issuer = Arc::new(Mutex::new(Issuer { script, asked: Vec::new() }));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/token?tenant=4\n", listener.local_addr().unwrap());
        let app = Router::new().route("/token", routing::post(issue)).with_state(issuer.clone());
        tokio::spawn(axum::serve(listener, app).into_future());
        let (oauth, now) = (OAuth::new(url, "shop-4", SECRET), Arc::new(Mutex::new(SystemTime::now())));
        Self { sandbox: Sandbox::start().unwrap(), issuer, oauth, now }
    }

    fn builder(&self, dialect: Dialect) -> Builder {
        let (now, url) = (self.now.clone(), self.sandbox.url(Provider::Generic));
        let builder = Client::builder(dialect).base_url(url).secret(self.oauth.clone());
        builder.retry(brisk()).clock(move || *now.lock().unwrap())
    }

    fn client(&self) -> Client {
        self.builder(Dialect::generic("parcels")).build().unwrap()
    }

    /// A client in whose every backoff so many minutes pass.
    fn slow_client(&self, dialect: Dialect, minutes: u64) -> Client {
        let now = self.now.clone();
        let builder = self.builder(dialect).observe(move |event| {
            if let Step::Wait { .. } = event.step {
                *now.lock().unwrap() += Duration::from_mins(minutes);
            }
        });
        builder.build().unwrap()
    }

    fn pass(&self, minutes: u64) {
        *self.now.lock().unwrap() += Duration::from_mins(minutes);
    }

    fn asked(&self) -> Vec<(Option<String>, String)> {
        self.issuer.lock().unwrap().asked.clone()
    }

    /// The number of the token in each request to the API.
    fn tokens(&self) -> Vec<u32> {
        let number = |header: &str| header.strip_prefix("Bearer token-").unwrap().parse().unwrap();
        self.sandbox
            .requests()
            .iter()
            .map(|request| number(request.header("authorization").unwrap()))
            .collect()
    }
}

#[tokio::test]
async fn calls_share_one_request_for_a_token() {
    let mut rig = Rig::new(&[]).await;
    rig.oauth = rig.oauth.param("scope", "read write");
    let client = rig.client();
    assert!(join_all((0..20).map(|_| write(&client).into_future())).await.iter().all(Result::is_ok));
    // shop-4:hush%2Fhush+hush%2B
    let basic = "Basic c2hvcC00Omh1c2glMkZodXNoK2h1c2glMkI=";
    assert_eq!(rig.asked(), [(Some(basic.into()), "grant_type=client_credentials&scope=read+write".into())]);
    assert_eq!(rig.tokens(), [1; 20]);
}

#[tokio::test]
async fn the_secret_can_go_in_the_body() {
    let mut rig = Rig::new(&[]).await;
    rig.oauth = rig.oauth.secret_in_body();
    write(&rig.client()).await.unwrap();
    let form = "grant_type=client_credentials&client_id=shop-4&client_secret=hush%2Fhush+hush%2B";
    assert_eq!(rig.asked(), [(None, form.into())]);
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires_and_never_sent_after() {
    let rig = Rig::new(&[]).await;
    let client = rig.client();
    for minutes in [0, 54] {
        rig.pass(minutes);
        write(&client).await.unwrap();
    }
    assert_eq!(rig.asked().len(), 1);

    // The call that finds it due does not wait for the next.
    rig.pass(2);
    write(&client).await.unwrap();
    assert_eq!(rig.tokens(), [1, 1, 1]);
    while rig.tokens().last() == Some(&1) {
        assert!(rig.tokens().len() < 2000, "the token was not renewed");
        write(&client).await.unwrap();
    }

    rig.pass(60);
    assert_eq!(write(&client).await.unwrap().attempts(), 1);
    assert_eq!((rig.tokens().last(), rig.asked().len()), (Some(&3), 3));
}

#[tokio::test]
async fn a_token_that_still_works_outlasts_a_failing_token_endpoint() {
    let rig = Rig::new(&[(200, r#"{"access_token":"token-1","expires_in":"3600"}"#), (503, "")]).await;
    let client = rig.client();
    write(&client).await.unwrap();
    rig.pass(58);
    while rig.asked().len() < 2 {
        assert!(rig.tokens().len() < 2000, "no new token was sought");
        assert_eq!(write(&client).await.unwrap().attempts(), 1);
    }
    assert_eq!(write(&client).await.unwrap().attempts(), 1);
}

#[tokio::test]
async fn a_revoked_token_is_replaced() {
    let rig = Rig::new(&[]).await;
    rig.sandbox.revoke("token-1");
    write(&rig.client()).await.unwrap();
    assert_eq!((rig.tokens(), rig.sandbox.ledger().len()), (vec![1, 2], 1));
}

#[tokio::test]
async fn a_write_in_doubt_stays_with_its_token_while_that_lasts() {
    let rig = Rig::new(&[]).await;
    let client = rig.slow_client(Dialect::generic("parcels"), 1);
    write(&client).await.unwrap();
    rig.pass(56);
    // The first attempt starts the renewal, and its answer is lost once the next token has been issued.
    let (issuer, mut faults) = (rig.issuer.clone(), [Fault::lose_answer(), Fault::status(503)].into_iter());
    rig.sandbox.fault_with(move |_| {
        let issued = || issuer.lock().unwrap().asked.len() == 2;
        (0..5000).take_while(|_| !issued()).for_each(|_| std::thread::sleep(Duration::from_millis(1)));
        faults.next()
    });
    assert!(matches!(write(&client).await, Ok(GuardedOutcome::Replayed(_))));
    assert_eq!((rig.tokens(), rig.sandbox.ledger().len(), rig.asked().len()), (vec![1; 4], 2, 2));
}

#[tokio::test]
async fn a_write_in_doubt_moves_to_a_new_token_only_where_keys_outlive_secrets() {
    let rig = Rig::new(&[]).await;
    rig.sandbox.script([Fault::lose_answer()]);
    let error = write(&rig.slow_client(Dialect::generic("parcels"), 61)).await.unwrap_err();
    assert_eq!((error.name(), error.next_step()), ("wrong_scope", NextStep::Reconcile));
    assert_eq!((rig.tokens(), rig.sandbox.ledger().len()), (vec![1], 1));

    let rig = Rig::new(&[]).await;
    rig.sandbox.script([Fault::lose_request()]);
    write(&rig.slow_client(Dialect::generic("parcels").keys_outlive_secrets(), 61)).await.unwrap();
    assert_eq!(rig.tokens(), [1, 2]);
}

#[tokio::test]
async fn another_process_has_another_token_and_so_other_keys() {
    let rig = Rig::new(&[]).await;
    let (first, second) = (rig.client(), rig.client());
    rig.sandbox.script([Fault::lose_answer()]);
    let error = write(&first).retry(brisk().attempts(1)).await.unwrap_err();
    assert!(matches!(second.resume(error.operation().unwrap()).await, Err(Error::WrongScope(_))));

    let derived = || IdempotencyKey::derive("prize", ["1"]);
    assert!(matches!(write(&second).key(derived()).await, Err(Error::WrongScope(_))));
    assert_eq!(rig.tokens(), [1]);

    // It is the same account, so what was never sent may go.
    second.resume(&write(&first).freeze().unwrap()).await.unwrap();
    write(&second).key(derived().first_use()).await.unwrap();
    assert!(matches!(first.resume(error.operation().unwrap()).await, Ok(GuardedOutcome::Replayed(_))));
}

#[tokio::test]
async fn a_token_endpoint_that_is_down_is_tried_again() {
    let rig = Rig::new(&[(503, "busy"), (429, "{}")]).await;
    assert_eq!(write(&rig.client()).await.unwrap().attempts(), 3);
    assert_eq!(rig.tokens(), [3]);

    let rig = Rig::new(&[(500, ""); 6]).await;
    let error = write(&rig.client()).await.unwrap_err();
    assert!(matches!((error.effect(), error.next_step()), (Effect::NotApplied, NextStep::RetryLater { .. })));
    assert!(error.to_string().contains("the token endpoint answered 500"), "{error}");
    assert_eq!(error.problem().unwrap().cause(), Some(Cause::Credential));
}

#[tokio::test(start_paused = true)]
async fn a_token_endpoints_retry_after_is_honoured() {
    let start = tokio::time::Instant::now();
    let transport = move |request: Request<Bytes>| async move {
        let early = request.uri().path() == "/token" && start.elapsed() < Duration::from_secs(30);
        let answer = Response::builder().status(if early { 429 } else { 200 }).header("retry-after", "30");
        Ok(answer.body(r#"{"access_token":"t"}"#.into()).unwrap())
    };
    let builder = Client::builder(Dialect::generic("parcels")).base_url("http://localhost/v1");
    let client = builder.secret(OAuth::new("http://localhost/token", "id", SECRET)).transport(transport);
    assert_eq!(write(&client.build().unwrap()).await.unwrap().attempts(), 2);
}

#[tokio::test]
async fn a_refused_client_ends_the_call_and_its_secret_is_not_shown() {
    let refusal = format!(r#"{{"error":"invalid_client","error_description":"not {SECRET}"}}"#);
    let rig = Rig::new(&[(401, &refusal)]).await;
    let error = write(&rig.client()).await.unwrap_err();
    assert_eq!((error.effect(), error.next_step()), (Effect::NotApplied, NextStep::FixRequest));
    let shown = format!("{error} {error:?} {:?}", rig.oauth);
    assert!(shown.contains("401 invalid_client") && !shown.contains("hush"), "{shown}");
    assert_eq!((rig.asked().len(), rig.tokens().len()), (1, 0));
}

#[tokio::test]
async fn odd_answers_from_the_token_endpoint_do_no_harm() {
    for life in ["-1", "1e300", "null", r#""soon""#, r#""NaN""#] {
        let rig = Rig::new(&[(200, &format!(r#"{{"access_token":"token-1","expires_in":{life}}}"#))]).await;
        write(&rig.client()).await.unwrap();
    }
    for body in ["<html>", "[]", r#"{"access_token":" "}"#] {
        let rig = Rig::new(&[(200, body)]).await;
        let error = write(&rig.client()).await.unwrap_err();
        assert!(error.to_string().contains("answered 200 with no token"), "{error}");
    }
}

#[tokio::test]
async fn unusable_settings_are_refused() {
    let rig = Rig::new(&[]).await;
    let oauth = || Credential::from(rig.oauth.clone());
    for (credential, cause) in [
        (OAuth::new("http://auth.example/token", "id", "secret").into(), "token URL would send the secret"),
        (OAuth::new("http://localhost/token", "id", "\n").into(), "id or secret is empty"),
        (rig.oauth.clone().param("grant_type", "password").into(), "`grant_type` is set by the client"),
        (oauth().refresh_with(|| async { Ok::<_, String>("next") }), "`refresh_with` does not apply"),
        (oauth().in_use_since(SystemTime::now()), "`in_use_since` does not apply"),
    ] {
        let invalid = rig.builder(Dialect::generic("parcels")).secret(credential).build().unwrap_err();
        assert!(invalid.to_string().contains(cause), "{invalid}");
    }
    assert!(rig.client().rotate_secret("next").unwrap_err().to_string().contains("does not apply"));
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn an_outbox_fetches_tokens_and_keeps_a_write_in_doubt_from_the_next() {
    use onceward::outbox::{SqliteOutbox, State};

    let (rig, folder) = (Rig::new(&[(503, "")]).await, tempfile::tempdir().unwrap());
    let client = rig.client();
    let outbox =
        SqliteOutbox::connect(&format!("sqlite://{}/shop.db", folder.path().display())).await.unwrap();
    let queue = outbox.queue("shop", &client).unwrap();
    let deliver = async |key: &str| {
        let mut transaction = outbox.begin().await.unwrap();
        let call = write(&client).key(IdempotencyKey::new(key).unwrap());
        let ticket = queue.enqueue(&mut transaction, call).await.unwrap();
        transaction.commit().await.unwrap();
        queue.worker().drain().await.unwrap();
        queue.entry(ticket.id()).await.unwrap()
    };

    rig.sandbox.script([Fault::lose_answer()]);
    assert_eq!(deliver("first").await.state(), State::Done);
    assert_eq!(rig.tokens(), [2, 2]);

    rig.sandbox.script([Fault::lose_answer(), Fault::status(401)]);
    let entry = deliver("second").await;
    assert_eq!((entry.state(), entry.error().unwrap().name()), (State::Review, "wrong_scope"));
    assert_eq!(deliver("third").await.state(), State::Done);
    assert_eq!((rig.tokens(), rig.sandbox.ledger().len()), (vec![2, 2, 2, 2, 3], 3));
}

#[tokio::test]
async fn a_key_on_a_row_needs_keys_that_outlive_tokens_and_the_error_says_so() {
    let rig = Rig::new(&[]).await;
    let (text, since) = (rig.client().generate_key().to_string(), SystemTime::now());
    let from_row = || IdempotencyKey::stored(&text, since).unwrap();
    let error = write(&rig.client()).key(from_row()).await.unwrap_err();
    assert!(error.to_string().contains("add `keys_outlive_secrets` to the dialect"), "{error}");
    assert!(rig.tokens().is_empty());

    // Each client stands for a process, with a token of its own.
    let lasting = || rig.builder(Dialect::generic("parcels").keys_outlive_secrets()).build().unwrap();
    rig.sandbox.script([Fault::lose_request()]);
    let error = write(&lasting()).key(from_row()).retry(brisk().attempts(1)).await.unwrap_err();
    assert!(matches!(error.next_step(), NextStep::RetryLater { .. }), "{error}");
    write(&lasting()).key(from_row()).await.unwrap();
    assert_eq!((rig.tokens(), rig.sandbox.ledger().len()), (vec![2, 3], 1));

    let stranger = rig.client().for_account("other", rig.oauth.clone().param("audience", "other")).unwrap();
    let error = stranger.resume(error.operation().unwrap()).await.unwrap_err();
    assert!(error.name() == "wrong_scope" && !error.to_string().contains("OAuth"), "{error}");
}
