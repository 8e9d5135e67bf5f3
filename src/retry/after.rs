//! Reads `Retry-After`.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::{DATE, RETRY_AFTER};

/// The wait that an answer asks for: the longest, if it asks more than once.
pub(super) fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let date = |text: &str| httpdate::parse_http_date(text).ok();
    let waits = headers.get_all(RETRY_AFTER).into_iter().filter_map(|value| {
        let text = value.to_str().ok()?.trim();
        seconds(text).or_else(|| {
            // The server's own clock, since ours may disagree with it.
            let sent = headers.get(DATE).and_then(|value| date(value.to_str().ok()?)).unwrap_or(now);
            Some(date(text)?.duration_since(sent).unwrap_or_default())
        })
    });
    waits.max()
}

fn seconds(text: &str) -> Option<Duration> {
    // The float parser alone would also take signs, `inf` and `NaN`.
    let number = text.starts_with(|first: char| first.is_ascii_digit() || first == '.').then_some(text)?;
    Some(Duration::try_from_secs_f64(number.parse().ok()?).unwrap_or(Duration::MAX))
}
