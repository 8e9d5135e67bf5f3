//! What is known about earlier attempts.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use crate::operation::Scope;

/// What is known about earlier attempts at a write.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// Another process may have used the key, and nobody said when.
    pub unknown: bool,
    /// The key was made at random in this process, so no other request can have it.
    pub generated: bool,
    /// Attempts that ran, may have run, or are under way.
    doubts: u32,
    /// When the first of those began, which is when the provider's clock for the key started.
    since: Option<SystemTime>,
    /// The provider and scope of the last attempt, which a call rebuilt on this key inherits.
    pub last_scope: Option<(&'static str, Scope)>,
}

impl History {
    pub fn unknown() -> Self {
        Self { unknown: true, ..Self::default() }
    }

    pub fn generated() -> Self {
        Self { generated: true, ..Self::default() }
    }

    pub fn in_doubt_since(since: SystemTime) -> Self {
        Self { doubts: 1, since: Some(since), ..Self::default() }
    }

    /// Since when the write may have run, if an attempt left doubt.
    pub fn doubt_since(&self) -> Option<SystemTime> {
        self.since
    }

    pub fn never_ran(&self) -> bool {
        !self.unknown && self.doubts == 0
    }

    /// Whether the attempt under way is the first use that anyone can have made of the key.
    pub fn is_first_use(&self) -> bool {
        self.generated && self.doubts <= 1
    }

    /// Doubt is recorded before sending, so that a cancelled attempt leaves it behind.
    pub fn open_attempt(&mut self, now: SystemTime) {
        self.doubts = self.doubts.saturating_add(1);
        self.since = Some(self.since.map_or(now, |since| since.min(now)));
    }

    /// Takes back the doubt of an attempt that provably did nothing.
    pub fn clear_attempt(&mut self) {
        self.doubts = self.doubts.saturating_sub(1);
        if self.doubts == 0 {
            self.since = None;
        }
    }
}

/// Locks state that is whole between any two statements, so that a panic elsewhere cannot spoil it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
