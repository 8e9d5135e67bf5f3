//! Tells when one endpoint's 429s show a limit that nobody has stated, and then keeps to it.

use std::time::{Duration, Instant};

use super::breaker::Breaker;
use super::rate::Rate;
use super::{Permit, TROUBLE};

/// A limit is forgotten once it has not been met for this long.
const FORGET: Duration = Duration::from_secs(20);
/// A call that has made more attempts than this goes after a double gap, so that the quota has room for it. If it
/// is refused even so, that is its own doing.
const UNLUCKY: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct Limiter {
    /// By how many 429s lead successes.
    lead: u32,
    /// How many retries have had a 429, until one is served. Calls that always fail can never bring that about.
    refused_retries: u32,
    retries_work: bool,
    met: Option<Instant>,
    rate: Option<Rate>,
    /// Holds calls while the quota is used up.
    breaker: Breaker,
}

impl Limiter {
    pub fn is_on(&self, now: Instant) -> bool {
        self.rate.is_some() && self.met.is_some_and(|met| now < met + FORGET)
    }

    /// When a call that has made so many `attempts` may follow a request that was `sent`, if not at once.
    pub fn due(&self, sent: Instant, attempts: u32) -> Option<Instant> {
        let gap = self.rate.as_ref().filter(|_| self.is_on(sent))?.gap();
        let due = sent + if attempts > UNLUCKY { 2 * gap } else { gap };
        self.breaker
            .hold
            .as_ref()
            .map_or(Some(due), |hold| self.breaker.due(sent).max(Some(due.min(hold.end))))
    }

    pub fn served(&mut self, permit: &Permit, in_flight: u32, now: Instant) {
        self.lead = self.lead.saturating_sub(1).min(in_flight.max(TROUBLE));
        self.retries_work = permit.attempts > 0 || (self.retries_work && self.rate.is_some());
        if self.retries_work {
            self.refused_retries = 0;
        }
        self.breaker.served(permit, now);
        // Only a request that was sent since the last 429 shows that there is room.
        self.rate.iter_mut().filter(|_| Some(permit.sent) >= self.met).for_each(Rate::served);
    }

    /// The endpoint has had so many `requests`. The 429 may have `told` the call when to come back.
    pub fn throttled(&mut self, permit: &Permit, told: bool, requests: u64, in_flight: u32, now: Instant) {
        if self.met.is_some_and(|met| now >= met + FORGET) {
            *self = Self::default();
        }
        self.lead = self.lead.saturating_add((self.rate.is_none() || permit.attempts <= UNLUCKY).into());
        self.refused_retries = self.refused_retries.saturating_add((permit.attempts > 0).into());
        self.breaker.failed(permit, in_flight, !told, now);
        let held = self.breaker.hold.is_some();
        if self.refused_retries >= 2 * TROUBLE && !self.retries_work && (told || !held) {
            self.rate = None;
        } else if let Some(rate) = &mut self.rate {
            if permit.attempts > UNLUCKY || !rate.throttled(permit, self.lead, held, now) {
                return;
            }
            self.lead = 0;
        // One call's 429s are not trouble, however many attempts it is allowed.
        } else if self.lead >= in_flight.max(TROUBLE) && self.lead - 1 > permit.attempts {
            (self.rate, self.lead) = (Some(Rate::new(requests, now)), 0);
        }
        self.met = Some(now);
    }
}
