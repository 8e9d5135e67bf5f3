//! Credits an order, sends a message and pays a reward through injected faults. Each runs once.

use std::time::Duration;

use onceward::fomopay::{self, Decimal, NewPayment};
use onceward::omnimessage::{self, Message};
use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::unplug::{self, NewOrder};
use onceward::{Event, IdempotencyKey, Step};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // In production: `unplug::Client::from_env()?`, and the like.
    let sandbox = Sandbox::start()?;
    let unplug = sandbox.client(unplug::Client::builder().observe(print), Provider::Unplug);
    let omni = sandbox.client(omnimessage::Client::builder().observe(print), Provider::OmniMessage);
    let fomopay = sandbox.client(fomopay::Client::builder().observe(print), Provider::FomoPay);

    println!("An order, whose first answer is lost:");
    sandbox.script([Fault::lose_answer()]);
    let order = NewOrder::new("till-4-0381").with("total", "18.40");
    let credited = unplug.orders().create(&order).await?;
    println!("  credited as {}\n", credited.order_id());

    println!("A message, throttled and then cut short:");
    sandbox.script([Fault::throttle(Duration::from_millis(250)), Fault::cut_answer()]);
    let message = Message::text("ch_1", "+15555550100", "You earned 18 points");
    let sent = omni.messages().send(&message).await?;
    println!("  sent as {}\n", sent.id().unwrap_or("a message with no id"));

    println!("A reward, which is paid just before a gateway fails:");
    sandbox.script([Fault::status(502).after_running()]);
    let prize = NewPayment::new("@winner", Decimal::new(1250, 2), "USDG");
    let payment = fomopay.rewards().create(&prize, IdempotencyKey::derive("prize", ["round-7"])).await?;
    println!("  {}, confirmed: {}\n", payment.payment_id, payment.is_confirmed());

    println!("{} requests were sent, and these writes ran:", sandbox.requests().len());
    for write in sandbox.ledger() {
        println!("  {:?} {} {}", write.provider, write.method, write.path);
    }
    assert_eq!(sandbox.ledger().len(), 3);
    Ok(())
}

fn print(event: &Event<'_>) {
    match event.step {
        Step::Attempt { number, cause: Some(cause), .. } => println!("  attempt {number}: {cause}"),
        Step::Attempt { number, status: Some(status), .. } => println!("  attempt {number}: {status}"),
        Step::Finished { outcome, .. } => println!("  outcome: {outcome}"),
        _ => {}
    }
}
