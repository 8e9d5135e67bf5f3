//! Pacing: which call may make its attempt, and when. Time is passed in, and nothing here runs by itself.
//!
//! Each endpoint is a `route`, whose `breaker` holds calls while none is accepted and whose `limiter` finds
//! the rate that is, with the help of a `meter`. A `quota` that has been stated is believed. `queue` keeps the
//! calls that wait.

mod breaker;
mod limiter;
mod meter;
pub(crate) mod queue;
mod quota;
mod route;
pub(crate) mod setting;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use self::queue::Position;
use self::quota::{Allowance, Quota};
use self::route::Route;
use self::setting::Pacing;

/// However an endpoint has fared, it is tried at least this often.
const LONGEST_GAP: Duration = Duration::from_secs(5);
/// What an endpoint's refusals showed is dropped once it has been idle for this long.
const FORGET: Duration = Duration::from_secs(20);
/// Beyond this many routes, those that are idle and well are dropped.
const ROUTES: usize = 64;

/// What an attempt showed about the provider's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    /// Any answer that shows the provider is working, most 4xx included.
    Served,
    Throttled,
    /// A 5xx, or no whole answer.
    Failed,
}

/// Leave to make one attempt. It must be given back to [`Pacer::finish`].
#[derive(Debug)]
pub(crate) struct Permit {
    route: u64,
    /// Counts the requests to every route.
    number: u64,
    started: Instant,
    attempts: u32,
    sent: Instant,
}

/// The call that is next in line keeps the time for all.
#[derive(Debug, Default)]
pub(crate) struct Pacer {
    routes: BTreeMap<u64, Route>,
    quota: Option<Quota>,
    /// When the newest request that was served had been sent.
    worked: Option<Instant>,
    requests: u64,
    arrivals: u64,
    waiting: usize,
    /// Permits that waiting calls have been woken to collect.
    granted: BTreeMap<Position, Permit>,
    /// The waiting calls that should ask again now. The driver wakes them.
    pub to_wake: Vec<Position>,
}

impl Pacer {
    /// `None` if pacing is off.
    pub fn new(pacing: Pacing) -> Option<Self> {
        match pacing {
            Pacing::Adaptive => Some(Self::default()),
            Pacing::Quota { requests, per } => {
                Some(Self { quota: Some(Quota::new(requests, per)), ..Self::default() })
            }
            Pacing::Off => None,
        }
    }

    /// Lets a call through, or gives it a position to [`poll`](Self::poll) and then [`leave`](Self::leave).
    pub fn arrive(
        &mut self,
        id: u64,
        started: Instant,
        attempts: u32,
        now: Instant,
    ) -> Result<Permit, Position> {
        if self.routes.len() >= ROUTES && !self.routes.contains_key(&id) {
            self.routes.retain(|_, route| !route.is_idle() || route.is_paced() && now - route.sent < FORGET);
        }
        let route = self.routes.entry(id).or_insert_with(|| Route::new(None, now));
        if route.is_idle() && now - route.sent > FORGET {
            *route = Route::new(route.allowance, now);
        }
        if route.is_paced() || route.allowed(self.requests + 1).is_some() || self.quota.is_some() {
            self.arrivals += 1;
            let position = Position { started, id: self.arrivals, attempts, route: id };
            route.queue.insert(position);
            self.waiting += 1;
            return Err(position);
        }
        route.send(now, now);
        self.requests += 1;
        Ok(Permit { route: id, number: self.requests, started, attempts, sent: now })
    }

    /// Gives a waiting call its permit, or else the time to ask again. With no time, it will be woken.
    pub fn poll(&mut self, position: Position, now: Instant) -> Result<Permit, Option<Instant>> {
        let due = self.release(Some(position), now);
        self.granted.remove(&position).ok_or(due)
    }

    /// How long a slow answer takes on this call's route.
    pub fn slow_answer(&self, position: Position) -> Duration {
        self.routes[&position.route].slowest
    }

    pub fn is_paced(&self, permit: &Permit) -> bool {
        self.routes[&permit.route].is_paced()
    }

    pub fn leave(&mut self, position: Position, now: Instant) {
        if let Some(permit) = self.granted.remove(&position) {
            self.finish(&permit, None, None, now);
        } else if self.route(position.route).queue.remove(position) {
            self.waiting -= 1;
            self.release(None, now);
        }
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
        if signal == Some(Signal::Served) {
            self.worked = self.worked.max(Some(permit.sent));
        }
        if let Some(quota) = &mut self.quota {
            quota.finish(permit, now);
        }
        let route = self.route(permit.route);
        // A 429 that the stated quota explains needs no guess at the rate.
        let explained = signal == Some(Signal::Throttled) && matches!(left, Some((0, _)));
        route.finish(permit, signal.filter(|_| !explained), now);
        if left.is_some() || signal == Some(Signal::Served) {
            route.allowance = left.map(|(left, span)| {
                Allowance::update(route.allowance, permit, left, now + span, explained, now)
            });
        }
        if self.waiting > 0 {
            self.release(None, now);
        }
    }

    fn route(&mut self, id: u64) -> &mut Route {
        self.routes.get_mut(&id).expect("a route is kept while it has calls")
    }

    /// Grants every permit that is due. The time of the next is returned if its call is the one `asking`,
    /// and that call is otherwise woken to ask.
    fn release(&mut self, asking: Option<Position>, now: Instant) -> Option<Instant> {
        loop {
            let quota = self.quota.as_ref().and_then(Quota::due);
            let candidates = self.routes.values().filter_map(|route| {
                let (next, due) = route.next(self.worked, self.waiting)?;
                Some((
                    next,
                    quota.max(route.allowed(self.requests + 1)).map_or(due, |stated| stated.max(due)),
                ))
            });
            let (next, due) = candidates.min_by_key(|&(next, due)| (due.max(now), next))?;
            if Some(next) != asking {
                self.to_wake.push(next);
            }
            if due > now {
                return (Some(next) == asking).then_some(due);
            }
            let Position { route, started, attempts, .. } = next;
            (self.requests, self.waiting) = (self.requests + 1, self.waiting - 1);
            let permit = Permit { route, number: self.requests, started, attempts, sent: now };
            self.route(route).queue.remove(next);
            self.route(route).send(due, now);
            self.quota.iter_mut().for_each(|quota| quota.send(&permit));
            self.granted.insert(next, permit);
        }
    }
}
