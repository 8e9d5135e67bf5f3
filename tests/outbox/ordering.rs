//! Writes to one resource, or in one group, run in order.

use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use onceward::outbox::{Action, Filter, NewEntry, Resolution, Search, State};
use onceward::sandbox::Fault;
use onceward::{IdempotencyKey, Method};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::{Rig, TestStore, grouped, refusal, write};

pub async fn each_pause_runs_before_its_resume_across_workers_and_faults<DB: TestStore>() {
    let (rig, mut dice) = (Rig::<DB>::new([]).await, SmallRng::seed_from_u64(1));
    rig.sandbox.fault_with(move |_| dice.random_bool(0.1).then(|| Fault::status(503)));
    let queue = rig.queue(&rig.omni);
    let calls = |action| (0..200).map(move |number| format!("/campaigns/c_{number}/{action}"));
    // Some pairs commit together, and some apart.
    let first = calls("pause").chain(calls("resume").take(100)).collect::<Vec<_>>();
    for paths in [first, calls("resume").skip(100).collect()] {
        rig.enqueue_all(&queue, paths.iter().map(|path| rig.omni.post(path, &json!({})))).await;
    }
    try_join_all((0..3).map(|_| queue.worker().concurrency(16).drain())).await.unwrap();

    let ran: Vec<_> = rig.sandbox.ledger().into_iter().map(|write| write.path).collect();
    let place = |path| ran.iter().position(|found| *found == path).unwrap();
    assert_eq!(ran.len(), 400);
    assert!(calls("pause").zip(calls("resume")).all(|(pause, resume)| place(pause) < place(resume)));
}

pub async fn a_patch_that_is_retried_is_not_overtaken<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::status(502).after_running()]).await;
    let queue = rig.queue(&rig.omni);
    let patch =
        |subscribed| rig.omni.request(Method::PATCH, "/contacts/ct_1", &json!({ "subscribed": subscribed }));
    rig.enqueue_all(&queue, [patch(true), patch(false)]).await;
    queue.worker().drain().await.unwrap();
    let sent: Vec<_> =
        rig.sandbox.requests().iter().map(|request| request.json()["subscribed"].clone()).collect();
    assert_eq!(sent, [true, true, false]);
}

pub async fn a_group_waits_for_a_review_but_not_for_a_rejection<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.sandbox.fault_with(|request| match request.key.as_deref()? {
        "doubted" => Some(Fault::status(302)),
        "refused" => Some(refusal()),
        _ => None,
    });
    let queue = rig.queue(&rig.omni);
    let writes = [("a", "doubted"), ("a", "a2"), ("a", "a3"), ("b", "refused"), ("b", "b2")];
    let tickets = rig.enqueue_all(&queue, writes.map(|(group, key)| grouped(&rig.omni, group, key))).await;
    rig.enqueue(&queue, grouped(&rig.omni, "a", "a4").urgent()).await;
    queue.worker().drain().await.unwrap();
    assert_eq!((rig.ran(), queue.summary().await.unwrap().blocked), (vec!["b2".into()], 3));

    let blocked = queue.list(Search::from(Filter::Blocked).group("a"), None, 9).await.unwrap();
    let waits: Vec<_> = blocked.iter().map(|entry| (entry.state(), entry.waits_for())).collect();
    assert_eq!(waits, [(State::Pending, Some(tickets[0].id())); 3]);

    queue.cancel(tickets[1].id()).await.unwrap();
    assert_eq!(queue.review(async |_| Ok(Some(Resolution::Reject))).await.unwrap(), 1);
    queue.worker().drain().await.unwrap();
    assert_eq!(rig.ran(), ["b2", "a3", "a4"]);
}

pub async fn a_caller_can_name_a_group_or_none_and_queues_share_none<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.fail_bad_writes(Fault::status(302));
    let (queue, other) = (rig.queue(&rig.omni), rig.outbox.queue("other", &rig.omni).unwrap());
    let pause = |key| {
        NewEntry::new(
            rig.omni.post("/campaigns/c_1/pause", &json!({})).key(IdempotencyKey::new(key).unwrap()),
        )
    };
    let writes = [pause("bad"), pause("behind"), pause("free").unordered(), pause("named").group("mine")];
    let tickets = rig.enqueue_all(&queue, writes).await;
    rig.enqueue(&other, pause("elsewhere")).await;
    for queue in [&queue, &other] {
        queue.worker().concurrency(1).drain().await.unwrap();
    }
    assert_eq!(rig.ran(), ["free", "named", "elsewhere"]);
    assert!(queue.entry(tickets[1].id()).await.unwrap().group().unwrap().contains("campaigns/c_1"));
}

pub async fn an_urgent_entry_passes_a_backlog<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.fill(&rig.omni, 300).await;
    rig.enqueue(&queue, NewEntry::new(write(&rig.omni, "code")).urgent()).await;
    queue.worker().concurrency(1).drain().await.unwrap();
    assert_eq!((&*rig.ran()[0], rig.counts()), ("code", (301, 301)));
}

pub async fn two_transactions_that_each_end_two_of_a_group_wake_the_rest<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let (queue, tomorrow) = (rig.queue(&rig.omni), SystemTime::now() + Duration::from_hours(24));
    for group in (0..20).map(|n| format!("g{n}")) {
        let entry = |key: &str| grouped(&rig.omni, &group, &format!("{group}-{key}"));
        let mut ids = Vec::new();
        for key in ["a", "b", "c"] {
            ids.push(rig.enqueue(&queue, entry(key).not_before(tomorrow)).await.id());
        }
        ids.push(rig.enqueue_all(&queue, [entry("d").not_before(tomorrow), entry("e")]).await[0].id());
        let four = queue.list(Search::new().ids(ids), None, 9).await.unwrap();
        let cancel = |two| rig.outbox.apply(two, &Action::Cancel, None);
        tokio::try_join!(cancel(&four[..2]), cancel(&four[2..])).unwrap();
    }
    queue.worker().drain().await.unwrap();
    assert_eq!(rig.ran().len(), 20);
}
