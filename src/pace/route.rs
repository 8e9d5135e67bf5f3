//! When one endpoint may be sent to: at once, at the limiter's rate, or only to probe.

use std::time::{Duration, Instant};

use super::breaker::{Breaker, UNLUCKY};
use super::limiter::Limiter;
use super::queue::{Position, Queue};
use super::quota::Allowance;
use super::{Permit, Signal};

/// Timers are coarse, so a route may catch up on this long.
const SLACK: Duration = Duration::from_millis(2);
/// Pacing ends when the rate has had room for every call for this long.
const CALM: Duration = Duration::from_secs(3);
/// The slowest answer fades over about this many others.
const SLOWEST_MEMORY: u32 = 128;

#[derive(Debug)]
pub(super) struct Route {
    pub in_flight: u32,
    pub queue: Queue,
    pub allowance: Option<Allowance>,
    /// When the last request was due.
    pub sent: Instant,
    /// The longest that a request has lately taken.
    pub slowest: Duration,
    breaker: Breaker,
    /// With the last time that its rate had no room for every call.
    limiter: Option<(Limiter, Instant)>,
}

impl Route {
    pub fn new(allowance: Option<Allowance>, now: Instant) -> Self {
        let (queue, slowest, breaker) = Default::default();
        Self { in_flight: 0, queue, allowance, sent: now, slowest, breaker, limiter: None }
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0 && self.queue.len() == 0
    }

    pub fn is_paced(&self) -> bool {
        self.limiter.is_some()
    }

    /// When the server's quota has room for the request with this `number`, if not at once.
    pub fn allowed(&self, number: u64) -> Option<Instant> {
        self.allowance.as_ref()?.due(number, self.in_flight, self.sent)
    }

    /// Who goes next, and when. The provider last `worked` for a request sent at that time.
    pub fn next(&self, worked: Option<Instant>, waiting: usize) -> Option<(Position, Instant)> {
        let (oldest, run) = (self.queue.oldest()?, &self.breaker.run);
        // Held calls would fill the caller's pool of workers, and so hold up those for routes that work.
        let broken_alone = run.held_since.is_some_and(|since| worked > Some(since))
            && !(run.throttled && self.breaker.retries_work);
        let Some((limiter, _)) = self.limiter.as_ref().filter(|_| !broken_alone) else {
            return Some((oldest, self.sent));
        };
        let next = if run.refusals > 0 { self.queue.least_tried()? } else { oldest };
        // A call that is running out of attempts goes after a longer gap, so that the quota has room for it.
        let gap = limiter.gap() * if next.attempts > UNLUCKY { 2 } else { 1 };
        let due = self.sent + self.breaker.probe_gap(self.sent, self.queue.len()).unwrap_or(gap);
        match self.breaker.wait_ends(oldest.started, waiting) {
            Some(freed) if freed < due => Some((oldest, freed)),
            _ => Some((next, due)),
        }
    }

    pub fn send(&mut self, due: Instant, now: Instant) {
        self.in_flight += 1;
        self.sent =
            if due == now { now } else { due.max(now.checked_sub(SLACK).unwrap_or(now)).max(self.sent) };
    }

    pub fn finish(&mut self, permit: &Permit, signal: Option<Signal>, now: Instant) {
        self.in_flight -= 1;
        // A request that was cut off counts too: its answer would have taken at least that long.
        let took = now - permit.sent;
        self.slowest = took.max(self.slowest - self.slowest / SLOWEST_MEMORY);
        match signal {
            Some(Signal::Served) => self.served(permit, took, now),
            Some(signal) => self.refused(permit, signal == Signal::Throttled, took, now),
            None => {}
        }
    }

    fn served(&mut self, permit: &Permit, took: Duration, now: Instant) {
        let run = self.breaker.served(permit, self.in_flight, self.is_paced());
        let (Some(run), Some((limiter, tight))) = (run, &mut self.limiter) else { return };
        if run.held_since.is_some() {
            limiter.restart(run.throttled, now);
        }
        let calls = f64::from(self.in_flight + 1) + self.queue.len() as f64;
        limiter.served(took, calls);
        if run.held_since.is_some() || !limiter.has_room_for(calls) {
            *tight = now;
        }
        if now - *tight > CALM || self.breaker.retries_fail {
            self.limiter = None;
        }
    }

    fn refused(&mut self, permit: &Permit, throttled: bool, took: Duration, now: Instant) {
        let (paced, held) = (self.is_paced(), self.breaker.run.held_since.is_some());
        if !self.breaker.blames_call(permit, throttled, paced)
            && self.breaker.refused(permit, throttled, self.in_flight, paced, now)
        {
            let (limiter, _) = self.limiter.get_or_insert_with(|| (Limiter::new(self.in_flight, took), now));
            if throttled && !held {
                limiter.throttled(now);
            }
        }
    }
}
