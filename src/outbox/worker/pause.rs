//! Tells a refused secret, which pauses the queue, from a refused write.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::flight::{Access, Landing, refused};
use crate::client::credential::Secret;
use crate::outbox::EntryId;

const FIRST_PROBE: Duration = Duration::from_secs(1);
const SLOWEST_PROBE: Duration = Duration::from_secs(30);

/// So many entries with a 403, and no success since, pause the queue without waiting for their second.
const TOO_MANY_FORBIDDEN: usize = 8;
/// How long a 403 is remembered once the secret works.
const MEMORY: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Pause {
    probe: Option<Probe>,
    /// When the latest attempt that the secret was good for began.
    granted: Option<Instant>,
    /// When each entry that has had a 403 got its first.
    forbidden: HashMap<EntryId, Instant>,
    /// Whether the queue is paused, if the database has yet to be told.
    pub news: Option<bool>,
}

struct Probe {
    last: Instant,
    gap: Duration,
    secret: Arc<Secret>,
}

impl Pause {
    pub fn is_on(&self) -> bool {
        self.probe.is_some()
    }

    /// Takes in what an attempt showed, and settles a 403 that is about its write alone.
    pub fn learn(&mut self, landing: &mut Landing, secret: impl FnOnce() -> Arc<Secret>) {
        let secret_is_refused = match landing.access {
            Access::Untested => false,
            Access::NotNeeded => {
                // It was no probe, so the next entry may be one at once.
                self.probe.iter_mut().for_each(|probe| probe.gap = Duration::ZERO);
                false
            }
            Access::Granted(began) => {
                self.grant(began);
                false
            }
            Access::Refused { .. } => true,
            Access::Forbidden { again } => self.forbid(landing, again),
        };
        if secret_is_refused {
            self.news = Some(true);
            self.probe.get_or_insert_with(|| {
                let provider = landing.entry.operation.provider();
                tracing::error!(target: "onceward", provider, "the secret is refused, so delivery is paused");
                Probe { last: Instant::now(), gap: FIRST_PROBE, secret: secret() }
            });
        }
    }

    fn grant(&mut self, began: Instant) {
        self.granted = self.granted.max(Some(began));
        self.forbidden.retain(|_, at| at.elapsed() < MEMORY);
        // A slow answer from before the pause does not show that it is over.
        if self.probe.take_if(|probe| began >= probe.last).is_some() {
            tracing::info!(target: "onceward", "the secret is accepted, and delivery goes on");
        }
        self.news = Some(self.is_on());
    }

    /// Rejects the entry if the 403 is about it alone. Returns whether it seems to be about the secret.
    fn forbid(&mut self, landing: &mut Landing, again: bool) -> bool {
        let first = *self.forbidden.entry(landing.entry.id).or_insert_with(Instant::now);
        let unexplained = self.forbidden.values().filter(|&&at| Some(at) > self.granted).count();
        let alone = again && (self.granted > Some(first) || (self.granted.is_some() && unexplained == 1));
        if alone {
            (landing.entry.state, landing.wait) = (refused(&landing.entry), Duration::ZERO);
        }
        !alone && (again || unexplained >= TOO_MANY_FORBIDDEN)
    }

    /// When one entry may next be tried, if delivery is paused. A new secret is tried soon.
    pub fn next_probe(&self, secret: &Arc<Secret>) -> Option<Instant> {
        let probe = self.probe.as_ref()?;
        Some(probe.last + if Arc::ptr_eq(secret, &probe.secret) { probe.gap } else { FIRST_PROBE })
    }

    /// Notes that entries were claimed to be sent with this secret.
    pub fn tried(&mut self, secret: Arc<Secret>) {
        if let Some(probe) = &mut self.probe {
            *probe = Probe {
                last: Instant::now(),
                gap: (probe.gap * 2).clamp(FIRST_PROBE, SLOWEST_PROBE),
                secret,
            };
        }
    }
}
