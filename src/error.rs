//! Why a call failed, and what to do about it.

use std::fmt;
use std::time::Duration;

use crate::{IdempotencyKey, Operation, Problem};

/// An error from your own code.
pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call did not succeed.
///
/// Branch on [`next_step`](Self::next_step), and match the variants that you treat specially.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The call cannot be made as it is, and sent nothing.
    Invalid(Invalid),
    /// The provider refused the request, or answered with a redirect.
    Rejected(Problem),
    /// The key already belongs to a different request.
    KeyReused(Problem),
    /// The provider wants a confirmation. Add it, and resend with the same key.
    ConfirmationRequired(Problem),
    /// The attempts or the time ran out. A write with no key has no attempts left once one is in doubt.
    Exhausted(Problem),
    /// The provider reported success, but its answer is too large or cannot be decoded.
    Unreadable(Problem),
    /// Not sent: the write may have run, and the provider may have forgotten its key.
    KeyExpired(Problem),
    /// Not sent: the write may have run under another secret or member, whose keys this client cannot see,
    /// or it was made for another provider or member.
    WrongScope(Problem),
    /// Not sent: the write may have run, and it has no key to make a repeat safe.
    Unrepeatable(Problem),
}

/// What is wrong with a value, in words that name the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Invalid {
    /// An idempotency key is malformed, missing or out of place.
    #[error("invalid idempotency key: {0}")]
    Key(String),
    /// A time cannot be read, or cannot be right.
    #[error("invalid time: {0}")]
    Time(String),
    /// The HTTP method is not one that an operation can have.
    #[error("invalid method: it must be GET, POST, PUT, PATCH or DELETE")]
    Method,
    /// A path or one of its parameters is unusable.
    #[error("invalid path: {0}")]
    Path(String),
    /// A body cannot be serialised, is too large or lacks something.
    #[error("invalid body: {0}")]
    Body(String),
    /// An operation is damaged, or unfit for what was asked of it.
    #[error("invalid operation: {0}")]
    Operation(String),
    /// A secret, URL or other setting is missing or unusable.
    #[error("invalid setting: {0}")]
    Setting(String),
}

/// Whether a failed call's write ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It did not run, in this call or before.
    NotApplied,
    /// It may have run.
    Unknown,
    /// It ran.
    Applied,
}

/// What to do about an error. Following it never runs a write twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextStep {
    /// Send the same operation again: the same key, the same body and the same secret.
    RetryLater {
        /// How long to wait first: what the provider asked for, or else the next backoff.
        after: Duration,
    },
    /// Sending it unchanged will not help. Correct the request or its cause first.
    FixRequest,
    /// Do not send it again until you have asked the provider what happened.
    Reconcile,
}

impl Error {
    /// Whether the write ran.
    pub fn effect(&self) -> Effect {
        match self {
            // No call can ever have sent such a request. Other mistakes stop only this one.
            Self::Invalid(Invalid::Key(_) | Invalid::Method | Invalid::Path(_) | Invalid::Body(_)) => {
                Effect::NotApplied
            }
            _ => self.problem().map_or(Effect::Unknown, |problem| problem.0.effect),
        }
    }

    /// What to do now.
    pub fn next_step(&self) -> NextStep {
        self.problem().map_or(NextStep::FixRequest, |problem| problem.0.next_step)
    }

    /// The details, which every error but [`Invalid`](Self::Invalid) has.
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Invalid(_) => None,
            Self::Rejected(problem)
            | Self::KeyReused(problem)
            | Self::ConfirmationRequired(problem)
            | Self::Exhausted(problem)
            | Self::Unreadable(problem)
            | Self::KeyExpired(problem)
            | Self::WrongScope(problem)
            | Self::Unrepeatable(problem) => Some(problem),
        }
    }

    /// The operation, to be sent later with [`Client::resume`](crate::Client::resume).
    pub fn operation(&self) -> Option<&Operation> {
        self.problem().map(Problem::operation)
    }

    /// The operation's key.
    pub fn key(&self) -> Option<&IdempotencyKey> {
        self.operation()?.key()
    }

    /// How many attempts the call made.
    pub fn attempts(&self) -> u32 {
        self.problem().map_or(0, Problem::attempts)
    }

    /// The variant's name in snake case, such as `key_reused`, for logs and metrics.
    pub fn name(&self) -> &'static str {
        self.words().0
    }

    fn words(&self) -> (&'static str, &'static str) {
        match self {
            Self::Invalid(_) => ("invalid", "is invalid"),
            Self::Rejected(_) => ("rejected", "was refused"),
            Self::KeyReused(_) => ("key_reused", "has a key that belongs to a different request"),
            Self::ConfirmationRequired(_) => ("confirmation_required", "needs a confirmation"),
            Self::Exhausted(_) => ("exhausted", "did not get through"),
            Self::Unreadable(_) => ("unreadable", "got an answer that cannot be read"),
            Self::KeyExpired(_) => {
                ("key_expired", "was not resent, as its key is too old to prevent a duplicate")
            }
            Self::WrongScope(_) => (
                "wrong_scope",
                "was not sent, as it belongs to another provider or member, or may have been sent under another secret",
            ),
            Self::Unrepeatable(_) => {
                ("unrepeatable", "was not resent, as it has no key to prevent a duplicate")
            }
        }
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Invalid(invalid) = self {
            return write!(f, "{invalid}. This call sent nothing");
        }
        if let Some(problem) = self.problem() {
            problem.describe(self.words().1, f)?;
        }
        f.write_str(match self.effect() {
            Effect::NotApplied => ". It did not run: ",
            Effect::Unknown => ". It may have run: ",
            Effect::Applied => ". It ran: ",
        })?;
        match (self.next_step(), self) {
            (NextStep::RetryLater { after }, _) => {
                write!(f, "send the same operation again in {after:.1?} or later")
            }
            (NextStep::FixRequest, Self::ConfirmationRequired(_)) => {
                f.write_str("add the confirmation and resend with the same key")
            }
            (NextStep::FixRequest, _) => f.write_str("fix the cause before you send it again"),
            (NextStep::Reconcile, _) => {
                f.write_str("check the result with the provider before you send it again")
            }
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&**self.problem()?.0.source.as_ref()?)
    }
}

/// The start of outside text, made safe for one line of a log.
pub(crate) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 200;
    let mut chars = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = chars.by_ref().take(LONGEST).collect();
    if chars.next().is_some() { start + "…" } else { start }
}
