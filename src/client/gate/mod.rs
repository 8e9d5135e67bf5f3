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
use crate::pace::{Pacer, Permit, Signal};
use crate::sync::lock;

/// Every waiting call looks this often, in case the one that keeps the time is no longer being polled.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// A call stops waiting when it has time left for only this many slow answers. Sent any later, its write
/// could run and the deadline cut off the answer.
const RESERVE: u32 = 2;

#[derive(Default)]
pub(crate) struct Gate(Mutex<State>);

#[derive(Default)]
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
pub(crate) struct Pass<'a> {
    gate: &'a Gate,
    permit: Option<Permit>,
}

/// A position in line, given up on drop.
struct Waiting<'a> {
    gate: &'a Gate,
    position: Position,
}

impl Gate {
    /// Waits until the caller may make an attempt. `None` if too little time would be left for one.
    pub async fn enter(&self, caller: Caller, deadline: Instant) -> Option<Pass<'_>> {
        let Caller { route, started, now, attempts } = caller;
        let arrival = lock(&self.0).pacer.arrive(route, started.into_std(), attempts, now.into_std());
        let permit = match arrival {
            Ok(permit) => permit,
            Err(position) => Waiting { gate: self, position }.until(started, deadline).await?,
        };
        Some(Pass { gate: self, permit: Some(permit) })
    }

    /// How many more calls are worth starting now. `None` is any number.
    pub fn room(&self) -> Option<usize> {
        lock(&self.0).pacer.room(Instant::now().into_std())
    }
}

impl Waiting<'_> {
    async fn until(self, started: Instant, deadline: Instant) -> Option<Permit> {
        let mut timer = pin!(sleep_until(deadline));
        let (span, mut waited) = (deadline - started, false);
        poll_fn(|context| {
            let now = Instant::now();
            let mut state = lock(&self.gate.0);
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
        let mut state = lock(&self.gate.0);
        state.wakers.remove(&self.position);
        state.change(|pacer| pacer.leave(self.position, Instant::now().into_std()));
    }
}

impl Pass<'_> {
    /// Whether other calls are being served from a scarce quota while this one tries.
    pub fn has_rivals(&self) -> bool {
        self.permit.as_ref().is_some_and(|permit| lock(&self.gate.0).pacer.has_rivals(permit))
    }

    pub fn report(mut self, signal: Signal, now: Instant) {
        self.finish(Some(signal), || now);
    }

    fn finish(&mut self, signal: Option<Signal>, now: impl FnOnce() -> Instant) {
        if let Some(permit) = self.permit.take() {
            lock(&self.gate.0).change(|pacer| pacer.finish(permit, signal, now().into_std()));
        }
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.finish(None, Instant::now);
    }
}
