//! A careless caller, who sends one operation again whatever the advice was.

use std::time::Duration;

use onceward::{Effect, Error, NextStep, RetryPolicy};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep, timeout};

use super::api::Protection;
use super::provider::Attempt;
use super::{DAY, Tally, World, count, play, success_name};

/// Sends one write up to three times: after a cancelled call, after a refusal, from a serialised copy, under a
/// new secret, or days later.
async fn story(world: &World, seed: u64, mut dice: SmallRng, tally: &mut Tally) {
    let (api, protection) = world.begin(&mut dice);
    let client = world.client(api, "secret");
    let mut operation = api.call(&client, protection, 0).freeze().unwrap();
    let mut not_applied = Vec::new();

    for call in 0..3 {
        let deadline = Duration::from_secs(*[1, 12, 120, 200_000].choose(&mut dice).unwrap());
        let allowed = dice.random_range(1..8);
        let policy = RetryPolicy::default().attempts(allowed).deadline(deadline);
        let cancel_after = if dice.random_ratio(1, 10) { Duration::from_millis(700) } else { 2 * deadline };
        let (started, before) = (Instant::now(), world.provider().attempts.len());
        let result = timeout(cancel_after, client.resume(&operation).retry(policy)).await;

        let sent = world.provider().attempts.len();
        let (runs, attempts) = (world.provider().runs(0..sent), (sent - before) as u32);
        assert!(started.elapsed() <= deadline, "seed {seed}: the deadline was passed");
        assert!(attempts <= allowed, "seed {seed}: too many attempts");
        let mut advised_wait = None;
        match result {
            Ok(Ok(outcome)) => {
                assert!(runs > 0 && outcome.attempts() == attempts, "seed {seed}: a false success");
                count(tally, success_name(&outcome));
                break;
            }
            Ok(Err(error)) => {
                assert_eq!(error.attempts(), attempts, "seed {seed}");
                check_error(seed, &error, protection, runs);
                count(tally, error.name());
                not_applied.extend((error.effect() == Effect::NotApplied).then_some(0..sent));
                if let NextStep::RetryLater { after } | NextStep::ResumeLater { after } = error.next_step() {
                    advised_wait = Some(after);
                }
            }
            Err(_) => count(tally, "cancelled"),
        }
        match advised_wait {
            Some(wait) => sleep(wait).await,
            None => world.provider().not_before = None,
        }
        match dice.random_range(0..8) {
            0 => sleep(DAY * 2).await,
            1 => sleep(DAY - Duration::from_secs(5)).await,
            2 => client.rotate_secret(format!("secret-{call}")).unwrap(),
            3 => operation = serde_json::from_slice(&serde_json::to_vec(&operation).unwrap()).unwrap(),
            _ => {}
        }
    }

    let mut provider = world.provider();
    provider.finish(seed, &not_applied);
    let same = |[a, b]: &[Attempt; 2]| (&a.path, &a.key, &a.body) == (&b.path, &b.key, &b.body);
    assert!(provider.attempts.array_windows().all(same), "seed {seed}: attempts differ");
}

fn check_error(seed: u64, error: &Error, protection: Protection, runs: usize) {
    let may_pass = || {
        let problem = error.problem().unwrap();
        matches!(error, Error::Exhausted(_))
            || problem.retry_after().is_some()
            || problem.status().is_some_and(|status| status == 408)
    };
    // The key is a generated one, so the same code would send another.
    let rerun_is_safe = runs == 0 || protection.is_harmless_to_repeat();
    match error.next_step() {
        NextStep::FixRequest => {
            assert!(rerun_is_safe, "seed {seed}: a corrected request would be a second write");
        }
        NextStep::RetryLater { .. } => {
            assert!(may_pass(), "seed {seed}: told to retry a refusal");
            assert!(rerun_is_safe, "seed {seed}: the same code would be a second write");
        }
        NextStep::ResumeLater { .. } => {
            assert!(may_pass(), "seed {seed}: told to resume a refusal");
            assert!(error.key().is_some(), "seed {seed}: told to repeat a write that has no key");
        }
        NextStep::Reconcile => assert_ne!(error.effect(), Effect::NotApplied, "seed {seed}: needless alarm"),
    }
}

#[test]
fn no_sequence_of_faults_breaks_a_promise() {
    let endings = "created replayed already_exists rejected confirmation_required exhausted unreadable \
        key_expired wrong_scope unrepeatable cancelled";
    play(story, &endings.split(' ').map(String::from).collect::<Vec<_>>());
}
