//! Leases, fences, claims and a database that goes away.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use futures_util::future::try_join_all;
use onceward::outbox::{Outbox, State};
use onceward::reqwest::dns::{Name, Resolve, Resolving};
use onceward::sandbox::{Fault, Provider};
use onceward::{Step, fomopay, unplug};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::Semaphore;

use crate::support::{MS, Rig, TestStore, refusal, until, while_working, write};

pub async fn workers_that_claim_at_once_send_each_entry_once<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.fill(&rig.unplug, 600).await;
    let worker = async || {
        Outbox::<DB>::connect(&rig.url)
            .await?
            .queue("main", &rig.unplug)?
            .worker()
            .concurrency(8)
            .drain()
            .await
    };
    let writer = async {
        // The application's own writes must not find the database locked either.
        for number in 0..30 {
            rig.enqueue(&queue, write(&rig.unplug, &format!("late-{number}"))).await;
        }
    };
    tokio::join!(try_join_all((0..4).map(|_| worker())), writer).0.unwrap();
    queue.worker().drain().await.unwrap();
    assert_eq!((queue.summary().await.unwrap().done, rig.counts()), (630, (630, 630)));
}

pub async fn slow_entries_outlive_their_lease_with_no_second_sender<DB: TestStore>() {
    let rig = Rig::<DB>::new(vec![Fault::delay_answer(4000 * MS); 5]).await;
    let queue = rig.fill(&rig.unplug, 5).await;
    try_join_all((0..2).map(|_| queue.worker().lease(1500 * MS).drain())).await.unwrap();
    assert_eq!(rig.counts(), (5, 5));
}

pub async fn a_stalled_workers_late_result_overwrites_nothing<DB: TestStore>() {
    let rig = Rig::<DB>::new([refusal()]).await;
    let queue = rig.fill(&rig.unplug, 1).await;

    // The observer freezes the first worker's whole runtime, with a refusal in hand.
    let (thaw, frozen) = mpsc::channel::<()>();
    let frozen = Mutex::new(frozen);
    let builder = unplug::Client::builder().observe(move |event| {
        if let Step::Attempt { .. } = event.step {
            frozen.lock().unwrap().recv().unwrap_err();
        }
    });
    let (client, url) = (rig.sandbox.client(builder, Provider::Unplug), rig.url.clone());
    let stalled = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            Outbox::<DB>::connect(&url).await?.queue("main", &client)?.worker().drain().await
        })
    });
    until(async || rig.counts().0 == 1).await;
    rig.let_hours_pass(1).await;

    // The late result arrives while the second worker holds the entry.
    rig.sandbox.script([Fault::delay_answer(500 * MS)]);
    let thaw_later = async {
        until(async || rig.counts().0 == 2).await;
        drop(thaw);
    };
    tokio::join!(queue.worker().drain(), thaw_later).0.unwrap();
    stalled.await.unwrap().unwrap();
    assert_eq!((queue.summary().await.unwrap().done, rig.counts()), (1, (2, 1)));
}

pub async fn a_worker_takes_only_what_it_can_send_and_stops_gracefully<DB: TestStore>() {
    let rig = Rig::<DB>::new(vec![Fault::delay_answer(1500 * MS); 3]).await;
    let queue = rig.fill(&rig.unplug, 20).await;
    let claimed = "SELECT count(claimed_at) FROM onceward_entries";
    while_working(queue.worker().concurrency(3), async {
        until(async || rig.counts().0 == 3).await;
        assert_eq!(rig.sql(claimed).await, [3]);
    })
    .await;
    assert_eq!(rig.sql(claimed).await, [0]);
    assert_eq!(queue.list(State::Done, None, 99).await.unwrap().len(), rig.counts().0);
    assert!(
        queue.worker().concurrency(0).drain().await.is_err()
            && queue.worker().lease(Duration::ZERO).drain().await.is_err()
    );
}

pub async fn a_worker_rides_out_a_database_restart<DB: TestStore>() {
    let (rig, mut dice) = (Rig::<DB>::new([]).await, SmallRng::seed_from_u64(1));
    rig.sandbox.fault_with(move |_| {
        Some(if dice.random_bool(0.1) { Fault::lose_answer() } else { Fault::delay_answer(20 * MS) })
    });
    rig.fill(&rig.unplug, 300).await;
    let durable = rig.url.replace("=off", "=on");
    let queue =
        Outbox::new(DB::small_pool(&durable).await).await.unwrap().queue("main", &rig.unplug).unwrap();
    let done =
        async |count| until(async || queue.summary().await.is_ok_and(|summary| summary.done == count)).await;

    while_working(queue.worker().concurrency(4).lease(1000 * MS), async {
        until(async || rig.counts().0 > 20).await;
        DB::interrupt(&rig.url).await;
        done(300).await;
        rig.enqueue(&queue, write(&rig.unplug, "afterwards")).await;
        done(301).await;
    })
    .await;
    assert_eq!(rig.counts().1, 301);
}

pub async fn a_hook_that_hangs_does_not_hang_the_worker<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let queue = rig.fill(&rig.unplug, 1).await;
    let worker = queue.worker().lease(100 * MS).on_done(|_, _| Box::pin(std::future::pending()));
    while_working(worker, until(async || queue.summary().await.unwrap().flagged == 1)).await;
    let owed = queue.list(State::Pending, None, 1).await.unwrap().remove(0);
    assert_eq!((queue.cancel(owed.id()).await.unwrap(), rig.counts()), (State::Done, (1, 1)));
}

pub async fn a_request_does_not_leave_once_its_lease_has_ended<DB: TestStore>() {
    struct Slow(Arc<Semaphore>);
    impl Resolve for Slow {
        fn resolve(&self, _: Name) -> Resolving {
            let gate = self.0.clone();
            Box::pin(async move {
                drop(gate.acquire().await?);
                Ok(Box::new(std::iter::once(std::net::SocketAddr::from(([127, 0, 0, 1], 0)))) as _)
            })
        }
    }
    let (rig, gate) = (Rig::<DB>::new([]).await, Arc::new(Semaphore::new(0)));
    let (url, slow) = (rig.sandbox.url(Provider::FomoPay).replace("127.0.0.1", "localhost"), gate.clone());
    let builder = fomopay::Client::builder().base_url(url).secret("s");
    let client = builder.http(move |http| http.dns_resolver(Slow(slow.clone()))).build().unwrap();
    let queue = rig.queue(&client);
    let id = rig.enqueue(&queue, client.post("/keyless", &serde_json::json!({ "amount": "1" }))).await.id();

    let mut worker = queue.worker().lease(1500 * MS).stepped().unwrap();
    worker.commit().await.unwrap();
    tokio::join!(worker.send(), async {
        tokio::time::sleep(1500 * MS).await;
        gate.add_permits(1);
    });
    assert_eq!(rig.counts(), (0, 0));
    // It is known not to have left, so it needs no review.
    worker.commit().await.unwrap();
    drop(worker);
    assert_eq!(queue.entry(id).await.unwrap().result(), Some("not_sent"));
}

pub async fn a_worker_can_prune_by_itself<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let worker = rig.fill(&rig.unplug, 3).await.worker().prune_every(100 * MS, Duration::ZERO);
    while_working(worker, until(async || rig.sql("SELECT count(body) FROM onceward_writes").await == [0]))
        .await;
    assert_eq!(rig.counts(), (3, 3));
}
