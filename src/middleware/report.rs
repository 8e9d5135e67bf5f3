//! What the layer tells its caller about a request.

use crate::advice::{Effect, NextStep};
use crate::error::Error;
use crate::key::IdempotencyKey;
use crate::response::{Receipt, Success};

/// What became of a request. It is in the extensions of each response that the layer has acted on.
///
/// Where there is no response to hand back, the layer fails with an [`Error`], which converts into a report.
#[derive(Clone, Debug)]
pub struct Report {
    outcome: Outcome,
    key: Option<IdempotencyKey>,
    attempts: u32,
}

/// How a request ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The provider accepted it, and did not mark its answer as a replay.
    Created,
    /// The provider had seen the key, and ran nothing.
    Replayed,
    /// The write was done earlier, whatever the response's status says.
    AlreadyExists {
        /// The id of the object that the answer names.
        id: Option<String>,
    },
    /// It did not succeed, or is not known to have.
    Failed(Error),
}

impl Report {
    pub(super) fn of_success(receipt: &Receipt) -> Self {
        let outcome = match receipt.success {
            Success::Created => Outcome::Created,
            Success::Replayed => Outcome::Replayed,
            Success::AlreadyExists => {
                Outcome::AlreadyExists { id: receipt.answer.existing_id().map(Into::into) }
            }
        };
        Self { outcome, key: receipt.operation.key().cloned(), attempts: receipt.attempts }
    }

    /// How the request ended.
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// The error, if it failed.
    pub fn error(&self) -> Option<&Error> {
        if let Outcome::Failed(error) = &self.outcome { Some(error) } else { None }
    }

    /// Whether the write ran.
    pub fn effect(&self) -> Effect {
        self.error().map_or(Effect::Applied, Error::effect)
    }

    /// What to do now. `None` after a success.
    pub fn next_step(&self) -> Option<NextStep> {
        self.error().map(Error::next_step)
    }

    /// The key that protected the write, if its endpoint takes one.
    pub fn key(&self) -> Option<&IdempotencyKey> {
        self.key.as_ref()
    }

    /// How many attempts were made.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }
}

impl From<Error> for Report {
    fn from(error: Error) -> Self {
        Self { key: error.key().cloned(), attempts: error.attempts(), outcome: Outcome::Failed(error) }
    }
}
