//! Keeps within a quota that the user or the server has stated.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{LONGEST_GAP, Permit};

/// A request counts from when it was answered, since it may have been slow to arrive. But slow answers may
/// lengthen the quota's span by no more than this share.
const MARGIN: u32 = 8;

/// The user's quota: at most so many `requests` in any span of `per`.
#[derive(Debug)]
pub(super) struct Quota {
    requests: usize,
    per: Duration,
    /// When each of the latest requests stops counting, with its number.
    counted: BTreeSet<(Instant, u64)>,
}

impl Quota {
    pub fn new(requests: u32, per: Duration) -> Self {
        Self { requests: requests as usize, per, counted: BTreeSet::new() }
    }

    /// When the next request may go, if not at once.
    pub fn due(&self) -> Option<Instant> {
        self.counted.first().filter(|_| self.counted.len() >= self.requests).map(|(until, _)| *until)
    }

    pub fn send(&mut self, permit: &Permit) {
        while self.counted.first().is_some_and(|(until, _)| *until <= permit.sent) {
            self.counted.pop_first();
        }
        self.counted.insert((self.latest(permit), permit.number));
    }

    pub fn finish(&mut self, permit: &Permit, now: Instant) {
        if self.counted.remove(&(self.latest(permit), permit.number)) {
            self.counted.insert((self.latest(permit).min(now + self.per), permit.number));
        }
    }

    fn latest(&self, permit: &Permit) -> Instant {
        permit.sent + self.per + self.per / MARGIN
    }
}

/// What the server says is left of its quota.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    /// The number of the last request that fits, counting those to every endpoint.
    last: u64,
    used_up: bool,
    /// Whether a refusal has shown that requests to other endpoints do use it up.
    shared: bool,
    heard: Instant,
    reset: Instant,
}

impl Allowance {
    /// Takes in an answer which says that `remaining` requests are left for a `span`.
    pub fn update(
        known: Option<Self>,
        permit: &Permit,
        remaining: u64,
        span: Duration,
        refused: bool,
        now: Instant,
    ) -> Self {
        let foreseen = |old: Self| !old.used_up && permit.number > old.last;
        let new = Self {
            last: permit.number.saturating_add(remaining),
            used_up: remaining == 0,
            shared: known.is_some_and(|old| old.shared || (refused && foreseen(old))),
            heard: now,
            reset: now + span,
        };
        match known {
            // The server may have seen these two requests in either order, so the lower count stands.
            Some(old) if permit.sent < old.heard && (old.used_up, new.last) > (new.used_up, old.last) => old,
            _ => new,
        }
    }

    /// When the request with this `number` may go, if not at once.
    ///
    /// The last one that fits, and the first after the reset, go alone: their answers tell how to go on.
    pub fn due(&self, number: u64, in_flight: u32, last_sent: Instant) -> Option<Instant> {
        let reset = (self.used_up || (self.shared && number > self.last)).then_some(self.reset);
        let alone = (in_flight > 0).then(|| last_sent + LONGEST_GAP);
        reset.max(alone).filter(|_| number >= self.last)
    }
}
