//! Tells a refused secret, which pauses the queue, from a refused write.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::flight::{Access, Landing, refused};
use crate::client::Secret;

const FIRST_PROBE: Duration = Duration::from_secs(1);
const SLOWEST_PROBE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Pause {
    probe: Option<Probe>,
    /// How many entries got their first 403 since the secret last worked. `None` until it has worked.
    forbidden: Option<u32>,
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
        match landing.access {
            Access::Untested => {}
            Access::Granted => {
                if self.probe.take().is_some() {
                    tracing::info!(target: "onceward", "the secret is accepted, and delivery goes on");
                }
                (self.forbidden, self.news) = (Some(0), Some(false));
            }
            Access::Forbidden { again: false } => self.forbidden = self.forbidden.map(|count| count + 1),
            Access::Forbidden { again: true } if self.forbidden.is_some_and(|count| count <= 1) => {
                (landing.entry.state, landing.wait) = (refused(&landing.entry), Duration::ZERO);
            }
            Access::Forbidden { again: true } | Access::Refused => {
                self.news = Some(true);
                self.probe.get_or_insert_with(|| {
                    let provider = landing.entry.operation.provider();
                    tracing::error!(target: "onceward", provider, "the secret is refused, so delivery is paused");
                    Probe { last: Instant::now(), gap: FIRST_PROBE, secret: secret() }
                });
            }
        }
    }

    /// When one entry may next be tried, if delivery is paused. A new secret is tried soon.
    pub fn next_probe(&self, secret: &Arc<Secret>) -> Option<Instant> {
        let probe = self.probe.as_ref()?;
        Some(probe.last + if Arc::ptr_eq(secret, &probe.secret) { probe.gap } else { FIRST_PROBE })
    }

    /// Notes that entries were claimed to be sent with this secret.
    pub fn tried(&mut self, secret: Arc<Secret>) {
        if let Some(probe) = &mut self.probe {
            *probe = Probe { last: Instant::now(), gap: SLOWEST_PROBE.min(probe.gap * 2), secret };
        }
    }
}
