//! Any answer from a token endpoint: no panic, no secret in the error, and no write without the token that it gave.
#![no_main]

use std::future::ready;

use onceward::http::Request;
use onceward::{Bytes, Client, Dialect, Effect, OAuth, RetryPolicy};
use onceward_fuzz::{SECRET, answer, check_message, run};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&pick, body)) = input.split_first() else { return };
    let given = answer([200, 302, 400, 401, 429, 500][usize::from(pick) % 6], "", body);
    let transport = move |request: Request<Bytes>| {
        if request.uri().path() == "/token" {
            return ready(Ok(given.clone()));
        }
        let json = given.body().strip_prefix("\u{feff}".as_bytes()).unwrap_or(given.body());
        let json: Value = serde_json::from_slice(json).unwrap();
        let token = json["access_token"].as_str().unwrap().trim();
        let sent = request.headers()["authorization"].to_str().unwrap();
        assert!(given.status().is_success() && sent.starts_with("Bearer "));
        assert!(token.ends_with(sent["Bearer ".len()..].trim()), "{sent:?} for {token:?}");
        ready(Ok(answer(200, "", b"{}")))
    };
    let client = Client::builder(Dialect::generic("fuzz"))
        .base_url("http://127.0.0.1:1/v1")
        .secret(OAuth::new("http://127.0.0.1:1/token", "id", SECRET))
        .retry(RetryPolicy::default().attempts(2))
        .transport(transport)
        .build()
        .unwrap();
    if let Err(error) = run(client.post("/a", &())) {
        check_message(&error);
        assert_eq!(error.effect(), Effect::NotApplied);
    }
});
