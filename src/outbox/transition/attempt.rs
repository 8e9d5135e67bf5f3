//! What sending does to an entry. Whether it may be sent, and whether it ran, are for [`decide`] to say.

use std::time::Duration;

use http::StatusCode;

use crate::advice::{Advice, Effect};
use crate::error::Failure;
use crate::fingerprint::Scope;
use crate::history::{Evidence, History, KeyOrigin};
use crate::operation::Request;
use crate::outbox::flow::breaker::Traffic;
use crate::outbox::flow::{Blame, PauseReason, Symptom};
use crate::outbox::record::{Lane, LastResult, Record, STUCK, State, StoredAnswer, Word};
use crate::outbox::time::{Millis, duration, from_time, millis, to_time};
use crate::problem::{Cause, root_cause};
use crate::response::Success;
use crate::retry::advise::LATE_ARRIVAL;
use crate::retry::classify::{AttemptResult, Verdict};
use crate::retry::decide::{self, Action, Budget, decide};
use crate::retry::rules::Rules;

/// The flag on an entry whose first attempt was answered with a replay, so that something else ran under its key.
pub const UNEXPECTED_REPLAY: &str = "unexpected_replay";

/// However long a provider asks us to wait, a write is not put off for longer than this at a time.
const LONGEST_WAIT: Duration = Duration::from_hours(24);
/// The backoff of a stuck entry grows up to this.
const STUCK_WAIT: Duration = Duration::from_hours(1);

/// Who would send an entry's request, and under what rules.
#[derive(Clone, Copy)]
pub(in crate::outbox) struct Sender<'a> {
    pub rules: Rules<'a>,
    pub request: &'a Request,
    pub scope: Scope,
}

/// An attempt that is over.
#[derive(Clone, Copy)]
pub(in crate::outbox) struct Attempt<'a> {
    pub sender: Sender<'a>,
    pub result: &'a AttemptResult,
    pub sent_at: Millis,
    /// How the queue's other entries had fared by then.
    pub traffic: Traffic,
    /// What the endpoint finds to look at in a success.
    pub flag: Option<&'static str>,
    /// A number in 0..1, for jitter.
    pub random: f64,
}

/// Claims the entry, or returns how it ends if it cannot be sent safely.
pub(super) fn claim(entry: &mut Record, worker: i64, sender: Sender<'_>, now: Millis) -> Option<State> {
    let Sender { rules, request, scope } = sender;
    let ready = decide::Event::Ready { account: &request.account, scope };
    match decide(&rules, request, entry.history(), ready, to_time(now)) {
        (_, Action::Fail(failure, _)) => Some(entry.stop(LastResult::Verdict(Verdict::Stop(failure)))),
        (history, _) => {
            entry.scope = history.scope_at(rules.dialect.name).map_or(entry.scope, |scope| scope.0);
            (entry.worker, entry.claimed_at, entry.due_at) = (Some(worker), Some(now), None);
            // It keeps the turn until it ends, even if an older entry of its group appears meanwhile.
            entry.position = entry.position.map(|_| 0);
            None
        }
    }
}

/// Records an attempt, and returns how the entry ends if it does.
pub(super) fn record(entry: &mut Record, attempt: Attempt<'_>, now: Millis) -> Option<State> {
    let Attempt { sender: Sender { rules, request, .. }, result, sent_at, traffic, flag, random } = attempt;
    let was_unused = entry.doubt_since.is_none();
    let history = entry.history().open_attempt(to_time(sent_at), Some((rules.dialect.name, entry.scope())));
    let budget = Budget { attempts: history.attempts, time_left: Duration::MAX, may_refresh: false, random };
    let (history, action) =
        decide(&rules, request, history, decide::Event::Attempted { result, budget }, to_time(now));

    let (again, is_waited_out) =
        (entry.ended_so_before(result), trouble_in(entry, &rules, result, &traffic).is_some());
    let struck = traffic.succeeded_since(entry);
    (entry.attempts, entry.attempted_at) = (history.attempts, Some(sent_at));
    (entry.doubt_since, entry.unanswered_at) =
        (history.doubt_since().map(from_time), history.unanswered_at.map(from_time));
    (entry.result, entry.answer) = (Some(LastResult::Verdict(result.verdict)), stored(result));
    if !again && !matches!(action, Action::Succeed(_)) {
        entry.log.push((LastResult::Verdict(result.verdict).word(), entry.answer.summary()));
    }

    let backoff = rules.wait(budget.attempts, result.cause(), result.retry_after, random);
    let wait = match action {
        Action::Succeed(success) => {
            let surprise = (was_unused && success == Success::Replayed).then_some(UNEXPECTED_REPLAY);
            entry.flag = flag.or(surprise).map(str::to_owned);
            return Some(State::Done);
        }
        Action::Wait(wait) => wait,
        Action::Fail(Failure::Exhausted, _) if !rules.has_key(request) && entry.doubt_since.is_some() => {
            return Some(entry.stop(LastResult::Verdict(Verdict::Stop(Failure::Unrepeatable))));
        }
        Action::Fail(Failure::Exhausted, _) => backoff,
        Action::Fail(_, Advice { effect, .. }) => {
            let not_applied = effect == Effect::NotApplied;
            if not_applied {
                (entry.doubt_since, entry.unanswered_at) = (None, None);
            }
            let may_arrive_for =
                entry.unanswered_at.map_or(Duration::ZERO, |at| duration(at + millis(LATE_ARRIVAL) - now));
            if is_waited_out {
                backoff
            } else if result.evidence == Evidence::KeyIsFree && !may_arrive_for.is_zero() {
                // The same refusal will then show that it did not run, which spares a person the review.
                may_arrive_for
            } else {
                return Some(if not_applied { State::Rejected } else { State::Review });
            }
        }
        Action::Send | Action::RefreshSecret => backoff,
    };

    entry.strikes = entry.strikes.saturating_add(struck.into());
    let stuck_wait = entry
        .strikes
        .checked_sub(STUCK)
        .map(|beyond| backoff.saturating_mul(2 << beyond.min(24)).min(STUCK_WAIT));
    entry.lane = if entry.urgent && entry.strikes < STUCK { Lane::Urgent } else { Lane::Retry };
    entry.wait_until(now + millis(wait.max(stuck_wait.unwrap_or_default()).min(LONGEST_WAIT)));
    None
}

/// What an entry's attempt says against its queue as a whole, if anything.
pub(in crate::outbox) fn trouble_in(
    entry: &Record,
    rules: &Rules<'_>,
    result: &AttemptResult,
    traffic: &Traffic,
) -> Option<Symptom> {
    let status = result.status().map(u16::from);
    let (reason, blame) = match (result.cause(), status) {
        (Some(Cause::Throttled), _) => (PauseReason::Throttled, Blame::Likely),
        (Some(Cause::InProgress | Cause::NotSent), _) | (Some(_), Some(..=501)) => {
            (PauseReason::Outage, Blame::Unclear)
        }
        (Some(_), _) => (PauseReason::Outage, Blame::Likely),
        (None, _) if !says_nothing_of_entry(rules, result) => return None,
        (None, Some(401)) => (PauseReason::SecretRefused, Blame::Certain),
        // A 403 may be about the secret or about one write. A second try tells, by how other entries have fared.
        (None, Some(403)) if !entry.ended_so_before(result) => (PauseReason::SecretRefused, Blame::Unclear),
        (None, Some(403)) if traffic.clears_secret(entry) && !is_gateways(rules, result) => return None,
        (None, Some(403)) if traffic.clears_secret(entry) => (PauseReason::Gateway, Blame::Unclear),
        (None, Some(403)) => (PauseReason::SecretRefused, Blame::Certain),
        (None, Some(402)) => (PauseReason::NoFunds, Blame::Likely),
        (None, _) => (PauseReason::Gateway, Blame::Likely),
    };
    Some(Symptom { reason, blame })
}

fn is_gateways(rules: &Rules<'_>, result: &AttemptResult) -> bool {
    result
        .answer
        .as_ref()
        .is_some_and(|answer| answer.status.is_client_error() && !rules.dialect.is_providers(answer))
}

/// Whether a refusal may be about the account or the way to the provider.
fn says_nothing_of_entry(rules: &Rules<'_>, result: &AttemptResult) -> bool {
    let Some(answer) = result.answer.as_ref().filter(|_| result.verdict == Verdict::Stop(Failure::Rejected))
    else {
        return false;
    };
    let passing =
        answer.denies_access() || answer.status == StatusCode::PAYMENT_REQUIRED || result.may_pass();
    // A refusal that is stored under the key would only be replayed.
    (is_gateways(rules, result) || passing) && result.evidence != Evidence::KeyHoldsRefusal
}

impl Record {
    fn ended_so_before(&self, result: &AttemptResult) -> bool {
        self.verdict() == Some(result.verdict) && self.answer.status == result.status().map(u16::from)
    }

    /// The row is the write's whole history.
    pub(in crate::outbox) fn history(&self) -> History {
        let mut history =
            self.doubt_since.map(to_time).into_iter().fold(History::default(), History::doubted_since);
        (history.origin, history.attempts) = (KeyOrigin::Dated, self.attempts);
        history.unanswered_at = self.unanswered_at.map(to_time);
        history
    }
}

fn stored(result: &AttemptResult) -> StoredAnswer {
    /// These are about the connection or a browser, and not about the write.
    const PASSING: [&str; 6] =
        ["connection", "content-length", "date", "keep-alive", "set-cookie", "transfer-encoding"];

    let Some(answer) = &result.answer else {
        return StoredAnswer { message: result.source.as_ref().map(root_cause), ..StoredAnswer::default() };
    };
    let mut headers = Vec::with_capacity(128);
    for (name, value) in answer.headers.iter().filter(|(name, _)| !PASSING.contains(&name.as_str())) {
        [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\n"]
            .iter()
            .for_each(|part| headers.extend_from_slice(part));
    }
    StoredAnswer {
        status: Some(answer.status.into()),
        code: answer.code().map(str::to_owned),
        message: answer
            .message()
            .map(crate::text::excerpt)
            .or_else(|| result.source.as_ref().map(root_cause)),
        request_id: answer.request_id.as_deref().map(crate::text::excerpt),
        headers: Some(headers.into()),
        body: Some(answer.body.clone()),
    }
}

impl StoredAnswer {
    /// Its status, code, message and request id, for a line of history.
    fn summary(&self) -> Option<String> {
        let request = self.request_id.as_ref().map(|id| format!("(request {id})"));
        let parts =
            [self.status.map(|status| status.to_string()), self.code.clone(), self.message.clone(), request];
        parts.into_iter().flatten().reduce(|line, part| line + " " + &part)
    }
}
