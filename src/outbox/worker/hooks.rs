//! Runs the application's hook in the transaction that ends an entry.
//!
//! Hooks share transactions while they are quick and succeed. One that is not is run alone, off to the side.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::Database;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::claim::{Claim, Report};
use super::contain::contain;
use crate::invalid::BoxError;
use crate::outbox::entry::Entry;
use crate::outbox::record::Hooked;
use crate::outbox::store::driver::{Purpose, Store};
use crate::outbox::store::entries::Change;
use crate::outbox::store::{Tables, in_time};
use crate::outbox::transition::{Event, transition};
use crate::text::excerpt;

/// A shared transaction takes on no more hooks after this long.
const SHARED_FOR: Duration = Duration::from_millis(100);
/// For each line: how many hooks it starts together, and how long one of them may take.
const LINES: [(usize, Duration); 2] =
    [(usize::MAX, Duration::from_millis(250)), (64, Duration::from_millis(50))];
/// How many hooks may run alone at once, and how many may wait for that.
const ALONE: (usize, usize) = (2, 256);
/// How many entries, and how many bytes of their bodies, may wait for a shared transaction.
const BACKLOG: (usize, usize) = (8192, 32 << 20);

pub(super) type BoxHook<DB> = Arc<
    dyn for<'a> Fn(&'a mut <DB as Database>::Connection, &'a Entry) -> BoxFuture<'a, Result<(), BoxError>>
        + Send
        + Sync,
>;

/// Runs a worker's hook.
pub(super) struct Runner<DB: Store> {
    pub tables: Arc<Tables<DB>>,
    pub hook: Option<BoxHook<DB>>,
    pub covers: Hooked,
    /// How long a hook may take when it runs alone.
    pub limit: Duration,
}

/// Why a transaction of hooks did not commit.
enum Fault {
    /// It could not begin, which is no hook's fault.
    NotBegun,
    /// The hook at this index failed.
    Hook(usize, BoxError),
    /// It failed as a whole, which any of its hooks may have caused.
    Whole(BoxError),
}

/// The claims that a task did not bring to their end, each with its hook's error if that ran.
pub(super) struct Unfinished {
    ran_alone: bool,
    claims: Vec<(Box<Claim>, Option<String>)>,
    /// Those that it left, so as not to keep later ones waiting.
    put_off: VecDeque<Box<Claim>>,
}

/// The entries whose hooks a worker has yet to run.
pub(super) struct Hooks<DB: Store> {
    runner: Arc<Runner<DB>>,
    /// For a shared transaction: new ones, and those that have failed or were behind slow ones. They take turns.
    waiting: [VecDeque<Box<Claim>>; 2],
    last_line: usize,
    waiting_bytes: usize,
    waiting_alone: VecDeque<Box<Claim>>,
    is_sharing: bool,
    pub running: JoinSet<Unfinished>,
    logged_at: Option<Instant>,
}

impl<DB: Store> Hooks<DB> {
    pub fn new(runner: Runner<DB>) -> Self {
        let (waiting, waiting_alone, running) = Default::default();
        Self {
            runner: runner.into(),
            waiting,
            last_line: 0,
            waiting_bytes: 0,
            waiting_alone,
            is_sharing: false,
            running,
            logged_at: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
            && self.waiting_alone.is_empty()
            && self.waiting.iter().all(VecDeque::is_empty)
    }

    /// How many more entries it can take.
    pub fn room(&self) -> usize {
        let waiting: usize = self.waiting.iter().map(VecDeque::len).sum();
        if self.waiting_bytes < BACKLOG.1 { BACKLOG.0.saturating_sub(waiting) } else { 0 }
    }

    pub fn add(&mut self, claim: Box<Claim>) {
        self.waiting_bytes += claim.size();
        self.waiting[usize::from(claim.entry.record.hook_failures > 0)].push_back(claim);
    }

    /// Starts what can be started.
    pub fn start(&mut self) {
        if !self.is_sharing
            && let Some(at) =
                [1 - self.last_line, self.last_line].into_iter().find(|&at| !self.waiting[at].is_empty())
        {
            let (line, (most, limit)) = (&mut self.waiting[at], LINES[at]);
            let claims: Vec<_> = line.drain(..line.len().min(most)).collect();
            self.waiting_bytes -= claims.iter().map(|claim| claim.size()).sum::<usize>();
            (self.is_sharing, self.last_line) = (true, at);
            self.running.spawn(self.runner.clone().run_shared(claims, limit));
        }
        while self.running.len() < ALONE.0 + usize::from(self.is_sharing)
            && let Some(claim) = self.waiting_alone.pop_front()
        {
            self.running.spawn(self.runner.clone().run_alone(claim));
        }
    }

    /// Takes in a task that has ended, and returns what is to be saved.
    pub fn take_in(&mut self, Unfinished { ran_alone, claims, put_off }: Unfinished) -> Vec<Report> {
        self.is_sharing &= ran_alone;
        self.waiting_bytes += put_off.iter().map(|claim| claim.size()).sum::<usize>();
        self.waiting[1].extend(put_off);
        let mut reports = Vec::new();
        for (claim, error) in claims {
            match error {
                None => reports.push(claim.hand_back()),
                Some(_) if !ran_alone && self.waiting_alone.len() < ALONE.1 => {
                    self.waiting_alone.push_back(claim)
                }
                Some(error) => {
                    // One line a second says enough, since each entry holds its own error.
                    if self.logged_at.is_none_or(|at| at.elapsed() >= Duration::from_secs(1)) {
                        self.logged_at = Some(Instant::now());
                        tracing::error!(target: "onceward", entry = claim.entry.id().0, error, "a hook failed, and will be tried again");
                    }
                    reports.push(claim.report(Event::HookFailed(&error), None));
                }
            }
        }
        reports
    }

    /// Gives up the hooks that have failed before, so that a worker that is stopping does not wait for them.
    pub fn hand_back_failed(&mut self) -> Vec<Report> {
        let failed: VecDeque<_>;
        (failed, self.waiting[1]) =
            self.waiting[1].drain(..).partition(|claim| claim.entry.record.hook_failures > 0);
        self.waiting_bytes -= failed.iter().map(|claim| claim.size()).sum::<usize>();
        failed.into_iter().map(Claim::hand_back).collect()
    }
}

impl<DB: Store> Runner<DB> {
    #[expect(clippy::vec_box, reason = "a claim is large, and moves from list to list")]
    async fn run_shared(self: Arc<Self>, mut claims: Vec<Box<Claim>>, limit: Duration) -> Unfinished {
        let (mut left, mut most, started) = (Vec::new(), usize::MAX, Instant::now());
        while !claims.is_empty() && (left.is_empty() || started.elapsed() < limit) {
            let count = claims.len().min(most);
            most = match self.commit(&claims[..count], Purpose::Hooks, limit).await {
                Ok(ended) => claims.drain(..ended).count().saturating_mul(2).max(most.saturating_mul(2)),
                Err(Fault::NotBegun) => {
                    left.extend(claims.drain(..).map(|claim| (claim, None)));
                    0
                }
                // Those before it are known to succeed, and go first by themselves.
                Err(Fault::Hook(at, error)) => {
                    left.push((claims.remove(at), Some(describe(&error))));
                    at.max(1)
                }
                Err(Fault::Whole(error)) if count == 1 => {
                    left.push((claims.remove(0), Some(describe(&error))));
                    1
                }
                Err(Fault::Whole(_)) => count / 2,
            };
        }
        Unfinished { ran_alone: false, claims: left, put_off: claims.into() }
    }

    async fn run_alone(self: Arc<Self>, claim: Box<Claim>) -> Unfinished {
        let claims = [claim];
        let mut result = self.commit(&claims, Purpose::SlowHook(self.limit), self.limit).await;
        if let Err(Fault::Hook(_, error) | Fault::Whole(error)) = &result
            && std::iter::successors(Some(&**error as &dyn std::error::Error), |error| error.source())
                .any(|error| error.downcast_ref().is_some_and(DB::locked_too_late))
        {
            result = self.commit(&claims, Purpose::Hooks, self.limit).await;
        }
        let error = |fault| {
            if let Fault::Hook(_, error) | Fault::Whole(error) = fault {
                Some(describe(&error))
            } else {
                None
            }
        };
        let claims = claims.into_iter().zip(result.err().map(error)).collect();
        Unfinished { ran_alone: true, claims, put_off: VecDeque::new() }
    }

    /// Runs the hooks of the first of these entries, ends them, and returns how many that was.
    async fn commit(&self, claims: &[Box<Claim>], purpose: Purpose, limit: Duration) -> Result<usize, Fault> {
        let mut session = in_time(self.tables.session()).await.map_err(|_| Fault::NotBegun)?;
        let mut transaction = in_time(session.begin(purpose)).await.map_err(|_| Fault::NotBegun)?;
        let (started, now, mut changes) = (Instant::now(), transaction.now, Vec::new());
        for (at, claim) in
            claims.iter().enumerate().take_while(|(at, _)| *at == 0 || started.elapsed() < SHARED_FOR)
        {
            let change = Change::new(claim.entry.record.clone(), |entry| {
                transition(entry, Event::HookRan, claim.terms.hooked, now)
            });
            if let Some(hook) = self.hook.as_ref().filter(|_| self.covers.covers(change.after.state)) {
                let ended = Entry { record: change.saved(), ..claim.entry.clone() };
                let ran =
                    timeout(limit, contain(async { hook(transaction.connection(), &ended).await })).await;
                if let Err(error) =
                    ran.map_err(|_| Fault::Hook(at, format!("it took longer than {limit:?}").into()))?
                {
                    // If this fails too, the connection is closed, which does the same.
                    let _ = in_time(transaction.rollback()).await;
                    return Err(Fault::Hook(at, error));
                }
            }
            changes.push(change);
        }
        let end = async {
            // This also fails if a hook swallowed an error, after which PostgreSQL would quietly roll a commit back.
            if transaction.save(&changes).await? == changes.len() {
                transaction.commit().await.map(|()| true)
            } else {
                transaction.rollback().await.map(|()| false)
            }
        };
        match in_time(end).await {
            Ok(true) => Ok(changes.len()),
            Ok(false) => Err(Fault::Whole("another worker has taken the entry over".into())),
            Err(error) => Err(Fault::Whole(error.into())),
        }
    }
}

fn describe(error: &BoxError) -> String {
    excerpt(&error.to_string())
}
