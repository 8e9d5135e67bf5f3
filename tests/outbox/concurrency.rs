//! The simulation's promises, with real workers, senders and operators racing each other.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use onceward::outbox::{Error, Outbox, State};
use onceward::sandbox::{Provider, Sandbox};
use onceward::{RetryPolicy, fomopay};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use crate::audit::{
    all_entries, check_finished, check_once, check_order, faults, has_key, is_bad, number_of, numbered,
    review,
};
use crate::support::{MS, Rig, TestStore};

const GROUPS: u64 = 12;
const IN_EACH: u64 = 20;

pub async fn racing_workers_that_crash_lose_repeat_and_reorder_nothing<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    race(rig.outbox.clone()).await;
}

pub async fn race<DB: TestStore>(outbox: Outbox<DB>) {
    let sandbox = Sandbox::start().unwrap();
    sandbox.fault_with(faults(1, Arc::new(Mutex::new(0.15))));
    let client = sandbox.client(
        fomopay::Client::builder().retry(RetryPolicy::default().backoff(MS, 4 * MS)),
        Provider::FomoPay,
    );
    let queue = outbox.queue("main", &client).unwrap();

    let produce = async |group: u64| {
        for number in (0..IN_EACH).map(|at| at * GROUPS + group) {
            let entry = numbered(&client, Provider::FomoPay, number, Some(group).filter(|group| *group > 1));
            if group.is_multiple_of(3) {
                let sent = queue.send_within(entry, 5 * MS).await;
                assert!(!matches!(sent, Err(Error::Database(_) | Error::Invalid(_))), "{sent:?}");
            } else {
                let mut transaction = outbox.begin().await.unwrap();
                queue.enqueue(&mut transaction, entry).await.unwrap();
                sleep((number % 4) as u32 * MS).await;
                transaction.commit().await.unwrap();
            }
        }
    };
    let work_and_crash = async |seed| {
        let mut dice = SmallRng::seed_from_u64(seed);
        loop {
            let worker = queue.worker().concurrency(4).lease(1000 * MS).run();
            tokio::time::timeout(dice.random_range(300..3000) * MS, worker).await.unwrap_err();
        }
    };
    let operate = async {
        join_all((0..GROUPS).map(produce)).await;
        loop {
            let entries = all_entries(&outbox).await;
            if entries.iter().all(|entry| matches!(entry.state(), State::Done | State::Rejected)) {
                return entries;
            }
            for entry in entries {
                // A refusal after a lost request is believed only minutes later, so an operator steps in.
                if entry.state() == State::Pending
                    && entry.result() == Some("rejected")
                    && is_bad(number_of(&entry))
                {
                    let _ = queue.cancel(entry.id()).await;
                } else if entry.state() == State::Review {
                    if !has_key(Provider::FomoPay, number_of(&entry)) {
                        // Its request may still be on its way from a worker that has crashed.
                        sleep(100 * MS).await;
                    }
                    review(&outbox, &sandbox, entry).await;
                }
            }
            sleep(50 * MS).await;
        }
    };
    let entries = tokio::select! {
        _ = join_all((0..3).map(work_and_crash)) => unreachable!(),
        entries = operate => entries,
    };
    assert_eq!(entries.len() as u64, GROUPS * IN_EACH);
    check_once(&sandbox, &entries);
    check_order(&sandbox.ledger(), &HashSet::new());
    check_finished(&entries);
}
