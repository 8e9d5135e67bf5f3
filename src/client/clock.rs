//! The time of day, and jitter. A test can replace both, and tokio's own clock can be paused.

use std::sync::Mutex;
use std::time::SystemTime;

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Clock {
    pub simulated: Option<Box<dyn Fn() -> SystemTime + Send + Sync>>,
    pub dice: Option<Mutex<SmallRng>>,
}

impl Clock {
    pub fn now(&self) -> SystemTime {
        self.simulated.as_ref().map_or_else(SystemTime::now, |now| now())
    }

    /// A number in 0..1.
    pub fn random(&self) -> f64 {
        self.dice.as_ref().map_or_else(rand::random, |dice| lock(dice).random())
    }
}
