//! Tells `tracing` and the user's observer what calls are doing.

use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;
use tracing::field::Empty;
use tracing::{Level, Span};

use super::engine::Sending;
use crate::error::Error;
use crate::key::IdempotencyKey;
use crate::operation::Operation;
use crate::problem::{Cause, Problem};
use crate::response::Success;
use crate::retry::classify::AttemptResult;

/// Something that happened in a call. See [`Builder::observe`](crate::Builder::observe).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// The operation being sent.
    pub operation: &'a Operation,
    /// The endpoint's path template, or `*` if the dialect does not list it. Safe as a metric's label.
    pub route: &'static str,
    /// What happened.
    pub step: Step<'a>,
}

/// A step in a call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Step<'a> {
    /// An attempt ended.
    #[non_exhaustive]
    Attempt {
        /// Which of the operation's attempts it was, from 1.
        number: u32,
        /// The answer's status, if a whole answer came.
        status: Option<StatusCode>,
        /// Why it failed, if a retry could help.
        cause: Option<Cause>,
        /// How long it took.
        duration: Duration,
    },
    /// A backoff begins.
    #[non_exhaustive]
    Wait {
        /// How long the wait is.
        duration: Duration,
        /// What the call waits for.
        cause: Cause,
    },
    /// The call has waited its turn, as the provider is throttling or down.
    #[non_exhaustive]
    Held {
        /// How long it waited.
        duration: Duration,
    },
    /// The call ended.
    #[non_exhaustive]
    Finished {
        /// `created`, `replayed`, `already_exists` or the error's [name](Error::name).
        outcome: &'static str,
        /// The error, if it failed.
        error: Option<&'a Error>,
        /// How long it took, waits included.
        duration: Duration,
    },
}

pub(crate) type Observer = Box<dyn Fn(&Event<'_>) + Send + Sync>;

impl Sending<'_> {
    /// A call's span, in OpenTelemetry's names. Paths and queries may be personal, so it has only the template.
    pub fn span(&self) -> Span {
        // Asked first, because tracing's `log` feature would have the fields worked out for nobody.
        if !tracing::span_enabled!(target: "onceward", Level::INFO) {
            return Span::none();
        }
        let (operation, endpoint, base) =
            (self.operation, self.rules.endpoint, &self.client.connection().base);
        tracing::info_span!(
            target: "onceward",
            "call",
            otel.name = format!("{} {}", operation.method(), endpoint.template().unwrap_or_default()).trim_end(),
            otel.kind = "client",
            otel.status_code = Empty,
            http.request.method = operation.method().as_str(),
            server.address = base.host_str(),
            server.port = base.port_or_known_default().map(i64::from),
            url.template = endpoint.template(),
            http.response.status_code = Empty,
            "error.type" = Empty,
            onceward.provider = operation.provider(),
            onceward.key = operation.key().map(IdempotencyKey::as_str),
            onceward.outcome = Empty,
        )
    }

    /// Reports the end of a call: its `error`, or else its `success`.
    pub fn finish(
        &self,
        span: &Span,
        success: Option<(Success, StatusCode)>,
        error: Option<&Error>,
        started: Instant,
    ) {
        if span.is_disabled() && self.client.0.shared.observers.is_empty() {
            return;
        }
        let (outcome, status) = match error {
            Some(error) => (error.name(), error.problem().and_then(Problem::status)),
            None => success.map_or_default(|(success, status)| (success.name(), Some(status))),
        };
        span.record("onceward.outcome", outcome).record("http.response.status_code", status.map(signed));
        if error.is_some() {
            span.record("error.type", outcome).record("otel.status_code", "ERROR");
        }
        self.report(Step::Finished { outcome, error, duration: started.elapsed() });
    }

    #[inline]
    pub fn report_attempt(&self, result: &AttemptResult, duration: Duration) {
        let (number, status, cause) = (self.operation.attempts(), result.status(), result.cause());
        self.report(Step::Attempt { number, status, cause, duration });
    }

    pub fn report(&self, step: Step<'_>) {
        macro_rules! attempt {
            ($level:expr, $number:expr, $status:expr, $cause:expr, $duration:expr) => {
                tracing::event!(
                    target: "onceward",
                    $level,
                    http.request.resend_count = i64::from($number) - 1,
                    http.response.status_code = $status.map(signed),
                    "error.type" = $cause.map(Cause::name),
                    duration = ?$duration,
                    "attempt"
                )
            };
        }
        match step {
            Step::Attempt { number, status, cause: cause @ Some(_), duration } => {
                attempt!(Level::INFO, number, status, cause, duration);
            }
            Step::Attempt { number, status, cause, duration } => {
                attempt!(Level::DEBUG, number, status, cause, duration)
            }
            Step::Wait { duration, cause } => {
                tracing::debug!(target: "onceward", ?duration, cause = cause.name(), "wait")
            }
            Step::Held { duration } => tracing::debug!(target: "onceward", ?duration, "held"),
            Step::Finished { .. } => {}
        }
        let event = Event { operation: self.operation, route: self.rules.endpoint.path, step };
        self.client.0.shared.observers.iter().for_each(|observer| observer(&event));
    }
}

/// OpenTelemetry has no unsigned numbers, and would export one as a string.
fn signed(status: StatusCode) -> i64 {
    status.as_u16().into()
}
