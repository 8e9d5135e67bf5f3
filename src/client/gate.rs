//! Where calls wait their turn.
#![allow(dead_code)]

use tokio::time::Instant;

use crate::retry::pace::Signal;

#[derive(Default)]
pub(crate) struct Gate;

pub(crate) struct Caller {
    pub lane: u64,
    pub started: Instant,
    pub now: Instant,
    pub attempts: u32,
    pub attempts_left: u32,
}

pub(crate) struct Pass<'a>(&'a Gate);

impl Gate {
    pub async fn enter(&self, _caller: Caller, _deadline: Instant) -> Option<Pass<'_>> {
        Some(Pass(self))
    }

    pub fn room(&self) -> Option<usize> {
        None
    }
}

impl Pass<'_> {
    pub fn report(self, _signal: Signal, _now: Instant) {}
}
