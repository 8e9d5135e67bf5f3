//! Every decision about one write. Time and randomness are passed in, and nothing here does I/O or takes a lock.

pub(crate) mod advise;
pub(crate) mod classify;
pub(crate) mod decide;
pub(crate) mod policy;
pub(crate) mod requested_wait;
pub(crate) mod rules;
