//! Measures the rate at which an endpoint really serves calls, whatever rate they were meant to go at.
//!
//! It counts from one 429 to a later one. The quota was used up at both, so a burst that had been saved up
//! does not inflate the count, and it does not matter how the answers in between were bunched.

use std::time::Instant;

/// About how many answers the recent rate remembers, and the best.
const RECENT: f64 = 24.0;
pub(super) const MEMORY: f64 = 200.0;

#[derive(Debug, Default)]
pub(super) struct Meter {
    /// The rate that has just been served, over about so many `seconds`.
    pub recent: f64,
    seconds: f64,
    /// The highest that it has lately been.
    pub best: f64,
    /// When the present count began, and the successes until then.
    began: Option<(Instant, f64)>,
}

impl Meter {
    /// The `guess` stands until the first count ends.
    pub fn new(guess: f64) -> Self {
        Self { recent: guess, ..Self::default() }
    }

    /// A 429 came after so many `successes` in all. It ends the count, if that has run for `shortest` seconds.
    pub fn throttled(&mut self, successes: f64, shortest: f64, now: Instant) {
        let (since, before) = *self.began.get_or_insert((now, successes));
        let (served, span) = (successes - before, (now - since).as_secs_f64());
        if span < shortest {
            return;
        }
        self.began = Some((now, successes));
        let kept = |memory: f64| memory / (memory + served + 1.0);
        self.seconds = self.seconds * kept(RECENT) + span;
        self.recent += (served - self.recent * span) / self.seconds;
        self.best = self.recent + (self.best - self.recent).max(0.0) * kept(MEMORY);
    }
}
