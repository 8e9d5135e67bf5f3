//! Writes that were refused, and are enqueued or corrected later.

use std::time::Duration;

use onceward::fomopay::NewPayment;
use onceward::omnimessage::{Batch, Message};
use onceward::outbox::{Filter, State};
use onceward::sandbox::Fault;
use onceward::{IdempotencyKey, Outcome};

use crate::support::{Rig, TestStore, drained, refusal, write};

pub async fn running_a_job_again_sends_what_was_refused_where_refusals_free_keys<DB: TestStore>() {
    let rig = Rig::<DB>::new(vec![refusal(); 6]).await;
    for client in [&*rig.fomopay, &*rig.unplug] {
        rig.fill(client, 3).await.worker().drain().await.unwrap();
    }
    let queue = rig.queue(&rig.fomopay);
    assert_eq!(
        (queue.prune(Duration::ZERO).await.unwrap(), rig.outbox.count(State::Rejected).await.unwrap()),
        (0, 6)
    );
    queue.dismiss_flag(1.into()).await.unwrap();
    assert_eq!(queue.prune(Duration::ZERO).await.unwrap(), 1);
    queue.cancel(rig.enqueue(&queue, write(&rig.fomopay, "3")).await.id()).await.unwrap();

    rig.let_hours_pass(60).await;
    for (client, count) in [(&*rig.fomopay, 4), (&*rig.unplug, 3)] {
        rig.fill(client, count).await.worker().drain().await.unwrap();
    }
    // What was cancelled stays so, and unPLUG would only repeat its refusal.
    assert_eq!((queue.summary().await.unwrap().done, rig.counts()), (3, (9, 3)));
    assert!(rig.sandbox.ledger().iter().all(|write| write.json()["amount"] == "1"));
}

pub async fn writes_that_await_confirmation_are_in_one_list<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::status(503), Fault::status(503)]).await;
    rig.sandbox.require_confirmation("@a");
    let queue = rig.queue(&rig.fomopay);
    rig.enqueue_all(
        &queue,
        (0..10).map(|_| rig.fomopay.payments().create(&NewPayment::new("@a", 5, "USDG"))),
    )
    .await;
    let mut worker = queue.worker().stepped().unwrap();
    for _ in 0..3 {
        while worker.commit().await.unwrap() | worker.send().await {}
        rig.let_hours_pass(1).await;
    }
    assert_eq!(queue.list(Filter::NeedsConfirmation, None, 99).await.unwrap().len(), 10);
}

pub async fn the_rejected_items_of_an_old_batch_are_sent<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.sandbox.reject_recipient("+2");
    let call = rig.omni.messages().send_batch(&["+1", "+2"].map(|to| Message::text("ch", to, "hi")));
    let id = rig.deliver(&rig.omni, call.key(IdempotencyKey::new("k").unwrap())).await.id();
    rig.let_hours_pass(60).await;
    rig.sandbox.accept_recipient("+2");
    let first: Outcome<Batch> = rig.queue(&rig.omni).entry(id).await.unwrap().outcome().unwrap();
    let again = rig.deliver(&rig.omni, rig.omni.messages().resend_rejected(&first).unwrap().unwrap()).await;
    assert_eq!((again.state(), rig.sandbox.messages().len()), (State::Done, 2));
}

pub async fn a_body_that_may_have_run_is_kept_when_it_is_corrected<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::status(302)]).await;
    let (queue, entry) = (rig.queue(&rig.omni), rig.deliver(&rig.omni, write(&rig.omni, "k")).await);
    let corrected =
        rig.omni.post("/payments", &serde_json::json!({ "amount": "2" })).key(entry.key().unwrap().clone());
    queue.requeue_with(entry.id(), corrected).await.unwrap();
    assert_eq!(drained(&queue, entry.id()).await.operation().body(), br#"{"amount":"2"}"#);
    let history = rig.outbox.history(entry.id()).await.unwrap();
    assert_eq!(
        history.iter().find_map(|event| event.earlier_body.as_deref()),
        Some(entry.operation().body())
    );
}
