//! A worker's commit: it saves what has become of its claims, and makes new ones.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::claim::Terms;
use super::clients::ClientSource;
use super::dispatcher::Dispatcher;
use super::lease::{Lease, Moment};
use super::lines::LEAST_TURN;
use super::take::{Served, Taking};
use crate::outbox::flow::PauseReason;
use crate::outbox::record::{Hooked, Lane};
use crate::outbox::schedule::Schedule;
use crate::outbox::store::driver::{Purpose, Store};
use crate::outbox::store::{Transaction, in_time};
use crate::sync::lock;

/// How often a busy worker looks for ended leases, expired entries and repeats.
const SWEEP_EVERY: Duration = Duration::from_millis(250);

type Result<T> = std::result::Result<T, sqlx::Error>;

/// What a transaction has done, which counts only once it has committed.
struct Draft {
    renewed: Option<Moment>,
    /// If it swept, whether more is left to sweep.
    swept: Option<bool>,
    /// If it took arrivals, whether more are left.
    arrivals: Option<bool>,
    /// The queues that it locked, each as it was and as it is now.
    queues: Vec<(Schedule, Schedule)>,
    taking: Taking,
    /// It changed an entry that was due.
    has_taken: bool,
}

impl<DB: Store> Dispatcher<DB> {
    /// Returns whether it got anywhere. If it fails, all that it was to save is kept for the next.
    pub(super) async fn commit(&mut self) -> Result<bool> {
        // A worker that cannot save must claim no more, and its sweep must not take over what it has yet to save.
        if self.changes.len() < DB::SAVED_APART || self.is_saving || !self.lease.holds() {
            let got_anywhere = self.save_and_claim().await?;
            self.is_saving &= !self.changes.is_empty();
            return Ok(got_anywhere);
        }
        // Senders would run out of claims while so many are saved, so that goes on in a transaction beside this one.
        let (tables, changes, ended) = (self.tables.clone(), take(&mut self.changes), take(&mut self.ended));
        let save = async {
            let mut session = tables.session().await?;
            let mut transaction = session.begin(Purpose::Deliver).await?;
            transaction.save(&changes).await?;
            transaction.commit().await
        };
        self.is_saving = true;
        let (saved, claimed) = tokio::join!(biased; in_time(save), self.save_and_claim());
        // What it woke has been left as arrivals.
        (self.is_saving, self.no_arrivals_at) = (saved.is_err(), None);
        match saved {
            Ok(()) => ended.into_iter().for_each(|claim| self.hooks.add(claim)),
            Err(_) => (self.changes, self.ended) = (changes, ended),
        }
        saved.and(claimed).map(|_| true)
    }

    async fn save_and_claim(&mut self) -> Result<bool> {
        let tables = self.tables.clone();
        let mut session = in_time(tables.session()).await?;
        let mut transaction = in_time(session.begin(Purpose::Deliver)).await?;
        let draft = in_time(self.draft(&mut transaction)).await?;
        if draft.taking.lost_race {
            return in_time(transaction.rollback()).await.map(|()| true);
        }
        if let Err(error) = in_time(transaction.commit()).await {
            // It may have committed, or may yet. What handing back does not reach ends with this lease.
            lock(&self.senders.lines)
                .reports
                .extend(draft.taking.claims.into_iter().map(|(_, claim)| claim.hand_back()));
            self.lease = Lease::new(&tables, self.settings.lease).into();
            return Err(error);
        }
        let got_anywhere = self.adopt(draft);
        self.sending.iter_mut().for_each(|tasks| self.senders.start(tasks));
        Ok(got_anywhere)
    }

    async fn draft(&mut self, transaction: &mut Transaction<'_, DB>) -> Result<Draft> {
        let renewed = self.keep_lease(transaction).await?;
        let mut hastened =
            if self.has_started { HashSet::new() } else { self.introduce(transaction).await? };
        transaction.save(&self.changes).await?;
        // A look would have found all but the claims that an earlier sweep left behind.
        let has_looked = self.looked_at.is_some_and(|at| at.elapsed() < SWEEP_EVERY);
        let period = SWEEP_EVERY * if has_looked { 4 } else { 1 };
        let swept = match self.swept_at.is_none_or(|at| at.elapsed() >= period) {
            true => Some(transaction.sweep().await?),
            false => None,
        };
        let arrivals = match swept.is_some() || self.no_arrivals_at.is_none_or(|at| at.elapsed() >= DB::POLL)
        {
            true => Some(transaction.take_arrivals(&mut hastened).await?),
            false => None,
        };

        let mut queues = self.lock_queues(transaction, &hastened).await?;
        let taking = self.take(transaction, &mut queues).await?;
        let changed: Vec<_> =
            queues.iter().filter(|(before, after)| before != after).map(|(_, after)| after).collect();
        transaction.save_queues(&changed).await?;
        Ok(Draft { renewed, swept, arrivals, queues, has_taken: taking.1, taking: taking.0 })
    }

    async fn keep_lease(&mut self, transaction: &mut Transaction<'_, DB>) -> Result<Option<Moment>> {
        if !self.lease.needs_renewal() {
            return Ok(None);
        }
        self.clients.forget_old();
        if let Some(renewed) = self.lease.renew(transaction, self.only()).await? {
            return Ok(Some(renewed));
        }
        tracing::warn!(target: "onceward", "this worker was held up for longer than its lease, and has lost its claims");
        self.lease.revoke();
        self.lease = Lease::new(&self.tables, self.settings.lease).into();
        self.lease.renew(transaction, self.only()).await
    }

    /// States the worker's hook. Returns the paused queues, which a new worker, perhaps with a new secret, tries soon.
    async fn introduce(&self, transaction: &mut Transaction<'_, DB>) -> Result<HashSet<i64>> {
        let (only, covers) = (self.only(), self.settings.covers);
        if transaction.hooked_in(&[only.unwrap_or(0)]).await?.into_values().any(|needed| needed < covers) {
            if let ClientSource::One(_, name, _) = &self.settings.source {
                transaction.lock_queue(name).await?;
            }
            transaction.set_hooked(only, covers).await?;
        }
        if only.is_none() && covers == Hooked::Always {
            transaction.clear_hooked(Some(Hooked::Done)).await?;
        }
        Ok(transaction
            .probed_queues()
            .await?
            .into_iter()
            .filter(|id| only.is_none_or(|ours| ours == *id))
            .collect())
    }

    /// Locks the queues that there is news for and those whose turn it is, and gives them the news.
    async fn lock_queues(
        &mut self,
        transaction: &mut Transaction<'_, DB>,
        hastened: &HashSet<i64>,
    ) -> Result<Vec<(Schedule, Schedule)>> {
        let with_news =
            transaction.woken_queues().chain(self.signals.keys().copied()).chain(hastened.iter().copied());
        let with_news: HashSet<_> = with_news.chain(self.only()).collect();
        let mut locked = transaction.try_lock_queues(&with_news.iter().copied().collect::<Vec<_>>()).await?;
        if self.only().is_none() && self.has_room() {
            let (except, mut seen) = (self.clients.lacking(), with_news);
            // Twice as many as can be served, so that their clients are found while others have their turn.
            let due =
                transaction.lock_due_queues(self.settings.covers, &except, self.queues_at_once() * 2).await?;
            locked.extend(due.into_iter().filter(|queue| seen.insert(queue.id)));
        }
        let now = transaction.now;
        let tell = |before: Schedule| {
            let mut queue = before.clone();
            self.signals.get(&queue.id).inspect(|signals| queue.flow.observe(signals, now));
            if hastened.contains(&queue.id) {
                queue.flow.breaker.hasten();
            }
            transaction.take_wakes(queue.id).for_each(|(lane, at)| queue.wake(lane, at));
            queue.plan(false, now);
            (before, queue)
        };
        Ok(locked.into_iter().map(tell).collect())
    }

    fn queues_at_once(&self) -> usize {
        lock(&self.senders.lines).total_room().div_ceil(self.usual_turn).max(LEAST_TURN)
    }

    /// Claims from the queues that have waited longest. Also returns whether it changed any entry.
    async fn take(
        &mut self,
        transaction: &mut Transaction<'_, DB>,
        queues: &mut [(Schedule, Schedule)],
    ) -> Result<(Taking, bool)> {
        let (now, skew, most, covers) =
            (transaction.now, transaction.skew(), self.queues_at_once(), self.settings.covers);
        let hook_room = if self.is_stopping() { 0 } else { self.hooks.room() };
        let room = lock(&self.senders.lines).room();
        let can_send = room.total > 0;
        let runs_hooks = |queue: &Schedule| hook_room > 0 && queue.hooked <= covers;
        let is_due = |queue: &Schedule| {
            (can_send && queue.due_at.is_some_and(|at| at <= now))
                || (runs_hooks(queue) && queue.is_due(Lane::Hook, now))
        };
        let mut due: Vec<_> =
            queues.iter_mut().map(|(_, queue)| queue).filter(|queue| is_due(queue)).collect();
        due.sort_by_key(|queue| queue.due_at.unwrap_or(0));
        let is_crowded = due.len() > most;

        let mut served = Vec::new();
        for queue in due.into_iter().take(most * 2) {
            match self.clients.get(queue.id) {
                Some(client) if served.len() < most => {
                    let mut terms = Terms::new(queue, client, &self.lease, skew);
                    terms.runs_hooks = runs_hooks(queue);
                    served.push(Served::new(queue, terms));
                }
                Some(_) => {}
                None => self.clients.ask(queue.id, &queue.name),
            }
        }
        let mut taking = Taking::new(room, hook_room);
        taking.take(transaction, &mut served).await?;

        let (turns, taken) = served
            .iter()
            .filter(|served| served.taken > 0)
            .fold((0, 0), |(turns, sum), served| (turns + 1, sum + served.taken));
        self.usual_turn =
            taken.checked_div(turns).map_or(self.usual_turn, |usual: usize| usual.min(LEAST_TURN));
        for Served { queue, taken, .. } in served {
            transaction.take_wakes(queue.id).for_each(|(lane, at)| queue.wake(lane, at));
            // One that has no room must not keep its place from those that have.
            queue.plan(taken > 0 || (is_crowded && taking.has_room()), now);
            queue.seen_at = if taken > 0 { Some(now) } else { queue.seen_at };
        }
        Ok((taking, taken > 0))
    }

    /// Acts on a transaction that has committed.
    fn adopt(&mut self, Draft { renewed, swept, arrivals, queues, taking, has_taken }: Draft) -> bool {
        let got_anywhere = has_taken
            || arrivals == Some(true)
            || swept == Some(true)
            || taking.met_repeat
            || !self.changes.is_empty();
        renewed.inspect(|renewed| self.lease.confirm(*renewed));
        self.has_started = true;
        self.swept_at =
            swept.map_or(self.swept_at, |more| (!more).then(Instant::now)).filter(|_| !taking.met_repeat);
        self.no_arrivals_at = arrivals.map_or(self.no_arrivals_at, |more| (!more).then(Instant::now));
        self.changes.clear();
        queues.iter().for_each(|(before, after)| self.note_flow(before, after));

        self.ended.drain(..).for_each(|claim| self.hooks.add(claim));
        let senders = Arc::clone(&self.senders);
        let mut lines = lock(&senders.lines);
        for (kind, claim) in taking.claims {
            if claim.entry.record.ending.is_some() { self.hooks.add(claim) } else { lines.add(kind, claim) }
        }
        got_anywhere
    }

    /// Logs a pause or its end, and notes whether it is this worker's own secret that is refused.
    fn note_flow(&mut self, before: &Schedule, after: &Schedule) {
        let (queue, signals) = (&after.name, self.signals.remove(&after.id).unwrap_or_default());
        let [was, is] = [before, after].map(|queue| queue.flow.breaker.pause.map(|pause| pause.reason));
        match is {
            _ if is == was => {}
            Some(reason) => {
                tracing::warn!(target: "onceward", %queue, ?reason, "delivery is paused, and will go on when a probe succeeds")
            }
            None => tracing::info!(target: "onceward", %queue, "delivery goes on"),
        }
        let refused = Some(PauseReason::SecretRefused);
        if is != refused {
            self.refused.remove(&after.id);
        } else if signals.iter().any(|signal| signal.trouble.map(|trouble| trouble.reason) == refused) {
            self.refused.insert(after.id);
            self.clients.forget(after.id);
        }
    }
}
