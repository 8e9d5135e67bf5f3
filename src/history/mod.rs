//! What is known about earlier attempts at a write.

pub(crate) mod shared;

use std::time::SystemTime;

use crate::fingerprint::Scope;

/// What the caller's code would do for a key if it ran again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum KeyOrigin {
    /// It would generate another.
    #[default]
    Random,
    /// It would rebuild this one, without its age.
    Undated,
    /// It would rebuild this one, and state its age.
    Dated,
}

/// What one attempt showed about the write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Evidence {
    /// This attempt ran nothing. It says nothing of earlier ones.
    NotRun,
    /// The provider looked the key up, found no write under it, and refused this one.
    KeyIsFree,
    /// The provider holds a refusal under the key, so no attempt can run.
    KeyHoldsRefusal,
    /// The write ran, or may have.
    MayHaveRun,
    /// No answer came from the provider, so the write may have run, and may yet.
    Unanswered,
}

/// What is known about earlier attempts at a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct History {
    pub origin: KeyOrigin,
    /// Another process may have used the key, and nobody said when.
    pub unknown: bool,
    /// Nothing shows that the key was used, but if it was, then no earlier than this.
    pub presumed_since: Option<SystemTime>,
    pub attempts: u32,
    /// When the last attempt that the provider did not answer was given up.
    pub unanswered_at: Option<SystemTime>,
    /// When the first attempt began, whatever became of it.
    first_sent_at: Option<SystemTime>,
    /// Attempts that are under way, or were cancelled.
    open: u32,
    /// Whether an attempt that is over, or one that the caller told of, may have run.
    doubted: bool,
    /// When the first that may have run began, which is when the provider's clock for the key started.
    since: Option<SystemTime>,
    /// The provider and scope that those attempts went to, where keys are kept per secret.
    scope: Option<(&'static str, Scope)>,
}

impl History {
    /// A key that the caller chose, and says nothing more about.
    pub fn unknown() -> Self {
        Self { origin: KeyOrigin::Undated, unknown: true, ..Self::default() }
    }

    /// Adds that the write may have run at any time from `since` on.
    pub fn doubted_since(self, since: SystemTime) -> Self {
        Self { doubted: true, since: earliest(self.since, Some(since)), ..self }
    }

    /// Since when the write may have run, if an attempt left doubt or the caller said so.
    pub fn doubt_since(&self) -> Option<SystemTime> {
        self.since
    }

    /// The time from which the key's age counts, for an operation that was `frozen_at` some time.
    pub fn in_use_since(&self, frozen_at: SystemTime) -> Option<SystemTime> {
        // A key with an unknown history may have been sent by the time we were given it.
        earliest(earliest(self.since, self.presumed_since), self.unknown.then_some(frozen_at))
    }

    /// The earliest time at which the provider is known to have had a chance to store anything under the key.
    pub fn earliest_use(&self, frozen_at: SystemTime) -> SystemTime {
        earliest(self.first_sent_at, self.in_use_since(frozen_at)).map_or(frozen_at, |at| at.min(frozen_at))
    }

    pub fn is_in_doubt(&self) -> bool {
        self.since.is_some() || self.presumed_since.is_some()
    }

    pub fn never_ran(&self) -> bool {
        !self.unknown && !self.is_in_doubt()
    }

    pub fn has_open_attempts(&self) -> bool {
        self.open > 0
    }

    /// Whether the attempt under way is the first use that anyone can have made of the key.
    pub fn is_first_use(&self) -> bool {
        self.origin == KeyOrigin::Random && !self.doubted && self.presumed_since.is_none() && self.open <= 1
    }

    /// The scope of this provider in which attempts may have run, if any were seen to go there.
    pub fn scope_at(&self, provider: &str) -> Option<Scope> {
        self.scope.filter(|(sent_to, _)| *sent_to == provider).map(|(_, scope)| scope)
    }

    /// Doubt is recorded before sending, so that a cancelled attempt leaves it behind.
    pub fn open_attempt(self, now: SystemTime, scope: Option<(&'static str, Scope)>) -> Self {
        Self {
            attempts: self.attempts.saturating_add(1),
            open: self.open.saturating_add(1),
            first_sent_at: self.first_sent_at.or(Some(now)),
            since: earliest(self.since, Some(now)),
            scope: scope.or(self.scope),
            ..self
        }
    }

    /// Takes back the doubt of an attempt that provably did nothing, and keeps that of any other.
    pub fn close_attempt(self, evidence: Evidence, now: SystemTime) -> Self {
        let open = self.open.saturating_sub(1);
        match evidence {
            Evidence::Unanswered => Self { open, doubted: true, unanswered_at: Some(now), ..self },
            Evidence::MayHaveRun => Self { open, doubted: true, ..self },
            _ if open > 0 || self.doubted => Self { open, ..self },
            _ => Self { open, since: None, scope: None, ..self },
        }
    }
}

pub(crate) fn earliest(a: Option<SystemTime>, b: Option<SystemTime>) -> Option<SystemTime> {
    a.min(b).or(a).or(b)
}
