//! Tells when an endpoint has stopped accepting calls, how often to probe it, and how long to hold a call.
//!
//! A pool of workers that is full of bad calls looks like an outage until one of them gives up. So a hold is
//! only as long as the number of calls in it justifies, and after that each call follows its own backoff.

use std::time::{Duration, Instant};

use super::{LONGEST_GAP, Permit};

/// An endpoint is in trouble when refusals lead successes by this many.
const TROUBLE: u32 = 8;
/// In trouble, this many refusals in a row start a hold.
const RUN: u32 = 6;
/// A call with more refusals than this, while later calls are served, is not just unlucky with a limit.
pub(super) const UNLUCKY: u32 = 2;
/// The gap between probes is the hold so far, divided by one for every so many waiting calls…
const CALLS_PER_PROBE: usize = 4;
/// …up to this many. So a few calls keep their attempts, and a crowd notices recovery soon.
const MOST_PROBES: usize = 16;
const SHORTEST_PROBE_GAP: Duration = Duration::from_millis(50);
/// Each call that is refused or waiting makes bad calls less likely, and lets all be held this much longer.
const HOLD_PER_CALL: Duration = Duration::from_millis(60);
/// In an outage even a few calls are held this long, so that they outlast calls that only back off.
const SHORTEST_HOLD: Duration = Duration::from_millis(1200);
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// 429s to this many calls are believed, and waited out for as long as most quotas last.
const MANY_CALLS: u32 = 32;
const QUOTA_HOLD: Duration = Duration::from_mins(1);

#[derive(Debug, Default)]
pub(super) struct Breaker {
    /// By how many refusals lead successes.
    lead: u32,
    /// When the call that was last served had started.
    reached: Option<Instant>,
    pub run: Run,
    /// Whether retries are being served, which calls that always fail cannot cause.
    pub retries_work: bool,
    /// Whether, since a retry was last served, some call has kept getting 429s while later ones were served.
    pub retries_fail: bool,
}

/// The refusals since the last success.
#[derive(Debug, Default)]
pub(super) struct Run {
    pub refusals: u32,
    first_attempts: u32,
    pub throttled: bool,
    pub held_since: Option<Instant>,
}

impl Breaker {
    /// Returns the run that this ends. A slow answer to a request from before a hold ends nothing.
    pub fn served(&mut self, permit: &Permit, in_flight: u32, paced: bool) -> Option<Run> {
        if self.run.held_since > Some(permit.sent) {
            return None;
        }
        // However long the trouble lasted, about one success for each request in flight clears it.
        self.lead = self.lead.saturating_sub(1).min(in_flight.max(TROUBLE));
        self.reached = Some(permit.started);
        self.retries_work = permit.attempts > 0 || (paced && self.retries_work);
        self.retries_fail &= permit.attempts == 0;
        Some(std::mem::take(&mut self.run))
    }

    /// Whether a refusal is probably the call's own fault. A few calls that always fail soon make most of
    /// the requests, since the others finish at once.
    pub fn blames_call(&mut self, permit: &Permit, throttled: bool, paced: bool) -> bool {
        let excused = if throttled && (paced || self.retries_work) { UNLUCKY } else { 0 };
        let overtaken = Some(permit.started) < self.reached;
        self.retries_fail |= throttled && overtaken && permit.attempts >= UNLUCKY && !self.retries_work;
        overtaken && permit.attempts > excused
    }

    /// Returns whether calls should be paced from now on.
    pub fn refused(
        &mut self,
        permit: &Permit,
        throttled: bool,
        in_flight: u32,
        paced: bool,
        now: Instant,
    ) -> bool {
        let run = &mut self.run;
        (self.lead, run.refusals) = (self.lead.saturating_add(1), run.refusals.saturating_add(1));
        run.first_attempts = run.first_attempts.saturating_add((permit.attempts == 0).into());
        run.throttled |= throttled;
        self.retries_fail &= throttled;
        // Refusals come back sooner than successes, so they must also outnumber the answers still to come.
        // And one call's refusals are not trouble, however many attempts it is allowed.
        let in_trouble = paced || (self.lead >= in_flight.max(TROUBLE) && self.lead - 1 > permit.attempts);
        if in_trouble && run.refusals >= RUN {
            run.held_since.get_or_insert(now);
        }
        in_trouble && ((throttled && !self.retries_fail) || run.held_since.is_some())
    }

    /// During a hold, the gap between a probe that was `sent` and the next.
    pub fn probe_gap(&self, sent: Instant, waiting: usize) -> Option<Duration> {
        // A quota is slow to come back, so it is probed half as often.
        let turns = CALLS_PER_PROBE * if self.run.throttled { 2 } else { 1 };
        let probes = (waiting / turns).clamp(1, MOST_PROBES) as u32;
        Some(((sent - self.run.held_since?) / probes).clamp(SHORTEST_PROBE_GAP, LONGEST_GAP))
    }

    /// When a call that `started` then stops waiting for its turn. It never does while calls get through.
    pub fn wait_ends(&self, started: Instant, waiting: usize) -> Option<Instant> {
        // Waiting calls are no evidence if they may be the bad ones.
        let waiting = if self.retries_fail { 0 } else { waiting as u32 };
        let calls = self.run.first_attempts.max(waiting);
        let hold = |calls| LONGEST_HOLD.min(HOLD_PER_CALL * calls);
        let Some(since) = self.run.held_since else {
            // Calls that were refused together come back one by one, so few of them are waiting yet.
            return (!self.retries_work).then(|| started + hold(calls.max(MANY_CALLS)));
        };
        // A call that started well into the hold may have taken the place of one that gave up.
        let calls = if started > since + SHORTEST_HOLD { waiting } else { calls };
        let own = started.max(since) + hold(calls);
        Some(match self.run.throttled {
            true if self.retries_work || self.run.first_attempts.min(waiting) >= MANY_CALLS => {
                own.max(since + QUOTA_HOLD)
            }
            true => own,
            false => own.max(started.max(since) + SHORTEST_HOLD),
        })
    }
}
