//! Real workers run into every kind of trouble, each in an account that is named after it.

use std::time::Duration;

use onceward::IdempotencyKey;
use onceward::fomopay::NewPayment;
use onceward::outbox::{EntryId, Hooked, Queue};
use onceward::sandbox::Fault;

use crate::support::{Rig, TestStore, work};

pub const HOUR: Duration = Duration::from_hours(1);

/// Each account, in the order in which `status` has them, and its alerts.
pub const ALERTS: [(&str, &[&str]); 17] = [
    ("confirm", &["rejected"]),
    ("flagged", &["flagged"]),
    ("damaged", &["review"]),
    ("expired", &["rejected"]),
    ("failing", &["failing"]),
    ("funds", &["no_funds"]),
    ("gateway", &["gateway"]),
    ("healthy", &[]),
    ("hook", &["hook_failed"]),
    ("hookless", &["hook_owed"]),
    ("idle", &["no_worker"]),
    ("outage", &["outage"]),
    ("paused", &["paused"]),
    ("refused", &["rejected"]),
    ("review", &["review"]),
    ("secret", &["secret_refused"]),
    ("stuck", &["stuck"]),
];

impl<DB: TestStore> Rig<DB> {
    /// Works a queue while the provider answers every request so.
    pub async fn work_against(&self, queue: &Queue<DB>, fault: Fault) {
        self.sandbox.fault_with(move |_| Some(fault.clone()));
        work(queue.worker()).await;
        self.sandbox.fault_with(|_| None);
    }

    pub async fn refused(&self, count: usize) -> Queue<DB> {
        let queue = self.fill("refused", count).await;
        self.work_against(&queue, Fault::problem(422, "OVER_LIMIT")).await;
        queue
    }

    /// An entry with the key `lost` whose answer never came, and whose key the provider has since forgotten.
    pub async fn in_review(&self, has_run: bool) -> EntryId {
        let queue = self.queue("review");
        let id = self.enqueue(&queue, self.write("lost").group("wallet-7")).await;
        self.work_against(&queue, if has_run { Fault::lose_answer() } else { Fault::lose_request() }).await;
        self.wait(25 * HOUR);
        work(queue.worker()).await;
        id
    }

    pub fn rewards(&self, account: &str) -> Queue<DB> {
        self.outbox.queue(account, &self.sandbox.fomopay()).unwrap()
    }

    /// All of [`ALERTS`], as they stood some hours ago.
    pub async fn troubled() -> Self {
        let rig = Self::new().await;
        rig.in_review(true).await;
        for key in ["behind-1", "behind-2"] {
            rig.enqueue(&rig.queue("review"), rig.write(key).group("wallet-7").tag("payroll")).await;
        }
        work(rig.queue("review").worker()).await;
        work(rig.fill("healthy", 3).await.worker()).await;
        rig.refused(3).await;

        let (expired, stuck) = (rig.queue("expired"), rig.queue("stuck"));
        rig.enqueue(&expired, rig.write("late").reference("invoice-9").expires_at(rig.now() + HOUR / 60))
            .await;
        rig.enqueue(&stuck, rig.write("poison")).await;
        rig.sandbox.fault_with(|request| (request.json()["memo"] == "poison").then(|| Fault::status(500)));
        for number in 0..7 {
            rig.enqueue(&stuck, rig.write(&format!("fine-{number}"))).await;
            work(stuck.worker()).await;
            rig.wait(HOUR / 10);
        }
        work(expired.worker()).await;

        let faults = [
            ("secret", 2, Fault::problem(401, "UNAUTHORIZED")),
            ("funds", 20, Fault::problem(402, "VAULT_SHORT")),
            ("gateway", 20, Fault::raw(404, "<h1>No such site</h1>")),
            ("outage", 20, Fault::status(503)),
            ("failing", 1, Fault::status(500)),
        ];
        for (account, count, fault) in faults {
            rig.work_against(&rig.fill(account, count).await, fault).await;
        }

        let damaged = rig.fill("damaged", 1).await;
        DB::sql(&rig, "UPDATE onceward_writes SET method = 'P OST' WHERE account = 'damaged'").await;
        work(damaged.worker()).await;

        let hook = rig.fill("hook", 1).await;
        work(hook.worker().on_end(async |_, _| Err("no such table: payouts".into()))).await;
        let hookless = rig.fill("hookless", 1).await;
        rig.outbox.require_hook(Some(hookless.name()), Hooked::Done).await.unwrap();
        work(hookless.worker()).await;

        rig.sandbox.require_confirmation("@confirm");
        rig.sandbox.set_payment_status("pending");
        for account in ["confirm", "flagged"] {
            let (queue, key) = (rig.rewards(account), IdempotencyKey::new(account).unwrap());
            let payment = NewPayment::new(format!("@{account}"), 5, "USDG");
            rig.enqueue(&queue, rig.sandbox.fomopay().rewards().create(&payment, key)).await;
            work(queue.worker()).await;
        }
        rig.sandbox.set_payment_status("confirmed");

        rig.fill("idle", 2).await;
        rig.outbox.pause(rig.fill("paused", 2).await.name(), Some("audit until Monday")).await.unwrap();
        rig.wait(30 * HOUR);
        work(hookless.worker()).await;
        rig
    }
}
