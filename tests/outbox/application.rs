//! References, tags, hooks, waiting and the durable send.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use onceward::outbox::{Error, NewEntry, Options, Outbox, Search, State};
use onceward::sandbox::Fault;
use onceward::unplug::{NewOrder, OrderOutcome};
use onceward::{IdempotencyKey, Method};

use crate::support::{
    MS, Rig, TestStore, doubt_then_wait, drained, grouped, refusal, until, until_summary, while_working,
    write,
};

pub async fn an_entry_is_found_by_its_reference_tags_and_key<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.fill(&rig.omni, 5).await;
    let odd = "it's \"odd\", 100% é \\";
    let entry = NewEntry::new(write(&rig.omni, "k")).reference(odd).tag("payroll").tag(odd);
    let id = rig.enqueue(&queue, entry).await.id();
    let any = Search::new;
    for search in [any().reference(odd), any().tag("payroll"), any().tag(odd).account("main"), any().key("k")]
    {
        let found = rig.outbox.list(search, None, 9).await.unwrap();
        assert_eq!(
            (found.len(), found[0].id(), found[0].reference(), found[0].tags().len()),
            (1, id, Some(odd), 2)
        );
    }
    assert_eq!(rig.outbox.count(any().tag("pay")).await.unwrap(), 0);
    for reference in ["", "a\0b", &"x".repeat(256)] {
        let refused =
            rig.try_enqueue(&queue, NewEntry::new(write(&rig.omni, "z")).reference(reference)).await;
        assert!(matches!(refused, Err(Error::Invalid(_))), "{reference:?}");
    }
}

pub async fn the_hook_runs_for_every_end<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.sandbox.fault_with(|request| match request.key.as_deref()? {
        "2" => Some(refusal()),
        "3" => Some(Fault::status(302)),
        _ => None,
    });
    rig.sql("CREATE TABLE mine (n BIGINT, state TEXT)").await;
    let queue = rig.queue(&rig.omni);
    let worker = || {
        queue.worker().on_end(async |database, entry| {
            let row =
                format!("INSERT INTO mine VALUES ({}, '{}')", entry.reference().unwrap(), entry.state());
            Ok(DB::sql(database, &row).await.map(drop)?)
        })
    };
    worker().drain().await.unwrap();
    let entry = |number: u8| NewEntry::new(write(&rig.omni, &number.to_string())).reference(number);
    let stale = entry(4).expires_at(SystemTime::now() - Duration::from_secs(1));
    let tickets = rig.enqueue_all(&queue, [entry(1), entry(2), entry(3), stale, entry(5)]).await;
    queue.cancel(tickets[4].id()).await.unwrap();
    worker().drain().await.unwrap();
    for (state, numbers) in [("done", &[1][..]), ("rejected", &[2, 4, 5]), ("review", &[3])] {
        assert_eq!(rig.sql(&format!("SELECT n FROM mine WHERE state = '{state}' ORDER BY n")).await, numbers);
    }
}

pub async fn waiting_for_an_outcome_can_time_out<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.queue(&rig.omni);
    let ticket = rig.enqueue(&queue, write(&rig.omni, "k")).await;
    assert!(matches!(queue.outcome_within(&ticket, 20 * MS).await, Err(Error::Pending(_))));
    queue.worker().drain().await.unwrap();
    assert!(queue.outcome_within(&ticket, Duration::ZERO).await.is_ok());
}

pub async fn an_entry_keeps_its_own_headers_and_its_answers<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::none().header("x-balance", "7")]).await;
    let call = rig
        .omni
        .request_bytes(Method::POST, "/notes", "a,b")
        .header("content-type", "text/csv")
        .header("x-till", "4");
    let outcome: onceward::Outcome = rig.deliver(&rig.omni, call).await.outcome().unwrap();
    let sent = rig.sandbox.requests().remove(0);
    assert_eq!((sent.header("content-type"), sent.header("x-till")), (Some("text/csv"), Some("4")));
    assert_eq!(outcome.headers()["x-balance"], "7");
}

pub async fn a_durable_send_needs_no_worker_and_is_safe_to_run_again_for_good<DB: TestStore>() {
    let rig = Rig::<DB>::new([Fault::lose_answer(), Fault::status(503)]).await;
    let (queue, order) = (rig.queue(&rig.unplug), NewOrder::new("A").placed_at(SystemTime::now()));
    let send = async || {
        queue.send(rig.unplug.orders().create(&order).key(IdempotencyKey::derive("order", ["A"]))).await
    };
    let outcomes: Vec<OrderOutcome> =
        join_all((0..4).map(|_| send())).await.into_iter().map(Result::unwrap).collect();
    assert!(outcomes.iter().all(|outcome| outcome.order_id() == "ord_1"));
    rig.let_hours_pass(9000).await;
    assert_eq!((send().await.unwrap().order_id(), rig.counts()), ("ord_1", (3, 1)));

    rig.sandbox.script([refusal()]);
    assert!(matches!(queue.send(write(&rig.unplug, "k")).await, Err(Error::Rejected(_))));
    assert_eq!(rig.sql("SELECT count(*) FROM onceward_workers").await, [0]);
}

pub async fn a_worker_finishes_a_durable_send_that_failed_for_long_or_was_cut_off<DB: TestStore>() {
    let rig = Rig::<DB>::new([doubt_then_wait(), Fault::delay_answer(600_000 * MS)]).await;
    let queue = rig.queue(&rig.fomopay);
    let Err(Error::Pending(id)) = queue.send(grouped(&rig.fomopay, "g", "slow")).await else {
        panic!("it ended")
    };
    let behind = queue.send_within(grouped(&rig.fomopay, "g", "behind"), 50 * MS).await;
    assert!(matches!(behind, Err(Error::Pending(_))));
    tokio::select! {
        _ = queue.send(write(&rig.fomopay, "cut")) => panic!("it ended"),
        () = until(async || rig.counts().1 == 2) => {}
    }
    rig.let_hours_pass(2).await;
    assert_eq!(drained(&queue, id).await.state(), State::Done);
    assert_eq!(
        (rig.ran(), queue.summary().await.unwrap().done),
        (["slow", "cut", "behind"].map(String::from).into(), 3)
    );
}

pub async fn a_durable_send_obeys_a_pause<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.queue(&rig.omni);
    rig.outbox.pause(queue.name(), Some("an incident")).await.unwrap();
    assert!(matches!(queue.send(write(&rig.omni, "k")).await, Err(Error::Pending(_))));
    assert!(matches!(queue.worker().drain().await, Err(Error::Paused)));
    assert_eq!(rig.counts(), (0, 0));

    rig.outbox.resume(queue.name(), None).await.unwrap();
    queue.send(write(&rig.omni, "k")).await.unwrap();
    let history = rig.outbox.queue_history(queue.name()).await.unwrap();
    assert_eq!(
        (history[0].detail.as_deref(), &*history[1].name, rig.counts()),
        (Some("an incident"), "resumed", (1, 1))
    );
}

pub async fn a_shared_workers_hook_runs_for_every_end<DB: TestStore>() {
    let rig = Rig::<DB>::new([refusal()]).await;
    let queue = rig.queue(&rig.omni);
    queue.worker().on_done(|_, _| Box::pin(async { Ok(()) })).drain().await.unwrap();
    let (client, ran) = (rig.omni.clone(), Arc::new(AtomicU64::new(0)));
    let (ticket, count) = (rig.enqueue(&queue, write(&rig.omni, "k")).await, ran.clone());
    let worker = rig.outbox.worker(async move |_| Ok(Some(client.into())));
    worker
        .on_end(async move |_, _| {
            count.fetch_add(1, SeqCst);
            Ok(())
        })
        .drain()
        .await
        .unwrap();
    assert_eq!((queue.entry(ticket.id()).await.unwrap().state(), ran.load(SeqCst)), (State::Rejected, 1));
}

pub async fn a_send_right_after_spawning_a_hooked_worker_gets_its_hook<DB: TestStore>() {
    let (rig, ran) = (Rig::<DB>::new([]).await, Arc::new(AtomicU64::new(0)));
    for n in 0..10 {
        let (queue, count) = (rig.outbox.queue(&format!("t{n}"), &rig.omni).unwrap(), ran.clone());
        let worker = queue.worker().on_end(async move |_, _| {
            count.fetch_add(1, SeqCst);
            Ok(())
        });
        while_working(worker, async {
            queue.send(write(&rig.omni, &format!("k{n}"))).await.unwrap();
            until_summary(&queue, |summary| summary.done == 1).await;
        })
        .await;
    }
    assert_eq!(ran.load(SeqCst), 10);
}

pub async fn one_bad_entry_does_not_hold_up_a_durable_send<DB: TestStore>() {
    let (rig, ahead) = (Rig::<DB>::new([]).await, Arc::new(AtomicU64::new(0)));
    rig.fail_bad_writes(Fault::status(502));
    let clock = ahead.clone();
    let options = Options::new().clock(move || SystemTime::now() + Duration::from_secs(clock.load(SeqCst)));
    let queue =
        Outbox::<DB>::connect_with(&rig.url, &options).await.unwrap().queue("main", &rig.omni).unwrap();
    rig.enqueue(&queue, write(&rig.omni, "bad")).await;
    queue.worker().run_until(until_summary(&queue, |summary| summary.paused.is_some())).await.unwrap();
    ahead.store(600, SeqCst);
    let before = rig.counts().0;
    while_working(queue.worker(), async {
        until(async || rig.counts().0 > before).await;
        tokio::time::sleep(300 * MS).await;
        let sent = queue.send_within(write(&rig.omni, "good"), Duration::from_secs(20)).await;
        assert!(!matches!(sent, Err(Error::Pending(_))), "{sent:?}");
    })
    .await;
}
