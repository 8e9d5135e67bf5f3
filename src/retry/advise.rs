//! What to tell the caller of a write that failed.
//!
//! Callers follow advice by running their own code again, perhaps days later and in another process. So each
//! step is judged by the key that such a run would send, and not by what this process knows.

use std::time::{Duration, SystemTime};

use super::classify::AttemptResult;
use super::rules::Rules;
use crate::advice::{Advice, Effect, NextStep};
use crate::answer::Answer;
use crate::error::Failure;
use crate::fingerprint::Scope;
use crate::history::{Evidence, History, KeyOrigin};
use crate::operation::Request;

/// For this long after it was given up, an unanswered attempt may still reach the provider. Gateways
/// commonly hold a request for a minute.
pub(crate) const LATE_ARRIVAL: Duration = Duration::from_mins(2);

/// A wait too long to add to the clock outlasts any key that expires at all.
const CENTURY: Duration = Duration::from_hours(24 * 365 * 100);

/// `last` is the result of the last attempt, if that is why the write failed.
pub(super) fn advise(
    rules: &Rules<'_>,
    request: &Request,
    history: &History,
    failure: Failure,
    last: Option<&AttemptResult>,
    attempts: u32,
    now: SystemTime,
) -> Advice {
    let in_transit = time_in_transit(history, now);
    // Whether a refusal shows that no write stands under the key, and that none can still arrive.
    let key_is_free = last.is_some_and(|last| match last.evidence {
        Evidence::KeyIsFree => in_transit.is_zero(),
        Evidence::KeyHoldsRefusal => in_transit.is_zero() || refusal_lasts(rules, request, history, now),
        _ => false,
    });
    let not_applied = history.never_ran() || (key_is_free && remembers_key(rules, request, history, now));
    let harmless = rules.is_harmless_to_repeat(request);
    // Whether the same code would send a key that covers all that this call has done.
    let rerun_is_safe =
        key_is_free || !history.is_in_doubt() || harmless || key_outlasts_run(rules, request, history);

    let next_step = match (failure, last) {
        (_, Some(last)) if last.may_pass() => {
            let asked = rules.least_wait(last.cause(), last.retry_after);
            let after = if asked.is_zero() { rules.wait(attempts, last.cause(), None, 0.5) } else { asked };
            // A rebuilt key knows of no attempt in transit, so its refusal would pass for proof that none ran.
            let rebuilds_key = rerun_is_safe && rules.has_key(request) && history.origin != KeyOrigin::Random;
            let after = if rebuilds_key { after.max(in_transit) } else { after };
            let in_time = rules.check_repeat(request, history, false, now + after.min(CENTURY)).is_ok();
            match (rerun_is_safe, in_time || key_is_free || !history.is_in_doubt()) {
                (true, true) => NextStep::RetryLater { after },
                (false, true) => NextStep::ResumeLater { after },
                (_, false) => NextStep::Reconcile,
            }
        }
        _ if not_applied || request.method.is_safe() => NextStep::FixRequest,
        // There is nothing to fix about a server's error that is final.
        (
            Failure::Rejected | Failure::ConfirmationRequired,
            Some(AttemptResult { answer: Some(answer), .. }),
        ) if !answer.status.is_server_error() => {
            // The fix for a refused secret is another, and only a mark keeps the key from going out under it.
            let loses_key =
                answer.denies_access() && rules.key_dies_with_secret(request) && !request.marked && !harmless;
            if rerun_is_safe && !loses_key { NextStep::FixRequest } else { NextStep::Reconcile }
        }
        _ => NextStep::Reconcile,
    };

    let key_is_spent = match failure {
        Failure::Rejected => last.is_some_and(|last| may_be_stored(rules, request, last)),
        Failure::WrongScope => request.marked,
        _ => false,
    };
    let since = history.in_use_since(request.frozen_at).filter(|_| !harmless);
    Advice {
        effect: if not_applied { Effect::NotApplied } else { Effect::Unknown },
        next_step,
        needs_new_key: key_is_spent
            && next_step == NextStep::FixRequest
            && (not_applied || key_is_free || harmless),
        retry_until: since
            .and_then(|since| if rules.has_key(request) { rules.key_expiry(since) } else { Some(since) }),
    }
}

/// For how much longer an unanswered attempt may still reach the provider.
fn time_in_transit(history: &History, now: SystemTime) -> Duration {
    let given_up = history.has_open_attempts().then_some(now).or(history.unanswered_at);
    given_up.map_or_default(|at| LATE_ARRIVAL.saturating_sub(now.duration_since(at).unwrap_or_default()))
}

/// Whether a refusal that the provider holds under the key will still be there when a late attempt arrives.
fn refusal_lasts(rules: &Rules<'_>, request: &Request, history: &History, now: SystemTime) -> bool {
    // An earlier run may have drawn the refusal at any time, if the code rebuilds its key without an age.
    let dated = history.origin != KeyOrigin::Undated && !history.unknown;
    rules.key_expiry(history.earliest_use(request.frozen_at)).is_none_or(|expiry| dated && now < expiry)
}

/// Whether the provider would still know the key, had any earlier attempt run.
fn remembers_key(rules: &Rules<'_>, request: &Request, history: &History, now: SystemTime) -> bool {
    let in_time = |since| rules.key_expiry(since).is_none_or(|expiry| now < expiry);
    let same_scope = !rules.dialect.keys_per_secret || request.scope_in(history) != Scope::OTHER;
    same_scope
        && history.in_use_since(request.frozen_at).is_none_or(in_time)
        && (!history.unknown || key_is_permanent(rules, request))
}

/// Whether a later run of the same code sends this key only while the provider knows it.
fn key_outlasts_run(rules: &Rules<'_>, request: &Request, history: &History) -> bool {
    rules.has_key(request)
        && match history.origin {
            KeyOrigin::Random => false,
            KeyOrigin::Undated => key_is_permanent(rules, request),
            KeyOrigin::Dated => true,
        }
}

fn key_is_permanent(rules: &Rules<'_>, request: &Request) -> bool {
    rules.key_expiry(request.frozen_at).is_none() && !rules.key_dies_with_secret(request)
}

/// Whether the provider may keep this refusal under the key, and give it again whatever has been fixed.
fn may_be_stored(rules: &Rules<'_>, request: &Request, refusal: &AttemptResult) -> bool {
    let reached_key = |answer: &Answer| {
        answer.status.is_client_error() && !answer.denies_access() && rules.dialect.is_providers(answer)
    };
    refusal.evidence == Evidence::KeyHoldsRefusal
        || (rules.has_key(request)
            && !rules.dialect.refusals_free_keys
            && refusal.answer.as_ref().is_some_and(reached_key))
}
