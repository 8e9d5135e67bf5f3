//! Matches on errors: what happened, whether the write ran, and what to do next.

use std::time::Duration;

use onceward::fomopay::{self, NewPayment};
use onceward::sandbox::{Fault, Sandbox};
use onceward::{Error, IdempotencyKey, NextStep};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sandbox = Sandbox::start()?;
    let fomopay = sandbox.fomopay();
    let key = IdempotencyKey::new;

    println!("A payment that goes through:");
    pay(&fomopay, NewPayment::new("@regular", 900, "USDG"), key("bounty-0")?).await;

    println!("The same key for another amount:");
    pay(&fomopay, NewPayment::new("@regular", 901, "USDG"), key("bounty-0")?).await;

    println!("A payment that needs a confirmation:");
    sandbox.require_confirmation("@newcomer");
    pay(&fomopay, NewPayment::new("@newcomer", 900, "USDG"), key("bounty-1")?).await;

    println!("A recipient that does not exist:");
    sandbox.reject_recipient("@nobody");
    pay(&fomopay, NewPayment::new("@nobody", 5, "USDG"), key("bounty-2")?).await;

    println!("A provider that asks for an hour's rest:");
    sandbox.script([Fault::throttle(Duration::from_secs(3600))]);
    pay(&fomopay, NewPayment::new("@regular", 5, "USDG"), key("bounty-3")?).await;

    println!("A lost answer, and then a revoked secret:");
    sandbox.script([Fault::lose_answer(), Fault::status(401)]);
    pay(&fomopay, NewPayment::new("@regular", 5, "USDG"), key("bounty-4")?).await;
    Ok(())
}

async fn pay(fomopay: &fomopay::Client, reward: NewPayment, key: IdempotencyKey) {
    match fomopay.rewards().create(&reward, key).await {
        Ok(payment) if payment.is_confirmed() => println!("  paid: {}", payment.payment_id),
        Ok(payment) => println!("  accepted, but not paid yet: {:?}", payment.status),
        Err(Error::KeyReused(problem)) => println!("  the key belongs to {:?}", problem.existing_id()),
        // Only someone who has seen the risk may accept it. Their answer goes to `fomopay.confirm`.
        Err(Error::ConfirmationRequired(problem)) => {
            println!("  held until someone accepts this risk: {}", String::from_utf8_lossy(problem.body()));
            println!("  keep {:?} for their answer", problem.operation());
        }
        Err(error) => match error.next_step() {
            NextStep::RetryLater { after } => println!("  run this again in {after:?}: {error}"),
            NextStep::ResumeLater { after } => {
                println!("  keep {:?}, and resume it in {after:?}", error.operation())
            }
            NextStep::FixRequest => println!("  fix the cause: {error}"),
            NextStep::Reconcile => println!("  ask the provider: {error}"),
        },
    }
}
