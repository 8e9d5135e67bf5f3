//! A graceful stop that comes at an awkward time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use onceward::sandbox::Fault;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::support::{MS, Rig, TestStore, until};

pub async fn a_stop_during_a_slow_transaction_starts_no_more_attempts<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.sandbox.fault_with(|_| Some(Fault::delay_answer(5 * MS)));
    let queue = rig.fill(&rig.unplug, 600).await;
    let hooks = Arc::new(AtomicUsize::new(0));
    let counter = hooks.clone();
    let worker = queue.worker().concurrency(4).on_done(move |_, _| {
        let slow = counter.fetch_add(1, SeqCst) == 200;
        Box::pin(async move {
            if slow {
                sleep(1000 * MS).await;
            }
            Ok(())
        })
    });

    let (stop, stopped) = oneshot::channel::<()>();
    let worker = tokio::spawn(worker.run_until(stopped));
    until(async || hooks.load(SeqCst) > 200).await;
    let before = rig.counts().0;
    drop(stop);
    worker.await.unwrap().unwrap();

    // Four may have been on their way, and four more may have begun before the worker was next polled.
    let sent = rig.counts().0;
    assert!(sent <= before + 8, "{before} requests before the stop, and {sent} in the end");
    assert_eq!(queue.summary().await.unwrap().done, sent as u64);
    assert_eq!(rig.sql("SELECT count(claimed_at) FROM onceward_entries").await, [0]);
}

pub async fn a_stop_late_in_an_outage_still_waits_a_lease_to_store_results<DB: TestStore>() {
    let rig = Rig::<DB>::new(vec![Fault::delay_answer(300 * MS); 3]).await;
    let queue = rig.fill(&rig.unplug, 3).await;
    let (stop, stopped) = oneshot::channel::<()>();
    let worker = tokio::spawn(queue.worker().lease(2000 * MS).run_until(stopped));
    until(async || rig.counts().0 == 3).await;

    rig.sql("ALTER TABLE onceward_entries RENAME TO away").await;
    sleep(2600 * MS).await;
    drop(stop);
    sleep(100 * MS).await;
    rig.sql("ALTER TABLE away RENAME TO onceward_entries").await;

    worker.await.unwrap().unwrap();
    assert_eq!((queue.summary().await.unwrap().done, rig.counts()), (3, (3, 3)));
}
