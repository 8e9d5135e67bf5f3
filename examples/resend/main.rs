//! A dialect of your own: `client.rs` is all that it takes. The sandbox stands in for Resend.

mod client;

use onceward::IdempotencyKey;
use onceward::sandbox::{Fault, Provider, Sandbox};

use crate::client::{Email, Resend};

const WELCOME: Email<'_> =
    Email { from: "shop@example.com", to: &["new@example.com"], subject: "Welcome", html: "<p>Hello</p>" };

fn start() -> std::io::Result<(Sandbox, Resend)> {
    let sandbox = Sandbox::start()?;
    let resend = Resend(sandbox.client(client::builder(), Provider::Generic));
    Ok((sandbox, resend))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (sandbox, resend) = start()?;
    sandbox.script([Fault::lose_answer()]);
    let sent = resend.send(&WELCOME).key(IdempotencyKey::new("welcome/user-17")?).await?;
    println!("{} after {} attempts; emails sent: {}", sent.id, sent.attempts(), sandbox.ledger().len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use onceward::{Error, Invalid};

    use super::*;

    fn conflict(name: &str) -> Fault {
        Fault::raw(409, format!(r#"{{"name":"{name}","message":"no"}}"#))
    }

    #[tokio::test]
    async fn a_lost_answer_and_a_busy_key_are_retried() {
        let (sandbox, resend) = start().unwrap();
        sandbox.script([Fault::lose_answer(), conflict("concurrent_idempotent_requests")]);
        assert_eq!(resend.send(&WELCOME).await.unwrap().attempts(), 3);
        assert_eq!(sandbox.ledger().len(), 1);
    }

    #[tokio::test]
    async fn the_other_409_is_a_reused_key() {
        let (sandbox, resend) = start().unwrap();
        sandbox.script([conflict("invalid_idempotent_request")]);
        let error = resend.send(&WELCOME).await.unwrap_err();
        assert!(matches!(&error, Error::KeyReused(problem) if problem.message() == Some("no")), "{error}");
    }

    #[tokio::test]
    async fn keys_have_up_to_256_characters_and_last_a_day() {
        let (_sandbox, resend) = start().unwrap();
        let long =
            |length| resend.send(&WELCOME).key(IdempotencyKey::new("k".repeat(length)).unwrap()).freeze();
        assert!(long(256).is_ok());
        assert!(matches!(long(257), Err(Invalid::Key(_))));

        let yesterday = std::time::SystemTime::now() - std::time::Duration::from_hours(25);
        let old = resend.send(&WELCOME).key(IdempotencyKey::stored("old", yesterday).unwrap()).await;
        assert!(matches!(old, Err(Error::KeyExpired(_))));
    }

    #[cfg(feature = "sqlite")]
    #[tokio::test]
    async fn it_works_with_the_outbox() -> Result<(), Box<dyn std::error::Error>> {
        let ((sandbox, resend), folder) = (start()?, tempfile::tempdir()?);
        let outbox =
            onceward::outbox::SqliteOutbox::connect(&format!("sqlite://{}/a.db", folder.path().display()))
                .await?;
        let queue = outbox.queue("main", &resend.0)?;
        let mut transaction = outbox.begin().await?;
        let ticket = queue.enqueue(&mut transaction, resend.send(&WELCOME)).await?;
        transaction.commit().await?;

        sandbox.script([Fault::lose_answer()]);
        queue.worker().drain().await?;
        assert_eq!(queue.outcome(&ticket).await?.id, "obj_1");
        assert_eq!(sandbox.ledger().len(), 1);
        Ok(())
    }
}
