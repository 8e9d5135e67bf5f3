//! Hooks, reviews, requeueing, listing and pruning.

use std::time::Duration;

use onceward::fomopay::NewPayment;
use onceward::outbox::{Entry, Error, Filter, HOOK_FAILED, Queue, Resolution, State, Worker};
use onceward::sandbox::Fault;
use onceward::{IdempotencyKey, Object, Outcome};
use serde_json::json;

use crate::support::{
    Rig, TestStore, doubt_then_wait, drained, refusal, standing, until, while_working, write,
};

const TABLE: &str =
    "CREATE TABLE mine (n BIGINT PRIMARY KEY, other BIGINT REFERENCES mine DEFERRABLE INITIALLY DEFERRED)";

/// Saves each done entry's number in `mine`, and then runs `sql` for the key "1".
fn saving<DB: TestStore>(queue: &Queue<DB>, sql: &'static str) -> Worker<DB> {
    queue.worker().on_done(move |database, entry| {
        Box::pin(async move {
            entry.outcome::<Outcome<Object>>()?.id().ok_or("the answer has no id")?;
            DB::sql(database, &format!("INSERT INTO mine VALUES ({}, NULL)", entry.id())).await?;
            if entry.key().unwrap().as_str() == "1" && !sql.is_empty() {
                DB::sql(database, sql).await?;
            }
            Ok(())
        })
    })
}

pub async fn a_failing_hook_holds_back_only_its_entry_and_sends_nothing_again<DB: TestStore>() {
    // The second fails only at the commit.
    for (sql, cause) in
        [("SELECT * FROM missing", "missing"), ("INSERT INTO mine VALUES (-1, -2)", "foreign key")]
    {
        let rig = Rig::<DB>::new([]).await;
        rig.sql(TABLE).await;
        let queue = rig.fill(&rig.unplug, 5).await;
        let settled =
            async || queue.summary().await.is_ok_and(|summary| (summary.done, summary.flagged) == (4, 1));
        while_working(saving(&queue, sql), until(settled)).await;
        let owed = queue.list(Filter::Flagged, None, 9).await.unwrap().remove(0);
        assert_eq!(
            (owed.state(), owed.flag(), rig.sql("SELECT count(*) FROM mine").await),
            (State::Pending, Some(HOOK_FAILED), vec![4])
        );
        assert!(owed.note().unwrap().to_lowercase().contains(cause), "{:?}", owed.note());

        rig.let_hours_pass(48).await;
        saving(&queue, "").drain().await.unwrap();
        let summary = queue.summary().await.unwrap();
        assert_eq!(
            (rig.sql("SELECT count(*) FROM mine").await, summary.done, summary.flagged, rig.counts()),
            (vec![5], 5, 0, (5, 5))
        );
    }
}

pub async fn reviews_are_resolved_by_hand_or_by_a_check<DB: TestStore>() {
    let rig = Rig::<DB>::new(vec![Fault::status(302); 4]).await;
    rig.sql(TABLE).await;
    let queue = rig.fill(&rig.unplug, 4).await;
    queue.worker().concurrency(1).drain().await.unwrap();
    rig.let_hours_pass(48).await;

    let (checker, client) = (queue.clone(), rig.unplug.clone());
    let checks = tokio::spawn(async move {
        let check = async move |entry: Entry| match entry.key().unwrap().as_str() {
            "0" => Err("the provider is down".into()),
            "1" => Ok(Some(Resolution::Resend)),
            "2" => Ok(Some(Resolution::Ran(client.get("/activity/found").await?.into_value()))),
            _ => Ok(None),
        };
        checker.review(check).await
    });
    assert!(matches!(checks.await.unwrap(), Err(Error::Callback(_))));
    let left = queue.list(State::Review, None, 9).await.unwrap();
    queue.resolve(&left[0], Resolution::Reject).await.unwrap();
    assert!(matches!(queue.resolve(&left[0], Resolution::Resend).await, Err(Error::WrongState(..))));
    saving(&queue, "").drain().await.unwrap();

    let summary = queue.summary().await.unwrap();
    assert_eq!((summary.done, summary.rejected, summary.review, rig.counts()), (2, 1, 1, (6, 1)));
    assert_eq!(rig.sql("SELECT count(*) FROM mine").await, [2]);
    let found = queue.find(write(&rig.unplug, "2")).await.unwrap().unwrap();
    assert_eq!(found.outcome::<Outcome<Object>>().unwrap().id(), Some("found"));
    assert_eq!(queue.review(async |_| Ok(Some(Resolution::Reject))).await.unwrap(), 1);
}

pub async fn a_cancelled_entry_is_rejected_unless_it_may_have_run<DB: TestStore>() {
    let rig = Rig::<DB>::new([doubt_then_wait()]).await;
    let queue = rig.queue(&rig.unplug);
    let doubted = rig.enqueue(&queue, write(&rig.unplug, "doubted")).await;
    rig.work_until_requests(&queue, 1).await;
    let unsent = rig.enqueue(&queue, write(&rig.unplug, "unsent")).await;
    for (ticket, state) in [(doubted, State::Review), (unsent, State::Rejected)] {
        assert_eq!(queue.cancel(ticket.id()).await.unwrap(), state);
        assert!(matches!(queue.outcome(&ticket).await, Err(Error::Cancelled(_))));
        assert!(matches!(queue.cancel(ticket.id()).await, Err(Error::WrongState(..))));
    }
    assert_eq!(queue.review(async |_| Ok(Some(Resolution::Resend))).await.unwrap(), 1);

    // As a killed worker leaves it, once its lease has ended.
    let orphan = rig.enqueue(&queue, write(&rig.unplug, "orphan")).await;
    rig.sql(
        "UPDATE onceward_entries SET worker = 1, claimed_at = due_at, due_at = NULL WHERE state = 'pending'",
    )
    .await;
    assert_eq!(queue.cancel(orphan.id()).await.unwrap(), State::Review);
    queue.worker().drain().await.unwrap();
    assert_eq!(rig.counts(), (1, 1));
}

pub async fn only_new_doubt_reopens_what_a_review_has_settled<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::status(302), Fault::lose_answer()]).await;
    let since = std::time::SystemTime::now() - Duration::from_hours(1);
    let stored = || write(&rig.unplug, "k").key(IdempotencyKey::stored("k", since).unwrap());
    let (queue, entry) = (rig.queue(&rig.unplug), rig.deliver(&rig.unplug, stored()).await);
    queue.resolve(&entry, Resolution::Reject).await.unwrap();
    assert_eq!(rig.deliver(&rig.unplug, stored()).await.state(), State::Rejected);

    let outside = stored().retry(crate::support::brisk().attempts(1)).await.unwrap_err();
    assert_eq!(rig.deliver(&rig.unplug, outside.operation().unwrap()).await.state(), State::Review);
}

pub async fn a_rejected_entry_gets_a_new_body_only_where_its_key_is_free<DB: TestStore>() {
    let rig = Rig::<DB>::new(vec![refusal(); 2]).await;
    let (message, points) = (
        rig.deliver(&rig.omni, write(&rig.omni, "k")).await,
        rig.deliver(&rig.unplug, write(&rig.unplug, "k")).await,
    );
    let corrected = async |id, key| rig.queue(&rig.unplug).requeue_with(id, write(&rig.unplug, key)).await;
    assert!(matches!(corrected(points.id(), "k").await, Err(Error::KeySpent(_))));

    let queue = rig.queue(&rig.omni);
    rig.let_hours_pass(48).await;
    queue.requeue(message.id()).await.unwrap();
    assert_eq!(drained(&queue, message.id()).await.state(), State::Done);
    assert!(matches!(queue.requeue(message.id()).await, Err(Error::WrongState(_, State::Done))));
    assert_eq!(rig.counts(), (3, 1));

    // A new key is never advised for a write that may have run.
    rig.sandbox.script([Fault::status(302)]);
    let doubted = rig.deliver(&rig.unplug, write(&rig.unplug, "doubted")).await;
    assert!(matches!(corrected(doubted.id(), "doubted").await, Err(Error::NeedsReview(_))));
}

pub async fn requeueing_a_review_keeps_its_doubt<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::status(302).after_running()]).await;
    let (queue, entry) = (rig.queue(&rig.omni), rig.deliver(&rig.omni, write(&rig.omni, "k")).await);
    rig.let_hours_pass(48).await;
    queue.requeue(entry.id()).await.unwrap();
    assert_eq!(
        (standing(&drained(&queue, entry.id()).await), rig.counts()),
        ((State::Review, "key_expired"), (1, 1))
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

pub async fn pruning_drops_bodies_and_keeps_the_guard_until_told_to_forget<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::status(302)]).await;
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
        rig.sql("SELECT count(body) FROM onceward_writes; SELECT count(answer) FROM onceward_entries").await,
        [3, 2]
    );

    let again = rig.enqueue(&queue, write(&rig.fomopay, "1100")).await;
    assert!(!again.is_new() && matches!(queue.outcome(&again).await, Err(Error::Pruned(_))));
    let changed = rig.fomopay.post("/payments", &json!({})).key(IdempotencyKey::new("1100").unwrap());
    assert!(matches!(rig.try_enqueue(&queue, changed).await, Err(Error::Conflict { .. })));

    assert_eq!(queue.forget(day).await.unwrap(), 1199);
    assert!(rig.enqueue(&queue, write(&rig.fomopay, "1100")).await.is_new());
}

/// The compiler can fail to prove this only where a future is spawned, so every method is spawned once.
pub async fn every_future_can_be_spawned<DB: TestStore>() {
    let rig = Rig::<DB>::new([refusal(), refusal()]).await;
    let (url, omni) = (rig.url.clone(), rig.omni.clone());
    let story = tokio::spawn(async move {
        let outbox = onceward::outbox::Outbox::<DB>::connect(&url).await?;
        let (queue, mut transaction) = (outbox.queue("main", &omni)?, outbox.begin().await?);
        let ticket = queue.enqueue(&mut transaction, write(&omni, "a")).await?;
        let others = queue.enqueue_all(&mut transaction, vec![write(&omni, "b")]).await?;
        transaction.commit().await?;
        queue.cancel(others[0].id()).await?;
        queue.worker().drain().await?;
        queue.requeue(ticket.id()).await?;
        queue.worker().drain().await?;
        queue.requeue_with(ticket.id(), write(&omni, "a")).await?;
        assert_eq!(outbox.pending_queues().await?.len(), 1);
        queue.worker().drain().await?;
        queue.outcome(&ticket).await?;
        queue.find(write(&omni, "a")).await?;
        queue.dismiss_flag(others[0].id()).await?;
        Ok::<_, Error>((
            queue.prune(Duration::ZERO).await?,
            queue.forget(Duration::ZERO).await?,
            queue.summary().await?.done,
        ))
    });
    assert_eq!(story.await.unwrap().unwrap(), (2, 2, 0));
}
