//! Secrets that are refused or replaced.

use std::time::SystemTime;

use onceward::Credential;
use onceward::outbox::{Error, State};
use onceward::sandbox::{Fault, Sandbox};
use onceward::unplug::NewOrder;

use crate::support::{MS, Rig, TestStore, doubt_then_wait, drained, standing, until, while_working, write};

pub async fn a_revoked_secret_pauses_delivery_until_it_is_replaced<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.fill(&rig.unplug, 50).await;
    rig.sandbox.revoke(Sandbox::SECRET);
    assert!(matches!(queue.worker().concurrency(4).drain().await, Err(Error::Paused)));
    let summary = queue.summary().await.unwrap();
    assert!(summary.paused.is_some() && summary.pending == 50 && rig.counts().0 <= 16, "{summary:?}");

    let waiting = queue.list(State::Pending, None, 1).await.unwrap().remove(0);
    assert!(matches!(queue.settled(waiting.id()).await, Err(Error::Paused)));

    let before = rig.counts().0;
    while_working(queue.worker(), async {
        until(async || rig.counts().0 > before).await;
        rig.unplug.rotate_secret("fresh").unwrap();
        until(async || queue.summary().await.unwrap().done == 50).await;
    })
    .await;
    assert_eq!((queue.summary().await.unwrap().paused, rig.counts().1), (None, 50));
}

pub async fn a_secret_that_can_refresh_does_not_pause<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let token = Credential::new("stale").refresh_with(|| async { Ok::<_, std::io::Error>("fresh") });
    rig.sandbox.revoke("stale");
    rig.fill(&rig.unplug.as_member("m_1", token).unwrap(), 20).await.worker().drain().await.unwrap();
    assert_eq!(rig.counts().1, 20);
}

pub async fn a_403_on_everything_pauses_but_on_one_write_rejects_it<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.fill(&rig.unplug, 20).await;
    // One slow success from before the secret was refused proves nothing.
    rig.sandbox.script([Fault::delay_answer(300 * MS)]);
    rig.sandbox.fault_with(|_| Some(Fault::status(403)));
    assert!(matches!(queue.worker().drain().await, Err(Error::Paused)));
    assert_eq!(queue.summary().await.unwrap().pending, 19);

    rig.sandbox.fault_with(|_| None);
    queue.worker().drain().await.unwrap();
    rig.sandbox.fault_with(|request| (request.key.as_deref() == Some("bad")).then(|| Fault::status(403)));
    let bad = rig.enqueue(&queue, write(&rig.unplug, "bad")).await;
    rig.enqueue(&queue, write(&rig.unplug, "good")).await;
    queue.worker().concurrency(1).drain().await.unwrap();
    assert_eq!(standing(&queue.entry(bad.id()).await.unwrap()), (State::Rejected, "rejected"));
    assert_eq!(rig.counts().1, 21);
}

pub async fn a_write_in_doubt_under_an_old_unplug_secret_goes_to_review<DB: TestStore>() {
    let rig = Rig::<DB>::new(vec![doubt_then_wait(); 2]).await;
    let queue = rig.queue(&rig.unplug);
    let doubted = rig.enqueue(&queue, write(&rig.unplug, "doubted")).await;
    rig.enqueue(&queue, rig.unplug.orders().create(&NewOrder::new("A").placed_at(SystemTime::now()))).await;
    rig.work_until_requests(&queue, 2).await;
    rig.enqueue(&queue, write(&rig.unplug, "unsent")).await;
    rig.let_hours_pass(2).await;

    rig.unplug.rotate_secret("next").unwrap();
    assert_eq!(standing(&drained(&queue, doubted.id()).await), (State::Review, "wrong_scope"));
    assert_eq!((queue.summary().await.unwrap().done, rig.counts()), (2, (4, 3)));

    let refused = write(&rig.unplug, "perhaps sent").await.unwrap_err();
    assert_eq!(rig.deliver(&rig.unplug, refused.operation().unwrap()).await.state(), State::Review);

    // With the old secret back, the key protects it again.
    rig.unplug.rotate_secret(Sandbox::SECRET).unwrap();
    queue.requeue(doubted.id()).await.unwrap();
    assert_eq!((drained(&queue, doubted.id()).await.state(), rig.counts()), (State::Done, (5, 3)));
}

pub async fn no_row_holds_the_secret<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::problem(400, format!("bad key {}", Sandbox::SECRET))]).await;
    let entry = rig.deliver(&rig.unplug, write(&rig.unplug, "k")).await;
    assert_eq!(entry.error().unwrap().problem().unwrap().code(), Some("bad key *****************"));
    let stored = format!(
        "{:?} {:?}",
        rig.outbox.history(entry.id()).await.unwrap(),
        rig.outbox.status().await.unwrap()
    );
    let answer = String::from_utf8_lossy(entry.last_answer().unwrap().1);
    assert!(stored.contains("bad key") && !(stored + &answer).contains(Sandbox::SECRET));
}

pub async fn a_403_on_writes_that_come_one_at_a_time_pauses_too<DB: TestStore>() {
    for (fault, rejected) in [(Fault::status(403), 1), (Fault::raw(403, "<p>Forbidden</p>"), 0)] {
        let rig = Rig::<DB>::new([]).await;
        let queue = rig.queue(&rig.omni);
        queue.send(write(&rig.omni, "good")).await.unwrap();
        rig.fail_bad_writes(fault);
        for number in 0..6 {
            queue.send_within(write(&rig.omni, &format!("bad-{number}")), 300 * MS).await.unwrap_err();
        }
        let summary = queue.summary().await.unwrap();
        assert!(summary.rejected <= rejected && summary.paused.is_some(), "{summary:?}");
    }
}

pub async fn one_403_does_not_pause_a_queue_of_healthy_sends<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.fail_bad_writes(Fault::status(403));
    let queue = rig.queue(&rig.omni);
    queue.send(write(&rig.omni, "first")).await.unwrap();
    assert!(matches!(queue.send(write(&rig.omni, "bad")).await, Err(Error::Rejected(_))));
    queue.send(write(&rig.omni, "next")).await.unwrap();
}
