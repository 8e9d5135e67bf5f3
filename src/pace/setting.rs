//! What the user says about pacing.

use std::time::Duration;

use crate::invalid::Invalid;

/// How the calls of a client and its clones wait for each other. Give it to
/// [`Builder::pacing`](crate::Builder::pacing).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pacing {
    /// Calls keep to a quota that the answers' headers state, slow down under 429s, and wait out an outage.
    #[default]
    Adaptive,
    /// The same, and no span of `per` has more than this many `requests`, over all endpoints together.
    ///
    /// It covers direct calls. An outbox's queue has a rate limit of its own.
    Quota {
        /// The most requests, retries included. They may all go at once.
        requests: u32,
        /// The span, which may be up to a year.
        per: Duration,
    },
    /// No call waits for another. Each still backs off and honours its own `Retry-After`.
    Off,
}

impl Pacing {
    pub(crate) fn check(self) -> Result<(), Invalid> {
        let Self::Quota { requests, per } = self else { return Ok(()) };
        (requests > 0 && !per.is_zero() && per <= Duration::from_hours(24 * 366)).ok_or_else(|| {
            Invalid::Setting(
                "a quota needs at least one request, and a span above zero and up to a year".into(),
            )
        })
    }
}
