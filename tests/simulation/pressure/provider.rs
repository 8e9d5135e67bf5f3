//! A provider under pressure: who gets served, who is refused, and how long it takes.

use std::collections::VecDeque;
use std::ops::Range;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// How a provider counts requests. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    None,
    /// Requests a second, and the most that can be saved up.
    Bucket(f64, f64),
    /// Requests in each window, and its length.
    Fixed(usize, f64),
    /// Requests in any span of this length.
    Sliding(usize, f64),
    /// Requests under way at once.
    Concurrent(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum RetryAfter {
    Absent,
    OneSecond,
    /// The whole seconds until a request would be accepted.
    Exact,
}

/// Which calls get a fault on every attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doomed {
    Nobody,
    /// One call in ten, on an endpoint of their own.
    Endpoint,
    /// This share of the calls, among the others.
    Calls(f64),
    /// This many calls in a row, after the first fifty.
    Run(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Served,
    Throttled(Option<u64>),
    Unavailable,
    InternalError,
    Dropped,
    Hang,
}

#[derive(Clone, Debug)]
pub struct Conditions {
    pub limit: Limit,
    /// When another limit takes over.
    pub change: Option<(f64, Limit)>,
    pub retry_after: RetryAfter,
    /// The mean time to serve a request. A refusal takes no longer than `refusal`.
    pub latency: f64,
    pub refusal: f64,
    /// This share of the requests that are served take five times as long.
    pub stragglers: f64,
    /// The answer given during `outage`, to `doomed` calls, and to a `random` share of requests.
    pub fault: Answer,
    pub outage: Range<f64>,
    /// The outage comes back this often.
    pub period: f64,
    pub doomed: Doomed,
    pub random: f64,
    pub stalls: Option<Stalls>,
    /// Requests are read one at a time, and each takes up to this long. So a burst has to queue.
    pub reading: f64,
}

/// A busy machine stops a process for up to this many seconds at a time, and for a fifth of all time.
#[derive(Clone, Copy, Debug)]
pub struct Stalls(pub f64);

impl Stalls {
    /// How long the process runs, and how long it then stops.
    pub fn draw(self, dice: &mut StdRng) -> (f64, f64) {
        (dice.random_range(0.0..4.0 * self.0), dice.random_range(0.0..self.0))
    }
}

/// The time on the wire each way, as a share of a refusal's.
const WIRE: f64 = 0.25;

pub struct Provider {
    conditions: Conditions,
    dice: StdRng,
    /// When each request that counts against the limit stops counting.
    counted: VecDeque<f64>,
    /// When the bucket will be full again.
    full_at: f64,
    /// The present stall, or the next.
    stall: Range<f64>,
    /// When the latest request was read.
    read: f64,
}

impl Provider {
    pub fn new(conditions: Conditions, seed: u64) -> Self {
        let dice = StdRng::seed_from_u64(seed);
        Self { conditions, dice, counted: VecDeque::new(), full_at: 0.0, stall: 0.0..0.0, read: 0.0 }
    }

    /// The answer to a request sent at `now`, and the seconds it takes.
    pub fn answer(&mut self, doomed: bool, now: f64) -> (Answer, f64) {
        self.read = self.awake(now.max(self.read));
        if self.conditions.reading > 0.0 {
            self.read += self.dice.random_range(0.0..self.conditions.reading);
        }
        let (answer, takes) = self.decide(doomed, self.read);
        (answer, self.read - now + takes)
    }

    /// Requests that arrive during a stall are all read at its end.
    fn awake(&mut self, now: f64) -> f64 {
        while let Some(stalls) = self.conditions.stalls.filter(|_| self.stall.end <= now) {
            let (runs, stops) = stalls.draw(&mut self.dice);
            self.stall = self.stall.end + runs..self.stall.end + runs + stops;
        }
        if self.stall.contains(&now) { self.stall.end } else { now }
    }

    fn decide(&mut self, doomed: bool, now: f64) -> (Answer, f64) {
        let spread = self.dice.random_range(0.75..1.25);
        let (serving, refusal) =
            (self.conditions.latency * spread, self.conditions.latency.min(self.conditions.refusal) * spread);
        if doomed
            || self.conditions.outage.contains(&(now % self.conditions.period))
            || self.dice.random_bool(self.conditions.random)
        {
            return (self.conditions.fault, refusal);
        }
        let straggles = self.conditions.stragglers > 0.0 && self.dice.random_bool(self.conditions.stragglers);
        let serving = if straggles { 5.0 * serving } else { serving };
        let Some(wait) = self.wait(now, serving - refusal * WIRE) else {
            return (Answer::Served, serving);
        };
        let retry_after = match self.conditions.retry_after {
            RetryAfter::Absent => None,
            RetryAfter::OneSecond => Some(1),
            RetryAfter::Exact => Some(wait.ceil() as u64),
        };
        (Answer::Throttled(retry_after), refusal)
    }

    /// How many more requests would be accepted at `now`, and the whole seconds until the quota resets.
    pub fn left(&self, now: f64) -> Option<(usize, u64)> {
        let (left, reset) = match self.limit(now) {
            Limit::Bucket(rate, burst) => ((burst - (self.full_at - now) * rate) as usize, self.full_at),
            Limit::Fixed(most, _) | Limit::Sliding(most, _) => {
                (most.saturating_sub(self.counted.len()), *self.counted.front()?)
            }
            Limit::None | Limit::Concurrent(_) => return None,
        };
        Some((left, (reset - now).ceil() as u64))
    }

    fn limit(&self, now: f64) -> Limit {
        self.conditions.change.filter(|(at, _)| now >= *at).map_or(self.conditions.limit, |(_, limit)| limit)
    }

    /// Counts a request against the limit, or says how long until it could be.
    fn wait(&mut self, now: f64, busy: f64) -> Option<f64> {
        let (most, until) = match self.limit(now) {
            Limit::None => return None,
            Limit::Bucket(rate, burst) => {
                let wait = self.full_at - now - (burst - 1.0) / rate;
                if wait > 0.0 {
                    return Some(wait);
                }
                self.full_at = self.full_at.max(now) + 1.0 / rate;
                return None;
            }
            Limit::Fixed(most, length) => (most, ((now / length).floor() + 1.0) * length),
            Limit::Sliding(most, length) => (most, now + length),
            Limit::Concurrent(most) => (most, now + busy),
        };
        self.counted.drain(..self.counted.partition_point(|end| *end <= now));
        if self.counted.len() >= most {
            return self.counted.front().map(|end| end - now);
        }
        self.counted.insert(self.counted.partition_point(|end| *end <= until), until);
        None
    }
}
