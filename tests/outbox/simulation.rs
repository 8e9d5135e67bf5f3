//! Real workers on real SQLite, stepped by hand through crashes, stalls, lost answers and operators' actions.
//!
//! `ONCEWARD_STORIES` sets how many stories are told, and `ONCEWARD_SEED` picks one.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use onceward::outbox::{Action, Entry, Hooked, Options, Outbox, Queue, Search, State, SteppedWorker};
use onceward::sandbox::{Provider, Sandbox};
use onceward::{Client, fomopay, omnimessage};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use sqlx::Sqlite;
use sqlx::sqlite::SqlitePoolOptions;

use crate::audit::{
    all_entries, check_finished, check_once, check_order, faults, has_key, number_in, number_of, numbered,
    review,
};
use crate::support::{MS, TestStore};

/// OmniMessage forgets keys, and FomoPay has endpoints that take none.
const PROVIDERS: [Provider; 2] = [Provider::OmniMessage, Provider::FomoPay];

/// When a write may be sent: from the first, and until the second.
type Window = (Option<SystemTime>, Option<SystemTime>);

struct Story {
    dice: SmallRng,
    now: Arc<Mutex<SystemTime>>,
    fault_share: Arc<Mutex<f64>>,
    sandbox: Sandbox,
    outbox: Outbox<Sqlite>,
    clients: [Client; 2],
    queues: [Queue<Sqlite>; 2],
    /// Each write's provider and group, by its number.
    writes: Vec<(usize, Option<u64>)>,
    windows: HashMap<u64, Window>,
    /// Writes that were sent again after their group had gone on.
    excused: HashSet<u64>,
}

#[tokio::test]
async fn no_story_loses_repeats_or_reorders_a_write() {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = setting("ONCEWARD_SEED");
    for seed in first.map_or(0..setting("ONCEWARD_STORIES").unwrap_or(30), |seed| seed..seed + 1) {
        println!("seed {seed}");
        Story::new(seed).await.tell().await;
    }
}

impl Story {
    async fn new(seed: u64) -> Self {
        let (now, fault_share) = (
            Arc::new(Mutex::new(SystemTime::now())),
            Arc::new(Mutex::new([0.1, 0.4, 0.7][seed as usize % 3])),
        );
        let (sandbox, time) = (Sandbox::start().unwrap(), now.clone());
        let clock = move || *time.lock().unwrap();
        sandbox.fault_with(faults(seed, fault_share.clone()));
        let pool = SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await.unwrap();
        sqlx::query("CREATE TABLE ends (number INTEGER, state TEXT)").execute(&pool).await.unwrap();
        let outbox = Outbox::new_with(pool, &Options::new().clock(clock.clone())).await.unwrap();
        outbox.require_hook(None, Hooked::Always).await.unwrap();
        let clients: [Client; 2] = [
            sandbox
                .client(omnimessage::Client::builder().clock(clock.clone()).seed(seed), PROVIDERS[0])
                .into(),
            sandbox.client(fomopay::Client::builder().clock(clock).seed(seed), PROVIDERS[1]).into(),
        ];
        let queues = clients.each_ref().map(|client| outbox.queue("main", client).unwrap());
        let (dice, (writes, windows, excused)) = (SmallRng::seed_from_u64(seed), Default::default());
        Self { dice, now, fault_share, sandbox, outbox, clients, queues, writes, windows, excused }
    }

    async fn tell(mut self) {
        let mut workers = [self.worker(), self.worker(), self.worker()];
        for _ in 0..300 {
            // The last is seldom stepped, and so stalls.
            let worker = &mut workers[*[0, 0, 0, 1, 1, 1, 1, 2].choose(&mut self.dice).unwrap()];
            match self.dice.random_range(0..100) {
                0..12 => self.enqueue().await,
                12..40 => _ = worker.commit().await.unwrap(),
                40..70 => _ = self.send(worker).await,
                70..76 => _ = worker.run_hooks().await,
                76..78 => *worker = self.worker(),
                78..90 => {
                    let seconds = [1, 1, 1, 1, 3, 3, 3, 10, 10, 40, 200, 25 * 3600].choose(&mut self.dice);
                    self.pass(Duration::from_secs(*seconds.unwrap()));
                }
                _ => self.operate().await,
            }
        }
        check_once(&self.sandbox, &all_entries(&self.outbox).await);
        self.finish().await;

        let entries = all_entries(&self.outbox).await;
        assert_eq!(entries.len(), self.writes.len());
        check_once(&self.sandbox, &entries);
        check_order(&self.sandbox.requests(), &self.excused);
        check_finished(&entries);
        self.check_hooks(&entries).await;
    }

    fn now(&self) -> SystemTime {
        *self.now.lock().unwrap()
    }

    fn pass(&self, time: Duration) {
        *self.now.lock().unwrap() += time;
        self.sandbox.advance_provider_clock(time);
    }

    fn worker(&mut self) -> SteppedWorker<Sqlite> {
        let (clients, dice) = (self.clients.clone(), Arc::new(Mutex::new(self.dice.fork())));
        let fault_share = self.fault_share.clone();
        let worker = self
            .outbox
            .worker(async move |queue| Ok(Some(clients[usize::from(queue.provider == "fomopay")].clone())));
        let worker = worker.on_end(async move |database, entry| {
            Sqlite::sql(
                database,
                &format!("INSERT INTO ends VALUES ({}, '{}')", number_of(entry), entry.state()),
            )
            .await?;
            let fails = dice.lock().unwrap().random_bool(*fault_share.lock().unwrap());
            if fails { Err("on purpose".into()) } else { Ok(()) }
        });
        worker.concurrency(self.dice.random_range(1..6)).stepped().unwrap()
    }

    fn window(&mut self) -> Window {
        let now = self.now();
        let mut within = |seconds| {
            self.dice.random_bool(0.15).then(|| now + Duration::from_secs(self.dice.random_range(seconds)))
        };
        (within(1..30), within(30..300))
    }

    async fn enqueue(&mut self) {
        for _ in 0..self.dice.random_range(1..3) {
            let (number, provider) = (self.writes.len() as u64, self.dice.random_range(0..2));
            let (group, window) =
                (Some(self.dice.random_range(0..4)).filter(|group| *group > 0), self.window());
            let mut entry = numbered(&self.clients[provider], PROVIDERS[provider], number, group);
            entry = window.0.into_iter().fold(entry, |entry, time| entry.not_before(time));
            entry = window.1.into_iter().fold(entry, |entry, time| entry.expires_at(time));
            let mut transaction = self.outbox.begin().await.unwrap();
            let entry = if self.dice.random_bool(0.2) { entry.urgent() } else { entry };
            self.queues[provider].enqueue(&mut transaction, entry).await.unwrap();
            transaction.commit().await.unwrap();
            self.writes.push((provider, group));
            self.windows.insert(number, window);
        }
    }

    async fn send(&self, worker: &mut SteppedWorker<Sqlite>) -> bool {
        let before = self.sandbox.requests().len();
        let had_claim = worker.send().await;
        for number in self.sandbox.requests()[before..].iter().map(number_in) {
            let ((not_before, expires_at), now) = (self.windows[&number], self.now());
            assert!(
                not_before < Some(now + MS) && expires_at.is_none_or(|end| now < end),
                "write {number} is out of its time"
            );
        }
        had_claim
    }

    async fn operate(&mut self) {
        let Some(entry) = all_entries(&self.outbox).await.choose(&mut self.dice).cloned() else { return };
        let (number, name) = (number_of(&entry), entry.queue());
        let ((provider, group), window) = (self.writes[number as usize], self.window());
        let apply = async |action| {
            !self.outbox.apply(std::slice::from_ref(&entry), &action, None).await.unwrap().is_empty()
        };
        match self.dice.random_range(0..10) {
            _ if entry.state() == State::Review && self.dice.random_bool(0.6) => {
                review(&self.outbox, &self.sandbox, entry).await
            }
            0 if entry.awaits_hook().is_none() => _ = apply(Action::Cancel).await,
            1 | 2 if apply(Action::Requeue).await && entry.state() != State::Pending => {
                self.excused.extend((entry.state() == State::Rejected).then_some(number));
                let now = self.now();
                self.windows.get_mut(&number).unwrap().1.take_if(|end| *end <= now);
            }
            3 if apply(Action::Reschedule { not_before: window.0, expires_at: window.1 }).await => {
                _ = self.windows.insert(number, window)
            }
            4 => self.outbox.pause(name, None).await.unwrap(),
            5 | 6 => self.outbox.resume(name, None).await.unwrap(),
            7 => _ = self.outbox.prune(Search::new(), Duration::ZERO).await.unwrap(),
            8 | 9 if has_key(PROVIDERS[provider], number) => {
                let (again, mut transaction) = (
                    numbered(&self.clients[provider], PROVIDERS[provider], number, group),
                    self.outbox.begin().await.unwrap(),
                );
                assert!(!self.queues[provider].enqueue(&mut transaction, again).await.unwrap().is_new());
                transaction.commit().await.unwrap();
                self.excused.extend((entry.state() == State::Rejected).then_some(number));
            }
            _ => {}
        }
    }

    /// The faults end, and one worker and one operator finish what is left.
    async fn finish(&mut self) {
        *self.fault_share.lock().unwrap() = 0.0;
        for queue in &self.queues {
            self.outbox.resume(queue.name(), None).await.unwrap();
        }
        let mut worker = self.worker();
        for _ in 0..self.writes.len() + 5 {
            self.pass(Duration::from_hours(1));
            while worker.commit().await.unwrap() | self.send(&mut worker).await | worker.run_hooks().await {}
            let reviews = self.outbox.list(State::Review, None, u32::MAX).await.unwrap();
            if reviews.is_empty() && self.outbox.count(State::Pending).await.unwrap() == 0 {
                break;
            }
            for entry in reviews {
                review(&self.outbox, &self.sandbox, entry).await;
            }
        }
    }

    /// The application has heard of each entry's last end, and of each success just once.
    async fn check_hooks(&self, entries: &[Entry]) {
        let ends =
            sqlx::query_as("SELECT number, state FROM ends ORDER BY rowid").fetch_all(self.outbox.pool());
        let ends: Vec<(u64, String)> = ends.await.unwrap();
        for entry in entries {
            let heard: Vec<_> = ends
                .iter()
                .filter(|(number, _)| *number == number_of(entry))
                .map(|(_, state)| state)
                .collect();
            assert_eq!(heard.last(), Some(&&entry.state().to_string()), "the hook missed {entry:?}");
            assert!(
                heard.iter().filter(|state| **state == "done").count() <= 1,
                "the hook ran twice for {entry:?}"
            );
        }
    }
}
