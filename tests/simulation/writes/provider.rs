//! A provider behind an unreliable network and gateway. It records what ran, and what its caller could see.

use std::mem::DropGuard;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceward::http::{Request, Response};
use onceward::{Bytes, TransportError};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep};

use super::DAY;
use super::api::{Api, ENDPOINTS, Protection};
use crate::support::{lock, reply};

/// A request that got no answer arrives within this time, or never.
pub const LATE_ARRIVAL: Duration = Duration::from_mins(2);

const REPLAYED: &[(&str, &str)] = &[("idempotent-replayed", "true")];

#[derive(Clone, Copy, Debug)]
enum Fault {
    NoConnection,
    RequestLost,
    AnswerLost,
    /// The write runs, and keeps its key busy for longer than an attempt may take.
    Slow,
    /// The request arrives so many seconds late. Meanwhile the connection breaks, or a gateway gives this status.
    Late(u64, Option<u16>),
    Throttled(Option<&'static str>),
    /// The secret is refused, before the key is looked up.
    Denied(u16),
    /// The provider refuses the write if its key is free, perhaps with a `Retry-After`.
    Refused(u16, Option<&'static str>),
    /// A gateway refuses the request, perhaps with a `Retry-After`.
    Blocked(u16, Option<&'static str>),
    FailsBefore(u16),
    FailsAfter(u16),
    /// The write runs, and a gateway replaces its answer.
    Replaced(u16),
    /// The write runs, and the answer is a 500 that is marked as stored.
    FailsForGood,
    /// The write runs, and the body of its success is spoilt.
    Garbled,
}

const FAULTS: &[Fault] = &[
    Fault::NoConnection,
    Fault::RequestLost,
    Fault::RequestLost,
    Fault::AnswerLost,
    Fault::AnswerLost,
    Fault::Slow,
    Fault::Late(3, None),
    Fault::Late(40, Some(504)),
    Fault::Late(119, Some(503)),
    Fault::Throttled(None),
    Fault::Throttled(Some("0")),
    Fault::Throttled(Some("0.25")),
    Fault::Throttled(Some("7")),
    Fault::Throttled(Some("90000")),
    Fault::Denied(401),
    Fault::Denied(403),
    Fault::Refused(400, None),
    Fault::Refused(402, None),
    Fault::Refused(402, None),
    Fault::Refused(428, None),
    Fault::Refused(423, Some("30")),
    Fault::Blocked(404, None),
    Fault::Blocked(413, Some("5")),
    Fault::FailsBefore(503),
    Fault::FailsBefore(408),
    Fault::FailsAfter(500),
    Fault::Replaced(502),
    Fault::Replaced(408),
    Fault::Replaced(409),
    Fault::Replaced(302),
    Fault::FailsForGood,
    Fault::Garbled,
];

/// What an attempt's result shows, to anyone who knows the provider's documents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    Success,
    /// It never left, or was throttled.
    NotRun,
    /// A failure that may pass, after which the write may have run.
    Failed,
    Denied,
    /// A gateway's refusal.
    Blocked,
    Refused,
    RefusalReplayed,
    /// An answer that is neither a refusal nor a failure that may pass, such as a redirect.
    Unclear,
    /// A reused key, a 5xx that is final, or an unreadable success.
    DeadEnd,
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub path: String,
    pub key: Option<String>,
    pub body: Bytes,
    secret: Bytes,
    pub sent: Instant,
    pub ended: Instant,
    pub seen: Seen,
    /// Nothing came from the provider itself, so the request may still be on its way.
    pub unanswered: bool,
    pub retry_after: Option<Duration>,
    pub ran: bool,
}

struct UsedKey {
    /// The attempt that took it.
    by: usize,
    since: Instant,
    busy_until: Instant,
    refusal: Option<u16>,
}

pub struct Provider {
    pub api: Api,
    pub protection: Protection,
    pub began: Instant,
    pub attempts: Vec<Attempt>,
    /// The end of the wait that the last answer asked for.
    pub not_before: Option<Instant>,
    stores_refusals: bool,
    faults: Vec<Fault>,
    keys: Vec<UsedKey>,
    /// When each attempt that is still on its way will arrive.
    late: Vec<(Instant, usize)>,
}

type Answer = (Seen, Response<Bytes>);

impl Default for Provider {
    fn default() -> Self {
        Self {
            api: Api::default(),
            protection: Protection::default(),
            began: Instant::now(),
            attempts: Vec::new(),
            not_before: None,
            stores_refusals: false,
            faults: Vec::new(),
            keys: Vec::new(),
            late: Vec::new(),
        }
    }
}

impl Provider {
    pub fn random(dice: &mut SmallRng) -> Self {
        let (api, protection) = *ENDPOINTS.choose(dice).unwrap();
        let faults = (0..dice.random_range(1..9)).map(|_| *FAULTS.choose(dice).unwrap()).collect();
        let stores_refusals = api.may_store_refusals() && dice.random();
        Self { api, protection, faults, stores_refusals, ..Self::default() }
    }

    /// How many of these attempts ran the write.
    pub fn runs(&self, attempts: Range<usize>) -> usize {
        self.attempts[attempts].iter().filter(|attempt| attempt.ran).count()
    }

    /// Lets what is still on its way arrive, and checks the story against the attempts said to be `not_applied`.
    pub fn finish(&mut self, seed: u64, not_applied: &[Range<usize>]) {
        self.deliver_late(Instant::now() + LATE_ARRIVAL);
        let (runs, attempts) = (self.runs(0..self.attempts.len()), &self.attempts);
        assert!(
            runs <= 1 || self.protection == Protection::Repeatable,
            "seed {seed}: the write ran {runs} times: {attempts:?}"
        );
        for range in not_applied {
            assert!(self.runs(range.clone()) == 0, "seed {seed}: NotApplied, but it ran: {attempts:?}");
        }
    }

    fn deliver_late(&mut self, until: Instant) {
        self.late.sort();
        for (at, attempt) in self.late.extract_if(.., |(at, _)| *at <= until).collect::<Vec<_>>() {
            self.handle(attempt, at, None);
        }
    }

    /// What the provider itself does with an attempt that reaches it.
    fn handle(&mut self, index: usize, now: Instant, fault: Option<Fault>) -> Answer {
        let (api, attempt) = (self.api, &self.attempts[index]);
        let holds_key = |used: &&UsedKey| {
            let first = &self.attempts[used.by];
            first.key == attempt.key
                && (first.secret == attempt.secret || !api.keys_are_per_secret())
                && (now - used.since < DAY || !api.keys_expire())
        };
        let refusal = |status, headers: &[_]| {
            let confirm = api == Api::FomoPay && status == 428;
            api.error(status, if confirm { "CONFIRMATION_REQUIRED" } else { "refused" }, headers)
        };
        if let Some(used) = self.keys.iter().find(holds_key) {
            let (status, code) = api.key_reused();
            return match (used.refusal, api.in_progress()) {
                _ if self.attempts[used.by].body != attempt.body => {
                    (Seen::DeadEnd, api.error(status, code, &[]))
                }
                (_, Some(code)) if now < used.busy_until => (Seen::Failed, api.error(409, code, &[])),
                (Some(status), _) => (Seen::RefusalReplayed, refusal(status, REPLAYED)),
                (None, _) => (Seen::Success, reply(200, REPLAYED, "{}")),
            };
        }

        let takes = if let Some(Fault::Slow) = fault { Duration::from_secs(14) } else { Duration::ZERO };
        let used = UsedKey { by: index, since: now, busy_until: now + takes, refusal: None };
        if let Some(Fault::Refused(status, wait)) = fault {
            if self.stores_refusals && attempt.key.is_some() {
                self.keys.push(UsedKey { refusal: Some(status), ..used });
            }
            return (Seen::Refused, refusal(status, retry_after(wait).as_slice()));
        }
        if self.protection == Protection::Guard && self.runs(0..self.attempts.len()) > 0 {
            return (Seen::Success, api.error(409, "order_already_exists", &[]));
        }
        self.keys.extend(attempt.key.is_some().then_some(used));
        self.attempts[index].ran = true;
        (Seen::Success, reply(201, &[], "{}"))
    }

    /// What comes back for the latest attempt. `None` is an answer that never comes.
    fn answer(&mut self, index: usize) -> Option<Result<Response<Bytes>, TransportError>> {
        let (api, now, fault) = (self.api, Instant::now(), self.faults.pop());
        let gateway = |status, wait| reply(status, retry_after(wait).as_slice(), "<html>");
        let dropped = || Some(Err(TransportError::dropped("simulated")));
        let (seen, answer) = match fault {
            Some(Fault::NoConnection) => {
                (self.attempts[index].seen, self.attempts[index].unanswered) = (Seen::NotRun, false);
                return Some(Err(TransportError::not_sent("simulated")));
            }
            Some(Fault::RequestLost) => return dropped(),
            Some(Fault::Late(seconds, status)) => {
                self.late.push((now + Duration::from_secs(seconds), index));
                return status.map_or_else(dropped, |status| Some(Ok(gateway(status, None))));
            }
            Some(Fault::Throttled(wait)) => {
                (Seen::NotRun, api.error(429, "slow_down", retry_after(wait).as_slice()))
            }
            Some(Fault::Denied(status)) => (Seen::Denied, api.error(status, "denied", &[])),
            Some(Fault::Blocked(status, wait)) => (Seen::Blocked, gateway(status, wait)),
            Some(Fault::FailsBefore(status)) => (Seen::Failed, api.error(status, "failed", &[])),
            _ => match (fault, self.handle(index, now, fault)) {
                (Some(Fault::AnswerLost), _) => return dropped(),
                (Some(Fault::Slow), _) => return None,
                // By the common convention, any 409 is about a key in progress.
                (Some(Fault::Replaced(409)), _) if api == Api::Generic && self.protection.takes_key() => {
                    (Seen::Failed, gateway(409, None))
                }
                (Some(Fault::Replaced(status)), _) => {
                    self.attempts[index].seen =
                        if matches!(status, 302 | 409) { Seen::Unclear } else { Seen::Failed };
                    return Some(Ok(gateway(status, None)));
                }
                // Nothing says that this server would not run the write again.
                (Some(Fault::FailsAfter(status)), _)
                    if api == Api::Generic && self.protection.takes_key() =>
                {
                    (Seen::DeadEnd, api.error(status, "failed", &[]))
                }
                (Some(Fault::FailsAfter(status)), _) => (Seen::Failed, api.error(status, "failed", &[])),
                (Some(Fault::FailsForGood), _) => (Seen::DeadEnd, api.error(500, "failed", REPLAYED)),
                (Some(Fault::Garbled), (Seen::Success, _)) => (Seen::DeadEnd, gateway(201, None)),
                (_, answer) => answer,
            },
        };
        let asked = answer.headers().get("retry-after").map(|wait| wait.to_str().unwrap().parse().unwrap());
        // unPLUG asks for a second's wait while a key is in progress.
        let busy = api == Api::Unplug && seen == Seen::Failed && answer.status() == 409;
        let attempt = &mut self.attempts[index];
        (attempt.seen, attempt.unanswered) = (seen, false);
        attempt.retry_after = asked.or(busy.then_some(1.0)).map(Duration::from_secs_f64);
        self.not_before = attempt.retry_after.map(|wait| now + wait);
        Some(Ok(answer))
    }

    fn receive(&mut self, request: Request<Bytes>) -> usize {
        let now = Instant::now();
        assert!(self.not_before.take().is_none_or(|at| now >= at), "a requested wait was cut short");
        self.deliver_late(now);
        self.attempts.push(Attempt {
            path: request.uri().path().into(),
            key: request.headers().get("idempotency-key").map(|key| key.to_str().unwrap().into()),
            secret: Bytes::copy_from_slice(request.headers()["authorization"].as_bytes()),
            body: request.into_body(),
            sent: now,
            ended: now,
            seen: Seen::Failed,
            unanswered: true,
            retry_after: None,
            ran: false,
        });
        self.attempts.len() - 1
    }
}

fn retry_after(wait: Option<&'static str>) -> Option<(&'static str, &'static str)> {
    wait.map(|wait| ("retry-after", wait))
}

pub async fn serve(
    provider: Arc<Mutex<Provider>>,
    request: Request<Bytes>,
) -> Result<Response<Bytes>, TransportError> {
    let index = lock(&provider).receive(request);
    let answer = lock(&provider).answer(index);
    if let Some(answer) = answer {
        return answer;
    }
    let _given_up = DropGuard::new((), |()| lock(&provider).attempts[index].ended = Instant::now());
    sleep(DAY).await;
    unreachable!("an attempt has no timeout")
}
