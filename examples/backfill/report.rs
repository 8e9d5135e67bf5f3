//! One line of output for each operation.

use std::io::{self, IsTerminal, Write};

use onceward::{Client, Effect, Error, GuardedOutcome, Invalid, NextStep};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::Failure;

/// A success whose answer is passed on as it came.
pub type Passed = GuardedOutcome<IgnoredAny>;

#[derive(Default, Serialize)]
pub struct Report {
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    existing_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Report {
    pub fn invalid(why: impl ToString) -> Self {
        let (error, effect, next_step) = (Some("invalid"), Some("not_applied"), Some("fix_request"));
        Self {
            outcome: "failed",
            error,
            effect,
            next_step,
            message: Some(why.to_string()),
            ..Self::default()
        }
    }

    /// A line that gave no operation. It may still be about a write that was sent before.
    pub fn unusable(why: Failure) -> Self {
        let effect =
            why.downcast_ref::<Invalid>().map_or(Effect::NotApplied, |why| Error::from(why.clone()).effect());
        Self { effect: Some(word(effect)), ..Self::invalid(why) }
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn done_earlier(note: impl ToString) -> Self {
        Self { outcome: "replayed", message: Some(note.to_string()), ..Self::default() }
    }

    /// An entry that the outbox stopped by itself, or that an operator did.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn stopped(why: impl ToString, needs_review: bool) -> Self {
        let [error, effect, next_step] = match needs_review {
            true => ["needs_review", "unknown", "reconcile"].map(Some),
            false => ["rejected", "not_applied", "fix_request"].map(Some),
        };
        Self { error, effect, next_step, ..Self::invalid(why) }
    }

    pub fn of_call(client: &Client, result: &Result<Passed, Error>) -> Self {
        match result {
            Ok(outcome) => Self::success(client, outcome),
            Err(error) => Self::failure(client, error),
        }
    }

    fn success(client: &Client, outcome: &Passed) -> Self {
        Self {
            outcome: match outcome {
                Passed::Created(_) => "created",
                Passed::Replayed(_) => "replayed",
                Passed::AlreadyExists(_) => "already_exists",
            },
            code: outcome.code().map(str::to_owned),
            request_id: outcome.request_id().map(str::to_owned),
            existing_id: outcome.existing_id().map(str::to_owned),
            key: outcome.key().map(ToString::to_string),
            body: json(outcome.body()).filter(|_| !client.returns_secret(outcome.operation())),
            ..Self::default()
        }
    }

    fn failure(client: &Client, error: &Error) -> Self {
        let Some(problem) = error.problem() else { return Self::invalid(error) };
        let secret = matches!(error, Error::Unreadable(_)) && client.returns_secret(problem.operation());
        Self {
            outcome: "failed",
            error: Some(match error {
                Error::WrongScope(_) | Error::Unrepeatable(_) => "needs_review",
                other => other.name(),
            }),
            effect: Some(word(error.effect())),
            next_step: Some(match error.next_step() {
                NextStep::RetryLater { .. } => "retry_later",
                NextStep::ResumeLater { .. } => "resume_later",
                NextStep::FixRequest => "fix_request",
                NextStep::Reconcile => "reconcile",
            }),
            code: problem.code().map(str::to_owned),
            request_id: problem.request_id().map(str::to_owned),
            existing_id: problem.existing_id().map(str::to_owned),
            key: problem.key().map(ToString::to_string),
            body: json(problem.body()).filter(|_| !secret),
            message: Some(error.to_string()),
        }
    }
}

fn word(effect: Effect) -> &'static str {
    match effect {
        Effect::NotApplied => "not_applied",
        Effect::Unknown => "unknown",
        Effect::Applied => "applied",
    }
}

/// An answer as JSON on one line, or else its start as a string.
fn json(answer: &[u8]) -> Option<Box<RawValue>> {
    if answer.trim_ascii().is_empty() {
        return None;
    }
    match serde_json::from_slice::<&RawValue>(answer) {
        Ok(json) => RawValue::from_string(json.get().replace(['\n', '\r'], " ")).ok(),
        Err(_) => {
            serde_json::value::to_raw_value(&String::from_utf8_lossy(&answer[..answer.len().min(1024)])).ok()
        }
    }
}

/// Writes reports to standard output, and counts them on standard error if that is a terminal.
pub struct Printer {
    shows_progress: bool,
    finished: u64,
    failed: u64,
}

impl Default for Printer {
    fn default() -> Self {
        Self { shows_progress: io::stderr().is_terminal(), finished: 0, failed: 0 }
    }
}

impl Printer {
    pub fn print(&mut self, line: u64, report: &Report) -> io::Result<()> {
        #[derive(Serialize)]
        struct Numbered<'a> {
            line: u64,
            #[serde(flatten)]
            report: &'a Report,
        }
        self.finished += 1;
        self.failed += u64::from(report.error.is_some());
        if self.shows_progress {
            eprint!("\r\x1b[K");
        }
        writeln!(io::stdout(), "{}", serde_json::to_string(&Numbered { line, report })?)?;
        if self.shows_progress {
            eprint!("{} finished, {} failed", self.finished, self.failed);
        }
        Ok(())
    }
}

impl Drop for Printer {
    fn drop(&mut self) {
        if self.shows_progress {
            eprintln!();
        }
    }
}
