//! Where calls wait their turn. [`Pacer`] decides; this gives it a lock, a clock and timers.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem::replace;
use std::pin::pin;
use std::sync::Mutex;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::pace::queue::Position;
use crate::pace::setting::Pacing;
use crate::pace::{Pacer, Permit, Signal};
use crate::sync::lock;

/// Every waiting call looks this often, in case the one that keeps the time is no longer being polled.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// A call stops waiting when it has time left for only this many slow answers. Sent any later, its write
/// could run and the deadline cut off the answer.
const RESERVE: u32 = 2;

/// Holds nothing if pacing is off.
pub(crate) struct Gate(Option<Mutex<State>>);

struct State {
    pacer: Pacer,
    wakers: BTreeMap<Position, Waker>,
}

impl State {
    /// Changes the pacer, and wakes the calls that it asks for.
    fn change<T>(&mut self, change: impl FnOnce(&mut Pacer) -> T) -> T {
        let result = change(&mut self.pacer);
        if !self.pacer.to_wake.is_empty() {
            self.pacer
                .to_wake
                .drain(..)
                .filter_map(|position| self.wakers.get(&position))
                .for_each(Waker::wake_by_ref);
        }
        result
    }
}

pub(crate) struct Caller {
    /// Names the endpoint.
    pub route: u64,
    pub started: Instant,
    pub now: Instant,
    /// How many attempts the operation has already made.
    pub attempts: u32,
}

/// Leave to make one attempt. Dropping it without a report cancels the attempt.
pub(crate) struct Pass<'a>(Option<(&'a Mutex<State>, Permit)>);

/// A position in line, given up on drop.
struct Waiting<'a> {
    state: &'a Mutex<State>,
    position: Position,
}

impl Gate {
    pub fn new(pacing: Pacing) -> Self {
        Self(Pacer::new(pacing).map(|pacer| Mutex::new(State { pacer, wakers: BTreeMap::new() })))
    }

    /// Waits until the caller may make an attempt. `None` if too little time would be left for one.
    pub async fn enter(&self, caller: Caller, deadline: Instant) -> Option<Pass<'_>> {
        let Caller { route, started, now, attempts } = caller;
        let Some(state) = &self.0 else { return Some(Pass(None)) };
        let arrival = lock(state).pacer.arrive(route, started.into_std(), attempts, now.into_std());
        let permit = match arrival {
            Ok(permit) => permit,
            Err(position) => Waiting { state, position }.until(started, deadline).await?,
        };
        Some(Pass(Some((state, permit))))
    }
}

impl Waiting<'_> {
    async fn until(self, started: Instant, deadline: Instant) -> Option<Permit> {
        let mut timer = pin!(sleep_until(deadline));
        let (span, mut waited) = (deadline - started, false);
        poll_fn(|context| {
            let now = Instant::now();
            let mut state = lock(self.state);
            // The floor covers answers far slower than usual, and the ceiling lets a call with little time wait.
            let last =
                deadline - (state.pacer.slow_answer(self.position) * RESERVE).clamp(span / 10, span / 2);
            if replace(&mut waited, true) && now >= last {
                return Poll::Ready(None);
            }
            state.wakers.insert(self.position, context.waker().clone());
            let due = match state.change(|pacer| pacer.poll(self.position, now.into_std())) {
                Ok(permit) => return Poll::Ready(Some(permit)),
                Err(due) => due.map_or(now + LOOK_AGAIN, Instant::from_std),
            };
            drop(state);
            timer.as_mut().reset(due.min(last));
            if timer.as_mut().poll(context).is_ready() {
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = lock(self.state);
        state.wakers.remove(&self.position);
        state.change(|pacer| pacer.leave(self.position, Instant::now().into_std()));
    }
}

impl Pass<'_> {
    /// Whether calls to this endpoint are being lined up.
    pub fn is_paced(&self) -> bool {
        self.0.as_ref().is_some_and(|(state, permit)| lock(state).pacer.is_paced(permit))
    }

    /// The answer may have said how many requests are `left` of a quota, and for how long.
    pub fn report(mut self, signal: Signal, left: Option<(u64, Duration)>, now: Instant) {
        if let Some((state, permit)) = self.0.take() {
            lock(state).change(|pacer| pacer.finish(&permit, Some(signal), left, now.into_std()));
        }
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if let Some((state, permit)) = &self.0 {
            lock(state).change(|pacer| pacer.finish(permit, None, None, Instant::now().into_std()));
        }
    }
}
