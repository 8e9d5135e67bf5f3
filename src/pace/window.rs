//! How many requests a route may send in each round trip.
//!
//! A refusal takes one request out of the window and a success adds a fraction of one, the gain. So within
//! a round trip the window shrinks to what the provider accepted, and it settles where that same fraction
//! of requests is refused. All the rest is about growing faster when that is safe.

use std::time::Instant;

/// The usual gain, and so the share of requests spent on finding out whether the limit has moved.
const GAIN: f64 = 0.04;
/// The highest lasting gain. It outgrows random refusals of up to 40 % of requests.
const HIGHEST_GAIN: f64 = 0.7;
/// At low rates the gain is raised to test the limit this many times a second…
const TESTS_PER_SECOND: f64 = 0.5;
/// …as long as that takes no more than this gain.
const LOW_RATE_GAIN: f64 = 0.3;
/// No answer moves a small window by more than this share of it.
const LARGEST_STEP: f64 = 0.2;
const SMALLEST: f64 = 1e-6;

/// A streak of successes this many times as long as the last suggests that the limit has gone up.
const OVERDUE: f64 = 1.25;
/// The fewest successes that count as a streak. An overdue one doubles the gain this often, or each round trip.
const SHORT_STREAK: f64 = 10.0;
/// At low rates streaks are measured in time, and lie between these.
const SHORT_STREAK_SECONDS: f64 = 0.15;
const LONGEST_STREAK_SECONDS: f64 = 2.0;

/// In a sprint the window doubles every round trip, or in effect this often if answers are slower.
const SPRINT_SECONDS: f64 = 0.05;
/// After a wall, a quota the size of the last one is used in about this many round trips.
const ROUND_TRIPS_PER_QUOTA: f64 = 10.0;
/// After a wall, the window starts at no more than this many times the mean that was accepted.
const RESTART_HEADROOM: f64 = 4.0;

/// What was accepted is averaged over this many answers, or this many round trips if that is more.
const MEMORY: (f64, f64) = (200.0, 25.0);
/// Scattered refusals at this share of what was just accepted are not about the rate.
const NEEDLESS_DIP: f64 = 0.7;
/// Routes on one quota push each other about, so the dip must be deeper by their number to this power.
const CROWDING: f64 = 0.25;
/// A window this far above what was just accepted is still on its way up.
const RISING: f64 = 1.1;
/// A raised gain wears off over this many successes, once the window has stopped rising.
const GAIN_LIFE: f64 = 150.0;

#[derive(Debug)]
pub(super) struct Window {
    size: f64,
    gain: f64,
    /// The part of the window that has lately been accepted.
    accepted: f64,
    /// Successes since the last refusal.
    streak: f64,
    /// How long recent streaks were. Under a limit that counts in fixed spans, this is its quota.
    usual_streak: f64,
    /// The size up to which the window grows at full speed, until the next refusal.
    sprint_to: f64,
    /// When the last wall was passed, and the successes since.
    cycle: Option<(Instant, f64)>,
}

impl Window {
    pub fn new(size: f64) -> Self {
        Self { size, gain: GAIN, accepted: size, streak: 0.0, usual_streak: 0.0, sprint_to: 0.0, cycle: None }
    }

    pub fn size(&self) -> f64 {
        self.size
    }

    /// The seconds between two requests.
    pub fn gap(&self, round_trip: f64) -> f64 {
        let span = if self.size < self.sprint_to { round_trip.min(2.0 * SPRINT_SECONDS) } else { round_trip };
        span / self.size
    }

    /// `demand` is the number of calls in flight or waiting.
    pub fn served(&mut self, round_trip: f64, demand: f64) {
        self.streak += 1.0;
        if let Some((_, served)) = &mut self.cycle {
            *served += 1.0;
        }
        // A window that is not in use has not been tested, so it must not grow without end.
        let useful = 2.0 * (demand + 1.0);
        self.size = (self.size + self.growth(round_trip)).min(self.size.clamp(useful, 2.0 * useful));

        if self.size < useful / 2.0 && self.size < self.accepted * (1.0 + self.gain) * RISING {
            self.gain = GAIN.max(self.gain - self.gain / GAIN_LIFE);
        }
        self.remember(self.size);
    }

    /// `dense` refusals are taken at their word. `crowd` counts the routes that are being paced.
    pub fn refused(&mut self, dense: bool, round_trip: f64, crowd: usize) {
        // A short streak, as at the ragged edge of a wall, says little against a long one.
        self.usual_streak = self.streak.max(self.usual_streak - self.streak);
        (self.streak, self.sprint_to) = (0.0, 0.0);
        self.size = SMALLEST.max(self.size - self.step());
        self.remember(0.0);

        if dense {
            self.accepted = self.accepted.min(self.size);
        } else if self.size < self.accepted * NEEDLESS_DIP / (crowd.max(1) as f64).powf(CROWDING) {
            // Slowing down did not help. Put up with more refusals, and take back what was given up.
            self.gain = HIGHEST_GAIN.min(2.0 * self.gain);
            if self.gain > self.low_rate_gain(round_trip) {
                self.size = self.accepted;
            }
            self.accepted = self.size;
        }
    }

    /// The provider serves again after a wall of refusals. An `outage` says nothing about its limit.
    pub fn restart(&mut self, outage: bool, round_trip: f64, now: Instant) {
        match self.cycle.replace((now, 0.0)) {
            Some((since, served)) if !outage => {
                let mean = served * round_trip / (now - since).as_secs_f64().max(round_trip);
                self.size = self.size.min(mean * RESTART_HEADROOM).max(mean).max(SMALLEST);
                let quota = if self.usual_streak < SHORT_STREAK { 0.0 } else { self.usual_streak };
                self.sprint_to = quota / ROUND_TRIPS_PER_QUOTA;
            }
            _ => (self.size, self.usual_streak, self.sprint_to) = (self.size.max(1.0), 0.0, f64::INFINITY),
        }
        self.accepted = self.size;
    }

    fn growth(&self, round_trip: f64) -> f64 {
        let sprint = (round_trip / SPRINT_SECONDS).max(1.0);
        if self.size < self.sprint_to {
            return sprint;
        }
        let doubling = self.size.max(SHORT_STREAK.min(1.0 + SHORT_STREAK_SECONDS / self.gap(round_trip)));
        let usual = self.usual_streak.min(LONGEST_STREAK_SECONDS / self.gap(round_trip));
        let overdue = (self.streak - usual.max(doubling) * OVERDUE).max(0.0);
        let gain = self.gain.max(self.low_rate_gain(round_trip)) * (overdue / doubling).exp2();
        gain.min(sprint) * self.step()
    }

    fn low_rate_gain(&self, round_trip: f64) -> f64 {
        (self.gap(round_trip) * TESTS_PER_SECOND).min(LOW_RATE_GAIN)
    }

    fn step(&self) -> f64 {
        (self.size * LARGEST_STEP).min(1.0)
    }

    fn remember(&mut self, accepted: f64) {
        self.accepted += (accepted - self.accepted) / MEMORY.0.max(self.size * MEMORY.1);
    }
}
