//! Nothing holds up what it has no bearing on, and what passes is waited out.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use onceward::outbox::{Error, Filter, HOOK_FAILED, PauseReason, State};
use onceward::sandbox::Fault;
use onceward::{Method, unplug};
use tokio::sync::Semaphore;

use crate::support::{Rig, TestStore, drained, standing, until, until_summary, while_working, write};

pub async fn entries_that_always_fail_do_not_hold_up_a_good_one<DB: TestStore>() {
    for (status, count) in [(500, 33), (500, 1500), (503, 300), (403, 300), (402, 300)] {
        let rig = Rig::<DB>::new([]).await;
        rig.fail_bad_writes(Fault::status(status));
        let queue = rig.queue(&rig.omni);
        rig.enqueue_all(&queue, (0..count).map(|number| write(&rig.omni, &format!("bad-{number}")))).await;
        rig.enqueue(&queue, write(&rig.omni, "good")).await;
        while_working(queue.worker(), until(async || !rig.sandbox.ledger().is_empty())).await;
        let before = rig.sandbox.requests().iter().position(|request| request.key.as_deref() == Some("good"));
        assert!(before < Some(2 * count + 200), "{status}: {before:?} requests went first");
    }
}

pub async fn an_entry_that_fails_alone_is_listed_as_stuck_and_backs_off<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.fail_bad_writes(Fault::problem(500, "bug"));
    let queue = rig.queue(&rig.omni);
    let bad = rig.enqueue(&queue, write(&rig.omni, "bad")).await.id();
    let mut good = (0..).map(|number| write(&rig.omni, &number.to_string()));
    let wait =
        async || queue.entry(bad).await.unwrap().due_at()?.duration_since(std::time::SystemTime::now()).ok();
    while_working(queue.worker(), async {
        // The client's own backoff ends at 4 ms.
        while wait().await < Some(Duration::from_millis(200)) {
            queue.outcome(&rig.enqueue(&queue, good.next().unwrap()).await).await.unwrap();
        }
    })
    .await;
    let status = rig.outbox.status().await.unwrap().remove(0);
    assert_eq!(
        (status.summary.stuck, status.summary.paused, status.troubles[0].code.as_deref()),
        (1, None, Some("bug"))
    );
    assert!(queue.list(Filter::Stuck, None, 9).await.unwrap()[0].is_stuck());
    assert_eq!(rig.outbox.history(bad).await.unwrap().len(), 1, "the same failure is recorded once");
}

pub async fn what_passes_is_waited_out_visibly_with_few_requests<DB: TestStore>() {
    let cases = [
        (Fault::status(402), PauseReason::NoFunds),
        (Fault::raw(404, "no route"), PauseReason::Gateway),
        (Fault::status(503), PauseReason::Outage),
    ];
    for (fault, reason) in cases {
        let rig = Rig::<DB>::new([]).await;
        rig.sandbox.fault_with(move |_| Some(fault.clone()));
        let queue = rig.fill(&rig.omni, 400).await;
        while_working(queue.worker().concurrency(8), async {
            let summary =
                until_summary(&queue, |summary| summary.paused > Some(Duration::from_millis(300))).await;
            assert_eq!((summary.pause_reason, summary.pending), (Some(reason), 400));
            assert!(rig.counts().0 < 200, "{reason:?}: {:?}", rig.counts());
            rig.sandbox.fault_with(|_| None);
            until_summary(&queue, |summary| summary.done == 400 && summary.paused.is_none()).await;
        })
        .await;
        assert_eq!(rig.counts().1, 400);
    }
}

pub async fn a_timeout_that_the_provider_reports_is_retried<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::status(408), Fault::status(409).header("retry-after", "0")]).await;
    assert_eq!(
        (rig.deliver(&rig.omni, write(&rig.omni, "k")).await.state(), rig.counts()),
        (State::Done, (3, 1))
    );
}

pub async fn a_damaged_row_is_parked_and_the_rest_go<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.fill(&rig.unplug, 8).await;
    let damage =
        ["key = 'two words\n'", "key = 'another'", "method = 'no such'", "path = '/../x'", "body = NULL"];
    for (change, id) in damage.iter().zip(1..) {
        rig.sql(&format!("UPDATE onceward_writes SET {change} WHERE id = {id}")).await;
    }
    assert_eq!(queue.list(State::Pending, None, 9).await.unwrap().len(), 8);
    assert_eq!(queue.cancel(1.into()).await.unwrap(), State::Rejected);
    queue.worker().drain().await.unwrap();
    let parked = queue.list(State::Review, None, 9).await.unwrap();
    assert_eq!((parked.len(), rig.counts()), (4, (3, 3)));
    assert!(
        parked.iter().all(|entry| matches!(entry.outcome::<onceward::Outcome>(), Err(Error::Damaged(..))))
    );

    rig.sql("UPDATE onceward_writes SET method = 'POST' WHERE id = 3").await;
    queue.requeue(3.into()).await.unwrap();
    assert_eq!(drained(&queue, 3.into()).await.state(), State::Done);
}

pub async fn a_hook_that_panics_flags_its_entry_and_the_rest_go_on<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.fill(&rig.unplug, 50).await;
    let worker = queue.worker().on_end(async |_, entry| {
        assert_ne!(entry.key().unwrap().as_str(), "7", "on purpose");
        Ok(())
    });
    while_working(worker, async {
        until_summary(&queue, |summary| (summary.done, summary.flagged) == (49, 1)).await;
    })
    .await;
    let owed = queue.list(Filter::Flagged, None, 9).await.unwrap().remove(0);
    assert_eq!(
        (owed.flag(), owed.awaits_hook(), rig.counts()),
        (Some(HOOK_FAILED), Some(State::Done), (50, 50))
    );
    assert!(owed.note().unwrap().contains("on purpose"));
}

pub async fn a_hook_that_waits_holds_up_only_its_entry<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let (queue, gate) = (rig.fill(&rig.unplug, 1).await, Arc::new(Semaphore::new(0)));
    let waiting = gate.clone();
    let worker = queue.worker().lease(Duration::from_hours(1)).on_end(async move |_, entry| {
        if entry.key().unwrap().as_str() == "0" {
            drop(waiting.acquire().await?);
        }
        Ok(())
    });
    while_working(worker, async {
        until(async || rig.counts().1 == 1).await;
        rig.fill(&rig.unplug, 200).await;
        until_summary(&queue, |summary| summary.done == 199).await;
        gate.add_permits(1);
        until_summary(&queue, |summary| summary.done == 200).await;
    })
    .await;
}

pub async fn a_hook_that_always_fails_backs_off<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let (queue, calls) = (rig.fill(&rig.unplug, 1).await, Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let worker =
        queue.worker().on_end(async move |_, _| Err(format!("call {}", counter.fetch_add(1, SeqCst)).into()));
    let mut worker = worker.stepped().unwrap();
    let mut waits = Vec::new();
    for _ in 0..12 {
        while worker.commit().await.unwrap() | worker.send().await | worker.run_hooks().await {}
        waits.push(rig.sql("SELECT due_at FROM onceward_entries").await[0]);
        rig.let_hours_pass(1).await;
    }
    assert!(waits[11] - waits[0] > 290_000 && rig.counts() == (1, 1), "{waits:?}");
}

pub async fn a_worker_without_the_hook_leaves_the_end_to_one_that_has_it<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.sql("CREATE TABLE mine (n BIGINT)").await;
    let queue = rig.queue(&rig.unplug);
    let hooked = || {
        queue.worker().on_end(async |database, _| {
            Ok(DB::sql(database, "INSERT INTO mine VALUES (1)").await.map(drop)?)
        })
    };
    hooked().drain().await.unwrap();

    let entry = rig.deliver(&rig.unplug, write(&rig.unplug, "k")).await;
    assert_eq!((entry.state(), entry.awaits_hook()), (State::Pending, Some(State::Done)));
    assert!(queue.summary().await.unwrap().hook_owed.is_some());
    hooked().drain().await.unwrap();
    assert_eq!((rig.sql("SELECT count(*) FROM mine").await, rig.counts()), (vec![1], (1, 1)));

    rig.outbox.require_hook(Some(queue.name()), onceward::outbox::Hooked::Never).await.unwrap();
    assert_eq!(rig.deliver(&rig.unplug, write(&rig.unplug, "later")).await.state(), State::Done);
}

pub async fn claims_are_bounded_in_bytes<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.queue(&rig.unplug);
    rig.enqueue_all(
        &queue,
        (0..12).map(|_| rig.unplug.request_bytes(Method::POST, "/a", vec![b' '; 8 << 20])),
    )
    .await;
    queue.worker().stepped().unwrap().commit().await.unwrap();
    assert_eq!(rig.sql("SELECT count(worker) FROM onceward_entries").await, [8]);
}

pub async fn why_no_connection_was_made_is_stored<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let unknown =
        async |_| Err(onceward::TransportError::not_sent("invalid peer certificate: UnknownIssuer"));
    let client =
        rig.sandbox.client(unplug::Client::builder().transport(unknown), onceward::sandbox::Provider::Unplug);
    let queue = rig.fill(&client, 1).await;
    let mut worker = queue.worker().stepped().unwrap();
    assert!(worker.commit().await.unwrap() && worker.send().await && worker.commit().await.unwrap());

    let entry = rig.outbox.entry(1.into()).await.unwrap();
    assert_eq!((standing(&entry), entry.result()), ((State::Pending, "exhausted"), Some("connect")));
    assert!(entry.error().unwrap().to_string().contains("UnknownIssuer"), "{}", entry.error().unwrap());
    assert_eq!(
        entry.error().unwrap().next_step(),
        onceward::NextStep::Reconcile,
        "only the outbox may send it"
    );
}

pub async fn slow_hooks_do_not_hold_up_a_quick_one<DB: TestStore>() {
    let (rig, slow) = (Rig::<DB>::new([]).await, Arc::new(AtomicUsize::new(0)));
    let (queue, count) = (rig.fill(&rig.omni, 40).await, slow.clone());
    let worker = queue.worker().on_end(async move |_, entry| {
        if entry.key().unwrap().as_str() != "good" {
            count.fetch_add(1, SeqCst);
            std::future::pending::<()>().await;
        }
        Ok(())
    });
    let worker = tokio::spawn(worker.run());
    until(async || slow.load(SeqCst) > 6).await;
    let ticket = rig.enqueue(&queue, write(&rig.omni, "good")).await;
    let before = slow.load(SeqCst);
    queue.settled(ticket.id()).await.unwrap();
    worker.abort();
    assert!(slow.load(SeqCst) - before < 25, "it waited for all the slow ones");
}
