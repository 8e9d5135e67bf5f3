//! Every decision about retrying. Time and randomness are passed in, and nothing here does I/O.

mod after;
mod classify;
mod course;
pub(crate) mod pace;
mod policy;

pub(crate) use self::classify::{Reading, Reply, Verdict, classify};
pub(crate) use self::course::{Course, Stop, is_told_when};
pub use self::policy::RetryPolicy;
