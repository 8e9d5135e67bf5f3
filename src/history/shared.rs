//! The one place where a history changes in place.

use std::sync::Mutex;

use super::History;
use crate::sync::lock;

/// A history that the clones of a key or an operation share. Everything else works on copies.
pub(crate) struct SharedHistory(Mutex<History>);

impl SharedHistory {
    pub fn new(history: History) -> Self {
        Self(Mutex::new(history))
    }

    pub fn get(&self) -> History {
        *lock(&self.0)
    }

    /// Replaces the history with what `step` makes of it, while nothing else can.
    #[inline]
    pub fn update<T>(&self, step: impl FnOnce(History) -> (History, T)) -> T {
        let mut history = lock(&self.0);
        let result;
        (*history, result) = step(*history);
        result
    }

    pub fn change(&self, change: impl FnOnce(History) -> History) {
        self.update(|history| (change(history), ()));
    }
}
