//! The key store, and the clock on which its keys expire.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::Value;

use super::answer::{Answer, ApiError};
use super::api::invalid;
use super::{Provider, Request};

pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub(super) const FOR_EVER: Duration = Duration::MAX;

/// What must be equal for two requests to count as the same.
#[derive(Clone, PartialEq)]
pub(super) enum Fingerprint {
    Body(Bytes),
    PathAndBody(String, Bytes),
    Fields(Value),
}

/// A key within the part of a provider where it is unique.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Slot {
    provider: Provider,
    scope: Vec<String>,
    key: String,
}

impl Slot {
    pub fn new(request: &Request, scope: &[&str], key: &str) -> Result<Self, ApiError> {
        if !(1..=255).contains(&key.chars().count()) {
            return Err(invalid("An idempotency key has 1 to 255 characters."));
        }
        let scope = scope.iter().map(ToString::to_string).collect();
        Ok(Self { provider: request.provider, scope, key: key.to_owned() })
    }
}

/// A request's bid for a key.
pub(super) struct Claim {
    pub slot: Slot,
    pub fingerprint: Fingerprint,
    pub lifetime: Duration,
}

/// The request that holds a key, as a later one finds it.
pub(super) struct Earlier<'a> {
    pub same: bool,
    /// `None` while it runs.
    pub answer: Option<&'a Answer>,
}

struct Entry {
    fingerprint: Fingerprint,
    answer: Option<Answer>,
    /// `None` if it never expires, or has not finished.
    expires: Option<Duration>,
}

pub(super) struct Keys {
    entries: HashMap<Slot, Entry>,
    started: Instant,
    skipped: Duration,
}

impl Default for Keys {
    fn default() -> Self {
        Self { entries: HashMap::new(), started: Instant::now(), skipped: Duration::ZERO }
    }
}

impl Keys {
    pub fn advance(&mut self, by: Duration) {
        self.skipped = self.skipped.saturating_add(by);
    }

    pub fn find(&self, claim: &Claim) -> Option<Earlier<'_>> {
        let entry = self.entries.get(&claim.slot)?;
        let alive = entry.expires.is_none_or(|expires| self.now() < expires);
        alive.then(|| Earlier { same: entry.fingerprint == claim.fingerprint, answer: entry.answer.as_ref() })
    }

    /// Marks the key as in progress.
    pub fn hold(&mut self, claim: &Claim) {
        let entry = Entry { fingerprint: claim.fingerprint.clone(), answer: None, expires: None };
        self.entries.insert(claim.slot.clone(), entry);
    }

    pub fn store(&mut self, claim: Claim, answer: Answer) {
        let expires = self.now().checked_add(claim.lifetime);
        self.entries
            .insert(claim.slot, Entry { fingerprint: claim.fingerprint, answer: Some(answer), expires });
    }

    pub fn release(&mut self, claim: &Claim) {
        self.entries.remove(&claim.slot);
    }

    /// A duration since the start, because an `Instant` cannot saturate.
    fn now(&self) -> Duration {
        self.started.elapsed().saturating_add(self.skipped)
    }
}
