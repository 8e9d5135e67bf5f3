//! A claimed entry: how it is claimed, how it is sent, and what is then to be saved.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::lease::Lease;
use crate::client::Client;
use crate::client::credential::Secret;
use crate::client::observe::Step;
use crate::client::trace;
use crate::client::transport::unsent::PERMIT;
use crate::outbox::entry::Entry;
use crate::outbox::flow::Signal;
use crate::outbox::flow::breaker::Traffic;
use crate::outbox::record::{Hooked, Record, State};
use crate::outbox::restore;
use crate::outbox::schedule::{QueueName, Schedule};
use crate::outbox::store::entries::Change;
use crate::outbox::store::rows::StoredWrite;
use crate::outbox::time::{Millis, duration};
use crate::outbox::transition::{Attempt, Event, Sender, Turn, transition, trouble_in};
use crate::retry::classify::{AttemptResult, Verdict};
use crate::retry::rules::Rules;

/// A claim that has found no slot for this long is handed back.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// What the claims that one transaction makes in one queue have in common.
pub(in crate::outbox) struct Terms {
    pub queue: Arc<QueueName>,
    pub client: Client,
    /// The one whose scope the claims record, even if the client's changes meanwhile.
    secret: Arc<Secret>,
    pub lease: Arc<Lease>,
    pub hooked: Hooked,
    traffic: Traffic,
    /// How far our clock is ahead of the database's.
    pub skew: Millis,
    /// On our clock.
    claimed_at: Millis,
    /// The worker will run the hook of an entry that ends, and so keeps its claim.
    pub runs_hooks: bool,
}

pub(in crate::outbox) struct Claim {
    pub entry: Entry,
    pub terms: Arc<Terms>,
    /// Its place in line, in case it is handed back.
    was_due_at: Millis,
    /// It was the oldest untried entry of its queue.
    pub was_oldest: bool,
    trace: Option<String>,
}

/// What became of a claim.
pub(in crate::outbox) struct Report {
    pub change: Change,
    pub signal: Option<Signal>,
    /// With its entry as that will stand once the change is saved.
    pub claim: Box<Claim>,
}

impl Terms {
    pub fn new(queue: &Schedule, client: &Client, lease: &Arc<Lease>, skew: Millis) -> Self {
        Self {
            queue: queue.name.clone().into(),
            secret: client.keyring().current(),
            client: client.clone(),
            lease: lease.clone(),
            hooked: queue.hooked,
            traffic: queue.flow.breaker.traffic,
            skew,
            claimed_at: lease.local_now(),
            runs_hooks: false,
        }
    }

    /// Now on the database's clock, as near as we can tell.
    pub fn now(&self) -> Millis {
        self.lease.local_now() - self.skew
    }

    pub fn age(&self) -> Duration {
        duration(self.lease.local_now() - self.claimed_at)
    }

    /// Whether a request may leave now. A lease can be renewed after a long sleep, but a key may have expired in it.
    fn still_hold(&self) -> bool {
        self.lease.holds() && self.age() < LONGEST_WAIT + self.client.policy().attempt_timeout
    }

    /// What becomes of an entry that is due. The claim is good only once the change has been committed.
    pub fn claim(
        self: &Arc<Self>,
        record: Record,
        write: StoredWrite,
        turn: Turn,
        now: Millis,
    ) -> (Change, Option<Box<Claim>>) {
        let Self { client, secret, lease, .. } = &**self;
        let (dialect, worker, was_due_at) = (client.dialect(), lease.worker, record.due_at.unwrap_or(now));
        let (request, damage) = write.request(&record, secret.account.clone(), Some(dialect));
        let event = match damage {
            _ if record.ending.is_some() => Event::HookDue { worker },
            Some(why) => Event::Damaged(why),
            None => {
                let rules = Rules {
                    dialect,
                    endpoint: dialect.route(&request.method, &request.path).0,
                    policy: client.policy(),
                };
                Event::Due { worker, sender: Sender { rules, request: &request, scope: secret.scope }, turn }
            }
        };
        let change = Change::new(record, |record| transition(record, event, self.hooked, now));
        let claim = change.after.worker.map(|_| {
            let record = change.saved();
            let (operation, labels) = (restore::operation(request, &record, self.skew), write.labels());
            let entry = Entry {
                record,
                operation,
                labels,
                queue: self.queue.clone(),
                client: Some(client.clone()),
                waits_for: None,
            };
            Box::new(Claim { entry, terms: self.clone(), was_due_at, was_oldest: false, trace: write.trace })
        });
        (change, claim)
    }
}

impl Claim {
    pub fn size(&self) -> usize {
        self.entry.operation.body().len()
    }

    /// Whether it may still be sent.
    fn is_good(&self) -> bool {
        self.terms.still_hold() && !self.entry.record.has_expired(self.terms.now())
    }

    pub fn hand_back(self: Box<Self>) -> Report {
        let due_at = self.was_due_at;
        self.report(Event::Returned { due_at }, None)
    }

    pub fn report(mut self: Box<Self>, event: Event<'_>, signal: Option<Signal>) -> Report {
        let Terms { hooked, runs_hooks, lease, skew, .. } = &*self.terms;
        let now = self.terms.now();
        let change = Change::new(std::mem::take(&mut self.entry.record), |before| {
            let after = transition(before, event, *hooked, now);
            let has_just_ended = matches!(event, Event::Attempted(_)) && after.ending.is_some();
            if has_just_ended && *runs_hooks {
                transition(after, Event::HookDue { worker: lease.worker }, *hooked, now)
            } else {
                after
            }
        });
        self.entry.set_record(change.saved(), *skew);
        Report { change, signal, claim: self }
    }

    /// Makes the attempt that it was claimed for, unless it is too late for that.
    pub async fn send(self: Box<Self>) -> Report {
        if !self.is_good() {
            return self.hand_back();
        }
        let (terms, operation) = (self.terms.clone(), self.entry.operation.clone());
        let Terms { client, secret, traffic, .. } = &*terms;
        let sending = client.sending(&operation);
        let (span, started, sent_at) = (sending.span(), Instant::now(), terms.now());
        self.trace.iter().for_each(|enqueuers| trace::link(&span, enqueuers));
        let limit = started + client.policy().attempt_timeout;
        let (attempt, held) = (sending.attempt(secret, limit, client.now()), terms.clone());
        // The process may be stopped, or a connection be slow to open, for longer than the lease.
        let attempt = PERMIT.scope(Arc::new(move || held.still_hold()), attempt.instrument(span.clone()));
        let result = with_json_checked(attempt.await);
        span.in_scope(|| sending.report_attempt(&result, started.elapsed()));

        let record = &self.entry.record;
        let is_refused = result.status() == Some(StatusCode::UNAUTHORIZED);
        // A secret that has been replaced says nothing of its successor, unless the entry was refused before.
        let is_moot = is_refused
            && Box::pin(refresh(client, secret, started)).await
            && record.answer.status != Some(401);
        let trouble = trouble_in(record, &sending.rules, &result, traffic);
        // Nor does a 403 that is put down to the entry show that the secret works.
        let is_moot = is_moot || (trouble.is_none() && result.status() == Some(StatusCode::FORBIDDEN));
        let claimed_at = record.claimed_at.unwrap_or(sent_at);
        let signal = Signal { entry: record.id, claimed_at, sent_at, was_oldest: self.was_oldest, trouble };

        let flagged = sending
            .rules
            .endpoint
            .flag
            .zip(result.answer.as_ref())
            .filter(|_| matches!(result.verdict, Verdict::Done(_)));
        let attempt = Attempt {
            sender: Sender { rules: sending.rules, request: operation.request(), scope: secret.scope },
            flag: flagged.and_then(|(flag, answer)| flag(&operation, &answer.body)),
            random: trouble.map_or(0.0, |_| client.random()),
            result: &result,
            traffic: *traffic,
            sent_at,
        };
        let report = self.report(Event::Attempted(attempt), (!is_moot).then_some(signal));

        let (entry, _entered) = (&report.claim.entry, span.enter());
        match (entry.record.end(), result.verdict) {
            (State::Pending, Verdict::Retry(cause)) => {
                sending.report(Step::Wait {
                    duration: duration(entry.record.due_at.unwrap_or(0) - terms.now()),
                    cause,
                });
            }
            (State::Pending, _) => {}
            (_, Verdict::Done(success)) => {
                sending.finish(&span, result.status().map(|status| (success, status)), None, started)
            }
            _ => sending.finish(&span, None, entry.error().as_ref(), started),
        }
        report
    }
}

/// A success that is not JSON may come from a proxy that never reached the provider.
fn with_json_checked(result: AttemptResult) -> AttemptResult {
    let body = result.answer.as_ref().map_or(&[][..], |answer| answer.body.trim_ascii());
    match result.verdict {
        Verdict::Done(_)
            if !body.is_empty()
                && let Err(why) = serde_json::from_slice::<IgnoredAny>(body) =>
        {
            result.unreadable(why)
        }
        _ => result,
    }
}

/// Seeks a successor to a secret that was refused in an attempt `sent` then, and says whether there is one.
async fn refresh(client: &Client, refused: &Arc<Secret>, sent: Instant) -> bool {
    let refreshed = timeout(client.policy().attempt_timeout, client.keyring().refresh(refused, sent)).await;
    refreshed.unwrap_or_else(|late| Err(Arc::new(late))).unwrap_or_else(|error| {
        tracing::warn!(target: "onceward", provider = client.dialect().name, %error, "the secret could not be refreshed");
        false
    })
}
