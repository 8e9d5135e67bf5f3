//! One claimed entry's attempt, and what its result means for the entry.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use http::StatusCode;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use crate::advice::Effect;
use crate::client::credential::Secret;
use crate::client::gate::Caller;
use crate::client::observe::Step;
use crate::error::Failure;
use crate::history::History;
use crate::outbox::{Entry, State};
use crate::response::Receipt;
use crate::retry::classify::Verdict;
use crate::retry::decide::{Action, Budget, Event, decide};
use crate::sync::lock;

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
    pub secret: Arc<Secret>,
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
            timeout(client.policy().attempt_timeout, client.keyring().refresh(&secret, began)).await;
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
        let Self { mut entry, secret, lease } = self;
        if let Some(receipt) = entry.receipt() {
            // It ran earlier, and only the hook is owed. The count spaces out the hook's retries.
            entry.operation.history().change(|mut history| {
                history.attempts += u32::from(entry.flag.is_some());
                history
            });
            entry.succeed(receipt.success, receipt.answer);
            return Landing { access: Access::NotNeeded, ..Landing::unsent(entry) };
        }
        let (client, operation) = (entry.client.clone(), entry.operation.clone());
        let (sending, started) = (client.sending(&operation), Instant::now());
        let step = |event: Event<'_>| {
            operation
                .history()
                .update(|history| decide(&sending.rules, operation.request(), history, event, client.now()))
        };
        let caller = Caller { route: sending.route(), started, now: started, attempts: operation.attempts() };
        let pass = tokio::select! {
            biased;
            _ = stopped.wait_for(Option::is_some) => None,
            pass = client.gate().enter(caller, started + client.policy().deadline) => pass,
        };
        let Some(pass) = pass.filter(|_| !lock(&lease).has_come()) else { return Landing::unsent(entry) };
        if let Action::Fail(failure, _) = step(Event::Ready { account: &secret.account, scope: secret.scope })
        {
            (entry.state, entry.verdict) = (refused(&entry), Some(Verdict::Stop(failure)));
            return Landing { access: Access::NotNeeded, ..Landing::unsent(entry) };
        }
        let (span, sent) = (sending.span(), Instant::now());
        let limit = sent + client.policy().attempt_timeout;
        let mut result = sending.attempt(&secret, limit, client.now()).instrument(span.clone()).await;
        sending.finish_turn(pass, &result, client.now(), Instant::now());
        if let (Verdict::Done(success), Some(answer)) = (result.verdict, result.answer.clone())
            && let Err(error) =
                (Receipt { success, operation: operation.clone(), attempts: 0, answer }).check_json()
        {
            result = result.unreadable(error);
        }
        let budget = Budget {
            attempts: operation.attempts(),
            time_left: Duration::MAX,
            may_refresh: false,
            random: client.random(),
        };
        let action = step(Event::Attempted { result: &result, budget });
        let _entered = span.enter();
        sending.report_attempt(&result, sent.elapsed());

        let status = result.status();
        let again = entry.answer.as_ref().is_some_and(|last| Some(last.status) == status);
        let access = match status {
            Some(StatusCode::UNAUTHORIZED) => Access::Refused { began: started, again },
            Some(StatusCode::FORBIDDEN) => Access::Forbidden { again },
            Some(status) if !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS => {
                Access::Granted(started)
            }
            _ => Access::Untested,
        };
        (entry.verdict, entry.answer) = (Some(result.verdict), result.answer.clone());
        let mut wait = Duration::ZERO;
        match (action, result.answer) {
            (Action::Succeed(success), Some(answer)) => entry.succeed(success, answer),
            (Action::Wait(duration), _) => {
                wait = duration.min(LONGEST_WAIT);
                entry.verdict.inspect(|verdict| {
                    if let Verdict::Retry(cause) = *verdict {
                        sending.report(Step::Wait { duration: wait, cause })
                    }
                });
            }
            (_, Some(answer)) if answer.denies_access() => {
                wait = sending.rules.wait(budget.attempts, None, None, budget.random)
            }
            (Action::Fail(Failure::Exhausted, _), _) => {
                (entry.state, entry.verdict) = (State::Review, Some(Verdict::Stop(Failure::Unrepeatable)))
            }
            (Action::Fail(_, advice), _) if advice.effect == Effect::NotApplied => {
                operation.history().change(|history| {
                    let mut settled = History::default();
                    settled.attempts = history.attempts;
                    settled
                });
                entry.state = State::Rejected;
            }
            _ => entry.state = State::Review,
        }
        if entry.state != State::Pending {
            let success = entry.receipt().map(|receipt| (receipt.success, receipt.answer.status));
            sending.finish(&span, success, entry.error().as_ref(), started);
        }
        Landing { entry, wait, access }
    }
}

/// Where an entry goes when it will not be sent again.
pub(super) fn refused(entry: &Entry) -> State {
    if entry.operation.history().get().never_ran() { State::Rejected } else { State::Review }
}
