//! Reads how long an answer asks us to wait, and what it says is left of a quota.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{HeaderMap, StatusCode};

use crate::answer::{Answer, header};
use crate::timestamp::Timestamp;

/// As a wait these would be 31 years or more, and as Unix seconds they run from 2001 to 2286.
const UNIX_SECONDS: Range<u64> = 1_000_000_000..10_000_000_000;

/// The headers that count what is left of a quota, each with the one that says when it resets.
const QUOTA_HEADERS: [(&str, &str); 3] = [
    ("ratelimit-remaining", "ratelimit-reset"),
    ("x-ratelimit-remaining", "x-ratelimit-reset"),
    ("x-rate-limit-remaining", "x-rate-limit-reset"),
];

/// The longest wait that the most direct of these headers asks for.
pub(crate) fn requested_wait(answer: &Answer, now: SystemTime) -> Option<Duration> {
    let headers = &answer.headers;
    let in_milliseconds =
        || values(headers, "retry-after-ms").filter_map(|value| Some(seconds(value)? / 1000)).max();
    // These come with every answer, and say when to come back only if the quota is what refused us.
    let quota = || {
        // Every quota that is used up must reset. If none says that it is, the soonest is the best guess.
        let (used_up, others): (Vec<_>, Vec<_>) = quotas(headers).partition(|(left, _)| *left == Some(0));
        let reset = |(_, reset)| reset;
        (used_up.into_iter().map(reset).max().or(others.into_iter().map(reset).min()))
            .or_else(|| QUOTA_HEADERS.iter().find_map(|(_, reset)| longest(headers, reset, now)))
    };
    longest(headers, "retry-after", now)
        .or_else(in_milliseconds)
        .or_else(|| (answer.status == StatusCode::TOO_MANY_REQUESTS).then(quota)?)
}

/// How many requests are left of the tightest quota, and how long it is until that resets.
pub(crate) fn quota_left(headers: &HeaderMap, now: SystemTime) -> Option<(u64, Duration)> {
    // Most answers state no quota, and one pass over their names costs less than a look-up.
    headers.keys().find(|name| name.as_str() == "ratelimit" || name.as_str().ends_with("limit-remaining"))?;
    let named = QUOTA_HEADERS.iter().filter_map(|(left, reset)| {
        Some((
            values(headers, left).filter_map(|left| left.parse().ok()).min()?,
            longest(headers, reset, now)?,
        ))
    });
    let listed = quotas(headers).filter_map(|(left, reset)| Some((left?, reset)));
    listed.chain(named).min_by_key(|&(left, reset)| (left, Reverse(reset)))
}

fn values<'a>(headers: &'a HeaderMap, name: &'static str) -> impl Iterator<Item = &'a str> {
    headers.get_all(name).into_iter().filter_map(|value| Some(value.to_str().ok()?.trim()))
}

fn longest(headers: &HeaderMap, name: &'static str, now: SystemTime) -> Option<Duration> {
    // The server's own clock, since ours may disagree with it.
    let now = || header(headers, "date").and_then(|date| httpdate::parse_http_date(date).ok()).unwrap_or(now);
    values(headers, name).filter_map(|value| wait_until(value, now())).max()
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
fn quotas(headers: &HeaderMap) -> impl Iterator<Item = (Option<u64>, Duration)> {
    let quotas = values(headers, "ratelimit")
        .flat_map(|value| value.split(if value.contains(';') { ',' } else { '\n' }));
    quotas.filter_map(|quota| {
        let parameter = |names: [&str; 2]| {
            let mut parameters = quota.split([';', ',']).filter_map(|parameter| parameter.split_once('='));
            Some(parameters.find(|(name, _)| names.contains(&name.trim()))?.1.trim())
        };
        let left = parameter(["r", "remaining"]).and_then(|left| left.parse().ok());
        Some((left, seconds(parameter(["t", "reset"])?)?))
    })
}

fn seconds(text: &str) -> Option<Duration> {
    // The float parser alone would also take signs, `inf` and `NaN`.
    let number = text.starts_with(|first: char| first.is_ascii_digit() || first == '.').then_some(text)?;
    Some(Duration::try_from_secs_f64(number.parse().ok()?).unwrap_or(Duration::MAX))
}
