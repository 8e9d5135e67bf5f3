//! Sends a shape's job, through the real loop or the plain one, and counts what happened.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceward::http::{Request, Response};
use onceward::{Bytes, Client, Dialect, Endpoint, Method, Pacing, TransportError};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{Instant, advance, sleep, sleep_until, timeout};

use super::provider::{Answer, Doomed, Provider};
use super::shapes::{Company, Shape, Stated};
use crate::support::{BASE_URL, lock, paused_runtime, reply};

const DOOMED_SHARE: f64 = 0.1;
const DOOMED_FROM: usize = 50;
const DOOMED_BODY: &str = r#"{"doomed":true}"#;
/// Each prefix of this is an endpoint.
const LONGEST_PATH: &str = "/abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Onceward,
    /// The loop that unPLUG recommends: six attempts, and `Retry-After` or else full jitter.
    Plain,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    /// Calls that failed though they could have succeeded.
    pub lost: f64,
    /// Those of them that the provider ran.
    pub ran: f64,
    /// Requests beyond one for each success.
    pub wasted: f64,
    /// Until the last success.
    pub seconds: f64,
    /// Until all but the last 1 % of the successes.
    pub bulk_seconds: f64,
}

struct Scene {
    provider: Mutex<Provider>,
    dice: Mutex<StdRng>,
    stated: Stated,
    start: Instant,
    calls: AtomicUsize,
    served: AtomicUsize,
    figures: Mutex<Figures>,
    successes: Mutex<Vec<f64>>,
}

impl Scene {
    async fn request(&self, doomed: bool, ours: bool) -> (Answer, Option<(usize, u64)>) {
        let now = self.start.elapsed().as_secs_f64();
        let (answer, takes) = lock(&self.provider).answer(doomed, now);
        let left = lock(&self.provider).left(now);
        lock(&self.figures).wasted += f64::from(ours && answer != Answer::Served);
        self.served.fetch_add(usize::from(ours && answer == Answer::Served), Relaxed);
        sleep(if answer == Answer::Hang { ATTEMPT_TIMEOUT } else { Duration::from_secs_f64(takes) }).await;
        (answer, left)
    }

    async fn plain_call(&self, doomed: bool, ours: bool) -> bool {
        let mut wait = Duration::ZERO;
        for attempt in 0..6 {
            if attempt > 0 {
                sleep(wait).await;
            }
            wait = match self.request(doomed, ours).await.0 {
                Answer::Served => return true,
                Answer::Throttled(Some(seconds)) => Duration::from_secs(seconds),
                _ => Duration::from_millis(500 << attempt).mul_f64(lock(&self.dice).random()),
            };
        }
        false
    }

    async fn serve(self: Arc<Self>, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let (answer, left) = self.request(request.body() == DOOMED_BODY, true).await;
        let mut response = match answer {
            Answer::Served => reply(201, &[], "{}"),
            Answer::Throttled(None) => reply(429, &[], ""),
            Answer::Throttled(Some(wait)) => reply(429, &[("retry-after", &wait.to_string())], ""),
            Answer::Unavailable => reply(503, &[], ""),
            Answer::InternalError => reply(500, &[], ""),
            Answer::Dropped => return Err(TransportError::dropped("simulated")),
            Answer::Hang => return Err(TransportError::timed_out("simulated")),
        };
        if let (Stated::InHeaders, Some((left, reset))) = (self.stated, left) {
            let quota = format!(r#""default";r={left};t={reset}"#);
            response.headers_mut().insert("ratelimit", quota.parse().unwrap());
        }
        Ok(response)
    }
}

/// The mean over these seeds.
pub fn measure(shape: &Shape, sender: Sender, seeds: Range<u32>) -> Figures {
    let (mut mean, count) = (Figures::default(), seeds.len() as f64);
    for seed in seeds {
        let figures = paused_runtime().block_on(run(shape, sender, seed.into()));
        mean.lost += figures.lost / count;
        mean.ran += figures.ran / count;
        mean.wasted += figures.wasted / count;
        mean.bulk_seconds += figures.bulk_seconds / count;
        mean.seconds += figures.seconds / count;
    }
    mean
}

async fn run(shape: &Shape, sender: Sender, seed: u64) -> Figures {
    let mut dice = StdRng::seed_from_u64(seed);
    // The last path is kept for doomed calls.
    let paths: Vec<_> = (1..=shape.endpoints + 1).map(|length| &LONGEST_PATH[..=length]).collect();
    let dialect =
        paths.iter().fold(Dialect::new("simulated").stores_or_rolls_back_errors(), |dialect, path| {
            dialect.endpoint(Endpoint::post(path).keyed())
        });
    let job: Arc<[_]> = (0..shape.calls)
        .map(|number| {
            let doomed = match shape.conditions.doomed {
                Doomed::Nobody => false,
                Doomed::Endpoint => dice.random_bool(DOOMED_SHARE),
                Doomed::Calls(share) => dice.random_bool(share),
                Doomed::Run(length) => (DOOMED_FROM..DOOMED_FROM + length).contains(&number),
            };
            let apart = doomed && shape.conditions.doomed == Doomed::Endpoint;
            let arrival = Duration::from_secs_f64(number as f64 * shape.interval);
            (paths[if apart { shape.endpoints } else { number % shape.endpoints }], doomed, arrival)
        })
        .collect();
    let scene = Arc::new(Scene {
        provider: Mutex::new(Provider::new(shape.conditions.clone(), dice.random())),
        dice: Mutex::new(StdRng::seed_from_u64(dice.random())),
        stated: shape.stated,
        start: Instant::now(),
        calls: AtomicUsize::new(0),
        served: AtomicUsize::new(0),
        figures: Mutex::default(),
        successes: Mutex::default(),
    });

    let (clients, neighbours) = match shape.company {
        Company::Alone => (1, 0),
        Company::Clients(clients) => (clients, 0),
        Company::Greedy(workers) => (1, workers),
    };
    for scene in vec![scene.clone(); neighbours] {
        tokio::spawn(async move {
            loop {
                scene.plain_call(false, false).await;
            }
        });
    }
    let pacing = match shape.stated {
        Stated::ByUser(requests, per) => Pacing::Quota { requests, per: Duration::from_secs_f64(per) },
        Stated::Nowhere | Stated::InHeaders => Pacing::Adaptive,
    };
    let connect = |_| {
        let (builder, scene) =
            (Client::builder(dialect.clone()).base_url(BASE_URL).secret("s").pacing(pacing), scene.clone());
        builder.seed(dice.random()).transport(move |request| scene.clone().serve(request)).build().unwrap()
    };
    let clients: Vec<_> = (0..clients).map(connect).collect();

    if let Some(stalls) = shape.stalls {
        // The clock jumps, so every timer and answer that fell due meanwhile is seen at once.
        tokio::spawn(async move {
            loop {
                let (runs, stops) = stalls.draw(&mut dice);
                sleep(Duration::from_secs_f64(runs)).await;
                advance(Duration::from_secs_f64(stops)).await;
            }
        });
    }

    let deadline = Duration::from_secs_f64(shape.deadline);
    let mut workers = JoinSet::new();
    for client in clients.iter().cycle().take(shape.workers) {
        let (client, scene, job) = (client.clone(), scene.clone(), job.clone());
        workers.spawn(async move {
            while let Some((path, doomed, arrival)) = job.get(scene.calls.fetch_add(1, Relaxed)) {
                if !arrival.is_zero() {
                    sleep_until(scene.start + *arrival).await;
                }
                let done = if sender == Sender::Plain {
                    timeout(deadline, scene.plain_call(*doomed, true)).await == Ok(true)
                } else {
                    let body = if *doomed { DOOMED_BODY } else { "{}" };
                    client.request_bytes(Method::POST, path, body).deadline(deadline).await.is_ok()
                };
                if done {
                    lock(&scene.successes).push(scene.start.elapsed().as_secs_f64());
                } else if !doomed {
                    lock(&scene.figures).lost += 1.0;
                }
            }
        });
    }
    workers.join_all().await;
    let successes = lock(&scene.successes);
    let until = |percent: usize| successes[(successes.len() - 1) * percent / 100];
    let ran = (scene.served.load(Relaxed) - successes.len()) as f64;
    Figures { ran, seconds: until(100), bulk_seconds: until(99), ..*lock(&scene.figures) }
}
