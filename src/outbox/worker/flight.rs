//! One claimed entry's attempt, and what its result means for the entry.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use http::StatusCode;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use crate::client::{Keyring, Secret};
use crate::key::lock;
use crate::outbox::{Entry, State};
use crate::response::Receipt;
use crate::retry::{Course, Stop, Verdict};
use crate::{Cause, Error, NextStep, Step};

/// However long a provider asks us to wait, a write is not put off for longer than this at a time.
const LONGEST_WAIT: Duration = Duration::from_hours(24);

/// Now on both clocks, since the steady one stands still while a machine is suspended.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub steady: Instant,
    wall: SystemTime,
}

impl Moment {
    pub fn now() -> Self {
        Self { steady: Instant::now(), wall: SystemTime::now() }
    }

    pub fn after(self, span: Duration) -> Self {
        Self { steady: self.steady + span, wall: self.wall + span }
    }

    fn has_come(self) -> bool {
        Instant::now() >= self.steady || SystemTime::now() >= self.wall
    }
}

/// Until when a claim is surely still ours.
pub(super) type Lease = Arc<Mutex<Moment>>;

/// A claimed entry, on its way to the provider.
pub(super) struct Flight {
    pub entry: Entry,
    /// Holds the secret whose scope the claim recorded, even if the client's changes meanwhile.
    pub keyring: Arc<Keyring>,
    pub lease: Lease,
}

/// An entry as it is to be stored.
pub(super) struct Landing {
    pub entry: Entry,
    /// How long until it is due again, if it is still pending.
    pub wait: Duration,
    pub access: Access,
}

impl Landing {
    pub fn unsent(entry: Entry) -> Self {
        Self { entry, wait: Duration::ZERO, access: Access::Untested }
    }

    /// After a 401, seeks a successor to the `secret`. If there is one, the entry is worth one more try.
    pub async fn refresh(self, secret: Arc<Secret>) -> Self {
        let Access::Refused { began, again } = self.access else { return self };
        let client = &self.entry.client;
        let refreshed =
            timeout(client.policy().attempt_timeout, client.keyring.refresh(&secret, began)).await;
        match refreshed.unwrap_or_else(|late| Err(Arc::new(late))) {
            Ok(true) if !again => return Self { access: Access::Untested, ..self },
            Ok(_) => {}
            Err(error) => {
                let provider = client.dialect().name;
                tracing::warn!(target: "onceward", provider, %error, "the secret could not be refreshed");
            }
        }
        self
    }
}

/// What an attempt showed about the secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Untested,
    /// The entry was settled without an attempt.
    NotNeeded,
    /// It was accepted in an attempt that began then.
    Granted(Instant),
    /// A 401 in an attempt that began then.
    Refused {
        began: Instant,
        again: bool,
    },
    /// A 403, which may be about the secret or only about this write.
    Forbidden {
        again: bool,
    },
}

impl Flight {
    pub async fn fly(self, stopped: &mut watch::Receiver<Option<Instant>>) -> Landing {
        let Self { mut entry, keyring, lease } = self;
        if let Some(receipt) = entry.receipt() {
            // It ran earlier, and only the hook is owed. The count spaces out the hook's retries.
            entry.operation.progress().attempts += u32::from(entry.flag.is_some());
            entry.succeed(receipt.success, receipt.answer);
            return Landing { access: Access::NotNeeded, ..Landing::unsent(entry) };
        }
        let (client, operation) = (entry.client.clone(), entry.operation.clone());
        let policy = client.policy().attempts(1);
        let (course, telemetry) = (client.course(&operation, &policy), &client.engine().telemetry);
        let (span, started, attempts_before) =
            (telemetry.span(&course), Instant::now(), operation.attempts());

        let mut call = pin!(client.engine().run(&course, &keyring).instrument(span.clone()));
        let mut stopped = pin!(stopped.wait_for(Option::is_some));
        let result = poll_fn(|context| {
            // An attempt that has begun is seen through. One that has not may begin only under the lease.
            let begun = operation.attempts() != attempts_before;
            if !begun && (lock(&lease).has_come() || stopped.as_mut().poll(context).is_ready()) {
                return Poll::Ready(None);
            }
            call.as_mut().poll(context).map(Some)
        });
        let Some(result) = result.await else {
            return Landing::unsent(entry);
        };

        let result = result.and_then(Receipt::check_json);
        let summary = result.as_ref().map(|receipt| (receipt.success.name(), receipt.answer.status));
        let status = summary.map_or_else(|error| error.problem()?.status(), |(_, status)| Some(status));
        let again = entry.answer.as_ref().is_some_and(|last| Some(last.status) == status);
        let access = match status {
            Some(StatusCode::UNAUTHORIZED) => Access::Refused { began: started, again },
            Some(StatusCode::FORBIDDEN) => Access::Forbidden { again },
            Some(status) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Access::Untested
            }
            Some(_) => Access::Granted(started),
            None if operation.attempts() == attempts_before
                && !matches!(result, Err(Error::Exhausted(_))) =>
            {
                Access::NotNeeded
            }
            None => Access::Untested,
        };
        let wait = match &result {
            Ok(receipt) => {
                entry.succeed(receipt.success, receipt.answer.clone());
                Duration::ZERO
            }
            Err(error) => fail(&mut entry, &course, error),
        };
        span.in_scope(|| match (entry.state, entry.verdict) {
            (State::Pending, Some(Verdict::Retry(cause))) => {
                telemetry.report(&course, Step::Wait { duration: wait, cause })
            }
            (State::Pending, _) => {}
            _ => telemetry.finish(&course, &span, summary, started.elapsed()),
        });
        Landing { entry, wait, access }
    }
}

/// Records a failure, and returns the wait before the next attempt if there is to be one.
fn fail(entry: &mut Entry, course: &Course<'_>, error: &Error) -> Duration {
    let problem = error.problem().expect("the engine's errors have a problem");
    let about_secret = matches!(problem.status(), Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN));
    let cause = problem.cause().unwrap_or(Cause::Held);
    let (state, verdict) = match (Stop::of(error), error.next_step()) {
        (_, NextStep::RetryLater { .. }) => (State::Pending, Verdict::Retry(cause)),
        (Stop::Exhausted, _) if entry.key().is_some() => (State::Review, Verdict::Stop(Stop::KeyExpired)),
        (Stop::Exhausted, _) => (State::Review, Verdict::Stop(Stop::Unrepeatable)),
        (stop, _) if about_secret => (State::Pending, Verdict::Stop(stop)),
        (stop, _) => (refused(entry), Verdict::Stop(stop)),
    };
    (entry.state, entry.verdict) = (state, Some(verdict));
    if problem.attempts() > 0 {
        // Otherwise the last answer stays, whose request id a review will need.
        entry.answer = problem.0.answer.clone();
    }
    let attempts = entry.operation.attempts();
    let wait = course.wait(attempts, problem.cause(), problem.retry_after(), rand::random());
    if state == State::Pending { wait.min(LONGEST_WAIT) } else { Duration::ZERO }
}

/// Where an entry goes when it will not be sent again.
pub(super) fn refused(entry: &Entry) -> State {
    if entry.operation.history().never_ran() { State::Rejected } else { State::Review }
}
