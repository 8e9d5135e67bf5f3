//! The manual's table of advice, worked out from what a caller could see and from nothing inside the crate.

use std::time::Duration;

use tokio::time::Instant;

use super::DAY;
use super::api::{Api, Protection};
use super::provider::{Attempt, LATE_ARRIVAL, Seen};

/// No attempt starts once a key that expires is this old.
const KEY_LIFE: Duration = Duration::from_hours(23);

/// How a program gets its key each time that it runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    /// The client generates one, if the endpoint takes any.
    None,
    New,
    Derived,
    FirstUse,
    Stored,
    /// Stored, from `Client::generate_key`.
    Marked,
    /// Stored, and the credential says since when it has been in use.
    StoredWithDatedSecret,
}

impl Key {
    pub const ALL: [Self; 7] = [
        Self::None,
        Self::New,
        Self::Derived,
        Self::FirstUse,
        Self::Stored,
        Self::Marked,
        Self::StoredWithDatedSecret,
    ];

    pub fn is_stored(self) -> bool {
        matches!(self, Self::Stored | Self::Marked | Self::StoredWithDatedSecret)
    }

    fn has_unknown_history(self) -> bool {
        matches!(self, Self::New | Self::Derived)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    RetryLater,
    ResumeLater,
    FixRequest,
    Reconcile,
}

/// What is known when a call has failed.
#[derive(Debug)]
pub struct Facts<'a> {
    pub api: Api,
    pub protection: Protection,
    pub key: Key,
    /// When the row with a stored key was made, or else when the code last ran.
    pub key_made: Instant,
    pub secret_changed: Option<Instant>,
    /// The operation's, since the code last ran.
    pub attempts: &'a [Attempt],
    /// The one that ended the call, if the call made any.
    pub last: Option<&'a Attempt>,
}

impl Facts<'_> {
    /// Since when the write may have run.
    fn doubt(&self) -> Option<Instant> {
        let left_doubt =
            |attempt: &&Attempt| matches!(attempt.seen, Seen::Failed | Seen::Unclear | Seen::DeadEnd);
        let stated = self.key.is_stored().then_some(self.key_made);
        stated.or(self.attempts.iter().find(left_doubt).map(|attempt| attempt.sent))
    }

    fn in_use_since(&self) -> Option<Instant> {
        self.key.has_unknown_history().then_some(self.key_made).or(self.doubt())
    }

    /// Whether the write may have run, and a repeat after this wait would find no key to stop it.
    pub fn is_unprotected_after(&self, wait: Duration) -> bool {
        let expired = |since: Instant| self.api.keys_expire() && since.elapsed() + wait >= KEY_LIFE;
        !self.protection.is_harmless_to_repeat()
            && self.in_use_since().is_some_and(|since| !self.protection.takes_key() || expired(since))
    }

    /// Whether the write may have run under a secret whose keys the present one cannot see.
    pub fn is_out_of_scope(&self) -> bool {
        let predates = |changed: Instant| {
            self.doubt().is_some_and(|since| since <= changed)
                || (self.key.has_unknown_history() && changed.elapsed() < DAY)
        };
        self.api.keys_are_per_secret() && self.secret_changed.is_some_and(predates)
    }

    /// Whether the provider has just shown that no write stands under the key, and none can still arrive.
    fn key_is_free(&self) -> bool {
        let may_arrive = |attempt: &Attempt| attempt.unanswered && attempt.ended.elapsed() < LATE_ARRIVAL;
        let none_may_arrive = !self.attempts.iter().any(may_arrive);
        // A stored refusal bars a late request, unless it is about to expire. Only the key's age can tell.
        let is_young = (self.key == Key::None || self.key.is_stored()) && self.key_made.elapsed() < KEY_LIFE;
        self.protection.takes_key()
            && match self.last.map(|last| last.seen) {
                Some(Seen::RefusalReplayed) => none_may_arrive || is_young,
                Some(Seen::Refused) => none_may_arrive && self.api.looks_up_keys_first(),
                _ => false,
            }
    }

    /// Whether the provider itself refused the write, after it had looked at the key.
    pub fn was_refused(&self) -> bool {
        self.last.is_some_and(|last| matches!(last.seen, Seen::Refused | Seen::RefusalReplayed))
    }

    /// Whether anyone could tell that the write has not run.
    pub fn is_known_not_applied(&self) -> bool {
        let remembered = !(self.key.has_unknown_history() && self.api.keys_expire())
            && !self.protection.is_harmless_to_repeat()
            && !self.is_unprotected_after(Duration::ZERO);
        self.in_use_since().is_none() || (self.key_is_free() && remembered)
    }

    /// The step for a call that was free to send, and after which the caller would `wait` so long.
    pub fn step(&self, wait: Duration) -> Step {
        let harmless = self.protection.is_harmless_to_repeat();
        let settled = self.doubt().is_none() || self.key_is_free();
        let permanent = self.key != Key::None && !self.api.keys_expire();
        let rerun_is_safe = settled || harmless || permanent || self.key.is_stored();
        let may_pass =
            |last: &Attempt| matches!(last.seen, Seen::NotRun | Seen::Failed) || last.retry_after.is_some();

        if self.last.is_none_or(may_pass) {
            return match (!settled && self.is_unprotected_after(wait), rerun_is_safe) {
                (true, _) => Step::Reconcile,
                (false, true) => Step::RetryLater,
                (false, false) => Step::ResumeLater,
            };
        }
        // A refused secret is fixed with another, and only a mark keeps a key from being sent under that.
        let loses_key = self.api.keys_are_per_secret() && !harmless && self.key != Key::Marked;
        match self.last.map(|last| last.seen) {
            _ if self.in_use_since().is_none() => Step::FixRequest,
            Some(Seen::DeadEnd) => Step::Reconcile,
            Some(Seen::Denied) if loses_key => Step::Reconcile,
            _ if rerun_is_safe => Step::FixRequest,
            _ => Step::Reconcile,
        }
    }
}
