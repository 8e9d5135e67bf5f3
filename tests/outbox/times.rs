//! Entries that are held until a time, or dropped at one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use onceward::Effect;
use onceward::outbox::{Error, Filter, NewEntry, Options, Outbox, Resolution, State};

use crate::support::{Rig, TestStore, doubt_then_wait, drained, grouped, write};

fn in_hours(hours: u64) -> SystemTime {
    SystemTime::now() + Duration::from_hours(hours)
}

pub async fn a_scheduled_entry_holds_its_group_until_its_time<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.queue(&rig.omni);
    let later = grouped(&rig.omni, "g", "later").not_before(in_hours(5));
    let tickets = rig
        .enqueue_all(&queue, [later, grouped(&rig.omni, "g", "behind"), grouped(&rig.omni, "h", "now")])
        .await;
    let mut worker = queue.worker().lease(Duration::from_hours(24)).stepped().unwrap();
    for (hours, ran) in [(0, 1), (4, 1), (2, 3)] {
        rig.let_hours_pass(hours).await;
        while worker.commit().await.unwrap() | worker.send().await {}
        assert_eq!(rig.ran(), ["now", "later", "behind"][..ran]);
    }
    assert!(queue.entry(tickets[0].id()).await.unwrap().not_before().is_some());
}

pub async fn an_expired_entry_says_whether_it_may_have_run<DB: TestStore>() {
    let rig = Rig::<DB>::new([doubt_then_wait()]).await;
    let queue = rig.queue(&rig.omni);
    let code = |key| grouped(&rig.omni, key, key).expires_at(in_hours(1));
    let doubted = rig.enqueue(&queue, code("doubted")).await;
    rig.work_until_requests(&queue, 1).await;
    let unsent = rig.enqueue(&queue, code("unsent")).await;
    let blocked = rig.enqueue(&queue, code("blocked").group("doubted")).await;
    rig.let_hours_pass(2).await;
    queue.worker().drain().await.unwrap();

    for (ticket, effect) in
        [(&doubted, Effect::Unknown), (&unsent, Effect::NotApplied), (&blocked, Effect::NotApplied)]
    {
        assert!(matches!(queue.outcome(ticket).await, Err(Error::Expired(_, said)) if said == effect));
    }
    assert_eq!(queue.list(Filter::Expired, None, 9).await.unwrap().len(), 3);
    queue.review(async |_| Ok(Some(Resolution::Resend))).await.unwrap();
    assert_eq!((drained(&queue, doubted.id()).await.state(), rig.counts()), (State::Rejected, (1, 1)));
}

pub async fn a_pending_entry_can_be_rescheduled<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.queue(&rig.omni);
    let id = rig.enqueue(&queue, NewEntry::new(write(&rig.omni, "k")).not_before(in_hours(9))).await.id();
    let backwards = queue.reschedule(id, Some(in_hours(2).into()), Some(in_hours(1).into())).await;
    assert!(matches!(backwards, Err(Error::Invalid(_))));

    queue.reschedule(id, None, Some(in_hours(1).into())).await.unwrap();
    assert_eq!(drained(&queue, id).await.state(), State::Done);
    assert!(matches!(queue.reschedule(id, None, None).await, Err(Error::WrongState(_, State::Done))));
}

pub async fn an_entry_that_expires_while_it_is_claimed_is_not_sent<DB: TestStore>() {
    let (rig, start, passed) = (Rig::<DB>::new([]).await, in_hours(1), Arc::new(AtomicU64::new(0)));
    let seconds = passed.clone();
    let options = Options::new().clock(move || start + Duration::from_secs(seconds.load(SeqCst)));
    let queue =
        Outbox::<DB>::connect_with(&rig.url, &options).await.unwrap().queue("main", &rig.omni).unwrap();
    let ticket = rig
        .enqueue(&queue, NewEntry::new(write(&rig.omni, "k")).expires_at(start + Duration::from_secs(1)))
        .await;
    let mut worker = queue.worker().stepped().unwrap();
    worker.commit().await.unwrap();
    passed.store(2, SeqCst);
    assert!(worker.send().await && worker.commit().await.unwrap());
    assert!(matches!(queue.outcome(&ticket).await, Err(Error::Expired(_, Effect::NotApplied))));
    assert_eq!(rig.counts(), (0, 0));
}
