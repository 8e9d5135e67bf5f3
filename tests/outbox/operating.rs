//! Hooks, reviews, requeueing, listing and pruning.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use onceward::fomopay::NewPayment;
use onceward::outbox::{Error, Queue, Resolution, State};
use onceward::sandbox::Fault;
use onceward::{IdempotencyKey, Object, Outcome};
use serde_json::json;

use crate::support::{Rig, TestStore, drained, standing, until, while_working, write};

/// Saves each done entry's number in `mine`. While `broken`, it then fails for the key "1".
fn saving<DB: TestStore>(queue: Queue<DB>, broken: Arc<AtomicBool>) -> Queue<DB> {
    queue.on_done(move |database, entry| {
        let fails = broken.load(Ordering::SeqCst) && entry.key().unwrap().as_str() == "1";
        Box::pin(async move {
            entry.outcome::<Outcome<Object>>()?.id().ok_or("the answer has no id")?;
            DB::sql(database, &format!("INSERT INTO mine VALUES ({})", entry.id())).await?;
            if fails {
                DB::sql(database, "SELECT * FROM missing").await?;
            }
            Ok(())
        })
    })
}

pub async fn a_failing_hook_holds_back_only_its_entry_and_sends_nothing_again<DB: TestStore>() {
    let (rig, broken) = (Rig::<DB>::new([]).await, Arc::new(AtomicBool::new(true)));
    rig.sql("CREATE TABLE mine (n BIGINT PRIMARY KEY)").await;
    let queue = saving(rig.fill(&rig.unplug, 5).await, broken.clone());
    while_working(
        queue.worker(),
        until(async || queue.summary().await.unwrap().done == 4 && rig.counts().0 == 5),
    )
    .await;
    assert_eq!(
        (rig.sql("SELECT count(*) FROM mine").await, queue.summary().await.unwrap().pending),
        (vec![4], 1)
    );

    rig.let_hours_pass(48).await;
    broken.store(false, Ordering::SeqCst);
    queue.worker().drain().await.unwrap();
    assert_eq!((rig.sql("SELECT count(*) FROM mine").await, rig.counts()), (vec![5], (5, 5)));
    assert_eq!(queue.summary().await.unwrap().done, 5);
}

pub async fn reviews_are_resolved_by_hand_or_by_a_check<DB: TestStore>() {
    let rig = Rig::<DB>::new(vec![Fault::status(408); 4]).await;
    rig.sql("CREATE TABLE mine (n BIGINT PRIMARY KEY)").await;
    let queue = saving(rig.fill(&rig.unplug, 4).await, Arc::default());
    queue.worker().drain().await.unwrap();
    rig.let_hours_pass(48).await;

    let check = async |entry: onceward::outbox::Entry| match entry.key().unwrap().as_str() {
        "0" => Ok::<_, std::io::Error>(Some(Resolution::Ran(json!({ "id": "found" })))),
        "1" => Ok(Some(Resolution::DidNotRun)),
        _ => Ok(None),
    };
    assert_eq!(queue.review(check).await.unwrap(), 2);
    let left = queue.list(State::Review, None, 9).await.unwrap();
    queue.resolve(&left[0], Resolution::GiveUp).await.unwrap();
    assert!(matches!(queue.resolve(&left[0], Resolution::DidNotRun).await, Err(Error::WrongState(..))));
    queue.worker().drain().await.unwrap();

    let summary = queue.summary().await.unwrap();
    assert_eq!((summary.done, summary.rejected, summary.review, rig.counts()), (2, 1, 1, (5, 1)));
    assert_eq!(rig.sql("SELECT count(*) FROM mine").await, [2]);
    let found = queue.find(write(&rig.unplug, "0")).await.unwrap().unwrap();
    assert_eq!(found.outcome::<Outcome<Object>>().unwrap().id(), Some("found"));
}

pub async fn a_rejected_entry_is_requeued_only_where_its_key_is_free<DB: TestStore>() {
    let rig = Rig::<DB>::new(vec![Fault::status(402); 2]).await;
    let (message, points) = (
        rig.deliver(&rig.omni, write(&rig.omni, "k")).await,
        rig.deliver(&rig.unplug, write(&rig.unplug, "k")).await,
    );
    assert!(matches!(rig.queue(&rig.unplug).requeue(points.id()).await, Err(Error::KeySpent(_))));

    let queue = rig.queue(&rig.omni);
    rig.let_hours_pass(48).await;
    queue.requeue(message.id()).await.unwrap();
    assert_eq!(drained(&queue, message.id()).await.state(), State::Done);
    assert!(matches!(queue.requeue(message.id()).await, Err(Error::WrongState(_, State::Done))));
    assert_eq!(rig.counts(), (3, 1));
}

pub async fn requeueing_a_review_keeps_its_doubt<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::lose_answer(), Fault::status(402)]).await;
    let (queue, entry) = (rig.queue(&rig.omni), rig.deliver(&rig.omni, write(&rig.omni, "k")).await);
    rig.let_hours_pass(48).await;
    queue.requeue(entry.id()).await.unwrap();
    assert_eq!(
        (standing(&drained(&queue, entry.id()).await), rig.counts()),
        ((State::Review, "key_expired"), (2, 1))
    );
}

pub async fn a_payment_is_requeued_with_confirmations_under_its_key<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.sandbox.require_confirmation("@a");
    let reward = |key| {
        rig.fomopay.rewards().create(&NewPayment::new("@a", 5, "USDG"), IdempotencyKey::new(key).unwrap())
    };
    let (queue, entry) = (rig.queue(&rig.fomopay), rig.deliver(&rig.fomopay, reward("k")).await);
    assert_eq!(standing(&entry), (State::Rejected, "confirmation_required"));

    assert!(matches!(queue.requeue_with(entry.id(), reward("other")).await, Err(Error::Invalid(_))));
    let confirmed = || rig.fomopay.confirm(entry.operation(), &["risk"]);
    queue.requeue_with(entry.id(), confirmed()).await.unwrap();
    assert_eq!((drained(&queue, entry.id()).await.state(), rig.counts()), (State::Done, (2, 1)));
    for repeat in [reward("k"), confirmed()] {
        assert!(!rig.enqueue(&queue, repeat).await.is_new());
    }
}

pub async fn entries_are_listed_in_pages_and_counted<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.fill(&rig.unplug, 25).await;
    rig.let_hours_pass(3).await;
    let (mut keys, mut last) = (Vec::new(), None);
    while let page @ [.., _] = &queue.list(State::Pending, last.as_ref(), 10).await.unwrap()[..] {
        keys.extend(page.iter().map(|entry| entry.key().unwrap().as_str().parse::<u32>().unwrap()));
        last = page.last().cloned();
    }
    assert_eq!(keys, (0..25).collect::<Vec<_>>());
    let summary = queue.summary().await.unwrap();
    assert!(summary.pending == 25 && summary.oldest_pending >= Some(Duration::from_hours(3)), "{summary:?}");
}

pub async fn pruning_drops_bodies_and_keeps_the_guard_until_a_purge<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::status(408)]).await;
    let queue = rig.fill(&rig.fomopay, 1200).await;
    queue.worker().drain().await.unwrap();
    rig.sandbox.set_payment_status("PENDING");
    rig.deliver(&rig.fomopay, write(&rig.fomopay, "flagged")).await;
    rig.enqueue(&queue, write(&rig.fomopay, "pending")).await;

    let day = Duration::from_hours(24);
    assert_eq!(queue.prune(day).await.unwrap(), 0);
    rig.let_hours_pass(25).await;
    assert_eq!((queue.prune(day).await.unwrap(), queue.prune(day).await.unwrap()), (1199, 0));
    assert_eq!(
        rig.sql("SELECT count(body) FROM onceward_requests; SELECT count(answer) FROM onceward_deliveries")
            .await,
        [3, 2]
    );

    let again = rig.enqueue(&queue, write(&rig.fomopay, "1100")).await;
    assert!(!again.is_new() && matches!(queue.outcome(&again).await, Err(Error::Pruned(_))));
    let changed = rig.fomopay.post("/payments", &json!({})).key(IdempotencyKey::new("1100").unwrap());
    assert!(matches!(rig.try_enqueue(&queue, changed).await, Err(Error::Conflict { .. })));

    assert_eq!(queue.purge(day).await.unwrap(), 1199);
    assert!(rig.enqueue(&queue, write(&rig.fomopay, "1100")).await.is_new());
}
