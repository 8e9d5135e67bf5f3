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
const ROUTES: usize = 64;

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

/// How many requests have gone, how many have no answer yet, and when the last was due.
#[derive(Debug, Default)]
struct Traffic {
    requests: u64,
    in_flight: u32,
    sent: Option<Instant>,
}

/// What is known of one endpoint.
#[derive(Debug, Default)]
struct Route {
    last: Option<Signal>,
    /// The longest that a request has lately taken.
    slowest: Duration,
    traffic: Traffic,
    allowance: Option<Allowance>,
    limiter: Limiter,
}

#[derive(Debug, Default)]
pub(crate) struct Pacer {
    routes: BTreeMap<u64, Route>,
    is_off: bool,
    traffic: Traffic,
    quota: Option<Quota>,
    /// One for all routes, so that an endpoint which fails while others work is not held.
    breaker: Breaker,
}

impl Pacer {
    pub fn new(pacing: Pacing) -> Self {
        let Pacing::Quota { requests, per } = pacing else {
            return Self { is_off: pacing == Pacing::Off, ..Self::default() };
        };
        Self { quota: Some(Quota::new(requests, per)), ..Self::default() }
    }

    /// When a call that has made so many `attempts` may make the next, if not at once.
    pub fn due(&self, route: u64, attempts: u32) -> Option<Instant> {
        let quota = self.quota.as_ref().and_then(Quota::due);
        let Some(route) = self.routes.get(&route).filter(|_| !self.is_off) else { return quota };
        let (sent, any_sent) = route.traffic.sent.zip(self.traffic.sent)?;
        let stated =
            route.allowance.and_then(|it| it.due(self.traffic.requests + 1, route.traffic.in_flight, sent));
        let is_held = route.last == Some(Signal::Failed) || self.breaker.hold.is_none();
        quota
            .max(stated)
            .max(self.breaker.due(any_sent).filter(|_| is_held))
            .max(route.limiter.due(sent, attempts))
    }

    /// Whether the last answer on a route was a success.
    pub fn is_served(&self, route: u64) -> bool {
        self.routes.get(&route).is_some_and(|route| route.last == Some(Signal::Served))
    }

    pub fn slowest(&self, route: u64) -> Duration {
        self.routes.get(&route).map_or_default(|route| route.slowest)
    }

    pub fn send(&mut self, id: u64, attempts: u32, waiting: usize, due: Instant, now: Instant) -> Permit {
        if self.routes.len() >= ROUTES && !self.routes.contains_key(&id) {
            let is_held = |route: &Route| route.last == Some(Signal::Failed) && self.breaker.hold.is_some();
            self.routes.retain(|_, it| it.traffic.in_flight > 0 || it.limiter.is_on(now) || is_held(it));
        }
        let sent = if due == now { now } else { due.max(now.checked_sub(SLACK).unwrap_or(now)) };
        let [number, on_route] =
            [&mut self.traffic, &mut self.routes.entry(id).or_default().traffic].map(|it| {
                *it = Traffic {
                    requests: it.requests + 1,
                    in_flight: it.in_flight + 1,
                    sent: it.sent.max(Some(sent)),
                };
                it.requests
            });
        let permit = Permit { route: id, number, on_route, attempts, waiting, sent: now };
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
        self.traffic.in_flight -= 1;
        route.traffic.in_flight -= 1;
        // A request that was cut off counts too: its answer would have taken at least that long.
        route.slowest = (now - permit.sent).max(route.slowest - route.slowest / 128);
        route.last = signal.or(route.last);
        // A 429 that the stated quota explains needs no guess at the rate.
        let explained = matches!((signal, left), (Some(Signal::Throttled { .. }), Some((0, _))));
        if left.is_some() || signal == Some(Signal::Served) {
            let known = route.allowance;
            route.allowance =
                left.map(|(left, span)| Allowance::update(known, permit, left, span, explained, now));
        }
        let Traffic { requests, in_flight, .. } = route.traffic;
        match signal.filter(|_| !explained) {
            Some(Signal::Served) => {
                self.breaker.served(permit, now);
                route.limiter.served(permit, in_flight, now);
            }
            Some(Signal::Throttled { told }) => {
                route.limiter.throttled(permit, told, requests, in_flight, now)
            }
            Some(Signal::Failed) => self.breaker.failed(permit, self.traffic.in_flight, false, now),
            None => {}
        }
    }
}
