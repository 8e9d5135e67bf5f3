//! Secrets: kept out of sight, and replaced without moving a write in doubt.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::{Builder, Credential, Effect, Error, IdempotencyKey, Outcome, omnimessage, unplug};
use serde_json::json;

use crate::support::{Rig, brisk, in_process_with, key_aged, write};

/// A client whose secrets are `secret-0`, `secret-1` and so on, and how often it has refreshed.
fn refreshing<C>(rig: &Rig, builder: Builder<C>, provider: Provider) -> (C, Arc<AtomicU32>) {
    let refreshes = Arc::new(AtomicU32::new(0));
    let count = refreshes.clone();
    let credential = Credential::new("secret-0").refresh_with(move || {
        let number = count.fetch_add(1, Ordering::SeqCst) + 1;
        async move { Ok::<_, std::io::Error>(format!("secret-{number}\n")) }
    });
    (
        builder.base_url(rig.sandbox.url(provider)).secret(credential).retry(brisk()).build().unwrap(),
        refreshes,
    )
}

#[tokio::test]
async fn calls_refused_together_share_one_refresh() {
    let rig = Rig::new([]);
    let (client, refreshes) = refreshing(&rig, unplug::Client::builder(), Provider::Unplug);
    rig.sandbox.revoke("secret-0");
    assert!(join_all((0..20).map(|_| write(&client).into_future())).await.iter().all(Result::is_ok));
    assert_eq!((refreshes.load(Ordering::SeqCst), rig.sandbox.ledger().len()), (1, 20));
}

#[tokio::test]
async fn a_call_refreshes_only_once() {
    let rig = Rig::new(vec![Fault::status(401); 6]);
    let error = write(&refreshing(&rig, unplug::Client::builder(), Provider::Unplug).0).await.unwrap_err();
    assert_eq!((error.name(), error.effect(), error.attempts()), ("rejected", Effect::NotApplied, 2));
}

#[tokio::test]
async fn a_refresh_moves_a_write_in_doubt_only_where_keys_outlive_secrets() {
    let faults = [Fault::lose_answer(), Fault::status(401)];
    let rig = Rig::new(faults.clone());
    let (unplug, _) = refreshing(&rig, unplug::Client::builder(), Provider::Unplug);
    assert!(matches!(write(&unplug).await, Err(Error::WrongScope(_))));
    assert_eq!(rig.counts(), (2, 1));

    let rig = Rig::new(faults);
    let (omni, _) = refreshing(&rig, omnimessage::Client::builder(), Provider::OmniMessage);
    write(&omni).await.unwrap();
    assert_eq!(rig.counts(), (3, 1));
}

#[tokio::test]
async fn a_key_that_may_predate_a_rotation_is_not_sent_after_it() {
    let rig = Rig::new([]);
    rig.write().key(key_aged(1.0)).await.unwrap();
    rig.unplug.clone().rotate_secret("next").unwrap();
    assert!(matches!(rig.write().key(key_aged(1.0)).await, Err(Error::WrongScope(_))));

    let derived = || IdempotencyKey::derive("a", ["1"]);
    assert!(matches!(rig.write().key(derived()).await, Err(Error::WrongScope(_))));
    rig.write().key(derived().first_use()).await.unwrap();
    rig.write().key(key_aged(0.0)).await.unwrap();
    assert_eq!(rig.sandbox.requests()[1].header("authorization"), Some("Bearer next"));
}

#[tokio::test]
async fn a_source_that_fails_is_named_in_the_error() {
    let rig = Rig::new([Fault::status(401)]);
    let token = Credential::new("token").refresh_with(|| async { Err::<String, _>("the vault is sealed") });
    let error = write(&rig.unplug.as_member("m_1", token).unwrap()).await.unwrap_err();
    assert!(
        matches!(error, Error::Rejected(_)) && error.to_string().contains("the vault is sealed"),
        "{error}"
    );
}

#[tokio::test]
async fn our_secret_is_never_shown_even_if_the_server_echoes_it() {
    let rig = Rig::new([Fault::raw(401, format!(r#"{{"detail":"bad key {0}, {0}"}}"#, Sandbox::SECRET))]);
    let error = rig.write().await.unwrap_err();
    let problem = error.problem().unwrap();
    let builder = unplug::Client::builder().secret(Sandbox::SECRET);
    let shown = format!(
        "{error} {error:?} {} {} {:?} {builder:?} {:?} {:?}",
        String::from_utf8_lossy(problem.body()),
        json!(problem.operation()),
        rig.unplug,
        rig.write(),
        Credential::new(Sandbox::SECRET),
    );
    assert!(shown.contains("bad key") && !shown.contains(Sandbox::SECRET), "{shown}");
}

#[tokio::test]
async fn a_returned_secret_is_never_shown() {
    let rig = Rig::new(vec![Fault::raw(201, r#"{"token":"hush"}"#); 3]);
    let typed = rig.unplug.member_tokens().create(&json!({})).await.unwrap();
    let raw = rig.unplug.post("/member_tokens", &json!({})).await.unwrap();
    let mistyped = rig
        .unplug
        .post("/member_tokens", &json!({}))
        .returning::<Outcome<std::collections::HashMap<String, u8>>>();
    let mistyped = mistyped.await.unwrap_err();
    assert_eq!(typed.expose()["token"], "hush");
    let shown = format!("{typed:?} {:?} {raw:?} {mistyped} {mistyped:?}", typed.clone().into_value());
    assert!(!shown.contains("hush"), "{shown}");
}

#[tokio::test]
async fn an_echo_behind_escapes_or_in_a_header_is_hidden_too() {
    let echo = Fault::raw(401, r#"{"detail":"bad key hush\/hush\u002Bhush"}"#)
        .header("request-id", "hush/hush+hush");
    let rig = Rig::new([echo]);
    rig.unplug.rotate_secret("hush/hush+hush").unwrap();
    let message = rig.write().await.unwrap_err().to_string();
    assert!(message.contains("bad key") && !message.contains("hush"), "{message}");
}

#[tokio::test]
async fn a_new_process_refuses_a_key_that_is_older_than_its_secret() {
    let (rig, since) = (Rig::new([]), SystemTime::now() - Duration::from_hours(2));
    let credential = Credential::new("next").in_use_since(since);
    let client = rig.sandbox.client(unplug::Client::builder().secret(credential.clone()), Provider::Unplug);
    for key in [key_aged(3.0), IdempotencyKey::derive("a", ["1"])] {
        assert!(matches!(write(&client).key(key).await, Err(Error::WrongScope(_))));
    }
    write(&client).key(key_aged(1.0)).await.unwrap();
    assert_eq!(rig.counts(), (1, 1));

    let pointless = rig.omni.for_account("shop", credential).unwrap_err();
    assert!(pointless.to_string().contains("does not apply"), "{pointless}");
}

#[tokio::test]
async fn the_age_of_a_secret_comes_from_the_environment_too() {
    let since = (SystemTime::now() - Duration::from_hours(2)).duration_since(UNIX_EPOCH).unwrap().as_secs();
    if in_process_with(&[("UNPLUG_KEY", "next"), ("UNPLUG_KEY_SINCE", &format!("{since}\n"))]) {
        let sandbox = Sandbox::start().unwrap();
        let client = unplug::Client::builder().env().base_url(sandbox.url(Provider::Unplug)).build().unwrap();
        assert!(matches!(write(&client).key(key_aged(3.0)).await, Err(Error::WrongScope(_))));
        write(&client).key(key_aged(1.0)).await.unwrap();
    }
}
