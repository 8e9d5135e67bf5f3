//! The details of a failed call.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::Value;

use crate::advice::Advice;
use crate::answer::Answer;
use crate::key::IdempotencyKey;
use crate::operation::Operation;
use crate::operation::path::split_query;
use crate::text::excerpt;

pub(crate) type Source = Arc<dyn std::error::Error + Send + Sync>;

/// All that is known about a failed call: the operation, its attempts and the provider's last answer.
#[derive(Clone)]
pub struct Problem(pub(crate) Box<Details>);

#[derive(Clone)]
pub(crate) struct Details {
    pub operation: Operation,
    pub attempts: u32,
    pub elapsed: Duration,
    pub advice: Advice,
    pub answer: Option<Answer>,
    pub cause: Option<Cause>,
    pub retry_after: Option<Duration>,
    pub source: Option<Source>,
    /// The write is pending in an outbox, whose worker alone may send it.
    pub queued: bool,
}

impl Details {
    /// A problem of which nothing more is known.
    pub fn new(operation: Operation, attempts: u32, advice: Advice) -> Self {
        let (answer, cause, retry_after, source) = Default::default();
        Self {
            operation,
            attempts,
            elapsed: Duration::ZERO,
            advice,
            answer,
            cause,
            retry_after,
            source,
            queued: false,
        }
    }
}

impl From<Details> for Problem {
    fn from(details: Details) -> Self {
        Self(Box::new(details))
    }
}

/// Why an attempt failed in a way that a later one may not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// No connection could be made, so nothing was sent.
    Connect,
    /// The connection turned the request away unread, as an HTTP/2 server does before it closes one.
    NotSent,
    /// The signer failed, or no OAuth token came, so nothing was sent.
    Credential,
    /// No whole answer came in time.
    Timeout,
    /// The connection broke before the answer was whole.
    Dropped,
    /// The provider answered 429.
    Throttled,
    /// The provider answered 5xx, or asked for a retry by header.
    Unavailable,
    /// The provider is still running an earlier attempt.
    InProgress,
    /// The call's turn did not come in time, as a quota is used up or the provider is throttling or down.
    Held,
}

impl Problem {
    /// The operation that failed.
    pub fn operation(&self) -> &Operation {
        &self.0.operation
    }

    /// The operation's key.
    pub fn key(&self) -> Option<&IdempotencyKey> {
        self.operation().key()
    }

    /// How many attempts the call made.
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// The status of the last attempt's answer, if one came.
    pub fn status(&self) -> Option<StatusCode> {
        Some(self.0.answer.as_ref()?.status)
    }

    /// The headers of the last attempt's answer. Empty if none came.
    pub fn headers(&self) -> &HeaderMap {
        static NONE: LazyLock<HeaderMap> = LazyLock::new(HeaderMap::new);
        self.0.answer.as_ref().map_or(&NONE, |answer| &answer.headers)
    }

    /// The provider's error code. Each provider's `Code::of` gives it as an enum.
    pub fn code(&self) -> Option<&str> {
        self.0.answer.as_ref()?.code()
    }

    /// The provider's own words.
    pub fn message(&self) -> Option<&str> {
        self.0.answer.as_ref()?.message()
    }

    /// The provider's structured details.
    pub fn details(&self) -> Option<&Value> {
        self.0.answer.as_ref()?.envelope.as_ref()?.details.as_ref()
    }

    /// The id of the object that already has this key, where the provider names it.
    pub fn existing_id(&self) -> Option<&str> {
        self.0.answer.as_ref()?.existing_id()
    }

    /// The id to quote to the provider's support.
    pub fn request_id(&self) -> Option<&str> {
        self.0.answer.as_ref()?.request_id.as_deref()
    }

    /// The answer as it came, or its start if it was very long. Empty if none came.
    pub fn body(&self) -> &[u8] {
        self.0.answer.as_ref().map_or(&[], |answer| &answer.body)
    }

    /// Why the last attempt failed, if it was for a reason that may pass.
    pub fn cause(&self) -> Option<Cause> {
        self.0.cause
    }

    /// The wait that the provider asked for in its last answer.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// Writes a sentence that says `what` happened to the operation.
    pub(crate) fn describe(&self, what: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { operation, attempts, elapsed, answer, cause, source, .. } = &*self.0;
        let path = excerpt(split_query(operation.path()).0);
        write!(f, "{} {} {path} {what}", operation.provider(), operation.method())?;
        if let Some(answer) = answer {
            write!(f, ": {}", answer.status.as_u16())?;
            self.code().map_or(Ok(()), |code| write!(f, " {}", excerpt(code)))?;
            match self.message() {
                Some(message) => write!(f, ", \"{}\"", excerpt(message))?,
                None if answer.secret || answer.body.is_empty() || self.code().is_some() => {}
                None => write!(f, ", \"{}\"", excerpt(&String::from_utf8_lossy(&answer.body)))?,
            }
        } else if let Some(cause) = cause {
            write!(f, ": {cause}")?;
        }
        source.as_ref().map_or(Ok(()), |source| write!(f, ": {}", root_cause(source)))?;
        write!(f, " ({attempts} attempt{}", if *attempts == 1 { "" } else { "s" })?;
        if *attempts > 0 && !elapsed.is_zero() {
            write!(f, " in {elapsed:.1?}")?;
        }
        self.key().map_or(Ok(()), |key| write!(f, ", key {key}"))?;
        self.request_id().map_or(Ok(()), |id| write!(f, ", request {}", excerpt(id)))?;
        f.write_str(")")
    }
}

/// The innermost error's own words, which name what really went wrong.
pub(crate) fn root_cause(source: &Source) -> String {
    let chain = std::iter::successors(Some(&**source as &dyn std::error::Error), |error| error.source());
    chain.last().map_or_default(|root| excerpt(&root.to_string()))
}

impl fmt::Debug for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Problem")
            .field("operation", self.operation())
            .field("attempts", &self.attempts())
            .field("effect", &self.0.advice.effect)
            .field("next_step", &self.0.advice.next_step)
            .field("status", &self.status())
            .field("code", &self.code())
            .field("message", &self.message().map(excerpt))
            .field("request_id", &self.request_id())
            .field("cause", &self.cause())
            .field("source", &self.0.source)
            .finish_non_exhaustive()
    }
}

impl Cause {
    /// The variant's name in snake case, for logs and metrics.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Connect => ("connect", "could not connect"),
            Self::NotSent => ("not_sent", "the connection turned it away unread"),
            Self::Credential => ("credential", "its credential was not ready"),
            Self::Timeout => ("timeout", "timed out"),
            Self::Dropped => ("dropped", "the connection broke"),
            Self::Throttled => ("throttled", "throttled"),
            Self::Unavailable => ("unavailable", "the provider failed"),
            Self::InProgress => ("in_progress", "an earlier attempt is still running"),
            Self::Held => {
                ("held", "its turn did not come in time, as a quota is used up or the provider is down")
            }
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}
