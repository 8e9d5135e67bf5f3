//! Shares a worker's slots among its claims, so that no queue, and no kind of entry, can take them all.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::claim::{Claim, LONGEST_WAIT, Report};
use crate::outbox::flow::PauseReason;
use crate::outbox::flow::breaker::PAUSE_AT;

/// A worker claims as many entries ahead of its slots as it has delivered in this long.
const AHEAD: Duration = Duration::from_millis(100);
/// The bodies that a worker holds come to no more than this, or are one body.
const MOST_BYTES: usize = 64 << 20;
/// The least that a queue may claim in its turn.
pub(super) const LEAST_TURN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Urgent,
    Usual,
    /// Likely to fail, and perhaps slowly.
    Suspect,
}

/// A queue's id, and a kind of its entries.
pub(super) type LineName = (i64, Kind);

#[derive(Default)]
struct Line {
    waiting: VecDeque<Box<Claim>>,
    sending: usize,
    delivered: Recent,
    /// The weight of its failures in a row.
    trouble: u32,
}

/// A count over this span of time and the last.
#[derive(Clone, Copy, Default)]
struct Recent([usize; 2]);

impl Recent {
    fn count(self) -> usize {
        self.0[0].max(self.0[1])
    }
}

/// The claims that a worker is sending or has yet to send.
pub(super) struct Lines {
    slots: usize,
    /// They serve more than one queue.
    is_shared: bool,
    lines: HashMap<LineName, Line>,
    /// The lines that have waiting claims, in the order of their turns.
    turns: VecDeque<LineName>,
    sending: usize,
    waiting: usize,
    bytes: usize,
    delivered: Recent,
    counted_since: Instant,
    pub is_closed: bool,
    pub reports: Vec<Report>,
}

/// How many more entries a worker can use.
#[derive(Default)]
pub(super) struct Room {
    pub total: usize,
    pub bytes: usize,
    pub holds_none: bool,
    lines: HashMap<LineName, usize>,
    /// For a line that is not in use: one of suspects, and any other.
    unused: (usize, usize),
}

impl Room {
    pub fn in_line(&self, name: LineName) -> usize {
        let unused = if name.1 == Kind::Suspect { self.unused.0 } else { self.unused.1 };
        self.lines.get(&name).copied().unwrap_or(unused).min(self.total)
    }
}

impl Lines {
    pub fn new(slots: usize, is_shared: bool) -> Self {
        let (lines, turns, delivered, reports) = Default::default();
        let counted_since = Instant::now();
        Self {
            slots,
            is_shared,
            lines,
            turns,
            sending: 0,
            waiting: 0,
            bytes: 0,
            delivered,
            counted_since,
            is_closed: false,
            reports,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.sending + self.waiting == 0
    }

    /// How many more slots a line may take now. Unless it is trusted, it leaves as many free as it has.
    fn slots_for(&self, kind: Kind, sending: usize) -> usize {
        let free = self.slots - self.sending;
        if self.is_shared || kind == Kind::Suspect { free.saturating_sub(sending).div_ceil(2) } else { free }
    }

    pub fn total_room(&self) -> usize {
        let is_full = self.is_closed || self.bytes >= MOST_BYTES;
        if is_full {
            0
        } else {
            (self.slots - self.sending + self.delivered.count()).saturating_sub(self.waiting)
        }
    }

    pub fn room(&mut self) -> Room {
        let age = self.counted_since.elapsed();
        if age > LONGEST_WAIT {
            self.age_counts(true);
        }
        let in_line = |kind, line: &Line| {
            let least = if kind != Kind::Suspect && line.sending == 0 { LEAST_TURN } else { 0 };
            let ahead = if kind == Kind::Urgent { self.delivered } else { line.delivered };
            (self.slots_for(kind, line.sending) + ahead.count()).max(least).saturating_sub(line.waiting.len())
        };
        let room = Room {
            total: self.total_room(),
            bytes: MOST_BYTES.saturating_sub(self.bytes),
            holds_none: self.is_idle(),
            lines: self.lines.iter().map(|(name, line)| (*name, in_line(name.1, line))).collect(),
            unused: (in_line(Kind::Suspect, &Line::default()), in_line(Kind::Usual, &Line::default())),
        };
        if age >= AHEAD {
            self.age_counts(false);
        }
        room
    }

    fn age_counts(&mut self, forget: bool) {
        let age = |Recent([latest, _]): Recent| Recent([0, if forget { 0 } else { latest }]);
        self.lines.retain(|_, line| {
            line.delivered = age(line.delivered);
            line.sending + line.waiting.len() + line.delivered.count() > 0
        });
        (self.delivered, self.counted_since) = (age(self.delivered), Instant::now());
    }

    pub fn add(&mut self, kind: Kind, claim: Box<Claim>) {
        if self.is_closed {
            return self.reports.push(claim.hand_back());
        }
        let name = (claim.entry.record.queue, kind);
        let line = self.lines.entry(name).or_default();
        if line.waiting.is_empty() {
            if kind == Kind::Urgent { self.turns.push_front(name) } else { self.turns.push_back(name) }
        }
        (self.waiting, self.bytes) = (self.waiting + 1, self.bytes + claim.size());
        line.waiting.push_back(claim);
    }

    /// Gives a slot to the next claim that may have one.
    pub fn start(&mut self) -> Option<(LineName, Box<Claim>)> {
        if self.sending == self.slots {
            return None;
        }
        let turn = self.turns.iter().position(|name| self.slots_for(name.1, self.lines[name].sending) > 0)?;
        let name = self.turns.remove(turn)?;
        let line = self.lines.get_mut(&name)?;
        let claim = line.waiting.pop_front()?;
        if !line.waiting.is_empty() {
            self.turns.push_back(name);
        }
        (line.sending, self.sending, self.waiting) = (line.sending + 1, self.sending + 1, self.waiting - 1);
        Some((name, claim))
    }

    /// Frees a slot. A line that has run into trouble hands back the rest, for its queue's flow to judge.
    pub fn finish(&mut self, name: LineName, report: Report) {
        let line = self.lines.entry(name).or_default();
        (line.sending, self.sending, self.bytes) =
            (line.sending - 1, self.sending - 1, self.bytes - report.claim.size());
        match report.signal.map(|signal| signal.trouble) {
            Some(None) => {
                line.trouble = 0;
                line.delivered.0[0] += 1;
                self.delivered.0[0] += 1;
            }
            Some(Some(trouble)) => {
                line.trouble += trouble.blame.weight();
                if line.trouble >= PAUSE_AT || trouble.reason == PauseReason::Throttled {
                    (line.trouble, line.delivered) = Default::default();
                    self.hand_back(|line, _| line == name);
                }
            }
            None => {}
        }
        self.reports.push(report);
    }

    pub fn hand_back_stale(&mut self) {
        self.hand_back(|_, first| first.terms.age() > LONGEST_WAIT);
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        self.hand_back(|_, _| true);
    }

    /// Hands back all the waiting claims of each line that is `chosen`, by its name and its first claim.
    fn hand_back(&mut self, chosen: impl Fn(LineName, &Claim) -> bool) {
        self.turns.retain(|name| {
            let Some(line) = self.lines.get_mut(name).filter(|line| chosen(*name, &line.waiting[0])) else {
                return true;
            };
            for claim in line.waiting.drain(..) {
                (self.waiting, self.bytes) = (self.waiting - 1, self.bytes - claim.size());
                self.reports.push(claim.hand_back());
            }
            false
        });
    }
}
