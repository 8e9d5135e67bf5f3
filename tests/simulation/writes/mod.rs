//! One write at a time through random sequences of faults, checked against what really ran.

mod advice;
mod api;
mod faults;
mod oracle;
mod provider;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use onceward::{Client, Credential};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::time::Instant;

use self::api::{Api, Protection};
use self::provider::Provider;
use crate::support::{BASE_URL, lock, paused_runtime};

const DAY: Duration = Duration::from_hours(24);

/// How often each thing of note has happened.
type Tally = BTreeMap<String, u32>;

/// What one story after another uses, since building a client costs more than a story.
struct World {
    provider: Arc<Mutex<Provider>>,
    clients: [Client; 4],
}

impl World {
    fn new(seed: u64) -> Self {
        let provider = Arc::new(Mutex::new(Provider::default()));
        let clients = Api::ALL.map(|api| {
            let (serving, timing) = (provider.clone(), provider.clone());
            let builder = Client::builder(api.dialect()).base_url(BASE_URL).secret("unused").seed(seed);
            let builder = builder.clock(move || time_of_day(&timing));
            builder.transport(move |request| provider::serve(serving.clone(), request)).build().unwrap()
        });
        Self { provider, clients }
    }

    /// Starts a story, at a random endpoint with random faults to come.
    fn begin(&self, dice: &mut SmallRng) -> (Api, Protection) {
        let mut provider = self.provider();
        *provider = Provider::random(dice);
        (provider.api, provider.protection)
    }

    /// A client that knows nothing of earlier ones, as in a new process.
    fn client(&self, api: Api, secret: impl Into<Credential>) -> Client {
        self.clients[api as usize].for_account("shop", secret).unwrap()
    }

    fn provider(&self) -> MutexGuard<'_, Provider> {
        lock(&self.provider)
    }

    fn now(&self) -> SystemTime {
        time_of_day(&self.provider)
    }
}

/// Every story begins in 2001, since a key's stated age must not be ahead of the real clock.
fn time_of_day(provider: &Mutex<Provider>) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_000_000_000) + (Instant::now() - lock(provider).began)
}

/// Plays 100,000 seeded stories. Their checks mean little unless they reach everything that is `expected`.
fn play(story: impl AsyncFn(&World, u64, SmallRng, &mut Tally), expected: &[String]) {
    let mut tally = Tally::new();
    // A fresh clock for each hundred stories, since together they last for centuries.
    for hundred in 0..1000 {
        paused_runtime().block_on(async {
            let world = World::new(hundred);
            for seed in hundred * 100..(hundred + 1) * 100 {
                story(&world, seed, SmallRng::seed_from_u64(seed), &mut tally).await;
            }
        });
    }
    println!("{tally:#?}");
    for name in expected {
        assert!(tally.get(name).is_some_and(|&count| count > 100), "too few stories reach {name}");
    }
}

fn count(tally: &mut Tally, name: impl Into<String>) {
    *tally.entry(name.into()).or_default() += 1;
}

fn success_name(outcome: &onceward::GuardedOutcome) -> &'static str {
    match outcome {
        onceward::GuardedOutcome::Created(_) => "created",
        onceward::GuardedOutcome::Replayed(_) => "replayed",
        onceward::GuardedOutcome::AlreadyExists(_) => "already_exists",
    }
}
