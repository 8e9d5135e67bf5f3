//! Time as the tables hold it.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Unix milliseconds on the database's clock, or a span of them.
pub(super) type Millis = i64;

/// A test's clock.
pub(super) type Clock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

pub(super) fn local_now(clock: Option<&Clock>) -> Millis {
    from_time(clock.map_or_else(SystemTime::now, |now| now()))
}

/// Rounded up, so that a wait is never cut short, and capped, so that adding it to the clock cannot overflow.
pub(super) fn millis(span: Duration) -> Millis {
    i64::try_from(span.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX).min(i64::MAX / 4)
}

/// A span in which less than none is none.
pub(super) fn duration(millis: Millis) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

pub(super) fn to_time(at: Millis) -> SystemTime {
    UNIX_EPOCH + duration(at)
}

pub(super) fn from_time(time: SystemTime) -> Millis {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis().try_into().unwrap_or(i64::MAX))
}

/// The pause before the next look at an entry that someone waits for, given the last.
pub(super) fn next_look(last: Duration) -> Duration {
    last.mul_f64(1.5).clamp(Duration::from_millis(2), Duration::from_millis(500))
}
