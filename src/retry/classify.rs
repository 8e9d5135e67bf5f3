//! Says what one attempt's result means.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use super::after::retry_after;
use super::course::{Course, Stop};
use super::pace::Signal;
use crate::error::BoxError;
use crate::operation::body;
use crate::problem::{Answer, Source};
use crate::response::Success;
use crate::{Cause, When};

/// An answer as it came off the wire.
pub(crate) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The body was longer than the limit, and this is its start.
    pub oversize: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Done(Success),
    Retry(Cause),
    Stop(Stop),
}

/// What one attempt showed.
pub(crate) struct Reading {
    pub verdict: Verdict,
    /// Whether the write ran, or may have.
    pub doubt: bool,
    pub answer: Option<Answer>,
    pub retry_after: Option<Duration>,
    pub source: Option<Source>,
}

impl Reading {
    /// An attempt that got no whole answer, or was never made.
    pub fn unanswered(cause: Cause, source: Option<Source>) -> Self {
        let doubt = !matches!(cause, Cause::Connect | Cause::Held);
        Self { verdict: Verdict::Retry(cause), doubt, answer: None, retry_after: None, source }
    }

    pub fn status(&self) -> Option<StatusCode> {
        Some(self.answer.as_ref()?.status)
    }

    pub fn cause(&self) -> Option<Cause> {
        if let Verdict::Retry(cause) = self.verdict { Some(cause) } else { None }
    }

    pub fn signal(&self) -> Signal {
        match (self.cause(), self.status()) {
            (Some(Cause::Throttled), _) => Signal::Throttled,
            (Some(_), Some(StatusCode::INTERNAL_SERVER_ERROR)) => Signal::Erred,
            (Some(_), status) if status.is_none_or(|status| status.is_server_error()) => Signal::Failed,
            _ => Signal::Served,
        }
    }
}

pub(crate) fn classify(course: &Course<'_>, reply: Reply, now: SystemTime) -> Reading {
    let Course { dialect, endpoint, .. } = *course;
    let Reply { status, headers, body, oversize } = reply;
    // An answer has few headers, so looking through them is cheaper than parsing and hashing a name.
    let text = |name: &str| {
        headers.iter().find(|(found, _)| found.as_str().eq_ignore_ascii_case(name))?.1.to_str().ok()
    };
    let flag = |name: Option<&str>| match text(name?)?.trim() {
        yes if yes.eq_ignore_ascii_case("true") => Some(true),
        no if no.eq_ignore_ascii_case("false") => Some(false),
        _ => None,
    };
    let answer = dialect.answer(endpoint, status, text(dialect.request_id_header).map(str::to_owned), body);
    let replayed = flag(dialect.replay_header) == Some(true);

    if status.is_success() {
        let flagged =
            || dialect.replay_field.and_then(|field| body::field(&answer.body, field)) == Some("true");
        let (verdict, source) = if oversize {
            let why: BoxError = "it is longer than the client's answer limit".into();
            (Verdict::Stop(Stop::Unreadable), Some(why.into()))
        } else {
            (Verdict::Done(if replayed || flagged() { Success::Replayed } else { Success::Created }), None)
        };
        return Reading { verdict, doubt: true, answer: Some(answer), retry_after: None, source };
    }

    let (verdict, doubt) = failure(course, &answer);
    let verdict = match (verdict, flag(dialect.should_retry_header)) {
        // A stored failure would only be replayed again.
        (Verdict::Retry(Cause::Unavailable), _) if replayed => Verdict::Stop(Stop::Rejected),
        (Verdict::Retry(_), Some(false)) => Verdict::Stop(Stop::Rejected),
        (Verdict::Stop(Stop::Rejected), Some(true)) if status.is_client_error() => {
            Verdict::Retry(Cause::Unavailable)
        }
        _ => verdict,
    };
    Reading { verdict, doubt, answer: Some(answer), retry_after: retry_after(&headers, now), source: None }
}

/// The verdict on an answer other than 2xx, and whether it leaves doubt.
fn failure(course: &Course<'_>, answer: &Answer) -> (Verdict, bool) {
    let Course { dialect, endpoint, operation, .. } = *course;
    let (status, code) = (answer.status, answer.code());
    if status == StatusCode::TOO_MANY_REQUESTS {
        return (Verdict::Retry(Cause::Throttled), false);
    }
    if status.is_server_error() {
        return (Verdict::Retry(Cause::Unavailable), true);
    }
    if !status.is_client_error() {
        return (Verdict::Stop(Stop::Rejected), true);
    }
    // A bare 409 or 422 cannot be about a key that is absent, nor a bare 422 about one that is brand new.
    let (keyed, brand_new) = (endpoint.takes_key(), operation.history().is_first_use());
    let guard = endpoint.guard.map(|guard| guard.answer);
    let meanings = [
        (guard.as_slice(), true, Verdict::Done(Success::AlreadyExists), true),
        (dialect.in_progress.all(), keyed, Verdict::Retry(Cause::InProgress), true),
        (dialect.key_reused.all(), keyed && !brand_new, Verdict::Stop(Stop::KeyReused), true),
        (dialect.confirmation_required.all(), true, Verdict::Stop(Stop::ConfirmationRequired), false),
    ];
    let matching = meanings.into_iter().flat_map(|(answers, status_suffices, verdict, doubt)| {
        let fits = move |when: &&When| when.matches(status, code) && (status_suffices || when.names_a_code());
        answers.iter().filter(fits).map(move |when| (when, verdict, doubt))
    });
    // A rule that names the code outranks one that names only the status.
    if let Some((_, verdict, doubt)) = matching.min_by_key(|(when, ..)| !when.names_a_code()) {
        return (verdict, doubt);
    }
    let doubt = status == StatusCode::REQUEST_TIMEOUT || (status == StatusCode::CONFLICT && code.is_none());
    (Verdict::Stop(Stop::Rejected), doubt)
}
