//! What a failed call tells its caller.

use std::time::{Duration, SystemTime};

/// Whether a failed call's write ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It did not run, in this call or before.
    NotApplied,
    /// It may have run.
    Unknown,
    /// It ran.
    Applied,
}

/// What to do about an error. Following it never runs a write twice, even days later in another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextStep {
    /// The failure may pass. Run the same code again, at any time after the wait.
    RetryLater {
        /// How long to wait first: what the provider asked for, or else the next backoff. With a key of your
        /// own, it also lasts until an unanswered attempt can no longer arrive, which is up to two minutes.
        after: Duration,
    },
    /// The failure may pass, but the same code could run the write twice. Keep the error's
    /// [operation](crate::Error::operation), and send only that, with [`resume`](crate::Client::resume).
    ResumeLater {
        /// How long to wait first: what the provider asked for, or else the next backoff.
        after: Duration,
    },
    /// Fix the cause, in the request or in the account, and run the code again. Keep the key, unless the
    /// error [needs a new one](crate::Error::needs_new_key). If the effect is [`Unknown`](Effect::Unknown),
    /// let two minutes pass first, as an attempt may still be on its way.
    FixRequest,
    /// Do not send it again until you have asked the provider what happened.
    Reconcile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Advice {
    pub effect: Effect,
    pub next_step: NextStep,
    pub needs_new_key: bool,
    pub retry_until: Option<SystemTime>,
}

impl Advice {
    pub const fn new(effect: Effect, next_step: NextStep) -> Self {
        Self { effect, next_step, needs_new_key: false, retry_until: None }
    }
}
