//! Pauses a queue while nothing gets through, and probes until something does.
//!
//! A run of bad entries looks just like an outage. So probes take turns between both ends of the queue, and
//! after a pause the newest entries go first until one of the oldest has succeeded.

use serde::{Deserialize, Serialize};

use super::{Blame, PauseReason, Signal};
use crate::outbox::record::Record;
use crate::outbox::time::Millis;

/// Failures in a row pause the queue when they weigh this much: 1,024 unclear ones, or 16 likely ones.
pub(in crate::outbox) const PAUSE_AT: u32 = 1024;

impl Blame {
    pub fn weight(self) -> u32 {
        match self {
            Self::Unclear => 1,
            Self::Likely => PAUSE_AT / 16,
            Self::Certain => PAUSE_AT,
        }
    }
}

/// The gap between probes is this part of the pause so far, so recovery is noticed as much later…
const PROBE_PARTS: Millis = 16;
/// …within these bounds.
const PROBE_GAP: (Millis, Millis) = (50, 30_000);
/// A new entry, worker or secret is tried after no more than this.
const EAGER_GAP: Millis = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::outbox) struct Breaker {
    pub pause: Option<Pause>,
    pub traffic: Traffic,
    /// The weight of the failures since the last success.
    weight: u32,
    /// The oldest untried entries failed when the queue was last paused, and none has succeeded since.
    pub oldest_are_suspect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::outbox) struct Pause {
    pub reason: PauseReason,
    pub since: Millis,
    pub probes: u32,
    probed_at: Millis,
    /// Something has changed that is worth a probe soon.
    pub eager: bool,
}

/// How a queue's entries have lately fared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::outbox) struct Traffic {
    /// When the latest attempt that got through was sent. Its entry's number orders those of one millisecond.
    last_success: Option<(Millis, i64)>,
    /// The entries that have failed since: the first, and whether there are others.
    failing: Option<(i64, bool)>,
}

impl Traffic {
    pub fn observe(&mut self, signal: &Signal) {
        let entry = signal.entry.0;
        match (signal.trouble, &mut self.failing) {
            (None, _) => {
                self.last_success = self.last_success.max(Some((signal.sent_at, entry)));
                self.failing = None;
            }
            (_, Some((first, others))) => *others |= *first != entry,
            (_, none) => *none = Some((entry, false)),
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.last_success.is_some()
    }

    /// Whether an attempt that was sent after this entry's last has got through.
    pub fn succeeded_since(&self, entry: &Record) -> bool {
        entry.attempted_at.is_some_and(|at| self.last_success > Some((at, entry.id.0)))
    }

    /// Whether the secret works, as far as can be told from the entries other than this one.
    pub fn clears_secret(&self, entry: &Record) -> bool {
        let fails_alone = self.has_succeeded() && self.failing == Some((entry.id.0, false));
        self.succeeded_since(entry) || fails_alone
    }
}

impl Breaker {
    pub(super) fn observe(&mut self, signals: &[Signal], now: Millis) {
        signals.iter().for_each(|signal| self.traffic.observe(signal));
        let successes = || signals.iter().filter(|signal| signal.trouble.is_none());
        // A slow answer from before the pause does not show that it is over.
        self.pause.take_if(|pause| successes().any(|success| success.claimed_at >= pause.since));
        self.oldest_are_suspect &= self.pause.is_some() || !successes().any(|success| success.was_oldest);

        let last_success = successes().map(|success| success.sent_at).max();
        if last_success.is_some() {
            self.weight = 0;
        }
        let later = signals.iter().filter(|signal| Some(signal.sent_at) > last_success);
        for trouble in later.filter_map(|signal| signal.trouble) {
            self.weight = self.weight.saturating_add(trouble.blame.weight());
            if self.weight >= PAUSE_AT {
                let (reason, since) = (trouble.reason, now);
                self.pause
                    .get_or_insert(Pause { reason, since, probes: 0, probed_at: now, eager: false })
                    .reason = reason;
                self.oldest_are_suspect = true;
            }
        }
    }

    pub(super) fn allowance(&self, now: Millis) -> usize {
        self.pause.map_or(usize::MAX, |_| usize::from(now >= self.next_at()))
    }

    pub(super) fn claimed(&mut self, now: Millis) {
        if let Some(pause) = &mut self.pause {
            *pause = Pause { probes: pause.probes.saturating_add(1), probed_at: now, eager: false, ..*pause };
        }
    }

    pub(super) fn next_at(&self) -> Millis {
        self.pause.map_or(0, |Pause { reason, since, probed_at, eager, .. }| {
            let longest = if eager { EAGER_GAP } else { PROBE_GAP.1 };
            // A provider may lock out whoever keeps trying a wrong secret.
            let shortest = if reason == PauseReason::SecretRefused { EAGER_GAP } else { PROBE_GAP.0 };
            probed_at + ((probed_at - since) / PROBE_PARTS).clamp(shortest, longest)
        })
    }

    /// Whether it is paused, or has seen failures since the last success.
    pub(super) fn is_wary(&self) -> bool {
        self.pause.is_some() || self.weight > 0
    }

    /// Brings the next probe forward, if the queue is paused.
    pub fn hasten(&mut self) {
        self.pause.iter_mut().for_each(|pause| pause.eager = true);
    }
}
