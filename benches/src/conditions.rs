//! What goes wrong at the server.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

const RATE: f64 = 200.0;
const BURST: f64 = 100.0;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Conditions {
    Fair,
    /// 200 requests a second are allowed, in bursts of 100.
    Limited,
    /// Down for 10 s, soon after the first request.
    Outage,
    /// 5 % of answers are lost after the write ran.
    Lossy,
    /// Every request is told to come back in a minute.
    Throttled,
    /// Down for good.
    Down,
}

/// What becomes of one request.
pub enum Fate {
    Answer,
    LoseAnswer,
    Throttle { retry_after: u32 },
    Fail,
}

/// The conditions as they unfold.
pub struct Faults {
    conditions: Conditions,
    tokens: f64,
    filled_at: f64,
    dice: StdRng,
}

impl Faults {
    pub fn new(conditions: Conditions) -> Self {
        Self { conditions, tokens: BURST, filled_at: 0.0, dice: StdRng::seed_from_u64(7) }
    }

    /// `now` is in seconds since the first request.
    pub fn fate(&mut self, now: f64) -> Fate {
        let conditions = self.conditions;
        match conditions {
            Conditions::Limited if !self.take_token(now) => Fate::Throttle { retry_after: 1 },
            Conditions::Outage if (0.3..10.3).contains(&now) => Fate::Fail,
            Conditions::Lossy if self.dice.random_bool(0.05) => Fate::LoseAnswer,
            Conditions::Throttled => Fate::Throttle { retry_after: 60 },
            Conditions::Down => Fate::Fail,
            _ => Fate::Answer,
        }
    }

    fn take_token(&mut self, now: f64) -> bool {
        self.tokens = BURST.min(self.tokens + (now - self.filled_at) * RATE);
        self.filled_at = now;
        let granted = self.tokens >= 1.0;
        self.tokens -= f64::from(granted);
        granted
    }
}
