//! Pacing: when the next request may go. Time is passed in, and nothing here runs by itself.
//!
//! A `quota` that has been stated is believed. Otherwise an endpoint's `limiter` finds the `rate` that it accepts.
//! A `breaker` holds calls while none is accepted.

mod breaker;
mod limiter;
mod quota;
mod rate;
pub(crate) mod setting;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use self::breaker::Breaker;
use self::limiter::Limiter;
use self::quota::{Allowance, Quota};
use self::setting::Pacing;

/// Fewer failures than this may be bad luck.
const TROUBLE: u32 = 8;
/// However an endpoint has fared, it is tried at least this often.
const LONGEST_GAP: Duration = Duration::from_secs(5);
/// Timers are coarse, so a route may catch up on this long.
const SLACK: Duration = Duration::from_millis(2);
/// Beyond this many routes, those that are idle and well are dropped.
pub(crate) const ROUTES: usize = 64;

/// What an attempt showed about the provider's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    /// Any answer that shows the provider is working, most 4xx included.
    Served,
    /// A 429, which may have `told` the call when to come back.
    Throttled { told: bool },
    /// A 5xx, or no whole answer.
    Failed,
}

/// Leave to make one attempt. It must be given back to [`Pacer::finish`].
#[derive(Debug)]
pub(crate) struct Permit {
    route: u64,
    /// Its number among the requests to every route, and among those to its own.
    number: u64,
    on_route: u64,
    /// The attempts that its call has made before, and the calls that were waiting.
    attempts: u32,
    waiting: usize,
    sent: Instant,
}

/// What is known of one endpoint.
#[derive(Debug, Default)]
struct Route {
    requests: u64,
    in_flight: u32,
    sent: Option<Instant>,
    /// What the last answer showed, and when.
    last: Option<(Signal, Instant)>,
    /// The longest that a request has lately taken.
    slowest: Duration,
    allowance: Option<Allowance>,
    limiter: Limiter,
}

impl Route {
    /// Whether it has failed in the outage for which the breaker holds calls.
    fn is_held(&self, by: &Breaker) -> bool {
        matches!((self.last, &by.hold), (Some((Signal::Failed, at)), Some(hold)) if at + LONGEST_GAP >= hold.start)
    }

    /// During a hold, only the routes that are held wait for the breaker.
    fn waits_for(&self, breaker: &Breaker) -> bool {
        breaker.hold.is_none() || self.is_held(breaker)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Pacer {
    is_off: bool,
    routes: BTreeMap<u64, Route>,
    sweep_at: usize,
    requests: u64,
    in_flight: u32,
    quota: Option<Quota>,
    /// One for all routes, so that an endpoint which fails while others work is not held.
    breaker: Breaker,
    /// When the last request went that had to wait for the breaker, or would have.
    sent: Option<Instant>,
}

impl Pacer {
    pub fn new(pacing: Pacing) -> Self {
        Self { is_off: pacing == Pacing::Off, quota: Quota::new(pacing), ..Self::default() }
    }

    /// When a call that has made so many `attempts` may make the next, if not at once.
    pub fn due(&self, route: u64, attempts: u32) -> Option<Instant> {
        let quota = self.quota.as_ref().and_then(Quota::due);
        let Some(route @ &Route { sent: Some(sent), .. }) = self.routes.get(&route) else { return quota };
        let stated = route
            .allowance
            .and_then(|it| it.due(self.requests + 1, route.requests + 1, route.in_flight, sent));
        let held = self.sent.filter(|_| route.waits_for(&self.breaker));
        quota
            .max(stated)
            .max(held.and_then(|sent| self.breaker.due(sent)))
            .max(route.limiter.due(sent, attempts))
    }

    /// When a stated quota that is used up will have room.
    pub fn reset(&self, route: u64) -> Option<Instant> {
        let stated = self.routes.get(&route).and_then(|route| route.allowance?.used_up_until());
        stated.max(self.quota.as_ref().and_then(Quota::due))
    }

    /// Whether the last answer on a route was a success.
    pub fn is_served(&self, route: u64) -> bool {
        matches!(self.routes.get(&route), Some(Route { last: Some((Signal::Served, _)), .. }))
    }

    pub fn slowest(&self, route: u64) -> Duration {
        self.routes.get(&route).map_or_default(|route| route.slowest)
    }

    pub fn send(&mut self, id: u64, attempts: u32, waiting: usize, due: Instant, now: Instant) -> Permit {
        if self.routes.len() >= self.sweep_at.max(ROUTES) {
            self.routes.retain(|_, it| {
                let is_used_up = it.allowance.and_then(Allowance::used_up_until) > Some(now);
                it.in_flight > 0 || is_used_up || it.limiter.is_on(now) || it.is_held(&self.breaker)
            });
            self.sweep_at = 2 * self.routes.len();
        }
        let route = self.routes.entry(id).or_default();
        route.sent = route.sent.max(Some(due).max(now.checked_sub(SLACK).filter(|_| due < now)));
        if route.waits_for(&self.breaker) {
            self.sent = self.sent.max(route.sent);
        }
        (route.requests, route.in_flight) = (route.requests + 1, route.in_flight + 1);
        (self.requests, self.in_flight) = (self.requests + 1, self.in_flight + 1);
        let permit = Permit {
            route: id,
            number: self.requests,
            on_route: route.requests,
            attempts,
            waiting,
            sent: now,
        };
        self.quota.iter_mut().for_each(|quota| quota.send(&permit));
        permit
    }

    /// Ends an attempt. One that was cancelled has no signal. Its answer may say how many requests are
    /// `left`, and for how long.
    pub fn finish(
        &mut self,
        permit: &Permit,
        signal: Option<Signal>,
        left: Option<(u64, Duration)>,
        now: Instant,
    ) {
        self.quota.iter_mut().for_each(|quota| quota.finish(permit, now));
        let route = self.routes.get_mut(&permit.route).expect("a route is kept while it has requests");
        (self.in_flight, route.in_flight) = (self.in_flight - 1, route.in_flight - 1);
        // A request that was cut off counts too: its answer would have taken at least that long.
        route.slowest = (now - permit.sent).max(route.slowest - route.slowest / 128);
        let Some(signal) = signal.filter(|_| !self.is_off) else { return };
        route.last = Some((signal, now));
        // A 429 that the stated quota explains needs no guess at the rate.
        let explained = matches!((signal, left), (Signal::Throttled { .. }, Some((0, _))));
        if left.is_some() || signal == Signal::Served {
            route.allowance =
                left.map(|left| Allowance::update(route.allowance, permit, left, explained, now));
        }
        match signal {
            Signal::Served => {
                self.breaker.served(permit, now);
                route.limiter.served(permit, route.in_flight, now);
            }
            Signal::Throttled { .. } if explained => {}
            Signal::Throttled { told } => {
                route.limiter.throttled(permit, told, route.requests, route.in_flight, now)
            }
            Signal::Failed => self.breaker.failed(permit, self.in_flight, false, now),
        }
    }
}
