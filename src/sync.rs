//! Locks.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks state that is whole between any two statements, so that a panic elsewhere cannot spoil it.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
