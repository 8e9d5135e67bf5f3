//! What the tests share.

use std::time::Duration;

use onceward::outbox::{Entry, Error, IntoOperation, NewEntry, Outbox, Queue, State, Summary, Ticket};
use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::{Call, Client, GuardedOutcome, IdempotencyKey, RetryPolicy, fomopay, omnimessage, unplug};
use serde_json::json;
use tokio::sync::oneshot;

pub use crate::stores::TestStore;

pub const UUID: &str = "0b8f2f0e-55c1-4a6b-9d53-2f6a0c1e7b44";
pub const MS: Duration = Duration::from_millis(1);

/// Fails a test that hangs.
pub async fn run(test: impl Future<Output = ()>) {
    tokio::time::timeout(Duration::from_secs(100), test).await.expect("the test hung");
}

pub fn brisk() -> RetryPolicy {
    RetryPolicy::default().backoff(MS, 4 * MS)
}

/// An empty outbox, a sandbox and a brisk client for each provider.
pub struct Rig<DB: TestStore> {
    pub url: String,
    pub outbox: Outbox<DB>,
    pub sandbox: Sandbox,
    pub unplug: unplug::Client,
    pub omni: omnimessage::Client,
    pub fomopay: fomopay::Client,
    _database: Box<dyn Send>,
}

impl<DB: TestStore> Rig<DB> {
    pub async fn new(faults: impl IntoIterator<Item = Fault>) -> Self {
        let ((url, _database), sandbox) = (DB::fresh().await, Sandbox::start().unwrap());
        sandbox.script(faults);
        Self {
            outbox: Outbox::connect(&url).await.unwrap(),
            unplug: sandbox.client(unplug::Client::builder().retry(brisk()), Provider::Unplug),
            omni: sandbox.client(omnimessage::Client::builder().retry(brisk()), Provider::OmniMessage),
            fomopay: sandbox.client(fomopay::Client::builder().retry(brisk()), Provider::FomoPay),
            url,
            sandbox,
            _database,
        }
    }

    pub fn queue(&self, client: &Client) -> Queue<DB> {
        self.outbox.queue("main", client).unwrap()
    }

    pub async fn try_enqueue<T: IntoOperation>(
        &self,
        queue: &Queue<DB>,
        write: T,
    ) -> Result<Ticket<T::Outcome>, Error> {
        let mut transaction = self.outbox.begin().await?;
        let ticket = queue.enqueue(&mut transaction, write).await?;
        transaction.commit().await?;
        Ok(ticket)
    }

    pub async fn enqueue<T: IntoOperation>(&self, queue: &Queue<DB>, write: T) -> Ticket<T::Outcome> {
        self.try_enqueue(queue, write).await.unwrap()
    }

    /// Enqueues so many writes, each with its own key and body.
    pub async fn fill(&self, client: &Client, count: usize) -> Queue<DB> {
        let queue = self.queue(client);
        self.enqueue_all(&queue, (0..count).map(|number| write(client, &number.to_string()))).await;
        queue
    }

    /// Enqueues one write, drains its queue, and reads the entry.
    pub async fn deliver(&self, client: &Client, write: impl IntoOperation) -> Entry {
        let queue = self.queue(client);
        let ticket = self.enqueue(&queue, write).await;
        drained(&queue, ticket.id()).await
    }

    pub async fn sql(&self, sql: &str) -> Vec<i64> {
        DB::sql(&mut self.outbox.pool().acquire().await.unwrap(), sql).await.unwrap()
    }

    /// Moves every stored time into the past, and the sandbox's clock on.
    pub async fn let_hours_pass(&self, hours: u64) {
        let ms = hours * 3_600_000;
        self.sandbox.advance_provider_clock(Duration::from_hours(hours));
        let times = [
            (
                "entries",
                "due_at ended_at not_before expires_at claimed_at attempted_at doubt_since unanswered_at stated_since",
            ),
            ("writes", "frozen_at enqueued_at"),
            ("queues", "due_at urgent_due_at fresh_due_at retry_due_at hook_due_at paused_at seen_at"),
            ("arrivals", "due_at"),
            ("workers", "seen_at lease_until"),
        ];
        let script = times.map(|(table, columns)| {
            let earlier: Vec<_> =
                columns.split(' ').map(|column| format!("{column} = {column} - {ms}")).collect();
            format!("UPDATE onceward_{table} SET {};", earlier.join(", "))
        });
        self.sql(&format!("BEGIN; UPDATE onceward_queues SET flow = NULL; {} COMMIT", script.concat())).await;
    }

    /// Runs a worker until the sandbox has had so many requests in all, and stops it gracefully.
    pub async fn work_until_requests(&self, queue: &Queue<DB>, count: usize) {
        queue.worker().run_until(until(async || self.sandbox.requests().len() >= count)).await.unwrap();
    }

    /// The keys of the writes that ran, in order.
    pub fn ran(&self) -> Vec<String> {
        self.sandbox.ledger().into_iter().filter_map(|write| write.key).collect()
    }

    /// Answers with this fault every request whose key starts with "bad".
    pub fn fail_bad_writes(&self, fault: Fault) {
        self.sandbox
            .fault_with(move |request| request.key.as_ref()?.starts_with("bad").then(|| fault.clone()));
    }

    pub async fn enqueue_all<T: IntoOperation>(
        &self,
        queue: &Queue<DB>,
        writes: impl IntoIterator<Item = T>,
    ) -> Vec<Ticket<T::Outcome>> {
        let mut transaction = self.outbox.begin().await.unwrap();
        let tickets = queue.enqueue_all(&mut transaction, writes).await.unwrap();
        transaction.commit().await.unwrap();
        tickets
    }

    /// How many requests arrived, and how many writes ran.
    pub fn counts(&self) -> (usize, usize) {
        (self.sandbox.requests().len(), self.sandbox.ledger().len())
    }
}

/// A write that every provider keys, and that only its key protects.
pub fn write(client: &Client, key: &str) -> Call<GuardedOutcome> {
    client.post("/payments", &json!({ "amount": "1", "memo": key })).key(IdempotencyKey::new(key).unwrap())
}

pub fn grouped(client: &Client, group: &str, key: &str) -> NewEntry<Call<GuardedOutcome>> {
    NewEntry::new(write(client, key)).group(group)
}

/// The provider's own refusal, which is about the write itself.
pub fn refusal() -> Fault {
    Fault::problem(422, "bad_number")
}

/// Leaves an entry in doubt, and not due for an hour.
pub fn doubt_then_wait() -> Fault {
    Fault::status(503).header("retry-after", "3600").after_running()
}

pub async fn drained<DB: TestStore>(queue: &Queue<DB>, id: onceward::outbox::EntryId) -> Entry {
    queue.worker().drain().await.unwrap();
    queue.entry(id).await.unwrap()
}

/// An entry's state, and the name of its error if it has one.
pub fn standing(entry: &Entry) -> (State, &'static str) {
    (entry.state(), entry.error().map_or("", |error| error.name()))
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        tokio::time::sleep(2 * MS).await;
    }
}

/// Waits until a queue's figures meet a condition, and returns them.
pub async fn until_summary<DB: TestStore>(
    queue: &Queue<DB>,
    condition: impl Fn(&Summary) -> bool,
) -> Summary {
    loop {
        match queue.summary().await {
            Ok(summary) if condition(&summary) => return summary,
            _ => tokio::time::sleep(10 * MS).await,
        }
    }
}

/// Runs a worker in the background while `body` runs.
pub async fn while_working<DB: TestStore>(
    worker: onceward::outbox::Worker<DB>,
    body: impl Future<Output = ()>,
) {
    let (stop, stopped) = oneshot::channel::<()>();
    let worker = tokio::spawn(worker.run_until(stopped));
    body.await;
    drop(stop);
    worker.await.unwrap().unwrap();
}
