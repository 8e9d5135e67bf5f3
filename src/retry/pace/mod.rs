//! Pacing and holding.

use std::time::Duration;

/// What an attempt showed about the provider's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    /// Any answer that shows the provider is working, refusals included.
    Served,
    Throttled {
        retry_after: Option<Duration>,
    },
    /// A 5xx, or no whole answer.
    Failed,
}
