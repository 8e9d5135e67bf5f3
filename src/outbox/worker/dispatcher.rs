//! A running worker: what it holds, and the loop that says when to commit, to look and to rest.

use std::collections::{HashMap, HashSet, VecDeque};
use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use super::claim::{Claim, Report};
use super::clients::{ClientSource, Clients};
use super::hooks::{Hooks, Runner};
use super::lease::Lease;
use super::lines::{LEAST_TURN, Lines};
use super::senders::Senders;
use super::{Settings, Worker};
use crate::outbox::error::Error;
use crate::outbox::flow::Signal;
use crate::outbox::store::driver::{Purpose, Store};
use crate::outbox::store::entries::Change;
use crate::outbox::store::{Tables, in_time, is_conflict, too_late};
use crate::outbox::time::duration;
use crate::sync::lock;

/// After this process enqueues, the worker looks for the commit this often, for this long.
const EAGER: (Duration, Duration) = (Duration::from_micros(500), Duration::from_millis(50));
/// Most commits follow within this time, which is too short for a timer, so it first looks without a pause.
const AT_ONCE: Duration = Duration::from_millis(1);
/// A failing database is left alone for a quarter of the time that it has failed, within these bounds.
const AFTER_FAILURE: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(2));
/// A drain gives up on a database that has failed for this long.
const DRAIN_FAILURE: Duration = Duration::from_mins(2);

pub(super) struct Dispatcher<DB: Store> {
    pub tables: Arc<Tables<DB>>,
    pub settings: Settings,
    pub lease: Arc<Lease>,
    pub clients: Clients,
    pub senders: Arc<Senders>,
    /// `None` if a test makes the attempts.
    pub sending: Option<JoinSet<()>>,
    pub hooks: Hooks<DB>,

    /// What the next commit is to save: entries, and what their attempts showed about each queue.
    pub changes: Vec<Change>,
    pub signals: HashMap<i64, Vec<Signal>>,
    /// Entries whose hooks can run once they have been saved.
    pub ended: VecDeque<Box<Claim>>,
    /// Changes were taken out to be saved apart, and that has not succeeded.
    pub is_saving: bool,

    pub has_started: bool,
    /// `None` if a sweep is due at once.
    pub swept_at: Option<Instant>,
    pub looked_at: Option<Instant>,
    /// When there were last known to be no arrivals. A busy worker asks no more often than an idle one.
    pub no_arrivals_at: Option<Instant>,
    /// How many entries a queue lately gave in its turn.
    pub usual_turn: usize,
    /// The queues that are paused because this worker's secret was refused.
    pub refused: HashSet<i64>,
    enqueued: watch::Receiver<()>,
    enqueued_at: Option<Instant>,
}

/// What follows a step of the loop.
enum Next {
    /// Results gather for this long, so that one commit saves many.
    Linger(Duration),
    /// Nothing is to be done for this long, unless there is news.
    Rest(Duration),
    End(Result<(), Error>),
}

impl<DB: Store> Dispatcher<DB> {
    pub fn new(Worker { outbox, settings, hook }: Worker<DB>) -> Self {
        let tables = outbox.tables;
        let is_shared = matches!(settings.source, ClientSource::Resolver(_));
        let limit = settings.lease.max(Duration::from_secs(5));
        Self {
            lease: Lease::new(&tables, settings.lease).into(),
            clients: Clients::new(settings.source.clone()),
            senders: Senders::new(Lines::new(settings.concurrency, is_shared)).into(),
            sending: Some(JoinSet::new()),
            hooks: Hooks::new(Runner { tables: tables.clone(), hook, covers: settings.covers, limit }),
            changes: Vec::new(),
            signals: HashMap::new(),
            ended: VecDeque::new(),
            is_saving: false,
            has_started: false,
            swept_at: None,
            looked_at: None,
            no_arrivals_at: None,
            usual_turn: LEAST_TURN,
            refused: HashSet::new(),
            enqueued: tables.enqueued.subscribe(),
            enqueued_at: None,
            settings,
            tables,
        }
    }

    /// The queue that it serves, unless it serves all.
    pub fn only(&self) -> Option<i64> {
        self.settings.only()
    }

    pub fn is_stopping(&self) -> bool {
        lock(&self.senders.lines).is_closed
    }

    pub fn has_room(&self) -> bool {
        lock(&self.senders.lines).total_room() > 0
            || (self.settings.covers > Default::default() && self.hooks.is_idle())
    }

    /// Works until `stop` completes or, if it `drains`, until nothing more can go.
    pub async fn run(mut self, stop: impl Future, drains: bool) -> Result<(), Error> {
        let (senders, lease) = (self.senders.clone(), self.settings.lease);
        let out_of_time = async {
            stop.await;
            senders.close();
            while !senders.is_idle() {
                sleep(DB::POLL).await;
            }
            sleep(lease.max(Duration::from_secs(1))).await;
        };
        tokio::select! {
            biased;
            () = out_of_time => {}
            result = self.work(drains) => return result,
        }
        self.collect();
        (self.changes.is_empty() && !self.is_saving).ok_or_else(|| too_late().into())
    }

    async fn work(&mut self, drains: bool) -> Result<(), Error> {
        let mut failing_since = None;
        loop {
            match self.step(drains).await {
                Ok(next) => {
                    failing_since = None;
                    match next {
                        Next::Linger(time) => self.linger(time).await,
                        Next::Rest(time) => self.rest(time).await,
                        Next::End(result) => return self.leave().await.and(result),
                    }
                }
                Err(error) if is_conflict(&error) && failing_since.is_none() => {
                    failing_since = Some(Instant::now())
                }
                Err(error) => {
                    let failing = failing_since.get_or_insert_with(Instant::now).elapsed();
                    if self.tables.pool.is_closed() || (drains && failing >= DRAIN_FAILURE) {
                        return Err(error.into());
                    }
                    tracing::warn!(target: "onceward", %error, "the outbox's database failed, and will be tried again");
                    sleep((failing / 4).clamp(AFTER_FAILURE.0, AFTER_FAILURE.1)).await;
                }
            }
        }
    }

    async fn step(&mut self, drains: bool) -> Result<Next, sqlx::Error> {
        self.collect();
        self.hooks.start();
        let is_idle = self.changes.is_empty() && self.holds_nothing();
        if is_idle && self.is_stopping() {
            return Ok(Next::End(Ok(())));
        }
        if self.changes.is_empty()
            && self.signals.is_empty()
            && self.swept_at.is_some()
            && !self.lease.needs_renewal()
        {
            let look =
                in_time(self.tables.look(self.only(), &self.clients.lacking(), self.settings.covers)).await?;
            let due_at = [
                look.send_at.filter(|_| lock(&self.senders.lines).total_room() > 0),
                look.hook_at.filter(|_| self.hooks.room() > 0),
            ];
            let due_in = due_at
                .into_iter()
                .flatten()
                .min()
                .filter(|_| !self.is_stopping())
                .map(|at| duration(at - look.now));
            self.looked_at = Some(Instant::now());
            self.no_arrivals_at = self.looked_at.filter(|_| !look.has_arrivals);
            if look.needs_sweep {
                self.swept_at = None;
            } else if !look.has_arrivals && due_in != Some(Duration::ZERO) {
                let end = if drains && is_idle { self.drained().await? } else { None };
                return Ok(
                    end.map_or(Next::Rest(due_in.map_or(DB::POLL, |due_in| due_in.min(DB::POLL))), Next::End)
                );
            }
        }
        let started = Instant::now();
        let got_anywhere = self.commit().await?;
        self.hooks.start();
        Ok(if got_anywhere {
            Next::Linger(started.elapsed().min(DB::LINGER))
        } else {
            Next::Rest(DB::POLL / 2)
        })
    }

    /// Whether nothing is with a sender or a hook, or on its way back from one.
    fn holds_nothing(&self) -> bool {
        let lines = lock(&self.senders.lines);
        lines.is_idle() && lines.reports.is_empty() && self.hooks.is_idle()
    }

    /// Takes in all that has ended since the last commit.
    pub fn collect(&mut self) {
        while let Some(ended) = self.sending.as_mut().and_then(JoinSet::try_join_next) {
            rethrow(ended);
        }
        while let Some(resolved) = self.clients.asking.try_join_next() {
            rethrow(resolved).into_iter().for_each(|resolved| self.clients.take_in(resolved));
        }
        while let Some(ran) = self.hooks.running.try_join_next() {
            self.take_in_hooks(ran);
        }
        let mut lines = lock(&self.senders.lines);
        lines.hand_back_stale();
        let (mut reports, is_closed) = (std::mem::take(&mut lines.reports), lines.is_closed);
        drop(lines);
        if is_closed {
            reports.extend(self.hooks.hand_back_failed());
        }
        self.take_in(reports);
    }

    pub fn take_in_hooks(&mut self, ran: Result<super::hooks::Unfinished, JoinError>) {
        let reports = rethrow(ran).map_or_default(|unfinished| self.hooks.take_in(unfinished));
        self.take_in(reports);
    }

    fn take_in(&mut self, reports: Vec<Report>) {
        for Report { change, signal, claim } in reports {
            signal.inspect(|signal| self.signals.entry(change.after.queue).or_default().push(*signal));
            if change.after.worker.is_some() {
                self.ended.push_back(claim);
            }
            self.changes.push(change);
        }
    }

    /// How a drain ends, if nothing more can go.
    async fn drained(&mut self) -> Result<Option<Result<(), Error>>, sqlx::Error> {
        let except: Vec<_> =
            self.clients.given_up().map(|(id, _)| id).chain(self.refused.iter().copied()).collect();
        let (can_go, is_paused) =
            in_time(self.tables.unfinished(self.only(), &except, self.settings.covers)).await?;
        Ok((!can_go).then(|| match self.clients.given_up().find_map(|(_, error)| error) {
            Some(error) => Err(Error::Callback(error.into())),
            None => (!is_paused && self.refused.is_empty()).ok_or(Error::Paused),
        }))
    }

    /// Ends the lease, which covers nothing any more. If that fails, it ends by itself.
    async fn leave(&mut self) -> Result<(), Error> {
        let leave = async {
            let mut session = self.tables.session().await?;
            let mut transaction = session.begin(Purpose::Write).await?;
            transaction.remove_worker(self.lease.worker).await?;
            transaction.commit().await
        };
        if self.lease.has_row() {
            let _: Result<Result<(), sqlx::Error>, _> = timeout(AFTER_FAILURE.1, leave).await;
        }
        Ok(())
    }

    async fn linger(&self, time: Duration) {
        let mut enough = pin!(sleep(time));
        while !self.senders.is_idle() {
            tokio::select! {
                () = &mut enough => return,
                () = self.senders.news.notified() => {}
            }
        }
    }

    async fn rest(&mut self, time: Duration) {
        // Steady enqueueing must leave it time to rest.
        let has_rested = self.enqueued_at.is_none_or(|at| at.elapsed() >= DB::POLL);
        if has_rested && self.enqueued.has_changed().unwrap_or(false) {
            self.enqueued.mark_unchanged();
            self.enqueued_at = Some(Instant::now());
        }
        let since = self.enqueued_at.map_or(Duration::MAX, |at| at.elapsed());
        if since < AT_ONCE {
            return;
        }
        let is_eager = since < EAGER.1;
        tokio::select! {
            () = sleep(if is_eager { time.min(EAGER.0) } else { time }) => {}
            () = self.senders.news.notified() => {}
            _ = self.enqueued.changed(), if !is_eager => self.enqueued_at = Some(Instant::now()),
            Some(ran) = self.hooks.running.join_next() => self.take_in_hooks(ran),
            Some(resolved) = self.clients.asking.join_next() => rethrow(resolved).into_iter().for_each(|resolved| self.clients.take_in(resolved)),
        }
    }
}

/// A panic in a task is an observer's or our own, and ends the worker as a crash would. `None` if the runtime is ending.
pub(super) fn rethrow<T>(ended: Result<T, JoinError>) -> Option<T> {
    ended.map_err(|error| error.try_into_panic().map(resume_unwind)).ok()
}
