//! A process killed at each step between enqueueing and recording.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use onceward::outbox::{Outbox, Queue, State, Worker};
use onceward::reqwest::dns::{Name, Resolve, Resolving};
use onceward::sandbox::{Fault, Provider};
use onceward::{Step, fomopay};
use serde_json::json;

use crate::support::{MS, Rig, TestStore, until};

const VICTIM: &str = "ONCEWARD_TEST_VICTIM";

/// Each step, whether the entry exists by then, and whether the write has run.
const STEPS: [(&str, bool, bool); 7] = [
    ("enqueued", false, false),
    ("committed", true, false),
    ("claimed", true, false),
    ("sent", true, true),
    ("answered", true, true),
    ("hooked", true, true),
    ("recorded", true, true),
];

pub async fn a_kill_at_any_step_loses_nothing_and_repeats_nothing<DB: TestStore>() {
    if let Ok(orders) = std::env::var(VICTIM) {
        return victim::<DB>(serde_json::from_str(&orders).unwrap()).await;
    }
    for (path, (step, exists, ran)) in
        ["/payments", "/keyless"].into_iter().flat_map(|path| STEPS.map(|step| (path, step)))
    {
        let rig = Rig::<DB>::new((step == "sent").then(|| Fault::delay_answer(600_000 * MS))).await;
        rig.sql("CREATE TABLE mine (n BIGINT)").await;
        let orders = json!([
            step,
            path,
            rig.url,
            rig.sandbox.url(Provider::FomoPay).replace("127.0.0.1", "localhost")
        ]);
        let mut victim = Command::new(std::env::current_exe().unwrap());
        victim.args(["--exact", "--include-ignored", "--nocapture", std::thread::current().name().unwrap()]);
        let mut victim = victim.env(VICTIM, orders.to_string()).stdout(Stdio::piped()).spawn().unwrap();
        if step == "sent" {
            until(async || rig.counts().1 == 1).await;
        } else {
            assert!(
                BufReader::new(victim.stdout.take().unwrap())
                    .lines()
                    .any(|line| line.unwrap().ends_with("reached"))
            );
        }
        victim.kill().unwrap();
        victim.wait().unwrap();
        assert_eq!(rig.counts().1, usize::from(ran), "{path} {step}");

        rig.let_hours_pass(1).await;
        let queue = rig.queue(&rig.fomopay);
        saving(&queue, || {}).drain().await.unwrap();
        let in_doubt = exists && !["committed", "hooked", "recorded"].contains(&step);
        let (reviewed, done) = (in_doubt && path == "/keyless", exists && !(in_doubt && path == "/keyless"));
        assert_eq!(
            queue.list(State::Review, None, 9).await.unwrap().len(),
            usize::from(reviewed),
            "{path} {step}"
        );
        assert_eq!(queue.list(State::Done, None, 9).await.unwrap().len(), usize::from(done), "{path} {step}");
        assert_eq!(rig.sql("SELECT count(*) FROM mine").await, [i64::from(done)], "{path} {step}");
        assert_eq!(rig.counts().1, usize::from(done || ran), "{path} {step}");
    }
}

fn saving<DB: TestStore>(queue: &Queue<DB>, then: impl Fn() + Copy + Send + Sync + 'static) -> Worker<DB> {
    queue.worker().on_done(move |database, _| {
        Box::pin(async move {
            DB::sql(database, "INSERT INTO mine VALUES (1)").await?;
            then();
            Ok(())
        })
    })
}

/// Does the whole job, but stands still at one step until it is killed.
async fn victim<DB: TestStore>([step, path, url, provider]: [String; 4]) {
    let step: &'static str = step.leak();
    let reach = move |this: &str| {
        if this == step {
            println!("reached");
            std::thread::sleep(600_000 * MS);
        }
    };
    let builder = fomopay::Client::builder().base_url(provider).secret("s").observe(move |event| {
        if let Step::Attempt { .. } = event.step {
            reach("answered");
        }
    });
    let client = builder.http(move |http| http.dns_resolver(BeforeConnecting(reach))).build().unwrap();
    let outbox = Outbox::<DB>::connect(&url).await.unwrap();
    let queue = outbox.queue("main", &client).unwrap();

    let mut transaction = outbox.begin().await.unwrap();
    queue.enqueue(&mut transaction, client.post(path, &json!({ "amount": "1" }))).await.unwrap();
    reach("enqueued");
    transaction.commit().await.unwrap();
    reach("committed");
    saving(&queue, move || reach("hooked")).drain().await.unwrap();
    reach("recorded");
    panic!("the victim was not killed at {step}");
}

struct BeforeConnecting<F>(F);

impl<F: Fn(&str) + Send + Sync> Resolve for BeforeConnecting<F> {
    fn resolve(&self, _: Name) -> Resolving {
        self.0("claimed");
        Box::pin(async {
            Ok(Box::new(std::iter::once(std::net::SocketAddr::from(([127, 0, 0, 1], 0)))) as _)
        })
    }
}
