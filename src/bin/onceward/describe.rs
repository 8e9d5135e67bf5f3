//! Puts entries, numbers and times into words.

use std::error::Error;
use std::time::{Duration, SystemTime};

use onceward::outbox::{Entry, Hooked, State, Trouble};

use crate::table::{Column, table};

/// As in `12,345`.
pub fn number(count: u64) -> String {
    let mut digits = count.to_string();
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, ','));
    digits
}

pub fn entries(count: u64) -> String {
    format!("{} {}", number(count), if count == 1 { "entry" } else { "entries" })
}

pub fn queues(count: usize) -> String {
    format!("{} {}", number(count as u64), if count == 1 { "queue" } else { "queues" })
}

/// In one unit, as in `90s`, `14m` or `3d`.
pub fn span(span: Duration) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) =
        units.into_iter().find(|(length, _)| span.as_secs() >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", span.as_secs() / length)
}

/// In RFC 3339, which ends with the year 9999.
pub fn timestamp(time: SystemTime) -> String {
    let latest = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_seconds(time.clamp(SystemTime::UNIX_EPOCH, latest)).to_string()
}

/// As in `5m ago` or `in 2h`.
pub fn relative(time: SystemTime) -> String {
    time.elapsed()
        .map_or_else(|ahead| format!("in {}", span(ahead.duration())), |age| format!("{} ago", span(age)))
}

/// The rate that leaves this gap between two requests.
pub fn rate(gap: Duration) -> String {
    let rates = [(1.0, "s"), (60.0, "min"), (3600.0, "h"), (86_400.0, "d")];
    let rates = rates.map(|(seconds, unit)| (seconds / gap.as_secs_f64(), unit));
    let is_whole = |rate: f64| (rate - rate.round()).abs() < rate / 1000.0;
    let (rate, unit) = rates.into_iter().find(|(rate, _)| is_whole(*rate)).unwrap_or(rates[3]);
    format!("{rate:.0}/{unit}")
}

pub fn hook(ends: Hooked) -> &'static str {
    match ends {
        Hooked::Never => "never",
        Hooked::Done => "done",
        Hooked::Always => "always",
    }
}

/// A failure in the words that `--code` takes.
fn failure(result: &str, status: Option<u16>, code: Option<&str>) -> String {
    // These say no more than the status does.
    let result =
        Some(result).filter(|result| status.is_none() || !["rejected", "unavailable"].contains(result));
    let code = code.filter(|code| result.is_none_or(|result| !code.eq_ignore_ascii_case(result)));
    let status = status.map(|status| status.to_string());
    [result, status.as_deref(), code].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub fn trouble(trouble: &Trouble) -> String {
    let Trouble { state, result, status, code, entries, .. } = trouble;
    format!("{} {state}: {}", number(*entries), failure(result, *status, code.as_deref()))
}

/// Whether it is in review because the provider took it up and then failed. Many servers forget such a write's key.
pub fn failed_midway(entry: &Entry) -> bool {
    entry.state() == State::Review && !entry.allows(&onceward::outbox::Action::Requeue)
}

/// Why an entry stands where it does. It is empty for one that is simply done.
pub fn cause(entry: &Entry) -> String {
    let note = entry.note().unwrap_or_default();
    match (entry.waits_for(), entry.flag(), entry.awaits_hook(), entry.result()) {
        (_, Some(_), Some(end), _) => format!("{end}, but its hook failed: {note}"),
        (_, _, Some(end), _) => format!("{end}, once a worker has marked it so"),
        (Some(first), ..) => format!("waits for entry {first}"),
        (_, Some(flag), ..) => format!("flagged: {flag}"),
        _ if entry.state() == State::Done => String::new(),
        (.., Some("damaged")) if entry.state() == State::Review => format!("damaged: {note}"),
        (.., Some(result @ ("cancelled" | "expired" | "damaged"))) if entry.state() == State::Pending => {
            format!("was {result}, and is requeued")
        }
        (.., Some(result)) => {
            let marks = [(entry.is_stuck(), "stuck, "), (entry.is_dismissed(), "dismissed, ")];
            let mark = marks.into_iter().find_map(|(is_so, mark)| is_so.then_some(mark)).unwrap_or_default();
            format!("{mark}{}", last_failure(entry, result))
        }
        (.., None) => match entry.not_before().filter(|time| *time > SystemTime::now()) {
            Some(time) => format!("scheduled {}", relative(time)),
            None if entry.operation().attempts() > 0 => "no result yet".into(),
            None => "not tried yet".into(),
        },
    }
}

fn last_failure(entry: &Entry, result: &str) -> String {
    let error = entry.error();
    let Some((error, problem)) = error.as_ref().and_then(|error| Some((error, error.problem()?))) else {
        return result.into();
    };
    // A gateway's page is all that tells who answered.
    let page = || {
        let text = String::from_utf8_lossy(&problem.body()[..problem.body().len().min(200)]);
        Some(text.split_whitespace().collect::<Vec<_>>().join(" "))
            .filter(|page| !page.is_empty() && problem.code().is_none())
    };
    let why = problem.message().map(Into::into).or(error.source().map(ToString::to_string)).or_else(page);
    let what = failure(result, problem.status().map(u16::from), problem.code());
    // These stopped the entry before it was sent, so the words are those of an earlier attempt.
    let link =
        if ["key_expired", "wrong_scope", "unrepeatable"].contains(&result) { ", after: " } else { ": " };
    why.map_or(what.clone(), |why| format!("{what}{link}{why}"))
}

pub fn request(entry: &Entry) -> String {
    format!("{} {}", entry.operation().method(), entry.operation().path())
}

/// A line for each entry. A queue that they all share is named once, to leave room for their causes.
pub fn entry_table(entries: &[Entry]) -> Vec<String> {
    use Column::{Figure, Text};
    let shared =
        entries.first().map(Entry::queue).filter(|first| entries.iter().all(|entry| entry.queue() == *first));
    let columns = [Figure("ID"), Text("STATE"), Figure("AGE")].into_iter();
    let columns =
        columns.chain(shared.is_none().then_some(Text("QUEUE"))).chain([Text("REQUEST"), Text("CAUSE")]);
    let row = |entry: &Entry| {
        let age = span(entry.enqueued_at().elapsed().unwrap_or_default());
        let queue = shared.is_none().then(|| entry.queue().to_string());
        let cells = [entry.id().to_string(), entry.state().to_string(), age].into_iter();
        cells.chain(queue).chain([request(entry), cause(entry)]).collect()
    };
    let caption = shared.map_or_default(|queue| crate::terminal::wrap("In ", &format!("{queue}:")));
    [caption, table(&columns.collect::<Vec<_>>(), entries.iter().map(row))].concat()
}
