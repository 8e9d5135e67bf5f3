//! Keys, their histories and their ages.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::{Effect, Error, IdempotencyKey, Invalid, NextStep, Timestamp, unplug};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::{Rig, brisk, key, key_aged, write};

#[test]
fn derived_keys_never_change() {
    let derived = |namespace, parts: &[&str]| IdempotencyKey::derive(namespace, parts).to_string();
    assert_eq!(derived("prize", &["round-7", "first"]), "a4e10b02-f2ff-5ff2-81c3-ebebf25f4124");
    assert_eq!(derived("", &[]), "f253b2c3-23c7-5b5f-a90a-f8dbee689c82");
    assert_eq!(derived("é", &["", "\0"]), "29ec2ba2-eb15-5a4b-a4b8-65e31d0b6e8f");

    let lookalikes =
        [derived("a", &["bc"]), derived("ab", &["c"]), derived("a", &["b", "c"]), derived("a", &["bc", ""])];
    assert_eq!(std::collections::HashSet::from(lookalikes).len(), 4);
}

#[test]
fn generated_keys_are_random_uuids() {
    let key = IdempotencyKey::generate();
    assert_eq!(uuid::Uuid::parse_str(key.as_str()).unwrap().get_version_num(), 4);
    assert_ne!(key, IdempotencyKey::generate());
}

#[test]
fn a_malformed_key_is_refused_with_the_cause() {
    let long = "k".repeat(5000);
    for (text, cause) in
        [("", "empty"), (" a", "space"), ("a ", "space"), ("a\n", r"'\n'"), ("é", "ASCII"), (&long, "5000")]
    {
        assert!(IdempotencyKey::new(text).unwrap_err().to_string().contains(cause), "{text:?}");
    }
    assert_eq!(key("a b~!").as_str(), "a b~!");
}

#[tokio::test]
async fn a_key_outside_the_providers_rules_is_never_sent() {
    let rig = Rig::new([]);
    let calls = [
        (rig.write().key(key(&"k".repeat(256))), "at most 255"),
        (rig.fomopay.post("/payments", &json!({})).key(key("a b")), "space"),
        (rig.fomopay.post("/hooks", &json!({})).key(key("k")), "takes no key"),
        (rig.unplug.delete("/a").key(key("k")).returning(), "takes no key"),
    ];
    for (call, cause) in calls {
        let error = call.await.unwrap_err();
        assert!(matches!(&error, Error::Invalid(Invalid::Key(why)) if why.contains(cause)), "{error}");
        assert_eq!((error.effect(), error.next_step()), (Effect::NotApplied, NextStep::FixRequest));
    }
    assert_eq!(rig.counts(), (0, 0));
    rig.write().key(key(&"k".repeat(255))).await.unwrap();
}

#[tokio::test]
async fn a_refusal_that_never_saw_the_key_is_not_applied_only_if_the_whole_history_is_known() {
    let cases = [
        (IdempotencyKey::generate(), Effect::NotApplied),
        (key("k").first_use(), Effect::NotApplied),
        (key("k"), Effect::Unknown),
        (IdempotencyKey::derive("a", ["b"]), Effect::Unknown),
        (key_aged(1.0), Effect::Unknown),
    ];
    for (key, effect) in cases {
        let error = Rig::new([Fault::raw(400, "from a gateway")]).write().key(&key).await.unwrap_err();
        assert_eq!((error.effect(), error.key()), (effect, Some(&key)));
    }
}

#[tokio::test]
async fn a_key_remembers_doubt_from_one_call_to_the_next() {
    let (rig, key) = (Rig::new([Fault::lose_answer(), Fault::status(402)]), IdempotencyKey::generate());
    rig.write().key(&key).retry(brisk().attempts(1)).await.unwrap_err();
    assert_eq!(rig.write().key(key.first_use()).await.unwrap_err().effect(), Effect::Unknown);
    let redated = key_aged(30.0).in_use_since(SystemTime::now()).unwrap();
    assert!(matches!(rig.write().key(redated).await, Err(Error::KeyExpired(_))));
}

#[tokio::test]
async fn no_attempt_starts_within_an_hour_of_a_keys_expiry() {
    let rig = Rig::new([]);
    for hours in [23.01, 24.0, 9000.0] {
        for client in [&*rig.unplug, &*rig.omni] {
            let error =
                client.post("/orders/o_1/refunds", &json!({})).key(key_aged(hours)).await.unwrap_err();
            assert!(matches!(error, Error::KeyExpired(_)), "{error}");
            assert_eq!((error.effect(), error.next_step()), (Effect::Unknown, NextStep::Reconcile));
        }
    }
    assert_eq!(rig.counts(), (0, 0));
    rig.write().key(key_aged(22.9)).await.unwrap();
    rig.fomopay.post("/payments", &json!({ "amount": "1" })).key(key_aged(9000.0)).await.unwrap();
}

#[tokio::test]
async fn a_key_that_expires_during_a_wait_is_not_sent_again() {
    let rig = Rig::new([Fault::throttle(Duration::from_millis(2100))]);
    let error = rig.write().key(key_aged(23.0 - 2.0 / 3600.0)).await.unwrap_err();
    assert!(matches!(error, Error::KeyExpired(_)), "{error}");
    assert_eq!(rig.counts(), (1, 0));
}

#[test]
fn times_are_read_as_rows_hold_them() {
    let noon = UNIX_EPOCH + Duration::from_secs(1_767_528_000);
    let in_chrono = chrono::DateTime::<chrono::Utc>::from(noon);
    let forms: [Timestamp; _] = [
        (noon + Duration::from_nanos(999)).into(),
        1_767_528_000.into(),
        in_chrono.into(),
        in_chrono.naive_utc().into(),
        "2026-01-04T12:00:00Z".into(),
        "2026-01-04t12:00:00.123z\n".into(),
        "2026-01-04 12:00:00".into(),
        "2026-01-04 06:00:00-06".into(),
        "2026-01-04 13:00:00.0 +01:00:00".into(),
        "2026-01-04 13:00:00 +01:00".into(),
        in_chrono.to_string().into(),
        "1767528000".into(),
        "2026-01-04T17:30:00+05:30".into(),
        #[cfg(feature = "time")]
        time::OffsetDateTime::from(noon).into(),
        #[cfg(feature = "jiff")]
        jiff::Timestamp::try_from(noon).unwrap().into(),
    ];
    for form in forms {
        assert_eq!(json!(form), "2026-01-04T12:00:00Z");
        IdempotencyKey::stored(uuid::Uuid::new_v4(), form).unwrap();
    }
}

#[test]
fn a_time_that_would_hide_a_keys_age_is_refused() {
    let soon = SystemTime::now() + Duration::from_mins(5);
    let cases: [(Timestamp, _); _] = [
        (1_767_528_000_000.into(), "milliseconds"),
        ((soon + Duration::from_hours(8)).into(), "time zone"),
        ("04/01/2026".into(), "not a time like"),
        ((UNIX_EPOCH + Duration::from_secs(1 << 60)).into(), "9999"),
    ];
    for (since, cause) in cases {
        let error = Error::from(IdempotencyKey::stored("k", since).unwrap_err());
        assert!(error.to_string().contains(cause) && error.effect() == Effect::Unknown, "{error}");
    }
    IdempotencyKey::stored("k", soon).unwrap();
}

/// An unPLUG client as a new process would have it.
fn restarted(rig: &Rig, secret: &str) -> unplug::Client {
    rig.sandbox.client(unplug::Client::builder().secret(secret), Provider::Unplug)
}

fn from_a_row(text: impl std::fmt::Display) -> IdempotencyKey {
    IdempotencyKey::stored(text, SystemTime::now()).unwrap()
}

#[test]
fn marked_keys_are_uuids_that_have_nothing_in_common() {
    let rig = Rig::new([]);
    let keys = (0..200).map(|_| {
        let key = rig.unplug.generate_key();
        let uuid = uuid::Uuid::parse_str(key.as_str()).unwrap();
        assert_eq!(uuid.to_string(), key.as_str());
        uuid.as_u128()
    });
    let (always, ever) = keys.fold((u128::MAX, 0), |(always, ever), key| (always & key, ever | key));
    // Only the bits of the version and the variant are fixed.
    assert_eq!((always, !ever), (0x4000_8000 << 48, 0xb000_4000 << 48));
}

#[tokio::test]
async fn a_marked_key_is_refused_under_another_secret() {
    let rig = Rig::new([]);
    let text = rig.unplug.generate_key().to_string();
    rig.write().key(from_a_row(&text)).await.unwrap();

    let error = write(&restarted(&rig, "next")).key(from_a_row(&text)).await.unwrap_err();
    assert!(matches!(error, Error::WrongScope(_)), "{error}");
    assert_eq!((error.effect(), error.next_step()), (Effect::Unknown, NextStep::Reconcile));
    write(&restarted(&rig, Sandbox::SECRET)).key(from_a_row(&text)).await.unwrap();
    assert_eq!(rig.counts(), (2, 1));

    let unused = write(&restarted(&rig, "next")).key(rig.unplug.generate_key()).await.unwrap_err();
    assert!(unused.effect() == Effect::NotApplied && unused.needs_new_key(), "{unused}");
}

#[tokio::test]
async fn the_layout_of_a_marked_key_never_changes() {
    // Worked out from the manual's layout, for the random bytes 0123456789abcdef and the sandbox's secret.
    let (rig, key) = (Rig::new([]), || from_a_row("01234567-89ab-4def-ac5f-8ac2848f019a"));
    assert!(matches!(write(&restarted(&rig, "next")).key(key()).await, Err(Error::WrongScope(_))));
    rig.write().key(key()).await.unwrap();
}

#[tokio::test]
async fn a_random_key_is_not_mistaken_for_a_marked_one() {
    let (rig, mut dice) = (Rig::new([]), SmallRng::seed_from_u64(1));
    let scope = |key| json!(rig.write().key(key).freeze().unwrap())["scope"].clone();
    let ours = scope(IdempotencyKey::generate());
    assert_ne!(scope(from_a_row(restarted(&rig, "next").generate_key())), ours);
    for _ in 0..5000 {
        assert_eq!(scope(from_a_row(uuid::Builder::from_random_bytes(dice.random()).into_uuid())), ours);
    }
}

#[cfg(feature = "postgres")]
#[test]
fn a_key_that_a_uuid_column_would_respell_is_not_bound() {
    use sqlx::{Arguments, postgres::PgArguments};

    let lower = "6b3f1d8e-4a2c-4e7b-9d05-8c1a3f6e2b94";
    for text in [lower.to_uppercase(), lower.replace('-', ""), format!("{{{lower}}}")] {
        let error = PgArguments::default().add(key(&text)).unwrap_err();
        assert!(error.to_string().contains("as_str"), "{error}");
    }
    for text in [lower, "ORDER-381"] {
        PgArguments::default().add(key(text)).unwrap();
    }
}
