//! What answers say about a route, as opposed to the calls that got them.
//!
//! A few calls that always fail soon make most of the requests, since the others finish at once. So a
//! refusal is weighed by who got it.

use std::time::Instant;

use super::{FORGET, Permit, Signal};

/// Pacing starts when refusals lead successes by this many. A lone call never gets that far.
const SUSPICIOUS: u32 = 8;
/// This many refusals in a row are a wall: a quota is used up, or the provider is down.
const WALL: u32 = 6;
/// A wall is certain once this many different calls have hit it.
const WITNESSES: u32 = 5;
/// A route is broken by itself once other routes have been served this many times during its wall.
const BYPASSED: u32 = 6;
/// When this many successes in a row were retries, retries are all there is to go by.
const ONLY_RETRIES: u32 = 4;
/// A call refused this often before, while later calls are served, is probably refused for its own sake.
const THROTTLED_REPEATEDLY: u32 = 2;
const FAILED_REPEATEDLY: u32 = 1;
/// More different calls than this with a 500, and no success between, are an outage and not bad requests.
const BAD_RUN: u32 = 32;
/// A quota is scarce when fewer calls than this have just been served.
const SCARCE: f64 = 8.0;
/// Refusals are dense, and so hardly random, when they make up this share of the last few answers.
const DENSE_SHARE: f64 = 0.56;
const RECENT_ANSWERS: f64 = 16.0;

/// By how many refusals lead successes.
#[derive(Debug, Default)]
struct Suspicion(u32);

impl Suspicion {
    fn raise(&mut self) {
        self.0 = self.0.saturating_add(1);
    }

    /// However long the trouble lasted, it is cleared by about one success for each call `in_flight`.
    fn lower(&mut self, in_flight: u32) {
        self.0 = self.0.saturating_sub(1).min(in_flight.max(SUSPICIOUS));
    }

    fn is_high(&self) -> bool {
        self.0 >= SUSPICIOUS
    }
}

/// What all routes together have shown.
#[derive(Debug, Default)]
pub(super) struct Provider {
    suspicion: Suspicion,
    heard: Option<Instant>,
    /// When the newest request that was served had been sent.
    pub worked: Option<Instant>,
    /// The routes that are paced or held.
    pub crowd: usize,
}

impl Provider {
    pub fn answered(&mut self, permit: &Permit, signal: Signal, now: Instant) {
        let heard = self.heard.replace(now);
        if self.suspicion.0 > 0 && heard.is_some_and(|heard| now - heard > FORGET) {
            self.suspicion = Suspicion::default();
        }
        if signal == Signal::Served {
            self.suspicion.lower(0);
            self.worked = self.worked.max(Some(permit.sent));
        }
    }
}

/// The refusals since the last success.
#[derive(Debug, Default)]
struct Run {
    any: bool,
    /// Those that say something about the route.
    counted: u32,
    witnesses: u32,
    throttled: bool,
    /// When the first 500 came, and how many calls that started later have had one too.
    erred: Option<Instant>,
    newcomers: u32,
    /// How many calls have had a 500 at their first attempt.
    erring: u32,
    /// How often another route was served meanwhile, and when that was last checked.
    bypassed: u32,
    checked: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Evidence {
    suspicion: Suspicion,
    run: Run,
    refused_share: f64,
    /// When the call that was last served had started.
    reached: Option<Instant>,
    retries_served: u32,
    /// Successes in about the last second, and when that count was last faded.
    recent: f64,
    faded: Option<Instant>,
}

impl Evidence {
    pub fn served(&mut self, permit: &Permit, in_flight: u32) {
        self.suspicion.lower(in_flight);
        self.recent += 1.0;
        self.run = Run::default();
        self.refused_share -= self.refused_share / RECENT_ANSWERS;
        self.reached = Some(permit.started);
        self.retries_served = if permit.attempts == 0 { 0 } else { self.retries_served.saturating_add(1) };
    }

    /// Returns whether the refusal says anything about the route.
    pub fn refused(
        &mut self,
        permit: &Permit,
        signal: Signal,
        provider: &mut Provider,
        now: Instant,
    ) -> bool {
        self.recent *= self.faded.replace(now).map_or(0.0, |faded| (-(now - faded).as_secs_f64()).exp());
        let overtaken = self.has_overtaken(permit.started);
        let run = &mut self.run;
        run.any = true;
        let repeatedly = if signal == Signal::Throttled { THROTTLED_REPEATEDLY } else { FAILED_REPEATEDLY };
        if signal == Signal::Erred {
            // Bad calls can fill a pool of workers. Only a call that comes after them tells that from an outage.
            let newcomer = permit.attempts == 0 && permit.started > *run.erred.get_or_insert(now);
            run.newcomers = run.newcomers.saturating_add(newcomer.into());
            run.erring = run.erring.saturating_add((permit.attempts == 0).into());
            if run.newcomers < SUSPICIOUS && run.erring <= BAD_RUN {
                return false;
            }
        } else if permit.attempts >= repeatedly && overtaken {
            return false;
        }
        run.counted = run.counted.saturating_add(1);
        // A wall outweighs whatever came before it.
        let weight = if run.counted >= WALL { 1.0 } else { 1.0 / RECENT_ANSWERS };
        self.refused_share += (1.0 - self.refused_share) * weight;
        run.throttled |= signal == Signal::Throttled;
        if provider.worked >= Some(*run.checked.get_or_insert(now)) && provider.worked != run.checked {
            (run.bypassed, run.checked) = (run.bypassed.saturating_add(1), provider.worked);
        }
        if permit.attempts == 0 || signal == Signal::Erred || self.retries_served >= ONLY_RETRIES {
            run.witnesses = run.witnesses.saturating_add(1);
            self.suspicion.raise();
            provider.suspicion.raise();
        }
        true
    }

    /// Refusals come back sooner than successes, so they must also outnumber the answers still to come.
    pub fn calls_for_pacing(&self, in_flight: u32, provider: &Provider) -> bool {
        (self.suspicion.is_high() || provider.suspicion.is_high()) && self.suspicion.0 >= in_flight.max(1)
    }

    /// Whether the call that was last served had started later than this.
    pub fn has_overtaken(&self, started: Instant) -> bool {
        Some(started) < self.reached
    }

    pub fn is_scarce(&self) -> bool {
        self.recent < SCARCE
    }

    pub fn is_risky(&self) -> bool {
        self.run.any
    }

    pub fn is_dense(&self) -> bool {
        self.refused_share > DENSE_SHARE
    }

    pub fn is_wall(&self) -> bool {
        self.run.counted >= WALL
    }

    pub fn calls_for_holding(&self, provider: &Provider) -> bool {
        self.is_wall()
            && (self.run.witnesses >= WITNESSES || self.suspicion.is_high() || provider.suspicion.is_high())
    }

    pub fn is_outage(&self) -> bool {
        !self.run.throttled
    }

    pub fn is_broken_alone(&self) -> bool {
        self.run.bypassed >= BYPASSED
    }
}
