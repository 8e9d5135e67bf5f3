//! Reads how long an answer asks us to wait.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::StatusCode;

use crate::answer::{Answer, header};
use crate::timestamp::Timestamp;

/// As a wait these would be 31 years or more, and as Unix seconds they run from 2001 to 2286.
const UNIX_SECONDS: Range<u64> = 1_000_000_000..10_000_000_000;

/// The longest wait that the most direct of these headers asks for.
pub(super) fn requested_wait(answer: &Answer, now: SystemTime) -> Option<Duration> {
    // The server's own clock, since ours may disagree with it.
    let now =
        header(&answer.headers, "date").and_then(|date| httpdate::parse_http_date(date).ok()).unwrap_or(now);
    let values = |name| answer.headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    let longest = |name| values(name).filter_map(|value| wait_until(value.trim(), now)).max();
    let in_milliseconds =
        || values("retry-after-ms").filter_map(|value| Some(seconds(value.trim())? / 1000)).max();
    // These come with every answer, and say when to come back only if the quota is what refused us.
    let quota = || {
        let named =
            || ["ratelimit-reset", "x-ratelimit-reset", "x-rate-limit-reset"].into_iter().find_map(longest);
        (answer.status == StatusCode::TOO_MANY_REQUESTS)
            .then(|| quota_reset(values("ratelimit")).or_else(named))?
    };
    longest("retry-after").or_else(in_milliseconds).or_else(quota)
}

/// Reads seconds from now, a Unix time in seconds or milliseconds, or a date.
fn wait_until(text: &str, now: SystemTime) -> Option<Duration> {
    let until = match seconds(text) {
        Some(number) => {
            match [number, number / 1000].into_iter().find(|at| UNIX_SECONDS.contains(&at.as_secs())) {
                Some(unix_time) => UNIX_EPOCH + unix_time,
                None => return Some(number),
            }
        }
        None if text.starts_with(['+', '-']) => return None,
        None => httpdate::parse_http_date(text).ok().or_else(|| Timestamp::from(text).read().ok())?,
    };
    Some(until.duration_since(now).unwrap_or_default())
}

/// Reads `"name";r=0;t=30` for each quota, or the older `remaining=0, reset=30`.
fn quota_reset<'a>(values: impl Iterator<Item = &'a str>) -> Option<Duration> {
    let quotas = values.flat_map(|value| value.split(if value.contains(';') { ',' } else { '\n' }));
    let resets = quotas.filter_map(|quota| {
        let parameter = |names: [&str; 2]| {
            let mut parameters = quota.split([';', ',']).filter_map(|parameter| parameter.split_once('='));
            seconds(parameters.find(|(name, _)| names.contains(&name.trim()))?.1.trim())
        };
        Some((parameter(["r", "remaining"]) == Some(Duration::ZERO), parameter(["t", "reset"])?))
    });
    // Every quota that is used up must reset. If none says that it is, the soonest is the best guess.
    let (used_up, others): (Vec<_>, Vec<_>) = resets.partition(|(used_up, _)| *used_up);
    used_up.into_iter().max().or(others.into_iter().min()).map(|(_, reset)| reset)
}

fn seconds(text: &str) -> Option<Duration> {
    // The float parser alone would also take signs, `inf` and `NaN`.
    let number = text.starts_with(|first: char| first.is_ascii_digit() || first == '.').then_some(text)?;
    Some(Duration::try_from_secs_f64(number.parse().ok()?).unwrap_or(Duration::MAX))
}
