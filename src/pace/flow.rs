//! When one route may send: at once, at the pace of its window, or only to probe.

use std::time::{Duration, Instant};

use super::evidence::{Evidence, Provider};
use super::queue::Position;
use super::window::Window;
use super::{Permit, Signal};

// Spans are in seconds.

/// Stands in for the round trip until a request has been served.
const FIRST_ROUND_TRIP: f64 = 0.05;
const SHORTEST_ROUND_TRIP: f64 = 0.001;
/// The weight of each new round trip in their average.
const SMOOTHING: f64 = 0.125;
/// What is left of the slowest round trip after each new one.
const SLOWEST_DECAY: f64 = 0.99;
/// A full window still lets a request through after this many round trips, in case the others hang.
const STALL: f64 = 2.0;
/// Timers are coarse, so a route may catch up on this long, or this share of a round trip if that is more.
const SLACK: (f64, f64) = (0.002, 0.1);
const LONGEST_GAP: f64 = 5.0;

/// A call that has made this many attempts is in danger, or is a bad one.
const MANY_ATTEMPTS: u32 = 3;
/// From then on each attempt lengthens the gap before its next by this share, so that the quota has room.
const CAUTION: f64 = 0.5;
const MOST_CAUTION: f64 = 1.5;

/// A wall turns into a hold once it has shrunk the window below this.
const COLLAPSED: f64 = 4.0;
const SHORTEST_PROBE_GAP: f64 = 0.05;
/// The gap between probes is at least this share of the hold so far. Recovery is noticed as much later.
const PROBE_SHARE: f64 = 1.0 / 16.0;
/// With few calls to take turns the share is this, divided among them, so that their attempts last.
const LONE_PROBE_SHARE: f64 = 2.0;

/// Pacing ends when the window has had room for every call for this long.
const CALM: Duration = Duration::from_secs(3);

/// How far ahead `room` looks.
const LOOKAHEAD: f64 = 0.25;
/// The calls worth having at hand during a hold, to take turns at probing and to try other routes.
const PROBE_RESERVE: usize = 16;

/// A run of refusals that no later request has got past.
#[derive(Clone, Copy, Debug)]
struct Wall {
    since: Instant,
    outage: bool,
    /// How long the refusal took. A probe that hangs ties up its call, so few are sent.
    took: f64,
    held: bool,
}

#[derive(Debug)]
struct Limit {
    window: Window,
    wall: Option<Wall>,
    /// When the last request was due.
    sent: Instant,
    /// When the window last had no room for every call.
    tight: Instant,
    /// The longest that a request has lately taken.
    slowest: f64,
    /// Whether any refusal has been a 429.
    throttled: bool,
    /// Whether any retry has been served.
    rewarded: bool,
}

impl Limit {
    fn new(window: Window, wall: Wall) -> Self {
        let (sent, tight) = (wall.since, wall.since);
        Self { window, wall: Some(wall), sent, tight, slowest: 0.0, throttled: false, rewarded: false }
    }

    fn held_since(&self) -> Option<Instant> {
        self.wall.as_ref().filter(|wall| wall.held).map(|wall| wall.since)
    }
}

#[derive(Debug, Default)]
pub(super) struct Flow {
    pub in_flight: u32,
    round_trip: Option<f64>,
    evidence: Evidence,
    limit: Option<Limit>,
}

impl Flow {
    pub fn is_limited(&self) -> bool {
        self.limit().is_some()
    }

    /// Whether the next request is likely to be refused.
    pub fn is_risky(&self) -> bool {
        self.evidence.is_risky()
    }

    pub fn is_scarce(&self) -> bool {
        self.evidence.is_scarce()
    }

    /// When the next request may go, if not at once, given the `attempts` that its call has made.
    pub fn due(&self, attempts: u32, waiting: usize, provider: &Provider) -> Option<Instant> {
        let limit = self.limit()?;
        let caution = f64::from(attempts.saturating_add(1).saturating_sub(MANY_ATTEMPTS)) * CAUTION;
        let paced = limit.window.gap(self.round_trip()) * (1.0 + caution.min(MOST_CAUTION));
        let gap = match limit.wall.filter(|wall| wall.held) {
            // Another route has got through since the last probe.
            Some(_) if provider.worked > Some(limit.sent) => SHORTEST_PROBE_GAP,
            Some(Wall { since, took, .. }) => {
                let unanswered = if self.in_flight > 0 { took } else { 0.0 };
                let share = PROBE_SHARE.max(LONE_PROBE_SHARE / waiting.max(1) as f64);
                ((limit.sent - since).as_secs_f64() * share)
                    .max(SHORTEST_PROBE_GAP)
                    .max(paced)
                    .max(unanswered)
            }
            None if f64::from(self.in_flight) >= limit.window.size() => paced.max(self.round_trip() * STALL),
            None => paced,
        };
        Some(limit.sent + Duration::from_secs_f64(gap.min(LONGEST_GAP)))
    }

    /// How long a slow answer takes.
    pub fn slow_answer(&self) -> Duration {
        Duration::from_secs_f64(self.round_trip().max(self.limit.as_ref().map_or(0.0, |limit| limit.slowest)))
    }

    /// Whether a call has probably failed for its own sake. Such calls can fill a pool of workers and look
    /// like an outage, so they are left to use up their attempts.
    pub fn lets_go(&self, position: Position) -> bool {
        // Failures have another cause if retries work, or if those before this outage were 429s.
        self.limit().is_some_and(|limit| !(limit.rewarded || limit.throttled && self.evidence.is_outage()))
            && self.evidence.is_wall()
            && position.attempts >= MANY_ATTEMPTS
            && self.evidence.has_overtaken(position.started)
    }

    /// How many calls it is worth having in line, if there is a line.
    pub fn capacity(&self) -> Option<usize> {
        let limit = self.limit()?;
        let paced = (LOOKAHEAD / limit.window.gap(self.round_trip())).ceil() as usize;
        Some(if limit.held_since().is_some() { PROBE_RESERVE } else { paced })
    }

    pub fn send(&mut self, due: Option<Instant>, now: Instant) {
        self.in_flight += 1;
        let round_trip = self.round_trip();
        if let Some(limit) = &mut self.limit {
            let slack = Duration::from_secs_f64(SLACK.0.max(round_trip * SLACK.1));
            limit.sent = due.unwrap_or(now).max(now.checked_sub(slack).unwrap_or(now));
        }
    }

    /// A request that was cut off counts too: its answer would have taken at least that long.
    pub fn finish(&mut self, permit: &Permit, now: Instant) {
        self.in_flight -= 1;
        if let Some(limit) = &mut self.limit {
            limit.slowest = (now - permit.sent).as_secs_f64().max(limit.slowest * SLOWEST_DECAY);
        }
    }

    pub fn served(&mut self, permit: &Permit, waiting: usize, now: Instant) {
        let took = (now - permit.sent).as_secs_f64();
        self.round_trip = Some(self.round_trip.map_or(took, |mean| mean + (took - mean) * SMOOTHING));
        // A slow answer to a request from before the hold does not show that it is over.
        if self.limit.as_ref().and_then(Limit::held_since) > Some(permit.sent) {
            return;
        }
        self.evidence.served(permit, self.in_flight);

        let round_trip = self.round_trip();
        let Some(limit) = &mut self.limit else { return };
        limit.rewarded |= permit.attempts > 0;
        if let Some(wall) = limit.wall.take_if(|wall| permit.sent >= wall.since) {
            limit.window.restart(wall.outage, round_trip, now);
            limit.tight = now;
        }
        let demand = f64::from(self.in_flight) + waiting as f64 + 1.0;
        limit.window.served(round_trip, demand);
        if limit.window.size() < demand {
            limit.tight = now;
        } else if now - limit.tight > CALM {
            self.limit = None;
        }
    }

    pub fn refused(&mut self, permit: &Permit, signal: Signal, provider: &mut Provider, now: Instant) {
        if !self.evidence.refused(permit, signal, provider, now) {
            return;
        }
        let took = (now - permit.sent).as_secs_f64();
        let wall = Wall { since: now, outage: self.evidence.is_outage(), took, held: false };
        if self.limit.is_none() && self.evidence.calls_for_pacing(self.in_flight, provider) {
            let window = Window::new(f64::from(self.in_flight) + 1.0);
            self.limit = Some(Limit::new(window, wall));
        }
        let round_trip = self.round_trip();
        let Some(limit) = self.limit.as_mut().filter(|limit| limit.held_since().is_none()) else { return };
        limit.throttled |= !wall.outage;
        limit.window.refused(self.evidence.is_dense(), round_trip, provider.crowd);
        if self.evidence.is_wall() {
            let held = limit.window.size() < COLLAPSED && self.evidence.calls_for_holding(provider);
            limit.wall = Some(Wall { held, ..wall });
        }
    }

    /// A route that fails while others work is let go: its held calls would fill the caller's pool of
    /// workers, and so hold up the healthy ones.
    fn limit(&self) -> Option<&Limit> {
        self.limit.as_ref().filter(|_| !self.evidence.is_broken_alone())
    }

    fn round_trip(&self) -> f64 {
        self.round_trip.unwrap_or(FIRST_ROUND_TRIP).max(SHORTEST_ROUND_TRIP)
    }
}
