//! Pacing and holding: which call may make its attempt, and when.
//!
//! Each endpoint is a route. `evidence` weighs its answers, `window` finds the rate that it accepts, `flow`
//! turns both into the time of the next request, and `queue` picks the call that makes it.

mod evidence;
mod flow;
pub(crate) mod queue;
mod window;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use self::evidence::Provider;
use self::flow::Flow;
use self::queue::{Position, Queue};

/// The most routes that are watched at once. Calls on any others pass freely.
const MOST_ROUTES: usize = 64;
/// What is known of a route is dropped once it has been idle for this long.
const FORGET: Duration = Duration::from_secs(20);
/// A route counts as in use for this long after its last request.
const IN_USE: Duration = Duration::from_secs(1);

/// What an attempt showed about the provider's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    /// Any answer that shows the provider is working, refusals included.
    Served,
    Throttled,
    /// A 500, which a bad request can cause as well as a bad provider.
    Erred,
    /// Any other 5xx, or no whole answer.
    Failed,
}

/// Leave to make one attempt. It must be given back to [`Pacer::finish`].
#[derive(Debug)]
pub(crate) struct Permit {
    /// `None` on a route that is not watched.
    slot: Option<usize>,
    started: Instant,
    attempts: u32,
    sent: Instant,
}

#[derive(Debug)]
struct Route {
    id: u64,
    used: Instant,
    flow: Flow,
    queue: Queue,
}

impl Route {
    fn new(id: u64, now: Instant) -> Self {
        Self { id, used: now, flow: Flow::default(), queue: Queue::default() }
    }

    fn is_idle(&self) -> bool {
        self.flow.in_flight == 0 && self.queue.len() == 0
    }

    fn is_idle_for(&self, span: Duration, now: Instant) -> bool {
        self.is_idle() && now - self.used > span
    }

    fn is_limited(&self, now: Instant) -> bool {
        self.flow.is_limited() && !self.is_idle_for(FORGET, now)
    }

    /// Who goes next, and when. The oldest call goes first, unless the request is likely to cost an attempt.
    fn next(&self, provider: &Provider) -> Option<(Position, Option<Instant>)> {
        let oldest = self.queue.oldest()?;
        if self.flow.lets_go(oldest) {
            return Some((oldest, None));
        }
        let next = if self.flow.is_risky() { self.queue.least_tried()? } else { oldest };
        Some((next, self.flow.due(next.attempts, self.queue.len(), provider)))
    }
}

/// Nothing here runs by itself: in each route, the oldest waiting call keeps the time for all.
#[derive(Debug, Default)]
pub(crate) struct Pacer {
    routes: Vec<Route>,
    provider: Provider,
    /// Permits that waiting calls have been woken to collect.
    granted: BTreeMap<Position, Permit>,
    arrivals: u64,
    /// The waiting calls that should ask again now. The driver wakes them.
    pub to_wake: Vec<Position>,
}

impl Pacer {
    /// Lets a call through, or gives it a position to [`poll`](Self::poll) or [`leave`](Self::leave).
    pub fn arrive(
        &mut self,
        route: u64,
        started: Instant,
        attempts: u32,
        now: Instant,
    ) -> Result<Permit, Position> {
        let slot = self.slot(route, now);
        if let Some(slot) = slot {
            let flow = &mut self.routes[slot].flow;
            if flow.is_limited() {
                self.arrivals += 1;
                return Err(Position { started, id: self.arrivals, attempts, slot });
            }
            flow.send(None, now);
        }
        Ok(Permit { slot, started, attempts, sent: now })
    }

    /// Gives a waiting call its permit, or else the time to ask again. With no time, it will be woken.
    pub fn poll(&mut self, position: Position, now: Instant) -> Result<Permit, Option<Instant>> {
        if !self.granted.contains_key(&position) {
            self.routes[position.slot].queue.insert(position);
        }
        let due = self.release(position.slot, Some(position), now);
        self.granted.remove(&position).map(|permit| Permit { sent: now, ..permit }).ok_or(due)
    }

    /// How long a slow answer takes on this call's route.
    pub fn slow_answer(&self, position: Position) -> Duration {
        self.routes[position.slot].flow.slow_answer()
    }

    pub fn leave(&mut self, position: Position, now: Instant) {
        if let Some(permit) = self.granted.remove(&position) {
            self.finish(permit, None, now);
        } else if self.routes[position.slot].queue.remove(position) {
            self.release(position.slot, None, now);
        }
    }

    /// Whether other calls are being served from a scarce quota while this one tries.
    pub fn has_rivals(&self, permit: &Permit) -> bool {
        self.provider.worked >= Some(permit.started)
            && permit.slot.is_some_and(|slot| self.routes[slot].flow.is_scarce())
    }

    /// Ends an attempt. One that was cancelled has no signal.
    pub fn finish(&mut self, permit: Permit, signal: Option<Signal>, now: Instant) {
        if let Some(signal) = signal {
            self.provider.answered(&permit, signal, now);
        }
        let Some(slot) = permit.slot else { return };
        let route = &mut self.routes[slot];
        route.used = now;
        route.flow.finish(&permit, now);
        match signal {
            Some(Signal::Served) => route.flow.served(&permit, route.queue.len(), now),
            Some(signal) => route.flow.refused(&permit, signal, &mut self.provider, now),
            None => {}
        }
        if self.provider.crowd > 0 || route.flow.is_limited() {
            self.provider.crowd = self.limited(now).count();
            for slot in 0..self.routes.len() {
                self.release(slot, None, now);
            }
        }
    }

    /// How many more calls are worth starting now. `None` is any number.
    pub fn room(&self, now: Instant) -> Option<usize> {
        // The next calls may be for a route that works, and must not be kept back for one that does not.
        if self.routes.iter().any(|route| !route.flow.is_limited() && !route.is_idle_for(IN_USE, now)) {
            return None;
        }
        self.limited(now)
            .filter_map(|route| Some(route.flow.capacity()?.saturating_sub(route.queue.len())))
            .reduce(usize::saturating_add)
    }

    fn limited(&self, now: Instant) -> impl Iterator<Item = &Route> {
        self.routes.iter().filter(move |route| route.is_limited(now))
    }

    fn slot(&mut self, id: u64, now: Instant) -> Option<usize> {
        let slot = match self.routes.iter().position(|route| route.id == id) {
            Some(slot) if !self.routes[slot].is_idle_for(FORGET, now) => return Some(slot),
            Some(slot) => slot,
            None if self.routes.len() < MOST_ROUTES => {
                self.routes.push(Route::new(id, now));
                return Some(self.routes.len() - 1);
            }
            None => {
                let spare = self
                    .routes
                    .iter()
                    .enumerate()
                    .filter(|(_, route)| route.is_idle() && !route.is_limited(now));
                spare.min_by_key(|(_, route)| route.used)?.0
            }
        };
        self.routes[slot] = Route::new(id, now);
        Some(slot)
    }

    /// Grants every permit that is due. The time of the next goes to the oldest call: it is returned if
    /// that is the one `asking`, which is otherwise woken to ask.
    fn release(&mut self, slot: usize, asking: Option<Position>, now: Instant) -> Option<Instant> {
        let route = &mut self.routes[slot];
        loop {
            let (next, due) = route.next(&self.provider)?;
            if due > Some(now) {
                let oldest = route.queue.oldest()?;
                if Some(oldest) == asking {
                    return due;
                }
                self.to_wake.push(oldest);
                return None;
            }
            route.flow.send(due, now);
            let permit =
                Permit { slot: Some(slot), started: next.started, attempts: next.attempts, sent: now };
            self.granted.insert(next, permit);
            route.queue.remove(next);
            self.to_wake.push(next);
        }
    }
}
