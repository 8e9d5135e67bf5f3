//! The one function that says what happens next to a write. Direct calls and the outbox both drive it.

use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::advise::advise;
use super::classify::{AttemptResult, Verdict};
use super::rules::Rules;
use crate::account::Account;
use crate::advice::Advice;
use crate::error::Failure;
use crate::fingerprint::Scope;
use crate::history::History;
use crate::operation::Request;
use crate::response::Success;

/// What has happened to a write.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    /// It is the write's turn to be sent, as this account and in this scope.
    Ready { account: &'a Account, scope: Scope },
    /// The attempt that [`Action::Send`] asked for is over.
    Attempted { result: &'a AttemptResult, budget: Budget },
    /// The driver cannot go on, as there is no time left or no new secret. This was its `last` result.
    Stopped { last: &'a AttemptResult, attempts: u32 },
}

/// What the driver can still spend on a write.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    /// How many attempts the backoff is to reckon with.
    pub attempts: u32,
    /// The time left for more attempts, which is none once they are used up.
    pub time_left: Duration,
    pub may_refresh: bool,
    /// A number in 0..1, for jitter.
    pub random: f64,
}

/// What the driver must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Make one attempt. The history already counts it as in doubt, and must be saved first.
    Send,
    /// Wait this long, and be ready again.
    Wait(Duration),
    /// Seek a new secret, and be ready again if there is one.
    RefreshSecret,
    Succeed(Success),
    Fail(Failure, Advice),
}

#[inline]
pub(crate) fn decide(
    rules: &Rules<'_>,
    request: &Request,
    history: History,
    event: Event<'_>,
    now: SystemTime,
) -> (History, Action) {
    let fail = |history: History, failure, last, attempts| {
        (history, Action::Fail(failure, advise(rules, request, &history, failure, last, attempts, now)))
    };
    match event {
        Event::Ready { account, .. } if !request.account.admits(account) => {
            fail(history, Failure::WrongScope, None, 0)
        }
        Event::Ready { scope, .. } => match begin(rules, request, history, scope, now) {
            Ok(history) => (history, Action::Send),
            Err(failure) => {
                // Put on record, or the outbox would take the key for unused and send what we refuse.
                let since = history.in_use_since(request.frozen_at);
                fail(since.map_or(history, |since| history.doubted_since(since)), failure, None, 0)
            }
        },
        Event::Attempted { result, budget } => {
            let history = history.close_attempt(result.evidence, now);
            match next(rules, request, &history, result, budget, now) {
                Ok(action) => (history, action),
                Err(failure) => fail(history, failure, Some(result), budget.attempts),
            }
        }
        Event::Stopped { last, attempts } => fail(history, last.failure(), Some(last), attempts),
    }
}

/// Opens an attempt in `scope`, unless it could run the write a second time.
#[inline]
fn begin(
    rules: &Rules<'_>,
    request: &Request,
    history: History,
    scope: Scope,
    now: SystemTime,
) -> Result<History, Failure> {
    let per_secret = rules.dialect.keys_per_secret;
    let other_scope = per_secret && request.scope_in(&history) != scope;
    // If it ran here, the secret that its mark names would run it again.
    if other_scope && request.marked && !rules.is_harmless_to_repeat(request) {
        return Err(Failure::WrongScope);
    }
    rules.check_repeat(request, &history, other_scope, now)?;
    let scope = if other_scope && !history.never_ran() { Scope::OTHER } else { scope };
    Ok(history.open_attempt(now, per_secret.then_some((rules.dialect.name, scope))))
}

/// What follows an attempt, unless the write ends badly there.
fn next(
    rules: &Rules<'_>,
    request: &Request,
    history: &History,
    result: &AttemptResult,
    budget: Budget,
    now: SystemTime,
) -> Result<Action, Failure> {
    match result.verdict {
        Verdict::Done(success) => Ok(Action::Succeed(success)),
        Verdict::Stop(_) if result.status() == Some(StatusCode::UNAUTHORIZED) && budget.may_refresh => {
            Ok(Action::RefreshSecret)
        }
        Verdict::Stop(failure) => Err(failure),
        Verdict::Retry(cause) => {
            let wait = rules.wait(budget.attempts, Some(cause), result.retry_after, budget.random);
            let unrepeatable = rules.check_repeat(request, history, false, now) == Err(Failure::Unrepeatable);
            if unrepeatable || wait >= budget.time_left {
                Err(Failure::Exhausted)
            } else {
                Ok(Action::Wait(wait))
            }
        }
    }
}
