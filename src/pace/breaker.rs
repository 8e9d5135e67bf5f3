//! Holds calls while none is accepted, and lets one through now and then as a probe.
//!
//! A pool of workers that is full of bad calls looks like an outage until one of them gives up. So a hold is
//! only as long as the number of calls in it justifies, and after that each call follows its own backoff.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::{LONGEST_GAP, Permit, TROUBLE};

/// Each call that has failed or is waiting makes bad calls less likely, and lengthens the hold by this much.
const HOLD_PER_CALL: Duration = Duration::from_millis(60);
const HOLD: Range<Duration> = Duration::from_millis(1200)..Duration::from_secs(30);
/// So many calls that get 429 with no time to come back are held for as long as most quotas last.
const CROWD: u32 = 32;
const QUOTA_HOLD: Duration = Duration::from_mins(1);
const SHORTEST_PROBE_GAP: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(super) struct Breaker {
    /// The first attempts that have failed since the last success. Retries say nothing new.
    failed: u32,
    /// After a long hold has run out, twice as many as were in it may fail before they count again.
    excused: u32,
    /// The most calls that have failed or waited.
    calls: u32,
    pub hold: Option<Range<Instant>>,
    /// When the first hold since the last success began.
    since: Option<Instant>,
    recovered: Option<Instant>,
}

impl Breaker {
    pub fn served(&mut self, permit: &Permit, now: Instant) {
        match &self.hold {
            None => *self = Self { recovered: self.recovered, ..Self::default() },
            // A slow answer to a request from before the hold ends nothing.
            Some(hold) if permit.sent < hold.start => {}
            Some(hold) => *self = Self { recovered: (now < hold.end).then_some(now), ..Self::default() },
        }
    }

    pub fn failed(&mut self, permit: &Permit, in_flight: u32, may_be_quota: bool, now: Instant) {
        if let Some(hold) = self.hold.take_if(|hold| hold.end <= permit.sent) {
            let seen = if hold.end - hold.start > HOLD.start { self.failed - self.excused } else { 0 };
            *self = Self { excused: self.excused.max(2 * seen), since: self.since, ..Self::default() };
        }
        self.failed = self.failed.saturating_add((permit.attempts == 0).into());
        let failed = self.failed.saturating_sub(self.excused);
        // Failures come back sooner than successes, so they must also outnumber the answers still to come.
        if self.hold.is_some() || failed >= in_flight.max(TROUBLE) {
            self.calls = self.calls.max(failed).max(permit.waiting as u32);
            self.since.get_or_insert(now);
            let hold = self.hold.get_or_insert(now..now);
            let earned = (HOLD_PER_CALL * self.calls).clamp(HOLD.start, HOLD.end);
            hold.end = hold.start + if may_be_quota && self.calls >= CROWD { QUOTA_HOLD } else { earned };
        }
    }

    /// When the request after one that was `sent` may go, if not at once.
    pub fn due(&self, sent: Instant) -> Option<Instant> {
        let Some(hold) = &self.hold else {
            // The held calls follow at a rate that keeps doubling.
            let doublings = (sent - self.recovered?).div_duration_f64(SHORTEST_PROBE_GAP);
            return Some(sent + (SHORTEST_PROBE_GAP / TROUBLE).mul_f64((-doublings).exp2()));
        };
        // Probes thin out, so that a few calls keep their attempts. A crowd can afford to notice recovery soon.
        let gap = (sent - self.since?) / (self.calls / 4).clamp(1, 16);
        Some(hold.end.min(sent + gap.clamp(SHORTEST_PROBE_GAP, LONGEST_GAP)))
    }
}
