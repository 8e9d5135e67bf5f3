//! The calls that wait for one lane, in the two orders they can be chosen in.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::time::Instant;

/// A waiting call's position. Places sort oldest call first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(super) started: Instant,
    pub(super) id: u64,
    pub(super) attempts: u32,
    pub(super) slot: usize,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    by_age: BTreeMap<Place, Waker>,
    by_attempts: BTreeSet<(u32, Place)>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.by_age.len()
    }

    /// Adds a call, or replaces its waker.
    pub fn insert(&mut self, place: Place, waker: &Waker) {
        if self.by_age.insert(place, waker.clone()).is_none() {
            self.by_attempts.insert((place.attempts, place));
        }
    }

    pub fn remove(&mut self, place: Place) -> Option<Waker> {
        self.by_attempts.remove(&(place.attempts, place));
        self.by_age.remove(&place)
    }

    pub fn oldest(&self) -> Option<(Place, &Waker)> {
        self.by_age.first_key_value().map(|(place, waker)| (*place, waker))
    }

    /// The call that can best afford to be refused.
    pub fn least_tried(&self) -> Option<Place> {
        self.by_attempts.first().map(|(_, place)| *place)
    }
}
