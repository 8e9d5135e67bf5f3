//! The calls that wait for one route, in the two orders they can be chosen in.

use std::collections::BTreeSet;
use std::time::Instant;

/// A waiting call's position. Positions sort oldest call first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(super) started: Instant,
    pub(super) id: u64,
    pub(super) attempts: u32,
    pub(super) route: u64,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    by_age: BTreeSet<Position>,
    by_attempts: BTreeSet<(u32, Position)>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.by_age.len()
    }

    pub fn insert(&mut self, position: Position) {
        self.by_age.insert(position);
        self.by_attempts.insert((position.attempts, position));
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, position: Position) -> bool {
        self.by_attempts.remove(&(position.attempts, position));
        self.by_age.remove(&position)
    }

    pub fn oldest(&self) -> Option<Position> {
        self.by_age.first().copied()
    }

    /// The call that can best afford to be refused.
    pub fn least_tried(&self) -> Option<Position> {
        self.by_attempts.first().map(|(_, position)| *position)
    }
}
