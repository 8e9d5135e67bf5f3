//! Finds the rate that an endpoint accepts. Rates are per second, and spans are in seconds.
//!
//! It counts the requests that are accepted between one 429 and a later one. The quota was used up at both, so that
//! is the limit, however the provider keeps it. Each success then adds to the rate, until the next 429.

use std::mem::replace;
use std::time::{Duration, Instant};

use super::{LONGEST_GAP, Permit};

/// The rate to start from, and the most that one success adds to it.
const STEP: f64 = 20.0;
/// Successes add the square of their number divided by this, so the limit is tested gently and a lifted one soon found.
const CAUTION: f64 = 25.0;
/// A count needs this long, and this many accepted requests.
const SHORTEST_COUNT: f64 = 0.25;
const FEWEST_COUNTED: f64 = 3.0;
/// About how many requests the limit is averaged over.
const MEMORY: f64 = 24.0;
/// Where 429s may be random, they must lead successes by more than this to count. That fades with each count.
const TOLERANCE: f64 = 4.0;
const FADE: f64 = 0.97;

#[derive(Debug)]
pub(super) struct Rate {
    /// The rate that was accepted, over about so many `seconds`, and the highest that it has been.
    limit: f64,
    seconds: f64,
    best: f64,
    is_measured: bool,
    tolerance: f64,
    /// The successes since the last 429 that counted, and how long that took to come.
    streak: f64,
    round_trip: f64,
    /// The time and the request after which the present count began, and the 429s in it.
    began: (Instant, u64),
    refused: f64,
}

impl Rate {
    /// Starts after so many `requests`.
    pub fn new(requests: u64, now: Instant) -> Self {
        Self {
            limit: STEP,
            seconds: 0.0,
            best: 0.0,
            is_measured: false,
            tolerance: TOLERANCE,
            streak: 0.0,
            round_trip: 0.0,
            began: (now, requests),
            refused: 0.0,
        }
    }

    pub fn gap(&self) -> Duration {
        // From far away, a 429 takes longer to stop the growth.
        let caution = CAUTION.max(self.limit * (4.0 * self.round_trip).powi(2));
        let fastest = STEP.min(self.round_trip.recip());
        let step = if self.is_measured { fastest.min(self.streak / caution) } else { fastest };
        Duration::from_secs_f64((self.limit + self.streak * step).recip()).min(LONGEST_GAP)
    }

    pub fn served(&mut self) {
        self.streak += 1.0;
    }

    /// Takes in a 429, with which they `lead` successes by so many. Returns whether it counts as the limit.
    pub fn throttled(&mut self, permit: &Permit, lead: u32, held: bool, now: Instant) -> bool {
        let (since, before) = self.began;
        if permit.on_route <= before {
            return true;
        }
        self.refused += 1.0;
        if f64::from(lead) <= self.tolerance {
            return false;
        }
        let (sent, span) = ((permit.on_route - before) as f64, (permit.sent - since).as_secs_f64());
        // A count that ended in the middle of a used-up window would be far too low.
        if !held && span >= SHORTEST_COUNT && sent - self.refused >= FEWEST_COUNTED {
            self.tolerance *= if replace(&mut self.is_measured, true) { FADE } else { 0.0 };
            self.seconds = self.seconds * MEMORY / (MEMORY + sent) + span;
            self.limit += (sent - self.refused - self.limit * span) / self.seconds;
            (self.began, self.refused, self.best) =
                ((permit.sent, permit.on_route), 0.0, self.best.max(self.limit));
        }
        // Slowing down has not stopped the 429s, so they may be random. Take back what was given up.
        if self.limit < self.best / 2.0 {
            (self.limit, self.best, self.tolerance, self.seconds) = (self.best, 0.0, TOLERANCE, 0.0);
        }
        (self.streak, self.round_trip) = (0.0, (now - permit.sent).as_secs_f64());
        true
    }
}
