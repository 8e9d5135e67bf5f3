//! Where calls wait their turn. [`Pacer`] decides; this gives it a lock, a clock and timers.

use std::future::poll_fn;
use std::mem::replace;
use std::pin::pin;
use std::sync::Mutex;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::key::lock;
use crate::retry::pace::{Pacer, Place, Signal, Ticket};

/// Every waiting call looks this often, in case the one that keeps the time is no longer being polled.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// A call stops waiting when it has time left for only this many slow answers. Sent any later, its write
/// could run and the deadline cut off the answer.
const RESERVE: u32 = 2;

#[derive(Default)]
pub(crate) struct Gate(Mutex<Pacer>);

pub(crate) struct Caller {
    /// Names the endpoint.
    pub lane: u64,
    pub started: Instant,
    pub now: Instant,
    /// How many attempts the operation has already made.
    pub attempts: u32,
}

/// Leave to make one attempt. Dropping it without a report cancels the attempt.
pub(crate) struct Pass<'a> {
    gate: &'a Gate,
    ticket: Option<Ticket>,
}

/// A place in line, given up on drop.
struct Waiting<'a> {
    gate: &'a Gate,
    place: Place,
}

impl Gate {
    /// Waits until the caller may make an attempt. `None` if too little time would be left for one.
    pub async fn enter(&self, caller: Caller, deadline: Instant) -> Option<Pass<'_>> {
        let Caller { lane, started, now, attempts } = caller;
        let arrival = lock(&self.0).arrive(lane, started.into_std(), attempts, now.into_std());
        let ticket = match arrival {
            Ok(ticket) => ticket,
            Err(place) => Waiting { gate: self, place }.until(started, deadline).await?,
        };
        Some(Pass { gate: self, ticket: Some(ticket) })
    }

    /// How many more calls are worth starting now. `None` is any number.
    pub fn room(&self) -> Option<usize> {
        lock(&self.0).room(Instant::now().into_std())
    }
}

impl Waiting<'_> {
    async fn until(self, started: Instant, deadline: Instant) -> Option<Ticket> {
        let mut timer = pin!(sleep_until(deadline));
        let (span, mut waited) = (deadline - started, false);
        poll_fn(|context| {
            let now = Instant::now();
            let mut pacer = lock(&self.gate.0);
            // The floor covers answers far slower than usual, and the ceiling lets a call with little time wait.
            let last = deadline - (pacer.slow_answer(self.place) * RESERVE).clamp(span / 10, span / 2);
            if replace(&mut waited, true) && now >= last {
                return Poll::Ready(None);
            }
            let due = match pacer.poll(self.place, context.waker(), now.into_std()) {
                Ok(ticket) => return Poll::Ready(Some(ticket)),
                Err(due) => due.map_or(now + LOOK_AGAIN, Instant::from_std),
            };
            drop(pacer);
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
        lock(&self.gate.0).leave(self.place, Instant::now().into_std());
    }
}

impl Pass<'_> {
    /// Whether other calls are being served from a scarce quota while this one tries.
    pub fn has_rivals(&self) -> bool {
        self.ticket.as_ref().is_some_and(|ticket| lock(&self.gate.0).has_rivals(ticket))
    }

    pub fn report(mut self, signal: Signal, now: Instant) {
        self.finish(Some(signal), || now);
    }

    fn finish(&mut self, signal: Option<Signal>, now: impl FnOnce() -> Instant) {
        if let Some(ticket) = self.ticket.take() {
            lock(&self.gate.0).finish(ticket, signal, now().into_std());
        }
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.finish(None, Instant::now);
    }
}
