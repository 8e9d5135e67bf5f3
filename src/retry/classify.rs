//! Says what one attempt's result means.

use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::requested_wait::requested_wait;
use super::rules::Rules;
use crate::answer::{Answer, header};
use crate::dialect::table::Meaning;
use crate::dialect::when::Reply;
use crate::error::Failure;
use crate::history::Evidence;
use crate::invalid::BoxError;
use crate::problem::{Cause, Source};
use crate::response::Success;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Done(Success),
    Retry(Cause),
    Stop(Failure),
}

/// What one attempt showed.
#[derive(Clone)]
pub(crate) struct AttemptResult {
    pub verdict: Verdict,
    pub evidence: Evidence,
    pub answer: Option<Answer>,
    pub retry_after: Option<Duration>,
    pub source: Option<Source>,
}

impl AttemptResult {
    /// An attempt that got no whole answer, or was never made.
    pub fn unanswered(cause: Cause, source: Option<Source>) -> Self {
        let unsent = matches!(cause, Cause::Connect | Cause::NotSent | Cause::Credential | Cause::Held);
        let evidence = if unsent { Evidence::NotRun } else { Evidence::Unanswered };
        Self { verdict: Verdict::Retry(cause), evidence, answer: None, retry_after: None, source }
    }

    /// The same attempt, whose success turns out not to be readable.
    pub fn unreadable(self, why: impl Into<BoxError>) -> Self {
        Self { verdict: Verdict::Stop(Failure::Unreadable), source: Some(why.into().into()), ..self }
    }

    pub fn status(&self) -> Option<StatusCode> {
        Some(self.answer.as_ref()?.status)
    }

    pub fn cause(&self) -> Option<Cause> {
        if let Verdict::Retry(cause) = self.verdict { Some(cause) } else { None }
    }

    /// How the write fails if this attempt is its last.
    pub fn failure(&self) -> Failure {
        if let Verdict::Stop(failure) = self.verdict { failure } else { Failure::Exhausted }
    }

    /// Whether a later attempt may fare better with nothing changed. Some such refusals still end a call.
    pub fn may_pass(&self) -> bool {
        let passing = |status: StatusCode| {
            status == StatusCode::REQUEST_TIMEOUT || (status.is_client_error() && self.retry_after.is_some())
        };
        self.cause().is_some()
            || (self.verdict == Verdict::Stop(Failure::Rejected) && self.status().is_some_and(passing))
    }
}

/// A key's `first_use` is one that nobody can have made before.
#[inline]
pub(crate) fn classify(rules: &Rules<'_>, reply: Reply, first_use: bool, now: SystemTime) -> AttemptResult {
    let Rules { dialect, endpoint, .. } = *rules;
    let meaning = dialect.meaning(endpoint, &reply, first_use);
    let verdict = match meaning {
        Meaning::Created => Verdict::Done(Success::Created),
        Meaning::Replayed => Verdict::Done(Success::Replayed),
        Meaning::AlreadyDone => Verdict::Done(Success::AlreadyExists),
        Meaning::InProgress => Verdict::Retry(Cause::InProgress),
        Meaning::TryAgain if reply.status == StatusCode::TOO_MANY_REQUESTS => {
            Verdict::Retry(Cause::Throttled)
        }
        Meaning::TryAgain => Verdict::Retry(Cause::Unavailable),
        Meaning::KeyReused => Verdict::Stop(Failure::KeyReused),
        Meaning::NeedsConfirmation => Verdict::Stop(Failure::ConfirmationRequired),
        Meaning::Refused | Meaning::InDoubt => Verdict::Stop(Failure::Rejected),
    };
    let (answer, evidence, retry_after) = if matches!(meaning, Meaning::Created | Meaning::Replayed) {
        (dialect.read_success(endpoint, reply), Evidence::MayHaveRun, None)
    } else {
        let answer = dialect.read_error(endpoint, reply);
        let (evidence, wait) = (evidence(rules, meaning, &answer), requested_wait(&answer, now));
        (answer, evidence, wait)
    };
    AttemptResult { verdict, evidence, answer: Some(answer), retry_after, source: None }
}

fn evidence(rules: &Rules<'_>, meaning: Meaning, error: &Answer) -> Evidence {
    let Rules { dialect, endpoint, .. } = *rules;
    let status = error.status.as_u16();
    match meaning {
        Meaning::Refused | Meaning::NeedsConfirmation => {
            let replayed = dialect.replay_header.as_ref().and_then(|name| header(&error.headers, name));
            let is_stored = replayed.is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
                || error.code().is_some_and(|code| dialect.stored_refusals.contains(&code));
            if !endpoint.takes_key() || error.denies_access() || status == 429 {
                Evidence::NotRun
            } else if is_stored {
                Evidence::KeyHoldsRefusal
            } else if dialect.looks_up_keys_first && error.code().is_some() {
                Evidence::KeyIsFree
            } else {
                Evidence::NotRun
            }
        }
        Meaning::TryAgain if error.status.is_client_error() && !matches!(status, 408 | 409) => {
            Evidence::NotRun
        }
        // A gateway that gave up may have left the request on its way.
        Meaning::TryAgain | Meaning::InDoubt
            if matches!(status, 502 | 504) || !dialect.is_providers(error) =>
        {
            Evidence::Unanswered
        }
        _ => Evidence::MayHaveRun,
    }
}
