//! Lets a test choose a client's time and luck.

use std::sync::Mutex;
use std::time::SystemTime;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::client::builder::Builder;

impl<C> Builder<C> {
    /// For tests: reads the time of day, by which keys age, from `now`. Waits follow tokio's clock, which can be paused.
    ///
    /// A key's stated age is still checked against the real clock, so start this one in the past.
    pub fn clock(mut self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.clock.simulated = Some(Box::new(now));
        self
    }

    /// For tests: makes the jitter in backoffs the same on every run.
    pub fn seed(mut self, seed: u64) -> Self {
        self.clock.dice = Some(Mutex::new(SmallRng::seed_from_u64(seed)));
        self
    }
}
