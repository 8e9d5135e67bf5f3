//! A running worker's loop: when to go to the database, and what to ask of it.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::Worker;
use super::crew::Crew;
use super::flight::{Flight, Landing, Lease};
use super::pause::Pause;
use super::round::{HEAD, Place, Round, next_due};
use super::tempo::Tempo;
use crate::outbox::{EntryId, Error, State, Store};
use crate::sync::lock;

/// The least time between two looks at the queue when the first found nothing to take.
const GLANCE: Duration = Duration::from_millis(5);
/// How often a worker that has no room looks again, since pacing or a new secret may have made some.
const TICK: Duration = Duration::from_millis(50);
/// A busy worker claims onward from where it stopped, to skip the index entries that PostgreSQL has yet to
/// vacuum. It goes back this often for entries that were committed late.
const REWIND: Duration = Duration::from_secs(1);
const LONGEST_DATABASE_WAIT: Duration = Duration::from_secs(1);
const DRAIN_PATIENCE: Duration = Duration::from_mins(2);

pub(super) struct Shift<DB: Store> {
    worker: Worker<DB>,
    until_empty: bool,
    crew: Crew,
    /// The lease of each entry in flight, by its number and fence.
    leases: HashMap<(EntryId, i64), Lease>,
    /// Results that are not yet stored.
    landed: Vec<Landing>,
    pause: Pause,
    tempo: Tempo,
    /// Whether the last claim got all it asked for, and if so from where to go on, and since when.
    backlog: Option<(Place, Instant)>,
    look_at: Instant,
    renew_at: Instant,
    /// Until when results may wait for company.
    linger_until: Instant,
    failing_since: Option<Instant>,
}

impl<DB: Store> Shift<DB> {
    pub fn new(worker: Worker<DB>, until_empty: bool) -> Self {
        let now = Instant::now();
        Self {
            crew: Crew::new(worker.concurrency),
            tempo: Tempo::new(),
            worker,
            until_empty,
            leases: HashMap::new(),
            landed: Vec::new(),
            pause: Pause::default(),
            backlog: None,
            look_at: now,
            renew_at: now,
            linger_until: now,
            failing_since: None,
        }
    }

    pub async fn work(mut self, stop: impl Future) -> Result<(), Error> {
        let queue = &self.worker.queue;
        let mut wakeups = DB::wakeups(&queue.outbox.pool, queue.id);
        let mut stop = pin!(self.crew.stop_on(stop).fuse());
        loop {
            while let Some(landing) = self.crew.try_landing() {
                self.land(landing);
            }
            let stepped = {
                let mut step = pin!(self.step());
                // A step may take long, and a stop must reach the crew meanwhile.
                tokio::select! {
                    biased;
                    () = &mut stop => step.await,
                    stepped = &mut step => stepped,
                }
            };
            let rest = match stepped {
                Ok(_) if self.is_idle() && self.crew.stopped().is_some() => return Ok(()),
                Ok(_) if self.is_idle() && self.until_empty && self.pause.is_on() => {
                    return Err(Error::Paused);
                }
                Ok(true) if self.until_empty => return Ok(()),
                Ok(_) => None,
                Err(error) => Some(self.survive(error)?),
            };
            let wake_at = rest.unwrap_or_else(|| self.wake_at());
            tokio::select! {
                () = &mut stop => {}
                landing = self.crew.landing(), if rest.is_none() => self.land(landing),
                _ = wakeups.next(), if rest.is_none() => {
                    // One look serves all the news so far.
                    while wakeups.next().now_or_never().is_some() {}
                    self.look_at = Instant::now();
                }
                () = sleep_until(wake_at) => {}
            }
        }
    }

    /// Goes to the database if there is reason to. Returns whether it saw that nothing is pending.
    async fn step(&mut self) -> Result<bool, Error> {
        let now = Instant::now();
        let must_renew = !self.leases.is_empty() && now >= self.renew_at;
        let gathered = self.landed.len() >= self.leases.len() || now >= self.linger_until;
        if !must_renew && !self.landed.is_empty() && !gathered {
            return Ok(false);
        }
        let room = self.room();
        let mut claim = if self.backlog.is_some() { room } else { 0 };
        if claim == 0 && room > 0 && now >= self.look_at {
            let due = next_due(&self.worker).await?;
            self.failing_since =
                self.failing_since.filter(|_| !self.landed.is_empty() || due == Some(Duration::ZERO));
            self.look_at = Instant::now() + due.unwrap_or(DB::POLL).clamp(GLANCE, DB::POLL);
            match due {
                Some(Duration::ZERO) => claim = room,
                None if self.is_idle() => return Ok(true),
                _ => {}
            }
        }
        if claim > 0 || must_renew || !self.landed.is_empty() {
            self.round(claim).await?;
        }
        Ok(false)
    }

    async fn round(&mut self, claim: usize) -> Result<(), Error> {
        let Worker { queue, lease, .. } = &self.worker;
        let secret = queue.client.keyring().current();
        let started = Instant::now();
        let (from, rewound_at) =
            self.backlog.filter(|(_, at)| started - *at < REWIND).unwrap_or((HEAD, started));
        let in_flight: Vec<_> = self.leases.keys().copied().collect();
        let round = Round {
            worker: &self.worker,
            landed: &self.landed,
            in_flight: &in_flight,
            renew_at: self.renew_at,
            claim,
            from,
            scope: secret.scope,
            paused: self.pause.news,
        };
        let committed = round.run().await?;

        let (now, leased_until) = (Instant::now(), committed.at.after(*lease));
        if committed.renewed.is_some() || self.leases.is_empty() {
            self.renew_at = committed.at.steady + *lease / 3;
        }
        if let Some(renewed) = &committed.renewed {
            for (claim, held) in &self.leases {
                *lock(held) = if renewed.contains(claim) { leased_until } else { committed.at };
            }
        }
        if claim > 0 {
            let last = committed.claimed.last().filter(|_| committed.claimed.len() == claim);
            self.backlog = last.map(|last| ((last.due_at, last.id.0), rewound_at));
        }
        if !self.landed.is_empty() || from != HEAD {
            // What was just stored may be due again soon, or may have been the last entry.
            self.look_at = now;
        } else if claim > 0 && committed.claimed.is_empty() {
            // What is due is locked by another worker.
            self.look_at = now + TICK;
        }
        if !committed.claimed.is_empty() {
            self.pause.tried(secret.clone());
        }
        self.linger_until = now + (now - started).min(DB::LINGER);
        (self.pause.news, self.failing_since) = (None, None);
        self.landed.clear();
        let flights = committed.claimed.into_iter().map(|entry| {
            let lease = Arc::new(Mutex::new(leased_until));
            self.leases.insert((entry.id, entry.fence), lease.clone());
            Flight { entry, secret: secret.clone(), lease }
        });
        self.crew.launch(flights.collect());
        Ok(())
    }

    fn land(&mut self, mut landing: Landing) {
        self.leases.remove(&(landing.entry.id, landing.entry.fence));
        self.pause.learn(&mut landing, || self.worker.queue.client.keyring().current());
        if landing.entry.state == State::Done {
            self.tempo.delivered();
        }
        self.landed.push(landing);
    }

    /// How many more entries it could send now.
    fn room(&self) -> usize {
        let client = &self.worker.queue.client;
        let most = match self.pause.next_probe(&client.keyring().current()) {
            _ if self.crew.stopped().is_some() => 0,
            Some(probe_at) => usize::from(Instant::now() >= probe_at),
            None => self.worker.concurrency + self.tempo.per_moment(),
        };
        most.saturating_sub(self.leases.len())
    }

    fn wake_at(&self) -> Instant {
        let look_at = match self.backlog {
            _ if self.room() == 0 => Instant::now() + TICK,
            Some(_) => self.linger_until,
            None => self.look_at,
        };
        let next = if self.landed.is_empty() { look_at } else { self.linger_until };
        if self.leases.is_empty() { next } else { next.min(self.renew_at) }
    }

    /// Says when to try the database again, unless it is time to give up.
    fn survive(&mut self, error: Error) -> Result<Instant, Error> {
        let failing = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        let closed = matches!(error, Error::Database(sqlx::Error::PoolClosed));
        if closed
            || self.crew.stopped().is_some_and(|at| at.elapsed().min(failing) > self.worker.lease)
            || (self.until_empty && failing > DRAIN_PATIENCE)
        {
            return Err(error);
        }
        tracing::warn!(target: "onceward", %error, "the outbox's database failed, and will be tried again");
        Ok(Instant::now() + failing.clamp(TICK, LONGEST_DATABASE_WAIT))
    }

    fn is_idle(&self) -> bool {
        self.leases.is_empty() && self.landed.is_empty()
    }
}
