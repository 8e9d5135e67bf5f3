//! The rules that a write is sent under, and what they say about repeating it.

use std::time::{Duration, SystemTime};

use super::policy::RetryPolicy;
use crate::dialect::Dialect;
use crate::dialect::endpoint::{Endpoint, Protection};
use crate::error::Failure;
use crate::history::History;
use crate::json;
use crate::operation::Request;
use crate::problem::Cause;

/// A 429 that asks for at least this long is a wait in itself…
const REAL_WAIT: Duration = Duration::from_secs(1);
/// …so the backoff above it is this many times shorter. Pacing spreads the calls that wake together, and
/// one that wakes late can miss the quota that it waited for.
const THROTTLED_SPREAD: u32 = 16;

/// No attempt starts this close to a key's expiry, since clocks differ and requests take time.
/// A key with a short life gives up a tenth of it instead.
const EXPIRY_MARGIN: Duration = Duration::from_hours(1);

/// The rules that a write is sent under.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub dialect: &'a Dialect,
    pub endpoint: &'a Endpoint,
    pub policy: &'a RetryPolicy,
}

impl Rules<'_> {
    /// Whether another attempt at time `at` could run the write a second time, and why.
    pub fn check_repeat(
        &self,
        request: &Request,
        history: &History,
        other_scope: bool,
        at: SystemTime,
    ) -> Result<(), Failure> {
        let Some(since) = history.in_use_since(request.frozen_at) else { return Ok(()) };
        let danger = if !self.has_key(request) {
            Failure::Unrepeatable
        } else if other_scope {
            Failure::WrongScope
        } else if self.key_expiry(since).is_some_and(|expiry| at >= expiry) {
            Failure::KeyExpired
        } else {
            return Ok(());
        };
        self.is_harmless_to_repeat(request).ok_or(danger)
    }

    pub fn has_key(&self, request: &Request) -> bool {
        self.endpoint.takes_key() && request.key.is_some()
    }

    /// Whether a repeat does no harm at any age and under any key.
    pub fn is_harmless_to_repeat(&self, request: &Request) -> bool {
        self.endpoint.protection == Protection::Repeatable
            || self
                .endpoint
                .guard
                .as_ref()
                .is_some_and(|guard| json::field(&request.body, &guard.field).is_some())
    }

    /// Whether a new secret would leave this request's key behind. A member's next token does not.
    pub fn key_dies_with_secret(&self, request: &Request) -> bool {
        self.dialect.keys_per_secret && request.account.member.is_none()
    }

    /// When a key that is in use `since` some time stops protecting a repeat. `None` is never.
    pub fn key_expiry(&self, since: SystemTime) -> Option<SystemTime> {
        let retention = self.dialect.retention_at(self.endpoint);
        since.checked_add(retention - EXPIRY_MARGIN.min(retention / 10))
    }

    /// The wait after so many `attempts`, given a `random` number in 0..1.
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

    pub fn least_wait(&self, cause: Option<Cause>, retry_after: Option<Duration>) -> Duration {
        let in_progress = (cause == Some(Cause::InProgress)).then_some(self.dialect.in_progress_wait);
        retry_after.max(in_progress).unwrap_or_default()
    }
}

/// Whether this is a 429 whose `Retry-After` is a wait in itself, so that the backoff only adds jitter.
pub(crate) fn is_told_when(cause: Option<Cause>, retry_after: Option<Duration>) -> bool {
    cause == Some(Cause::Throttled) && retry_after >= Some(REAL_WAIT)
}
