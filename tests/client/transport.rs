//! A transport in place of reqwest.

use std::assert_matches;
use std::sync::{Arc, Mutex};

use onceward::{Builder, Bytes, Cause, Client, Dialect, Effect, Error, TransportError, http};

use crate::support::{key, write};

const SECRET: &str = "sk_a_long_secret";

fn builder(dialect: Dialect) -> Builder {
    Client::builder(dialect).base_url("https://parcels.example/v1/").secret(SECRET)
}

#[tokio::test(start_paused = true)]
async fn it_gets_each_whole_attempt_and_its_answers_are_read_like_any_other() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    let transport = move |request: http::Request<Bytes>| {
        let mut seen = record.lock().unwrap();
        seen.push(request);
        let status = if seen.len() == 1 { 503 } else { 201 };
        let body = Bytes::from(format!("\u{feff}\"{SECRET}\""));
        std::future::ready(Ok(http::Response::builder().status(status).body(body).unwrap()))
    };
    let client = builder(Dialect::generic("any")).transport(transport).build().unwrap();
    let outcome = write(&client).key(key("k")).await.unwrap();
    assert_eq!((outcome.attempts(), outcome.as_str()), (2, Some("****************")));
    for request in seen.lock().unwrap().iter() {
        assert_eq!(request.uri(), "https://parcels.example/v1/redemptions");
        assert_eq!(request.headers()["idempotency-key"], "k");
        assert_eq!(request.headers()["authorization"], format!("Bearer {SECRET}"));
        assert_eq!(request.body(), r#"{"points":5}"#);
    }
}

#[tokio::test(start_paused = true)]
async fn its_error_says_whether_a_keyless_write_may_be_sent_again() {
    let cases = [
        (TransportError::not_sent as fn(&'static str) -> _, Cause::Connect, Effect::NotApplied, 6),
        (TransportError::timed_out, Cause::Timeout, Effect::Unknown, 1),
        (TransportError::dropped, Cause::Dropped, Effect::Unknown, 1),
    ];
    for (fail, cause, effect, attempts) in cases {
        let transport = move |_| std::future::ready(Err(fail("the cable is out")));
        let error =
            write(&builder(Dialect::new("any")).transport(transport).build().unwrap()).await.unwrap_err();
        assert_eq!(
            (error.problem().unwrap().cause(), error.effect(), error.attempts()),
            (Some(cause), effect, attempts)
        );
        assert!(error.to_string().contains("the cable is out"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_clients_limits_still_hold() {
    let hanging = builder(Dialect::new("any")).transport(|_| std::future::pending()).build().unwrap();
    assert_eq!(write(&hanging).await.unwrap_err().problem().unwrap().cause(), Some(Cause::Timeout));

    let wordy = async |_| Ok(http::Response::new(Bytes::from("12345")));
    let limited = |bytes| builder(Dialect::new("any")).transport(wordy).answer_limit(bytes);
    assert_matches!(write(&limited(4).build().unwrap()).await, Err(Error::Unreadable(_)));
    assert_matches!(write(&limited(5).build().unwrap()).await, Ok(_));
    assert!(limited(5).http(|http| http).build().unwrap_err().to_string().contains("does not apply"));
}
