//! Where calls wait their turn. [`Pacer`] says when a request may go; this keeps the line, the lock and the timers.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::iter::successors;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::pace::setting::Pacing;
use crate::pace::{Pacer, Permit, ROUTES, Signal};
use crate::sync::lock;

/// Every waiting call looks this often, in case the one that keeps the time is no longer being polled.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// A waiting call's route, the attempts that it has made, and its ticket.
type Place = (u64, u32, u64);

pub(crate) struct Gate(Mutex<State>);

#[derive(Default)]
struct State {
    pacer: Pacer,
    line: BTreeMap<Place, Arc<Notify>>,
    /// Permits that calls have been woken to collect.
    granted: BTreeMap<Place, Permit>,
    tickets: u64,
}

impl State {
    /// Who is next on the first route from this one on. After a success it is the call with the fewest attempts
    /// left, and otherwise the one that can best afford to be refused.
    fn next_from(&self, route: u64) -> Option<Place> {
        let (&(route, fewest, _), _) = self.line.range((route, 0, 0)..).next()?;
        let (&(_, most, _), _) = self.line.range(..(route, u32::MAX, u64::MAX)).next_back()?;
        let attempts = if self.pacer.is_served(route) { most } else { fewest };
        self.line.range((route, attempts, 0)..).next().map(|(place, _)| *place)
    }

    /// Who is next on each route.
    fn next(&self) -> impl Iterator<Item = Place> {
        successors(self.next_from(0), |place| self.next_from(place.0.checked_add(1)?))
    }

    /// Gives a call its place. Past so many routes the rest share one, since each turn looks at them all.
    fn join(&mut self, route: u64, attempts: u32) -> (Place, Arc<Notify>) {
        let has_room = self.next().any(|place| place.0 == route) || self.next().count() < ROUTES;
        self.tickets += 1;
        let place = (if has_room { route } else { 0 }, attempts, self.tickets);
        (place, Arc::clone(self.line.entry(place).or_default()))
    }

    /// Grants every permit that is due. The call that is next keeps the time for all: it is told when its turn
    /// comes if it is the one `asking`, and is otherwise woken to ask.
    fn release(&mut self, asking: Option<Place>, now: Instant) -> Option<Instant> {
        while !self.line.is_empty() {
            let (due, next) = self
                .next()
                .map(|place| (self.pacer.due(place.0, place.1).map_or(now, Instant::from_std), place))
                .min_by_key(|&(due, (.., ticket))| (due.max(now), ticket))?;
            if Some(next) != asking {
                self.line[&next].notify_one();
            }
            if due > now {
                return (Some(next) == asking).then_some(due);
            }
            let permit = self.pacer.send(next.0, next.1, self.line.len(), due.into_std(), now.into_std());
            self.line.remove(&next);
            self.granted.insert(next, permit);
        }
        None
    }
}

/// A place in line, and then leave to make one attempt. Dropping it gives up either.
pub(crate) struct Pass<'a> {
    gate: &'a Gate,
    place: Option<Place>,
    permit: Option<Permit>,
}

impl Gate {
    pub fn new(pacing: Pacing) -> Self {
        Self(Mutex::new(State { pacer: Pacer::new(pacing), ..State::default() }))
    }

    /// Waits until a call that has made so many `attempts` may make another. It fails if too little of its `time`
    /// would be left for one, with the wait for a quota if that is why.
    pub async fn enter(
        &self,
        route: u64,
        attempts: u32,
        time: Range<Instant>,
        mut now: Instant,
    ) -> Result<Pass<'_>, Option<Duration>> {
        let (place, woken) = {
            let (state, now) = (&mut *lock(&self.0), now.into_std());
            if state.line.is_empty() && state.pacer.due(route, attempts) <= Some(now) {
                let permit = Some(state.pacer.send(route, attempts, 0, now, now));
                return Ok(Pass { gate: self, place: None, permit });
            }
            state.join(route, attempts)
        };
        let (mut pass, span) = (Pass { gate: self, place: Some(place), permit: None }, time.end - time.start);
        let mut last = time.end;
        while now < last {
            let due = {
                let mut state = lock(&self.0);
                let due = state.release(Some(place), Instant::now()).unwrap_or(now + LOOK_AGAIN);
                if let Some(permit) = state.granted.remove(&place) {
                    (pass.place, pass.permit) = (None, Some(permit));
                    return Ok(pass);
                }
                // Sent any later, a write could run and the deadline cut off its answer. The floor covers answers
                // far slower than usual, and the ceiling lets a call with little time wait.
                last = time.end - (2 * state.pacer.slowest(place.0)).clamp(span / 10, span / 2);
                if let Some(reset) = state.pacer.reset(place.0).map(Instant::from_std).filter(|at| *at > last)
                {
                    return Err(Some(reset - now));
                }
                due
            };
            _ = timeout_at(due.min(last), woken.notified()).await;
            now = Instant::now();
        }
        Err(None)
    }
}

impl Pass<'_> {
    /// The answer may have said how many requests are `left` of a quota, and for how long.
    pub fn report(mut self, signal: Signal, left: Option<(u64, Duration)>, now: Instant) {
        let mut state = lock(&self.gate.0);
        if let Some(permit) = self.permit.take() {
            state.pacer.finish(&permit, Some(signal), left, now.into_std());
        }
        state.release(None, now);
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.place.is_some() || self.permit.is_some() {
            let (mut state, now) = (lock(&self.gate.0), Instant::now());
            let granted = self.place.and_then(|place| {
                state.line.remove(&place);
                state.granted.remove(&place)
            });
            if let Some(permit) = self.permit.take().or(granted) {
                state.pacer.finish(&permit, None, None, now.into_std());
            }
            state.release(None, now);
        }
    }
}
