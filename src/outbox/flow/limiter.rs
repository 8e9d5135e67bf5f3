//! Finds the rate that a provider accepts from its 429s, and spaces claims to that or to a stated rate.
//!
//! After a window with 429s the rate is set just above what was accepted, and after one without it is raised.

use serde::{Deserialize, Serialize};

use super::{PauseReason, Signal};
use crate::outbox::time::Millis;

/// A window ends once it is this long and has had this many answers.
const WINDOW: (Millis, u32) = (250, 4);
/// How far above what was accepted the rate is set. Each window with no 429 doubles the raise.
const RAISE: f64 = 0.05;
/// After this many windows in a row with no 429, the limit is lifted.
const CALM_WINDOWS: u32 = 12;
/// Requests a second: the least that a limit starts from, and the least that it falls to.
const FLOOR: (f64, f64) = (10.0, 0.2);
/// Entries are claimed this far ahead of their turn, so that one commit serves several.
const LOOKAHEAD: f64 = 40.0;

/// If over this share is refused in so many windows in a row, going slower does not help…
const STUBBORN: (f64, u32) = (0.15, 4);
/// …so as many refusals are put up with for this long.
const TOLERATE_FOR: Millis = 30_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::outbox) struct Limiter {
    /// Requests a second, once the provider has throttled.
    pub rate: Option<f64>,
    /// When the next request's turn is.
    turn_at: f64,
    window_since: Millis,
    served: u32,
    throttled: u32,
    /// Windows in a row with no 429, or, below zero, with many.
    streak: i32,
    /// The share of 429s that is not about the rate, and until when that is believed.
    tolerance: (f64, Millis),
}

impl Limiter {
    pub(super) fn observe(&mut self, signals: &[Signal], now: Millis) {
        // Answers to requests from before the rate last changed say nothing about the new one.
        for signal in
            signals.iter().filter(|signal| self.rate.is_none() || signal.claimed_at >= self.window_since)
        {
            match signal.trouble {
                Some(trouble) if trouble.reason == PauseReason::Throttled => self.throttled += 1,
                Some(_) => {}
                None => self.served += 1,
            }
        }
        let (answers, age) = (self.served + self.throttled, now - self.window_since);
        let refused = f64::from(self.throttled) / f64::from(answers.max(1));
        let is_limit = refused > if now < self.tolerance.1 { self.tolerance.0 } else { 0.0 };
        match self.rate {
            // What got through may have been a saved-up burst, so it is taken for a second's worth.
            None if is_limit && self.throttled >= WINDOW.1 => {
                self.rate = Some(f64::from(self.served).max(FLOOR.0))
            }
            None if age >= 1000 => {}
            Some(rate) if age >= WINDOW.0 && answers >= WINDOW.1 => self.adjust(rate, refused, is_limit, now),
            _ => return,
        }
        (self.window_since, self.served, self.throttled) = (now, 0, 0);
    }

    fn adjust(&mut self, rate: f64, refused: f64, is_limit: bool, now: Millis) {
        // Where nothing gets through, a quota is used up, and the breaker waits for the next.
        if self.served == 0 {
            return;
        }
        self.streak = match is_limit {
            false => self.streak.max(0) + 1,
            true if refused > STUBBORN.0 => self.streak.min(0) - 1,
            true => 0,
        };
        self.rate = Some(match is_limit {
            true => (rate * (1.0 - refused) * (1.0 + RAISE)).max(FLOOR.1),
            false => rate * (1.0 + (RAISE * f64::from(self.streak - 1).exp2()).min(1.0)),
        });
        if self.streak <= -STUBBORN.1.cast_signed() {
            self.tolerance = (refused + STUBBORN.0, now + TOLERATE_FOR);
        }
        if !(1 - STUBBORN.1.cast_signed()..CALM_WINDOWS.cast_signed()).contains(&self.streak) {
            (self.rate, self.streak) = (None, 0);
        }
    }

    pub(super) fn is_limiting(&self) -> bool {
        self.rate.is_some()
    }

    pub(super) fn allowance(&self, stated_gap: Option<f64>, now: Millis) -> usize {
        let ahead = now as f64 + LOOKAHEAD - self.turn_at.max(now as f64);
        self.gap(stated_gap).map_or(usize::MAX, |gap| ((ahead / gap).floor() + 1.0) as usize)
    }

    pub(super) fn claimed(&mut self, count: usize, stated_gap: Option<f64>, now: Millis) {
        if let Some(gap) = self.gap(stated_gap) {
            self.turn_at = self.turn_at.max(now as f64) + gap * count as f64;
        }
    }

    pub(super) fn next_at(&self, stated_gap: Option<f64>) -> Millis {
        self.gap(stated_gap).map_or(0, |_| (self.turn_at - LOOKAHEAD / 2.0) as Millis)
    }

    /// The milliseconds between two requests.
    fn gap(&self, stated: Option<f64>) -> Option<f64> {
        [stated, self.rate.map(|rate| 1000.0 / rate)].into_iter().flatten().reduce(f64::max)
    }
}
