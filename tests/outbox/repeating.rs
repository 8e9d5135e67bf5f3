//! Writes that were refused, and are enqueued or corrected later.

use std::time::Duration;

use onceward::fomopay::NewPayment;
use onceward::omnimessage::{Batch, Message};
use onceward::outbox::{Action, Error, Filter, Resolution, State};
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
    // What was dismissed or cancelled stays so, and unPLUG would only repeat its refusal.
    assert_eq!((queue.summary().await.unwrap().done, rig.counts()), (2, (8, 2)));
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

pub async fn what_an_operator_ended_is_not_revived<DB: TestStore>() {
    let rig = Rig::<DB>::new([refusal(), Fault::status(302)]).await;
    let queue = rig.queue(&rig.fomopay);
    let dismissed = rig.deliver(&rig.fomopay, write(&rig.fomopay, "dismissed")).await;
    queue.dismiss_flag(dismissed.id()).await.unwrap();
    let doubted = rig.deliver(&rig.fomopay, write(&rig.fomopay, "resolved")).await;
    queue.resolve(&doubted, Resolution::Reject).await.unwrap();
    rig.enqueue_all(&queue, ["dismissed", "resolved"].map(|key| write(&rig.fomopay, key))).await;
    queue.worker().drain().await.unwrap();
    assert_eq!(rig.ran(), [""; 0]);
}

pub async fn a_repeat_shows_at_once_even_inside_a_transaction<DB: TestStore>() {
    let rig = Rig::<DB>::new([refusal()]).await;
    let queue = rig.fill(&rig.fomopay, 1).await;
    queue.worker().drain().await.unwrap();
    rig.fill(&rig.fomopay, 1).await;
    let transaction = rig.outbox.begin().await.unwrap();
    assert_eq!(queue.find(write(&rig.fomopay, "0")).await.unwrap().unwrap().state(), State::Pending);
    queue.summary().await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(rig.outbox.pending_queues().await.unwrap(), [queue.name().clone()]);
}

pub async fn a_queue_whose_entries_were_all_forgotten_keeps_no_worker_busy<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.fill(&rig.omni, 1).await;
    queue.cancel(1.into()).await.unwrap();
    queue.dismiss_flag(1.into()).await.unwrap();
    assert_eq!(queue.forget(Duration::ZERO).await.unwrap(), 1);
    queue.worker().drain().await.unwrap();
}

pub async fn a_write_whose_server_failed_midway_is_not_requeued<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::status(500).after_running()]).await;
    let client = rig.sandbox.generic();
    let (queue, entry) = (rig.queue(&client), rig.deliver(&client, write(&client, "k")).await);
    assert!(matches!(queue.requeue(entry.id()).await, Err(Error::NeedsReview(_))));
    assert!(matches!(queue.requeue_with(entry.id(), write(&client, "k")).await, Err(Error::NeedsReview(_))));
    assert_eq!(rig.outbox.apply(std::slice::from_ref(&entry), &Action::Requeue, None).await.unwrap(), []);
    assert_eq!((drained(&queue, entry.id()).await.state(), rig.counts()), (State::Review, (1, 1)));
}
