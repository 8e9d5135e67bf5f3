//! An operation is sent only for its own account.

use onceward::fomopay::NewPayment;
use onceward::omnimessage::{self, Message};
use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::{Client, Dialect, Effect, Error, Invalid, NextStep, Operation};
use serde_json::json;

use crate::support::{Rig, brisk, write};

fn omni(rig: &Rig, name: Option<&str>, secret: &str) -> omnimessage::Client {
    let builder = omnimessage::Client::builder().secret(secret).retry(brisk().attempts(1));
    rig.sandbox.client(name.into_iter().fold(builder, onceward::Builder::account), Provider::OmniMessage)
}

/// Whether the client sends the operation, which must not depend on a trip through a queue.
async fn sends(client: &Client, operation: &Operation) -> bool {
    let mut sent = Vec::new();
    for operation in [operation.clone(), serde_json::from_value(json!(operation)).unwrap()] {
        sent.push(match client.resume(&operation).await {
            Ok(_) => true,
            Err(Error::WrongScope(problem)) if problem.attempts() == 0 => false,
            Err(error) => panic!("{error}"),
        });
    }
    assert_eq!(sent[0], sent[1]);
    sent[0]
}

#[tokio::test]
async fn a_write_in_doubt_does_not_run_on_a_second_account() {
    let rig = Rig::new([Fault::lose_answer()]);
    let error = write(&omni(&rig, None, "first")).await.unwrap_err();
    let error = omni(&rig, None, "second").resume(error.operation().unwrap()).await.unwrap_err();
    assert!(matches!(error, Error::WrongScope(_)), "{error}");
    assert_eq!((error.effect(), error.next_step()), (Effect::Unknown, NextStep::Reconcile));
    assert!(!sends(&omni(&rig, None, "second"), error.operation().unwrap()).await);
    assert_eq!(rig.counts(), (1, 1));
}

#[tokio::test]
async fn the_same_name_or_the_same_secret_is_the_same_account() {
    let rig = Rig::new([]);
    let operation = write(&omni(&rig, Some("shop"), "first")).freeze().unwrap();
    assert_eq!(operation.account(), Some("shop"));
    let cases = [
        (Some("shop"), "second", true),
        (None, "first", true),
        (Some("renamed"), "first", true),
        (Some("other"), "second", false),
        (None, "second", false),
    ];
    for (name, secret, same) in cases {
        assert_eq!(sends(&omni(&rig, name, secret), &operation).await, same, "{name:?}, {secret}");
    }
    assert_eq!(rig.sandbox.ledger().len(), 1);
}

#[tokio::test]
async fn a_rotated_secret_is_the_same_account() {
    let rig = Rig::new([]);
    let client = omni(&rig, None, "secret-0");
    let before = write(&client).freeze().unwrap();
    for number in 1..=40 {
        client.rotate_secret(format!("secret-{number}")).unwrap();
    }
    assert!(sends(&client, &before).await);

    let (after, restarted) = (write(&client).freeze().unwrap(), omni(&rig, None, "secret-40"));
    assert!(sends(&restarted, &after).await && sends(&omni(&rig, None, "secret-0"), &after).await);
    assert!(!sends(&restarted, &before).await, "nothing tells a new process of the rotation");
}

#[tokio::test]
async fn a_header_that_selects_an_account_is_part_of_it() {
    let sandbox = Sandbox::start().unwrap();
    let builder =
        || Client::builder(Dialect::generic("cards").account_header("Card-Account")).account("shop");
    let client = |name, value| sandbox.client(builder().header(name, value), Provider::Generic);
    let operation = write(&client("Card-Account", "a")).freeze().unwrap();
    assert!(sends(&client("card-account", "a"), &operation).await);
    assert!(!sends(&client("Card-Account", "b"), &operation).await);
    assert!(!sends(&client("Unrelated", "a"), &operation).await);

    let own = write(&client("Unrelated", "a")).header("Card-Account", "c").freeze().unwrap();
    assert!(sends(&client("Unrelated", "b"), &own).await);
    assert_eq!(sandbox.requests().last().unwrap().header("card-account"), Some("c"));
}

#[tokio::test]
async fn each_tenant_has_its_own_secret_and_operations() {
    let rig = Rig::new([]);
    let [one, two] = ["one", "two"].map(|name| rig.omni.for_account(name, format!("sk_{name}")).unwrap());
    let operation = write(&one).freeze().unwrap();
    assert!(!sends(&two, &operation).await && !sends(&rig.omni, &operation).await);
    assert!(sends(&one, &operation).await);
    assert!(rig.sandbox.requests().iter().all(|sent| sent.header("authorization") == Some("Bearer sk_one")));

    for name in ["", "sk_one"] {
        assert!(rig.omni.for_account(name, "sk_one").unwrap_err().to_string().contains("name"), "{name:?}");
    }
}

#[tokio::test]
async fn a_member_belongs_to_one_account() {
    let rig = Rig::new([]);
    let other = rig.unplug.for_account("other", "sk_other").unwrap();
    let operation = write(&rig.unplug.as_member("m_1", "token").unwrap()).freeze().unwrap();
    assert!(!sends(&other.as_member("m_1", "token").unwrap(), &operation).await);
    assert!(!sends(&rig.unplug.as_member("m_2", "token").unwrap(), &operation).await);
    assert!(sends(&rig.unplug.as_member("m_1", "next-token").unwrap(), &operation).await);
}

#[tokio::test]
async fn a_follow_up_stays_on_the_account_of_the_first_call() {
    let rig = Rig::new([]);
    rig.sandbox.require_confirmation("@a");
    let refused = rig.fomopay.payments().create(&NewPayment::new("@a", 5, "USDG")).await.unwrap_err();
    let other = rig.fomopay.for_account("other", "sk_other").unwrap();
    let confirmed = other.confirm(refused.operation().unwrap(), &["risk"]).await.unwrap_err();

    rig.sandbox.reject_recipient("+1");
    let batch = rig.omni.messages().send_batch(&[Message::text("ch", "+1", "hi")]).await.unwrap();
    let other = rig.omni.for_account("other", "sk_other").unwrap();
    let resent = other.messages().resend_rejected(&batch).unwrap().unwrap().await.unwrap_err();

    for error in [confirmed, resent] {
        assert!(
            matches!(&error, Error::Invalid(Invalid::Operation(why)) if why.contains("account")),
            "{error}"
        );
    }
    assert_eq!(rig.sandbox.requests().len(), 2);
}
