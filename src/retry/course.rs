//! Decides whether an operation may be sent, how long to wait, and what to tell the caller.

use std::time::{Duration, SystemTime};

use super::{Reading, RetryPolicy};
use crate::dialect::Protection;
use crate::key::History;
use crate::operation::{Scope, body};
use crate::problem::Details;
use crate::{Cause, Dialect, Effect, Endpoint, Error, NextStep, Operation, Problem};

/// A 429 that asks for at least this long is a wait in itself…
const REAL_WAIT: Duration = Duration::from_secs(1);
/// …so the backoff above it is this many times shorter. The gate spreads the calls that wake together, and
/// one that wakes late can miss the quota that it waited for.
const THROTTLED_SPREAD: u32 = 16;

/// No attempt starts this close to a key's expiry, since clocks differ and requests take time.
/// A key with a short life gives up a tenth of it instead.
const EXPIRY_MARGIN: Duration = Duration::from_hours(1);

/// The ways in which a call ends badly: [`Error`] without its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Rejected,
    KeyReused,
    ConfirmationRequired,
    Exhausted,
    Unreadable,
    KeyExpired,
    WrongScope,
    Unrepeatable,
}

impl Stop {
    pub fn of(error: &Error) -> Self {
        match error {
            Error::Invalid(_) | Error::Rejected(_) => Self::Rejected,
            Error::KeyReused(_) => Self::KeyReused,
            Error::ConfirmationRequired(_) => Self::ConfirmationRequired,
            Error::Exhausted(_) => Self::Exhausted,
            Error::Unreadable(_) => Self::Unreadable,
            Error::KeyExpired(_) => Self::KeyExpired,
            Error::WrongScope(_) => Self::WrongScope,
            Error::Unrepeatable(_) => Self::Unrepeatable,
        }
    }
}

/// An operation and the rules that it is sent under.
#[derive(Clone, Copy)]
pub(crate) struct Course<'a> {
    pub dialect: &'a Dialect,
    pub endpoint: &'a Endpoint,
    pub policy: &'a RetryPolicy,
    pub operation: &'a Operation,
}

impl Course<'_> {
    /// Records that an attempt starts now under `scope`, unless it could run the write a second time.
    pub fn begin_attempt(&self, scope: Scope, now: SystemTime) -> Result<(), Stop> {
        let mut history = self.operation.history();
        let mut progress = self.operation.progress();
        if let Err(stop) = self.check_repeat(&history, progress.scope != scope, now) {
            if history.unknown {
                // Put on record, or the outbox would take the key for unused and send what we refuse.
                history.open_attempt(self.operation.frozen_at());
            }
            return Err(stop);
        }
        history.open_attempt(now);
        history.last_scope = Some((self.dialect.name, scope));
        progress.scope = scope;
        progress.attempts = progress.attempts.saturating_add(1);
        Ok(())
    }

    pub fn end_attempt(&self, reading: &Reading) {
        if !reading.doubt {
            self.operation.history().clear_attempt();
        }
    }

    /// Whether another attempt at time `at`, in the same scope, would be safe.
    pub fn may_repeat(&self, at: SystemTime) -> Result<(), Stop> {
        self.check_repeat(&self.operation.history(), false, at)
    }

    fn check_repeat(&self, history: &History, other_scope: bool, at: SystemTime) -> Result<(), Stop> {
        // A key with an unknown history may have been sent by the time we were given it.
        let given_at = history.unknown.then(|| self.operation.frozen_at());
        let Some(since) = history.doubt_since().into_iter().chain(given_at).min() else { return Ok(()) };
        if self.endpoint.protection == Protection::Repeatable {
            return Ok(());
        }
        let retention = self.dialect.retention_at(self.endpoint);
        let danger = if !self.endpoint.takes_key() || self.operation.key().is_none() {
            Stop::Unrepeatable
        } else if other_scope && self.dialect.keys_per_secret {
            Stop::WrongScope
        } else if at.duration_since(since).unwrap_or_default()
            >= retention - EXPIRY_MARGIN.min(retention / 10)
        {
            Stop::KeyExpired
        } else {
            return Ok(());
        };
        let guarded = self
            .endpoint
            .guard
            .is_some_and(|guard| body::field(self.operation.body(), guard.field).is_some());
        if guarded { Ok(()) } else { Err(danger) }
    }

    /// The wait after the call's `attempts`-th attempt, given a `random` number in 0..1.
    pub fn wait(
        &self,
        attempts: u32,
        cause: Option<Cause>,
        retry_after: Option<Duration>,
        random: f64,
    ) -> Duration {
        let backoff = self.policy.wait(attempts.saturating_sub(1), cause, random);
        let spread = if is_told_when(cause, retry_after) { backoff / THROTTLED_SPREAD } else { backoff };
        self.least_wait(cause, retry_after).saturating_add(spread)
    }

    fn least_wait(&self, cause: Option<Cause>, retry_after: Option<Duration>) -> Duration {
        let in_progress = (cause == Some(Cause::InProgress)).then_some(self.dialect.in_progress_wait);
        retry_after.max(in_progress).unwrap_or_default()
    }

    /// The error for a call that ends with `stop`. `last` is its last attempt, if it made one.
    pub fn error(
        &self,
        stop: Stop,
        last: Option<Reading>,
        attempts: u32,
        elapsed: Duration,
        now: SystemTime,
    ) -> Error {
        let never_ran = self.operation.history().never_ran();
        let next_step = match (stop, &last) {
            (Stop::Exhausted, Some(last)) => {
                let asked = self.least_wait(last.cause(), last.retry_after);
                let after =
                    if asked.is_zero() { self.wait(attempts, last.cause(), None, 0.5) } else { asked };
                // A wait too long to add to the clock outlasts any key that expires at all.
                let then = now + after.min(Duration::from_hours(24 * 365 * 100));
                self.may_repeat(then).map_or(NextStep::Reconcile, |()| NextStep::RetryLater { after })
            }
            (Stop::ConfirmationRequired, _) => NextStep::FixRequest,
            // A corrected request is another write, which is safe only if this one never ran.
            _ if never_ran || self.operation.method().is_safe() => NextStep::FixRequest,
            _ => NextStep::Reconcile,
        };
        let cause = last.as_ref().and_then(Reading::cause);
        let (answer, retry_after, source) =
            last.map(|last| (last.answer, last.retry_after, last.source)).unwrap_or_default();
        let problem = Problem(Box::new(Details {
            operation: self.operation.clone(),
            attempts,
            elapsed,
            effect: if never_ran { Effect::NotApplied } else { Effect::Unknown },
            next_step,
            answer,
            cause,
            retry_after,
            source,
        }));
        match stop {
            Stop::Rejected => Error::Rejected(problem),
            Stop::KeyReused => Error::KeyReused(problem),
            Stop::ConfirmationRequired => Error::ConfirmationRequired(problem),
            Stop::Exhausted => Error::Exhausted(problem),
            Stop::Unreadable => Error::Unreadable(problem),
            Stop::KeyExpired => Error::KeyExpired(problem),
            Stop::WrongScope => Error::WrongScope(problem),
            Stop::Unrepeatable => Error::Unrepeatable(problem),
        }
    }
}

/// Whether this is a 429 whose `Retry-After` is a wait in itself, so that the backoff only adds jitter.
pub(crate) fn is_told_when(cause: Option<Cause>, retry_after: Option<Duration>) -> bool {
    cause == Some(Cause::Throttled) && retry_after >= Some(REAL_WAIT)
}
