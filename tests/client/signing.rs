//! HTTP Basic, and signers.

use std::sync::atomic::{AtomicU32, Ordering};

use onceward::http::{HeaderMap, HeaderName, Request};
use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::{Bytes, Cause, Client, Credential, Dialect, Effect, Error, GuardedOutcome, Invalid};

use crate::support::{brisk, write};

fn start(faults: impl IntoIterator<Item = Fault>) -> Sandbox {
    let sandbox = Sandbox::start().unwrap();
    sandbox.script(faults);
    sandbox
}

fn client(sandbox: &Sandbox, credential: Credential) -> Result<Client, Invalid> {
    let builder = Client::builder(Dialect::generic("parcels").account_header("shop")).retry(brisk());
    builder.base_url(sandbox.url(Provider::Generic)).secret(credential).build()
}

fn sent(sandbox: &Sandbox, header: &str) -> Vec<String> {
    sandbox.requests().iter().map(|request| request.header(header).unwrap().to_owned()).collect()
}

fn header(name: &'static str, value: &str) -> Result<HeaderMap, String> {
    Ok(HeaderMap::from_iter([(HeaderName::from_static(name), value.parse().unwrap())]))
}

#[tokio::test]
async fn basic_sends_a_name_and_a_password_or_a_name_alone() {
    let sandbox = start([]);
    for (user, password) in [("Aladdin", "open sesame\r\n"), ("sk_1\n", "")] {
        let client = client(&sandbox, Credential::basic(user, password)).unwrap();
        write(&client).await.unwrap();
        client.rotate_secret("next").unwrap();
        write(&client).await.unwrap();
    }
    let encoded = ["QWxhZGRpbjpvcGVuIHNlc2FtZQ==", "QWxhZGRpbjpuZXh0", "c2tfMTo=", "bmV4dDo="];
    assert_eq!(sent(&sandbox, "authorization"), encoded.map(|text| format!("Basic {text}")));

    for (user, password, cause) in [("a:b", "", "colon"), ("a", "b\nc", "line break"), ("", "", "empty")] {
        let invalid = client(&sandbox, Credential::basic(user, password)).unwrap_err();
        assert!(invalid.to_string().contains(cause), "{invalid}");
    }
}

#[tokio::test]
async fn a_new_password_does_not_take_a_write_in_doubt() {
    let sandbox = start([Fault::lose_answer(), Fault::status(401)]);
    let credential = Credential::basic("shop", "first").refresh_with(|| async { Ok::<_, String>("second") });
    assert!(matches!(write(&client(&sandbox, credential).unwrap()).await, Err(Error::WrongScope(_))));
    assert_eq!((sandbox.requests().len(), sandbox.ledger().len()), (2, 1));
}

#[tokio::test]
async fn an_echoed_password_is_hidden_in_both_its_forms() {
    let encoded = "YTpjb3JyZWN0IGhvcnNl";
    let sandbox = start([Fault::raw(401, format!(r#"{{"detail":"bad {encoded}, or correct horse"}}"#))]);
    let error = write(&client(&sandbox, Credential::basic("a", "correct horse")).unwrap()).await.unwrap_err();
    let shown = error.to_string();
    assert!(shown.contains("bad **") && !shown.contains(encoded) && !shown.contains("horse"), "{shown}");
}

#[tokio::test]
async fn a_signer_sees_each_attempt_whole() {
    let (sandbox, count) = (start([Fault::lose_answer()]), AtomicU32::new(0));
    let credential = Credential::new("sk_1").sign_with(move |request: &Request<Bytes>| {
        let [secret, key] =
            ["authorization", "idempotency-key"].map(|name| request.headers()[name].to_str().unwrap());
        let (number, body) = (count.fetch_add(1, Ordering::SeqCst), str::from_utf8(request.body()).unwrap());
        header("signature", &format!("{number} {} {} {secret} {key} {body}", request.method(), request.uri()))
    });
    let outcome = write(&client(&sandbox, credential).unwrap()).await.unwrap();
    let (url, key) = (sandbox.url(Provider::Generic), sandbox.requests()[0].key.clone().unwrap());
    let signature = |number| format!(r#"{number} POST {url}/redemptions Bearer sk_1 {key} {{"points":5}}"#);
    assert_eq!(sent(&sandbox, "signature"), [0, 1].map(signature));
    assert!(matches!(outcome, GuardedOutcome::Replayed(_)));
}

#[tokio::test]
async fn a_signer_that_fails_or_would_move_the_write_sends_nothing() {
    let sandbox = start([]);
    for (signed, cause) in [
        (header("authorization", "Bearer other"), "may not change the header authorization"),
        (header("idempotency-key", "other"), "may not change the header idempotency-key"),
        (header("shop", "other"), "may not change the header shop"),
        (Err("no key is loaded".into()), "the signer failed: no key is loaded"),
    ] {
        let client = client(&sandbox, Credential::new("sk_1").sign_with(move |_| signed.clone())).unwrap();
        let error = write(&client).await.unwrap_err();
        assert!(error.effect() == Effect::NotApplied && error.to_string().contains(cause), "{error}");
        assert_eq!(error.problem().unwrap().cause(), Some(Cause::Credential));
    }
    assert!(sandbox.requests().is_empty());
}

#[tokio::test]
async fn a_signature_can_be_the_whole_credential_and_its_key_id_is_the_scope() {
    let sandbox = start([Fault::lose_answer()]);
    let signing = |id: &'static str| {
        let credential = Credential::signed(id, move |_| header("authorization", &format!("HMAC {id}")));
        client(&sandbox, credential).unwrap()
    };
    let error = write(&signing("key-1")).retry(brisk().attempts(1)).await.unwrap_err();
    let operation = error.operation().unwrap();
    assert!(matches!(signing("key-2").resume(operation).await, Err(Error::WrongScope(_))));
    assert!(matches!(signing("key-1").resume(operation).await, Ok(GuardedOutcome::Replayed(_))));
    assert_eq!(sent(&sandbox, "authorization"), ["HMAC key-1"; 2]);
    assert!(signing("key-1").rotate_secret("key-2").unwrap_err().to_string().contains("does not apply"));
}
