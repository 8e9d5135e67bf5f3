//! Why a call failed, and what to do about it.

use std::fmt;
use std::time::SystemTime;

use crate::advice::{Advice, Effect, NextStep};
use crate::invalid::Invalid;
use crate::key::IdempotencyKey;
use crate::operation::Operation;
use crate::problem::Problem;

/// Why a call did not succeed.
///
/// Branch on [`next_step`](Self::next_step), and match the variants that you treat specially.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The call cannot be made as it is, and sent nothing.
    Invalid(Invalid),
    /// The provider refused the request, redirected it, or failed in a way that is not retried.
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
    /// or it was made for another provider, account or member.
    WrongScope(Problem),
    /// Not sent: the write may have run, and it has no key to make a repeat safe.
    Unrepeatable(Problem),
}

/// The ways in which a call that could be made ends badly: [`Error`] without its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    Rejected,
    KeyReused,
    ConfirmationRequired,
    Exhausted,
    Unreadable,
    KeyExpired,
    WrongScope,
    Unrepeatable,
}

impl Failure {
    pub fn with(self, problem: impl Into<Problem>) -> Error {
        let problem = problem.into();
        match self {
            Self::Rejected => Error::Rejected(problem),
            Self::KeyReused => Error::KeyReused(problem),
            Self::ConfirmationRequired => Error::ConfirmationRequired(problem),
            Self::Exhausted => Error::Exhausted(problem),
            Self::Unreadable => Error::Unreadable(problem),
            Self::KeyExpired => Error::KeyExpired(problem),
            Self::WrongScope => Error::WrongScope(problem),
            Self::Unrepeatable => Error::Unrepeatable(problem),
        }
    }
}

impl Error {
    /// Whether the write ran.
    ///
    /// ```
    /// # fn example(error: onceward::Error) {
    /// if error.effect() == onceward::Effect::NotApplied {
    ///     println!("nothing was paid, so the reserved amount can be released");
    /// }
    /// # }
    /// ```
    pub fn effect(&self) -> Effect {
        self.advice().effect
    }

    /// What to do now.
    ///
    /// ```
    /// use onceward::NextStep;
    ///
    /// # fn example(error: onceward::Error) {
    /// match error.next_step() {
    ///     NextStep::RetryLater { after } => println!("run the same code again in {after:?}"),
    ///     NextStep::ResumeLater { after } => println!("keep {:?}, and resume it in {after:?}", error.operation()),
    ///     NextStep::FixRequest if error.needs_new_key() => println!("fix it, and save a new key: {error}"),
    ///     NextStep::FixRequest => println!("fix it, and keep the key: {error}"),
    ///     NextStep::Reconcile => println!("ask the provider what happened: {error}"),
    /// }
    /// # }
    /// ```
    pub fn next_step(&self) -> NextStep {
        self.advice().next_step
    }

    /// Whether the next try needs a new key, because the provider may keep its refusal under this one.
    ///
    /// It is true only where a new key cannot run the write twice. Otherwise keep the key, even for a
    /// corrected body.
    pub fn needs_new_key(&self) -> bool {
        self.advice().needs_new_key
    }

    /// Until when the key may be sent again. After that, a retry ends in [`KeyExpired`](Self::KeyExpired).
    ///
    /// `None` means that there is no limit. For a write in doubt that has no key, the time is already past.
    pub fn retry_until(&self) -> Option<SystemTime> {
        self.advice().retry_until
    }

    fn advice(&self) -> Advice {
        match self {
            _ if let Some(problem) = self.problem() => problem.0.advice,
            // No call can ever have sent such a request. Other mistakes stop only this one.
            Self::Invalid(
                Invalid::Key(_) | Invalid::Method | Invalid::Path(_) | Invalid::Header(_) | Invalid::Body(_),
            ) => Advice::new(Effect::NotApplied, NextStep::FixRequest),
            _ => Advice::new(Effect::Unknown, NextStep::FixRequest),
        }
    }

    /// The details, which every error but [`Invalid`](Self::Invalid) has.
    ///
    /// ```
    /// # fn example(error: onceward::Error) {
    /// if let Some(problem) = error.problem() {
    ///     println!("{:?} {:?}; quote {:?}", problem.status(), problem.code(), problem.request_id());
    /// }
    /// # }
    /// ```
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
            Self::Rejected(problem) if problem.status().is_some_and(|status| status.is_server_error()) => {
                ("rejected", "failed at the provider")
            }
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
                "was not sent, as it belongs to another provider, account or member, or to another secret",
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
            _ if self.problem().is_some_and(|problem| problem.0.queued) => {
                f.write_str("leave it to the outbox, which will send it again")
            }
            (NextStep::RetryLater { after }, _) => {
                write!(f, "run the same code again in {after:.1?} or later")
            }
            (NextStep::ResumeLater { after }, _) => {
                write!(f, "keep this error's operation, and resume it in {after:.1?} or later")
            }
            (NextStep::FixRequest, Self::ConfirmationRequired(_)) => {
                f.write_str("add the confirmation and resend with the same key")
            }
            (NextStep::FixRequest, _) if self.needs_new_key() => {
                f.write_str("fix the cause, and send it under a new key")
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
