//! A program that does exactly what each error says, perhaps days later, in a new process or under a new secret.

use std::time::{Duration, SystemTime};

use onceward::{
    Call, Client, Credential, Effect, Error, GuardedOutcome, IdempotencyKey, NextStep, Operation, RetryPolicy,
};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep};

use super::api::{Api, Protection};
use super::oracle::{Facts, Key, Step};
use super::provider::LATE_ARRIVAL;
use super::{DAY, Tally, World, count, play, success_name};

/// How long a program may dawdle, in seconds: around the two minutes of a late request, and around a key's life.
const DELAYS: &[u64] = &[0, 0, 0, 0, 0, 2, 110, 130, 3600, 82_740, 82_860, 86_395, 90_000, 260_000];

struct Program<'a> {
    world: &'a World,
    api: Api,
    protection: Protection,
    key: Key,
    client: Client,
    /// How many times the secret has changed, and when it last did.
    secret: (u32, Option<(Instant, SystemTime)>),
    /// The text of its key, and when that was made.
    row: (String, Instant, SystemTime),
    revision: u32,
}

impl<'a> Program<'a> {
    fn new(world: &'a World, dice: &mut SmallRng) -> Self {
        let (api, protection) = world.begin(dice);
        let key = if protection.takes_key() { *Key::ALL.choose(dice).unwrap() } else { Key::None };
        let (client, row) = (world.client(api, "secret-0"), (String::new(), Instant::now(), world.now()));
        let mut program = Self { world, api, protection, key, client, secret: (0, None), row, revision: 0 };
        program.make_key();
        program
    }

    fn make_key(&mut self) {
        let key =
            if self.key == Key::Marked { self.client.generate_key() } else { IdempotencyKey::generate() };
        self.row = (key.to_string(), Instant::now(), self.world.now());
    }

    /// Its own code, run from the top.
    fn call(&self) -> Call<GuardedOutcome> {
        let (call, (text, _, made)) =
            (self.api.call(&self.client, self.protection, self.revision), &self.row);
        let key = match self.key {
            Key::None => return call,
            Key::New => IdempotencyKey::new(text).unwrap(),
            Key::Derived => IdempotencyKey::derive("story", [text]),
            Key::FirstUse => IdempotencyKey::new(text).unwrap().first_use(),
            Key::Stored | Key::Marked | Key::StoredWithDatedSecret => {
                IdempotencyKey::stored(text, *made).unwrap()
            }
        };
        call.key(key)
    }

    /// Perhaps changes the secret, and perhaps restarts, which an operation survives only as text.
    async fn live_on(&mut self, dice: &mut SmallRng, operation: &mut Option<Operation>) {
        let (mut changes, mut restarts) = (dice.random_ratio(1, 6), dice.random_ratio(1, 2));
        // Nothing can tell a new process that a bare stored key went out under another secret. The manual says so.
        if self.key == Key::Stored && self.api.keys_are_per_secret() && self.protection == Protection::Key {
            restarts &= self.secret.0 == 0;
            changes &= !restarts;
        }
        if changes {
            sleep(Duration::from_secs(1)).await;
            self.secret = (self.secret.0 + 1, Some((Instant::now(), self.world.now())));
        }
        let secret = format!("secret-{}", self.secret.0);
        if !restarts {
            return self.client.rotate_secret(secret).unwrap();
        }
        let dated = self.key == Key::StoredWithDatedSecret && self.api.keys_are_per_secret();
        let credential = match self.secret.1.filter(|_| dated) {
            Some((_, since)) => Credential::new(secret).in_use_since(since),
            None => Credential::new(secret),
        };
        self.client = self.world.client(self.api, credential);
        if let Some(operation) = operation {
            *operation = serde_json::from_slice(&serde_json::to_vec(operation).unwrap()).unwrap();
        }
    }

    /// Whether running the code again hides earlier attempts, so that an effect can speak only of later ones.
    fn starts_afresh(&self) -> bool {
        // A program that says `first_use` a second time is wrong, and is believed.
        self.protection.is_harmless_to_repeat() || self.key == Key::FirstUse
    }
}

async fn story(world: &World, seed: u64, mut dice: SmallRng, tally: &mut Tally) {
    let mut program = Program::new(world, &mut dice);
    let Program { api, protection, key, .. } = program;
    let policy = RetryPolicy::default().attempts(*[1, 1, 2, 3, 6].choose(&mut dice).unwrap());
    let (mut operation, mut limit, mut not_applied) = (None, None, Vec::new());
    // When the code last ran, and how many attempts had been made by then.
    let mut ran = (Instant::now(), 0);

    for calls in 1.. {
        assert!(calls < 30, "seed {seed}: the advice goes round in circles");
        let (started, before) = (world.now(), world.provider().attempts.len());
        let call = match &operation {
            Some(operation) => program.client.resume(operation),
            None => {
                ran = (Instant::now(), before);
                program.call()
            }
        };
        let result = call.retry(policy).await;
        let sent = world.provider().attempts.len();
        if let Some(limit) = limit {
            check_limit(seed, limit, started, result.as_ref().err(), sent - before);
        }
        let error = match result {
            Ok(outcome) => {
                assert!(world.provider().runs(0..sent) > 0, "seed {seed}: a false success");
                count(tally, success_name(&outcome));
                break;
            }
            Err(error) => error,
        };

        let step = {
            let provider = world.provider();
            let facts = Facts {
                api,
                protection,
                key,
                key_made: if key.is_stored() { program.row.1 } else { ran.0 },
                secret_changed: program.secret.1.map(|(at, _)| at),
                attempts: &provider.attempts[ran.1..],
                last: provider.attempts[before..].last(),
            };
            check_advice(seed, &error, &facts)
        };
        if error.effect() == Effect::NotApplied {
            not_applied.push(if program.starts_afresh() { ran.1..sent } else { 0..sent });
        }
        count(tally, error.name());
        count(tally, format!("{:?} {step:?}", error.effect()));
        let kind = if protection == Protection::Key { format!("{key:?}") } else { format!("{protection:?}") };
        count(tally, format!("{kind} {step:?}"));
        count(tally, format!("{api:?} {step:?}"));

        let wait = match error.next_step() {
            NextStep::RetryLater { after } | NextStep::ResumeLater { after } => after,
            NextStep::FixRequest if error.effect() == Effect::Unknown => LATE_ARRIVAL,
            NextStep::FixRequest => Duration::ZERO,
            NextStep::Reconcile => break,
        };
        operation = error.operation().filter(|_| step == Step::ResumeLater).cloned();
        sleep(wait + Duration::from_secs(*DELAYS.choose(&mut dice).unwrap())).await;
        program.live_on(&mut dice, &mut operation).await;
        program.revision += u32::from(step == Step::FixRequest && dice.random());
        // Only an operation or a stored key carries its age into the next call.
        let keeps_age = operation.is_some() || key.is_stored();
        limit = Some(error.retry_until()).filter(|until| keeps_age || until.is_none());
        if error.needs_new_key() {
            count(tally, "new key");
            program.make_key();
            limit = None;
        }
    }
    world.provider().finish(seed, &not_applied);
}

/// Checks an error against the oracle, and gives its step.
fn check_advice(seed: u64, error: &Error, facts: &Facts<'_>) -> Step {
    let asked = facts.last.and_then(|last| last.retry_after).unwrap_or_default();
    let (step, wait) = match error.next_step() {
        NextStep::RetryLater { after } => (Step::RetryLater, after),
        NextStep::ResumeLater { after } => (Step::ResumeLater, after),
        NextStep::FixRequest => (Step::FixRequest, asked),
        // The longest wait that could have been advised.
        NextStep::Reconcile => (Step::Reconcile, asked.max(LATE_ARRIVAL)),
    };
    let expected = match error {
        Error::KeyExpired(_) if facts.is_unprotected_after(Duration::ZERO) => Step::Reconcile,
        Error::WrongScope(_) if facts.is_out_of_scope() && facts.protection == Protection::Key => {
            Step::Reconcile
        }
        Error::KeyExpired(_) | Error::WrongScope(_) | Error::Unrepeatable(_) | Error::Invalid(_) => {
            panic!("seed {seed}: needlessly not sent: {error}\n{facts:?}")
        }
        _ => facts.step(wait),
    };
    assert!(step == expected, "seed {seed}: the table says {expected:?}, not {step:?}: {error}\n{facts:?}");
    assert!(wait >= asked, "seed {seed}: the wait is shorter than the provider's");
    assert!(
        error.effect() == Effect::NotApplied || !facts.is_known_not_applied(),
        "seed {seed}: needless doubt: {error}\n{facts:?}"
    );
    let keeps_refusal = facts.api.may_store_refusals() && facts.protection.takes_key();
    assert!(!error.needs_new_key() || keeps_refusal, "seed {seed}: a new key is not needed");
    if error.effect() == Effect::NotApplied && step == Step::FixRequest && keeps_refusal {
        assert!(error.needs_new_key() || !facts.was_refused(), "seed {seed}: the key may hold the refusal");
    }
    step
}

/// Checks a call against the `retry_until` of the error before it.
fn check_limit(
    seed: u64,
    until: Option<SystemTime>,
    started: SystemTime,
    error: Option<&Error>,
    sent: usize,
) {
    if until.is_some_and(|until| started >= until) {
        assert!(sent == 0, "seed {seed}: sent after retry_until");
    } else {
        let expired = sent == 0 && matches!(error, Some(Error::KeyExpired(_)));
        assert!(!expired, "seed {seed}: expired before retry_until");
    }
    let in_a_day = until.is_none_or(|until| until < started + DAY);
    assert!(in_a_day, "seed {seed}: retry_until outlasts the key");
}

#[test]
fn following_the_advice_never_runs_a_write_twice() {
    let endings = "created replayed already_exists rejected confirmation_required key_reused exhausted unreadable \
        key_expired wrong_scope";
    let all = "RetryLater ResumeLater FixRequest Reconcile";
    let never_resumed = "RetryLater FixRequest Reconcile";
    let steps = [
        ("Unplug OmniMessage FomoPay Generic None New Derived FirstUse Unknown", all),
        ("Stored Marked StoredWithDatedSecret Guard Repeatable Nothing", never_resumed),
        ("NotApplied", "RetryLater FixRequest"),
        ("new", "key"),
    ];
    let mut expected: Vec<_> = endings.split(' ').map(String::from).collect();
    for (kinds, steps) in steps {
        expected.extend(
            kinds.split(' ').flat_map(|kind| steps.split(' ').map(move |step| format!("{kind} {step}"))),
        );
    }
    play(story, &expected);
}
