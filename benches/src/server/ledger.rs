//! The server's record of what ran.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::conditions::{Conditions, Fate, Faults};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub requests: usize,
    pub writes: usize,
    /// Writes whose body had already run under another key.
    pub duplicates: usize,
    /// From the first request to the latest.
    pub seconds: f64,
}

pub(super) struct Ledger {
    pub tally: Tally,
    faults: Faults,
    started: Option<Instant>,
    hasher: RandomState,
    keys: HashSet<u64>,
    bodies: HashSet<u64>,
}

impl Ledger {
    pub fn new(conditions: Conditions) -> Self {
        let (tally, hasher, keys, bodies) = Default::default();
        Self { tally, faults: Faults::new(conditions), started: None, hasher, keys, bodies }
    }

    pub fn has_run(&self, body: &[u8]) -> bool {
        self.bodies.contains(&self.hasher.hash_one(body))
    }

    /// Returns the request's fate, and whether it is a replay.
    pub fn record(&mut self, key: Option<&[u8]>, body: &[u8]) -> (Fate, bool) {
        self.tally.requests += 1;
        self.tally.seconds = self.started.get_or_insert_with(Instant::now).elapsed().as_secs_f64();
        let fate = self.faults.fate(self.tally.seconds);
        let runs = matches!(fate, Fate::Answer | Fate::LoseAnswer)
            && key.is_none_or(|key| self.keys.insert(self.hasher.hash_one(key)));
        if runs {
            self.tally.writes += 1;
            self.tally.duplicates += usize::from(!self.bodies.insert(self.hasher.hash_one(body)));
        }
        (fate, !runs)
    }
}
