//! What the tests share.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::{
    Builder, Call, GuardedOutcome, IdempotencyKey, RetryPolicy, Step, fomopay, omnimessage, unplug,
};
use serde_json::json;

/// The default policy, with waits too short to notice.
pub fn brisk() -> RetryPolicy {
    RetryPolicy::default().backoff(Duration::from_millis(1), Duration::from_millis(4))
}

/// A sandbox, and a brisk client for each provider.
pub struct Rig {
    pub sandbox: Sandbox,
    pub unplug: unplug::Client,
    pub omni: omnimessage::Client,
    pub fomopay: fomopay::Client,
}

impl Rig {
    pub fn new(faults: impl IntoIterator<Item = Fault>) -> Self {
        let sandbox = Sandbox::start().unwrap();
        sandbox.script(faults);
        Self {
            unplug: sandbox.client(unplug::Client::builder().retry(brisk()), Provider::Unplug),
            omni: sandbox.client(omnimessage::Client::builder().retry(brisk()), Provider::OmniMessage),
            fomopay: sandbox.client(fomopay::Client::builder().retry(brisk()), Provider::FomoPay),
            sandbox,
        }
    }

    /// A write at unPLUG that only its key protects.
    pub fn write(&self) -> Call<GuardedOutcome> {
        write(&self.unplug)
    }

    /// How many requests arrived, and how many writes ran.
    pub fn counts(&self) -> (usize, usize) {
        (self.sandbox.requests().len(), self.sandbox.ledger().len())
    }
}

pub fn write(client: &onceward::Client) -> Call<GuardedOutcome> {
    client.post("/redemptions", &json!({ "points": 5 }))
}

pub fn key(text: &str) -> IdempotencyKey {
    IdempotencyKey::new(text).unwrap()
}

pub fn key_aged(hours: f64) -> IdempotencyKey {
    IdempotencyKey::stored("aged", SystemTime::now() - Duration::from_secs_f64(hours * 3600.0)).unwrap()
}

pub type Waits = Arc<Mutex<Vec<Duration>>>;

/// Records each backoff that the client decides on, so that no test has to time one.
pub fn recording_waits<C>(builder: Builder<C>) -> (Builder<C>, Waits) {
    let waits = Waits::default();
    let record = waits.clone();
    let builder = builder.observe(move |event| {
        if let Step::Wait { duration, .. } = event.step {
            record.lock().unwrap().push(duration);
        }
    });
    (builder, waits)
}

/// Runs the calling test again in a process with these variables, and checks that it passes there.
///
/// Returns true in that process, and false in the first.
pub fn in_process_with(variables: &[(&str, &str)]) -> bool {
    const MARK: &str = "ONCEWARD_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]).env_clear().env(MARK, "1");
    let output = child.envs(variables.iter().copied()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
    false
}
