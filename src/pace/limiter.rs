//! Finds the rate that an endpoint accepts, when nobody has stated it.
//!
//! A 429 takes one request out of each round trip, and a success adds a fraction of one, the gain. So the
//! rate settles where that same fraction of requests is refused. Rates are per second, and spans in seconds.

use std::time::{Duration, Instant};

use super::LONGEST_GAP;
use super::meter::{MEMORY, Meter};

/// The usual gain, and so the share of requests spent on finding out whether the limit has moved.
const GAIN: f64 = 0.04;
/// The gain once 429s have proved to be random. It outgrows those to 40 % of requests, and then fades.
const HIGHEST_GAIN: f64 = 0.7;
/// No answer moves a low rate by more than this share of it.
const LARGEST_STEP: f64 = 0.2;
/// At full speed each success adds this to the rate, which so doubles every 50 ms.
const FULL_SPEED: f64 = 20.0;
/// A streak of successes this many times as long as usual suggests that the limit has gone up…
const OVERDUE: f64 = 1.25;
/// …and the gain then doubles with each round trip, or after this many successes or seconds if that is later.
const DOUBLING: (f64, f64) = (10.0, 0.1);
/// After a hold, the rate climbs until a quota like the last would be used in this long.
const QUOTA_SPAN: f64 = 0.25;
/// 429s come in bunches when either side stalls. No bunch takes the rate below this share of what is served.
const FLOOR: f64 = 0.9;
/// What is served is counted over at least this many round trips, since successes come later than refusals.
const SHORTEST_COUNT: f64 = 2.0;
/// Scattered 429s at this share of the best rate that was lately served are not about the rate.
const NEEDLESS_DIP: f64 = 0.5;
/// 429s are dense, and so hardly random, when they make up this share of the last few answers.
const DENSE: f64 = 0.56;
/// How many answers the quick averages remember.
const RECENT: f64 = 16.0;
const SHORTEST_ROUND_TRIP: f64 = 0.001;

#[derive(Debug, Default)]
pub(super) struct Limiter {
    rate: f64,
    /// The rate climbs to this at full speed, until the next 429.
    target: f64,
    gain: f64,
    round_trip: f64,
    successes: f64,
    meter: Meter,
    /// The share of the last few requests that were refused.
    refused: f64,
    /// The successes since the last 429, and how many there usually are. In fixed windows, that is the quota.
    streak: f64,
    usual_streak: f64,
    /// When the last hold ended, and the successes until then.
    restarted: Option<(Instant, f64)>,
}

impl Limiter {
    /// Starts from the rate at which a request that `took` this long was refused.
    pub fn new(in_flight: u32, took: Duration) -> Self {
        let round_trip = took.as_secs_f64().max(SHORTEST_ROUND_TRIP);
        let rate = f64::from(in_flight + 1) / round_trip;
        // The opening burst of 429s then leaves the rate no lower than a hold would.
        let meter = Meter::new(FULL_SPEED);
        Self { rate, round_trip, meter, gain: GAIN, refused: 1.0, ..Self::default() }
    }

    pub fn gap(&self) -> Duration {
        Duration::from_secs_f64(self.rate.recip()).min(LONGEST_GAP)
    }

    /// Whether the rate leaves room for this many calls in each round trip.
    pub fn has_room_for(&self, calls: f64) -> bool {
        self.rate * self.round_trip >= calls
    }

    /// `calls` are in flight or waiting.
    pub fn served(&mut self, took: Duration, calls: f64) {
        (self.successes, self.streak) = (self.successes + 1.0, self.streak + 1.0);
        let took = took.as_secs_f64().max(SHORTEST_ROUND_TRIP);
        self.round_trip += (took - self.round_trip) / self.successes.min(RECENT);
        // A rate that is not in use has not been tested, so it must not grow without end.
        if !self.has_room_for(2.0 * calls) {
            self.rate += self.growth().min(FULL_SPEED.max(self.round_trip.recip()));
        }
        if !self.has_room_for(calls) {
            self.gain = GAIN.max(self.gain - self.gain / MEMORY);
        }
        self.refused -= self.refused / RECENT;
    }

    pub fn throttled(&mut self, now: Instant) {
        // A short streak, as at the ragged edge of a window, says little against a long one.
        self.usual_streak = self.streak.max(self.usual_streak - self.streak);
        (self.streak, self.target) = (0.0, 0.0);
        self.refused += (1.0 - self.refused) / RECENT;
        self.meter.throttled(self.successes, SHORTEST_COUNT * self.round_trip, now);
        let floor = self.rate.min(FLOOR * self.meter.recent).max(LONGEST_GAP.as_secs_f64().recip());
        self.rate = floor.max(self.rate - self.step());
        if self.refused > DENSE {
            self.meter.best = self.meter.best.min(self.meter.recent);
        } else if self.rate < self.meter.best * NEEDLESS_DIP {
            // Slowing down did not help. Put up with more 429s, and take back what was given up.
            (self.gain, self.meter.recent) = (HIGHEST_GAIN, self.meter.best);
            self.rate = self.meter.best * (1.0 + self.gain);
        }
    }

    /// The endpoint serves again after a hold. Unless it `throttled`, that says nothing about its limit.
    pub fn restart(&mut self, throttled: bool, now: Instant) {
        match self.restarted.replace((now, self.successes)) {
            Some((since, before)) if throttled => {
                let mean = (self.successes - before) / (now - since).as_secs_f64().max(self.round_trip);
                (self.rate, self.target) =
                    (self.rate.clamp(mean, 2.0 * mean), self.usual_streak / QUOTA_SPAN);
            }
            _ => {
                (self.rate, self.target, self.usual_streak) = (self.rate.min(FULL_SPEED), f64::INFINITY, 0.0)
            }
        }
        self.meter.best = self.meter.best.min(self.rate);
    }

    fn growth(&self) -> f64 {
        if self.rate < self.target {
            return f64::INFINITY;
        }
        let doubling = (self.rate * self.round_trip).max(DOUBLING.0.min(1.0 + DOUBLING.1 * self.rate));
        let overdue = (self.streak - self.usual_streak.max(doubling) * OVERDUE).max(0.0);
        self.step() * self.gain * (overdue / doubling).exp2()
    }

    fn step(&self) -> f64 {
        (self.rate * LARGEST_STEP).min(self.round_trip.recip())
    }
}
