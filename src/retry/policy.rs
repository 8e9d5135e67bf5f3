//! How often, and how long, a call tries.

use std::time::Duration;

use crate::invalid::Invalid;
use crate::problem::Cause;

/// Stands in for "no limit", so that adding a limit to the clock cannot overflow.
const LONGEST: Duration = Duration::from_hours(24 * 365 * 10);

/// After a dropped connection the first wait is this many times shorter than usual…
const QUICK_START: u32 = 32;
/// …and grows by this factor, until it meets the usual schedule.
const QUICK_GROWTH: u32 = 6;

/// How often, and how long, a call tries.
///
/// The default is 6 attempts of at most 10 s each, within 2 minutes. The wait before retry *n*, from 0, is
/// uniform between nothing and 500 ms × 2ⁿ, capped at 20 s.
///
/// ```
/// use std::time::Duration;
///
/// let impatient = onceward::RetryPolicy::default().attempts(3).deadline(Duration::from_secs(5));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct RetryPolicy {
    pub(crate) attempts: u32,
    pub(crate) attempt_timeout: Duration,
    pub(crate) deadline: Duration,
    base: Duration,
    cap: Duration,
    /// `None` is full jitter.
    spread: Option<f64>,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            attempts: 6,
            attempt_timeout: Duration::from_secs(10),
            deadline: Duration::from_mins(2),
            base: Duration::from_millis(500),
            cap: Duration::from_secs(20),
            spread: None,
        }
    }
}

impl RetryPolicy {
    /// The most attempts that a call makes, the first included.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// The time for one attempt, from connecting to the end of the answer.
    pub fn attempt_timeout(self, timeout: Duration) -> Self {
        Self { attempt_timeout: timeout.min(LONGEST), ..self }
    }

    /// The time for a whole call, waits included.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: deadline.min(LONGEST), ..self }
    }

    /// The backoff starts at `base`, and doubles up to `cap`.
    pub fn backoff(self, base: Duration, cap: Duration) -> Self {
        Self { base: base.min(LONGEST), cap: cap.min(LONGEST), ..self }
    }

    /// Waits the whole backoff, give or take this share of it (0 to 1), in place of full jitter.
    pub fn proportional_jitter(self, share: f64) -> Self {
        Self { spread: Some(share), ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let fault = if self.attempts == 0 {
            "a call needs at least one attempt"
        } else if self.attempt_timeout.is_zero() {
            "the timeout for an attempt is zero"
        } else if self.spread.is_some_and(|share| !(0.0..=1.0).contains(&share)) {
            "proportional jitter must be between 0 and 1"
        } else {
            return Ok(());
        };
        Err(Invalid::Setting(fault.into()))
    }

    /// The wait before retry number `retry`, from 0, given a `random` number in 0..1.
    pub(super) fn wait(&self, retry: u32, cause: Option<Cause>, random: f64) -> Duration {
        let ceiling = self.base.saturating_mul(2_u32.saturating_pow(retry)).min(self.cap);
        match self.spread {
            Some(share) => ceiling.mul_f64(1.0 + share * (2.0 * random - 1.0)),
            // One broken connection says little about the server, and the answer is probably ready.
            None if matches!(cause, Some(Cause::Dropped | Cause::NotSent)) => {
                let quick = (self.base / QUICK_START).saturating_mul(QUICK_GROWTH.saturating_pow(retry));
                ceiling.min(quick).mul_f64(random)
            }
            None => ceiling.mul_f64(random),
        }
    }
}
