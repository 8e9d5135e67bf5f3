//! How many of a queue's entries may be sent, and when. It is pure, and lives in the queue's row, so all
//! workers share it.

pub(super) mod breaker;
pub(super) mod limiter;

use serde::{Deserialize, Serialize};

use self::breaker::Breaker;
use self::limiter::Limiter;
use super::record::EntryId;
use super::time::Millis;

/// Why a queue sends nothing, or only probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PauseReason {
    /// An operator paused it. Nothing is sent until it is resumed.
    Operator,
    /// The provider answers 401, or 403 to everything.
    SecretRefused,
    /// The provider answers 402.
    NoFunds,
    /// Something before the provider refuses every request.
    Gateway,
    /// The provider answers only 429.
    Throttled,
    /// The provider fails, or cannot be reached.
    Outage,
}

/// What one attempt showed about the provider.
#[derive(Clone, Copy, Debug)]
pub(super) struct Signal {
    pub entry: EntryId,
    pub claimed_at: Millis,
    pub sent_at: Millis,
    /// It was the oldest untried entry when it was claimed.
    pub was_oldest: bool,
    pub trouble: Option<Symptom>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Symptom {
    pub reason: PauseReason,
    pub blame: Blame,
}

/// How likely it is that a failure is the provider's, and not the entry's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blame {
    /// A 500, or a first 403, which a bad entry can cause as well as a bad provider.
    Unclear,
    Likely,
    Certain,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Flow {
    pub breaker: Breaker,
    pub limiter: Limiter,
}

impl Flow {
    /// Takes in the attempts that have ended since the last commit.
    pub fn observe(&mut self, signals: &[Signal], now: Millis) {
        self.breaker.observe(signals, now);
        self.limiter.observe(signals, now);
    }

    /// How many entries may be claimed now, given the `gap` in milliseconds that a stated rate puts between two.
    pub fn allowance(&self, gap: Option<f64>, now: Millis) -> usize {
        self.breaker.allowance(now).min(self.limiter.allowance(gap, now))
    }

    pub fn claimed(&mut self, count: usize, gap: Option<f64>, now: Millis) {
        if count > 0 {
            self.breaker.claimed(now);
            self.limiter.claimed(count, gap, now);
        }
    }

    /// When the next entry may be claimed.
    pub fn next_at(&self, gap: Option<f64>) -> Millis {
        self.breaker.next_at().max(self.limiter.next_at(gap))
    }

    pub fn is_restricted(&self) -> bool {
        self.breaker.is_wary() || self.limiter.is_limiting()
    }
}
