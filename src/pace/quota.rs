//! Keeps within a quota that the user or the server has stated.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::setting::Pacing;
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
    pub fn new(pacing: Pacing) -> Option<Self> {
        let Pacing::Quota { requests, per } = pacing else { return None };
        Some(Self { requests: requests as usize, per, counted: BTreeSet::new() })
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
    /// The number of the last request that fits, among those to every route and among those to its own.
    last: u64,
    last_on_route: u64,
    used_up: bool,
    /// Whether requests to other routes use it up, once the answers have shown that.
    shared: Option<bool>,
    heard: Instant,
    reset: Instant,
}

impl Allowance {
    /// Takes in an answer which says that so many requests are `left`, and for how long.
    pub fn update(
        known: Option<Self>,
        permit: &Permit,
        left: (u64, Duration),
        refused: bool,
        now: Instant,
    ) -> Self {
        let [last, last_on_route] =
            [permit.number, permit.on_route].map(|number| number.saturating_add(left.0));
        let new =
            Self { last, last_on_route, used_up: left.0 == 0, shared: None, heard: now, reset: now + left.1 };
        let Some(old) = known else { return new };
        // This request fitted only if those to other routes do not count.
        let is_test =
            !old.used_up && permit.number > old.last && (refused || last_on_route == old.last_on_route);
        let shared = old.shared.max(is_test.then_some(refused));
        let [old, new] = [old, new].map(|it| Self { shared, ..it });
        // The server may have seen these two requests in either order, so the lower count stands.
        if permit.sent < old.heard && (old.used_up, new.fits()) > (new.used_up, old.fits()) {
            old
        } else {
            new
        }
    }

    fn fits(self) -> u64 {
        if self.shared == Some(false) { self.last_on_route } else { self.last }
    }

    pub fn used_up_until(self) -> Option<Instant> {
        self.used_up.then_some(self.reset)
    }

    /// When the request with this `number`, and this one `on_route`, may go, if not at once.
    ///
    /// The last one that fits, and the first after the reset, go alone: their answers tell how to go on.
    pub fn due(self, number: u64, on_route: u64, in_flight: u32, last_sent: Instant) -> Option<Instant> {
        let number = if self.shared == Some(false) { on_route } else { number };
        let reset = (self.used_up || (self.shared == Some(true) && number > self.last)).then_some(self.reset);
        let alone = (in_flight > 0).then(|| last_sent + LONGEST_GAP);
        reset.max(alone).filter(|_| number >= self.fits())
    }
}
