//! One write at a time through random sequences of faults, checked against what really ran.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep, timeout};

use super::{Secret, Server, SimulatedClient, reply};
use crate::key::lock;
use crate::retry::{Reading, Reply};
use crate::{Cause, Dialect, Effect, Endpoint, Error, NextStep, Operation, RetryPolicy, When};

const DAY: Duration = Duration::from_hours(24);

fn dialect() -> Dialect {
    Dialect::new("simulated")
        .endpoint(Endpoint::post("/keyed").keyed())
        .endpoint(Endpoint::post("/guarded").keyed().guarded_by("number", When::code("exists")))
        .in_progress(When::code("busy"))
        .in_progress_wait(Duration::from_secs(1))
        .replay_header("replayed")
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    NoConnection,
    RequestLost,
    AnswerLost,
    /// The write runs, and keeps its key busy for longer than an attempt may take.
    Slow,
    Throttled(Option<&'static str>),
    Refused(u16),
    FailsBefore(u16),
    FailsAfter(u16),
}

const FAULTS: &[Fault] = &[
    Fault::NoConnection,
    Fault::RequestLost,
    Fault::AnswerLost,
    Fault::AnswerLost,
    Fault::Slow,
    Fault::Throttled(None),
    Fault::Throttled(Some("0")),
    Fault::Throttled(Some("0.25")),
    Fault::Throttled(Some("7")),
    Fault::Throttled(Some("90000")),
    Fault::Refused(401),
    Fault::Refused(422),
    Fault::FailsBefore(503),
    Fault::FailsAfter(500),
    Fault::FailsAfter(408),
    Fault::FailsAfter(409),
    Fault::FailsAfter(302),
];

/// A provider that keeps keys for a day, per secret.
#[derive(Default)]
struct Provider {
    faults: Vec<Fault>,
    runs: u32,
    /// For each secret, when the key was first seen and when its write ends.
    keys: HashMap<u64, (Instant, Instant)>,
    first_request: Option<(String, Option<String>, Vec<u8>)>,
    requests: u32,
    not_before: Option<Instant>,
}

impl Provider {
    fn receive(&mut self, operation: &Operation) -> Option<Fault> {
        let request =
            (operation.path().into(), operation.key().map(ToString::to_string), operation.body().into());
        assert_eq!(*self.first_request.get_or_insert_with(|| request.clone()), request, "attempts differ");
        assert!(
            self.not_before.take().is_none_or(|at| Instant::now() >= at),
            "a requested wait was cut short"
        );
        self.requests += 1;
        self.faults.pop()
    }

    fn run(&mut self, operation: &Operation, secret: &Secret, takes: Duration) -> Reply {
        let now = Instant::now();
        match self
            .keys
            .get(&secret.scope.0)
            .filter(|(seen, _)| operation.key().is_some() && now - *seen < DAY)
        {
            Some((_, ends)) if now < *ends => reply(409, &[], r#"{"code":"busy"}"#),
            Some(_) => reply(201, &[("replayed", "true")], "{}"),
            None if operation.path() == "/guarded" && self.runs > 0 => {
                reply(409, &[], r#"{"code":"exists"}"#)
            }
            None => {
                self.runs += 1;
                self.keys.insert(secret.scope.0, (now, now + takes));
                reply(201, &[], "{}")
            }
        }
    }

    /// `None` is an answer that never comes.
    fn answer(&mut self, operation: &Operation, secret: &Secret) -> Option<Result<Reply, Reading>> {
        let lost = |cause| Err(Reading::unanswered(cause, None));
        Some(match self.receive(operation) {
            Some(Fault::NoConnection) => lost(Cause::Connect),
            Some(Fault::RequestLost) => lost(Cause::Dropped),
            Some(Fault::Throttled(None)) => Ok(reply(429, &[], "")),
            Some(Fault::Throttled(Some(wait))) => {
                self.not_before = Some(Instant::now() + Duration::from_secs_f64(wait.parse().unwrap()));
                Ok(reply(429, &[("retry-after", wait)], ""))
            }
            Some(Fault::Refused(status) | Fault::FailsBefore(status)) => Ok(reply(status, &[], "")),
            Some(Fault::Slow) => {
                self.run(operation, secret, Duration::from_secs(14));
                return None;
            }
            fault => match (self.run(operation, secret, Duration::ZERO), fault) {
                (_, Some(Fault::AnswerLost)) => lost(Cause::Dropped),
                (_, Some(Fault::FailsAfter(status))) => Ok(reply(status, &[], "")),
                (answer, _) => {
                    if answer.body.ends_with(br#""busy"}"#) {
                        self.not_before = Some(Instant::now() + Duration::from_secs(1));
                    }
                    Ok(answer)
                }
            },
        })
    }
}

impl Server for &Mutex<Provider> {
    async fn serve(&self, operation: &Operation, secret: &Secret) -> Result<Reply, Reading> {
        let answer = lock(self).answer(operation, secret);
        match answer {
            Some(answer) => answer,
            None => std::future::pending().await,
        }
    }
}

/// Sends one write up to three times, as a careless caller might: after a cancelled call, after a refusal,
/// from a serialised copy, under a new secret, or days later. Returns how each call ended.
async fn story(seed: u64, dialect: &Dialect) -> Vec<&'static str> {
    let mut dice = SmallRng::seed_from_u64(seed);
    let faults: Vec<_> = (0..dice.random_range(1..9)).map(|_| *FAULTS.choose(&mut dice).unwrap()).collect();
    let provider = Mutex::new(Provider { faults, ..Provider::default() });
    let client = SimulatedClient::new(dialect.clone(), &provider, seed);
    let path = ["/keyed", "/keyed", "/guarded", "/keyless"].choose(&mut dice).unwrap();
    let mut operation = client.post(path, r#"{"number":1}"#, None);
    let mut endings = Vec::new();

    for _ in 0..3 {
        let deadline = Duration::from_secs(*[1, 12, 120, 200_000].choose(&mut dice).unwrap());
        let policy = RetryPolicy::default().attempts(dice.random_range(1..8)).deadline(deadline);
        let patience = if dice.random_ratio(1, 10) { Duration::from_millis(700) } else { 2 * deadline };
        let (started, requests_before) = (Instant::now(), lock(&provider).requests);
        let result = timeout(patience, client.send(&operation, &policy)).await;

        let runs = lock(&provider).runs;
        let requests = lock(&provider).requests - requests_before;
        assert!(runs <= 1, "seed {seed}: the write ran {runs} times");
        assert!(started.elapsed() <= deadline, "seed {seed}: the deadline was passed");
        assert!(requests <= policy.attempts, "seed {seed}: too many attempts");
        match result {
            Ok(Ok(receipt)) => {
                assert_eq!((runs, receipt.attempts), (1, requests), "seed {seed}: a false success");
                endings.push(receipt.success.name());
                break;
            }
            Ok(Err(error)) => {
                check_error(seed, &error, runs, requests);
                endings.push(error.name());
                if let NextStep::RetryLater { after } = error.next_step() {
                    sleep(after).await;
                } else {
                    lock(&provider).not_before = None;
                }
            }
            Err(_) => {
                endings.push("cancelled");
                lock(&provider).not_before = None;
            }
        }
        match dice.random_range(0..8) {
            0 => sleep(DAY * 2).await,
            1 => sleep(DAY - Duration::from_secs(5)).await,
            2 => client.keyring.replace(&format!("secret-{}", endings.len()).into()).unwrap(),
            3 => operation = serde_json::from_slice(&serde_json::to_vec(&operation).unwrap()).unwrap(),
            _ => {}
        }
    }
    endings
}

fn check_error(seed: u64, error: &Error, runs: u32, requests: u32) {
    assert_eq!(error.attempts(), requests, "seed {seed}");
    assert!(
        runs == 0 || error.effect() != Effect::NotApplied,
        "seed {seed}: NotApplied, but it ran: {error}"
    );
    match error.next_step() {
        NextStep::FixRequest => {
            assert_eq!(runs, 0, "seed {seed}: a corrected request would be a second write")
        }
        NextStep::RetryLater { .. } => {
            assert!(matches!(error, Error::Exhausted(_)), "seed {seed}: told to retry a refusal");
            assert!(
                runs == 0 || error.key().is_some(),
                "seed {seed}: told to repeat a write that has no key"
            );
        }
        NextStep::Reconcile => assert_ne!(error.effect(), Effect::NotApplied, "seed {seed}: needless alarm"),
    }
}

#[test]
fn no_sequence_of_faults_breaks_a_promise() {
    let (dialect, mut endings) = (dialect(), HashMap::<&str, u32>::new());
    // A fresh clock for each thousand stories, since together they last for centuries.
    for thousand in 0..100 {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        for seed in thousand * 1000..(thousand + 1) * 1000 {
            for ending in runtime.block_on(story(seed, &dialect)) {
                *endings.entry(ending).or_default() += 1;
            }
        }
    }
    // The promises mean little unless the stories reach every ending.
    let all =
        "created replayed already_exists rejected exhausted key_expired wrong_scope unrepeatable cancelled";
    for ending in all.split(' ') {
        assert!(
            endings.get(ending).is_some_and(|&count| count > 100),
            "too few stories end {ending}: {endings:?}"
        );
    }
}
