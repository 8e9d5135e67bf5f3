//! Pacing and holding: which call may make its attempt, and when.
//!
//! Each endpoint is a lane. `evidence` weighs its answers, `window` finds the rate that it accepts, `flow`
//! turns both into the time of the next request, and `queue` picks the call that makes it.

mod evidence;
mod flow;
mod queue;
mod window;

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use self::evidence::Provider;
use self::flow::Flow;
pub(crate) use self::queue::Place;
use self::queue::Queue;

/// The most lanes that are watched at once. Calls on any others pass freely.
const MOST_LANES: usize = 64;
/// What is known of a lane is dropped once it has been idle for this long.
const FORGET: Duration = Duration::from_secs(20);
/// A lane counts as in use for this long after its last request.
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
pub(crate) struct Ticket {
    /// `None` on a lane that is not watched.
    slot: Option<usize>,
    started: Instant,
    attempts: u32,
    sent: Instant,
}

#[derive(Debug)]
struct Lane {
    id: u64,
    used: Instant,
    flow: Flow,
    queue: Queue,
}

impl Lane {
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
    fn next(&self, provider: &Provider) -> Option<(Place, Option<Instant>)> {
        let (oldest, _) = self.queue.oldest()?;
        if self.flow.lets_go(oldest) {
            return Some((oldest, None));
        }
        let next = if self.flow.is_risky() { self.queue.least_tried()? } else { oldest };
        Some((next, self.flow.due(next.attempts, self.queue.len(), provider)))
    }
}

/// Nothing here runs by itself: in each lane, the oldest waiting call keeps the time for all.
#[derive(Debug, Default)]
pub(crate) struct Pacer {
    lanes: Vec<Lane>,
    provider: Provider,
    /// Tickets that waiting calls have been woken to collect.
    granted: BTreeMap<Place, Ticket>,
    arrivals: u64,
}

impl Pacer {
    /// Lets a call through, or gives it a place to [`poll`](Self::poll) or [`leave`](Self::leave).
    pub fn arrive(
        &mut self,
        lane: u64,
        started: Instant,
        attempts: u32,
        now: Instant,
    ) -> Result<Ticket, Place> {
        let slot = self.slot(lane, now);
        if let Some(slot) = slot {
            let flow = &mut self.lanes[slot].flow;
            if flow.is_limited() {
                self.arrivals += 1;
                return Err(Place { started, id: self.arrivals, attempts, slot });
            }
            flow.send(None, now);
        }
        Ok(Ticket { slot, started, attempts, sent: now })
    }

    /// Gives a waiting call its ticket, or else the time to ask again. With no time, it will be woken.
    pub fn poll(&mut self, place: Place, waker: &Waker, now: Instant) -> Result<Ticket, Option<Instant>> {
        if !self.granted.contains_key(&place) {
            self.lanes[place.slot].queue.insert(place, waker);
        }
        let due = self.release(place.slot, Some(place), now);
        self.granted.remove(&place).map(|ticket| Ticket { sent: now, ..ticket }).ok_or(due)
    }

    /// How long a slow answer takes on this call's lane.
    pub fn slow_answer(&self, place: Place) -> Duration {
        self.lanes[place.slot].flow.slow_answer()
    }

    pub fn leave(&mut self, place: Place, now: Instant) {
        if let Some(ticket) = self.granted.remove(&place) {
            self.finish(ticket, None, now);
        } else if self.lanes[place.slot].queue.remove(place).is_some() {
            self.release(place.slot, None, now);
        }
    }

    /// Whether other calls are being served from a scarce quota while this one tries.
    pub fn has_rivals(&self, ticket: &Ticket) -> bool {
        self.provider.worked >= Some(ticket.started)
            && ticket.slot.is_some_and(|slot| self.lanes[slot].flow.is_scarce())
    }

    /// Ends an attempt. One that was cancelled has no signal.
    pub fn finish(&mut self, ticket: Ticket, signal: Option<Signal>, now: Instant) {
        if let Some(signal) = signal {
            self.provider.answered(&ticket, signal, now);
        }
        let Some(slot) = ticket.slot else { return };
        let lane = &mut self.lanes[slot];
        lane.used = now;
        lane.flow.land(&ticket, now);
        match signal {
            Some(Signal::Served) => lane.flow.served(&ticket, lane.queue.len(), now),
            Some(signal) => lane.flow.refused(&ticket, signal, &mut self.provider, now),
            None => {}
        }
        if self.provider.crowd > 0 || lane.flow.is_limited() {
            self.provider.crowd = self.limited(now).count();
            for slot in 0..self.lanes.len() {
                self.release(slot, None, now);
            }
        }
    }

    /// How many more calls are worth starting now. `None` is any number.
    pub fn room(&self, now: Instant) -> Option<usize> {
        // The next calls may be for a lane that works, and must not be kept back for one that does not.
        if self.lanes.iter().any(|lane| !lane.flow.is_limited() && !lane.is_idle_for(IN_USE, now)) {
            return None;
        }
        self.limited(now)
            .filter_map(|lane| Some(lane.flow.appetite()?.saturating_sub(lane.queue.len())))
            .reduce(usize::saturating_add)
    }

    fn limited(&self, now: Instant) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().filter(move |lane| lane.is_limited(now))
    }

    fn slot(&mut self, id: u64, now: Instant) -> Option<usize> {
        let slot = match self.lanes.iter().position(|lane| lane.id == id) {
            Some(slot) if !self.lanes[slot].is_idle_for(FORGET, now) => return Some(slot),
            Some(slot) => slot,
            None if self.lanes.len() < MOST_LANES => {
                self.lanes.push(Lane::new(id, now));
                return Some(self.lanes.len() - 1);
            }
            None => {
                let spare =
                    self.lanes.iter().enumerate().filter(|(_, lane)| lane.is_idle() && !lane.is_limited(now));
                spare.min_by_key(|(_, lane)| lane.used)?.0
            }
        };
        self.lanes[slot] = Lane::new(id, now);
        Some(slot)
    }

    /// Grants every ticket that is due. The time of the next goes to the oldest call: it is returned if
    /// that is the one `asking`, which is otherwise woken to ask.
    fn release(&mut self, slot: usize, asking: Option<Place>, now: Instant) -> Option<Instant> {
        let lane = &mut self.lanes[slot];
        loop {
            let (next, due) = lane.next(&self.provider)?;
            if due > Some(now) {
                let (oldest, waker) = lane.queue.oldest()?;
                if Some(oldest) == asking {
                    return due;
                }
                waker.wake_by_ref();
                return None;
            }
            lane.flow.send(due, now);
            let ticket =
                Ticket { slot: Some(slot), started: next.started, attempts: next.attempts, sent: now };
            self.granted.insert(next, ticket);
            lane.queue.remove(next)?.wake();
        }
    }
}
