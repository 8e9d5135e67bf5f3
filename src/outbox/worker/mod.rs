//! Delivers entries.

pub(super) mod claim;
mod clients;
mod commit;
mod contain;
mod dispatcher;
mod hooks;
pub(super) mod lease;
mod lines;
mod senders;
#[cfg(feature = "sandbox")]
pub(super) mod stepped;
mod take;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use self::clients::ClientSource;
use self::dispatcher::Dispatcher;
use self::hooks::BoxHook;
use super::Outbox;
use super::entry::Entry;
use super::error::Error;
use super::queue::Queue;
use super::record::Hooked;
use super::schedule::QueueName;
use super::search::Search;
use super::store::driver::Store;
use crate::client::Client;
use crate::invalid::{BoxError, Invalid};
use crate::sync::lock;

/// Delivers the entries of [one queue](Queue::worker), or of [all](Outbox::worker).
///
/// Any number may run at once, in any number of processes. Dropping a running worker's future is like a crash: safe,
/// but its claims are in doubt, and wait for its lease to end.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker<DB: Store> {
    outbox: Outbox<DB>,
    settings: Settings,
    hook: Option<BoxHook<DB>>,
}

struct Settings {
    source: ClientSource,
    concurrency: usize,
    lease: Duration,
    /// The ends for which it has a hook.
    covers: Hooked,
    /// How often to prune, and entries of what age.
    prune: Option<(Duration, Duration)>,
}

/// An async closure whose future can move between threads. Every such closure that is `Clone` has this trait.
pub trait SendHook<'a, C: 'a>: FnOnce(&'a mut C, &'a Entry) -> Self::Future {
    /// What the closure returns.
    type Future: Future<Output = Result<(), BoxError>> + Send + 'a;
}

impl<'a, C: 'a, F, R> SendHook<'a, C> for F
where
    F: FnOnce(&'a mut C, &'a Entry) -> R,
    R: Future<Output = Result<(), BoxError>> + Send + 'a,
{
    type Future = R;
}

impl<DB: Store> Queue<DB> {
    /// A worker for this queue alone.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>) -> Result<(), onceward::outbox::Error> {
    /// let worker = queue.worker().concurrency(32);
    /// worker.run_until(tokio::signal::ctrl_c()).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn worker(&self) -> Worker<DB> {
        Worker::new(&self.outbox, ClientSource::One(self.id, self.name.clone(), self.client.clone()), 128)
    }
}

impl<DB: Store> Outbox<DB> {
    /// A worker for every provider, account and member, which takes their queues in fair turns.
    ///
    /// When it meets a queue, it asks `client_for` for the client. It asks again after five minutes, and whenever the
    /// provider refuses the secret. Return `None` for a queue that another worker serves. An error or a panic holds up
    /// that queue alone, and it is asked for again soon.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # fn example(outbox: onceward::outbox::SqliteOutbox, unplug: onceward::unplug::Client) {
    /// # async fn secret_of(account: &str) -> std::io::Result<String> { Ok(account.into()) }
    /// let worker = outbox.worker(async move |queue| {
    ///     if queue.provider != "unplug" {
    ///         return Ok(None);
    ///     }
    ///     let secret = secret_of(&queue.account).await?;
    ///     Ok(Some(unplug.for_account(&queue.account, secret)?.into()))
    /// });
    /// # }
    /// ```
    pub fn worker<F, R>(&self, client_for: F) -> Worker<DB>
    where
        F: FnOnce(QueueName) -> R + Clone + Send + Sync + 'static,
        R: Future<Output = Result<Option<Client>, BoxError>> + Send + 'static,
    {
        Worker::new(
            self,
            ClientSource::Resolver(Arc::new(move |queue| Box::pin(client_for.clone()(queue)))),
            256,
        )
    }
}

impl<DB: Store> Worker<DB> {
    fn new(outbox: &Outbox<DB>, source: ClientSource, concurrency: usize) -> Self {
        let settings = Settings {
            source,
            concurrency,
            lease: Duration::from_secs(30),
            covers: Hooked::Never,
            prune: None,
        };
        Self { outbox: outbox.clone(), settings, hook: None }
    }

    /// The most attempts that it has under way at once, from 1 to 65,536. Default: 128 for one queue, and 256 for all.
    ///
    /// Entries that have failed before get half of them at most, and so does any one queue of many.
    pub fn concurrency(mut self, entries: usize) -> Self {
        self.settings.concurrency = entries;
        self
    }

    /// How long a dead worker's entries wait for another, from 100 ms to a day. Default: 30 s.
    ///
    /// A live worker renews its lease, so an attempt may take longer than this.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// [Prunes](Outbox::prune) what ended over `age` ago, when it starts and then once in each `period`.
    pub fn prune_every(mut self, period: Duration, age: Duration) -> Self {
        self.settings.prune = Some((period, age));
        self
    }

    /// Runs `hook` in the transaction that ends an entry, so that both commit or neither does. It runs for every end:
    /// done, rejected, in review, cancelled or expired. An entry that is sent again later ends again.
    ///
    /// If it fails or panics, the entry stays pending with the flag [`HOOK_FAILED`](super::HOOK_FAILED), and the hook
    /// alone is tried again. It may run in a transaction that is rolled back, so let it change nothing outside the
    /// database. Once a worker with a hook has started, [entries wait for one](Outbox::require_hook) to end them.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>) {
    /// let worker = queue.worker().on_end(async |database, entry| {
    ///     let save = sqlx::query("UPDATE payouts SET state = ? WHERE id = ?");
    ///     save.bind(entry.state().to_string()).bind(entry.reference()).execute(database).await?;
    ///     Ok(())
    /// });
    /// # }
    /// ```
    pub fn on_end<F>(self, hook: F) -> Self
    where
        F: AsyncFnOnce(&mut DB::Connection, &Entry) -> Result<(), BoxError>,
        F: for<'a> SendHook<'a, DB::Connection> + Clone + Send + Sync + 'static,
    {
        self.with_hook(Hooked::Always, Arc::new(move |database, entry| boxed(hook.clone(), database, entry)))
    }

    /// As [`on_end`](Self::on_end), which it takes the place of, but only for entries that are done.
    pub fn on_done<F>(self, hook: F) -> Self
    where
        F: for<'a> Fn(&'a mut DB::Connection, &'a Entry) -> BoxFuture<'a, Result<(), BoxError>>,
        F: Send + Sync + 'static,
    {
        self.with_hook(Hooked::Done, Arc::new(hook))
    }

    fn with_hook(mut self, covers: Hooked, hook: BoxHook<DB>) -> Self {
        lock(&self.outbox.tables.own_hooks).insert(self.settings.only(), covers);
        (self.settings.covers, self.hook) = (covers, Some(hook));
        self
    }

    /// Delivers for as long as the future is polled. To stop gracefully, use [`run_until`](Self::run_until).
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the pool is closed.
    pub async fn run(self) -> Result<(), Error> {
        self.run_until(std::future::pending::<()>()).await
    }

    /// Delivers until `stop` completes, then finishes the attempts under way and hands back the rest.
    ///
    /// It rides out database failures, and waits out a refused secret.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or if the last results cannot be stored within a lease.
    pub async fn run_until(self, stop: impl Future) -> Result<(), Error> {
        self.work(stop, false).await
    }

    /// Delivers until nothing is pending, but for entries that wait for a review or for another worker's hook.
    ///
    /// It waits for scheduled entries, and waits out an outage or a lack of funds, however long that takes. To set a
    /// limit, give the entries an [expiry](super::NewEntry::expires_at), or use [`run_until`](Self::run_until).
    ///
    /// # Errors
    ///
    /// Once all else has gone: [`Error::Paused`] if a secret is refused or an operator has paused a queue, and
    /// [`Error::Callback`] if a queue's client cannot be found. Also [`Error::Database`] if the database fails for two
    /// minutes on end. Nothing is lost in any case.
    pub async fn drain(self) -> Result<(), Error> {
        self.work(std::future::pending::<()>(), true).await
    }

    async fn work(self, stop: impl Future, drains: bool) -> Result<(), Error> {
        self.settings.check()?;
        let (outbox, search) = (self.outbox.clone(), Search { queue: self.settings.only(), ..Search::new() });
        // In a task of its own, which ends with the worker.
        let mut pruning = tokio::task::JoinSet::new();
        if let Some((period, age)) = self.settings.prune {
            pruning.spawn(async move { outbox.prune_every(period, search, age).await });
        }
        Dispatcher::new(self).run(stop, drains).await
    }
}

fn boxed<'a, C>(
    hook: impl SendHook<'a, C>,
    database: &'a mut C,
    entry: &'a Entry,
) -> BoxFuture<'a, Result<(), BoxError>> {
    Box::pin(hook(database, entry))
}

impl Settings {
    fn only(&self) -> Option<i64> {
        if let ClientSource::One(id, ..) = self.source { Some(id) } else { None }
    }

    fn check(&self) -> Result<(), Invalid> {
        let refuse = |why: &str| Err(Invalid::Setting(why.into()));
        if !(1..=65_536).contains(&self.concurrency) {
            refuse("a worker's concurrency must be from 1 to 65,536")
        } else if !(Duration::from_millis(100)..=Duration::from_hours(24)).contains(&self.lease) {
            refuse("a worker's lease must be from 100 ms to a day")
        } else if self.prune.is_some_and(|(period, _)| period < Duration::from_millis(100)) {
            refuse("a worker can prune every 100 ms at most")
        } else {
            Ok(())
        }
    }
}

impl<DB: Store> fmt::Debug for Worker<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { source, concurrency, lease, .. } = &self.settings;
        let queue = if let ClientSource::One(_, name, _) = source { Some(name) } else { None };
        f.debug_struct("Worker")
            .field("queue", &queue)
            .field("concurrency", concurrency)
            .field("lease", lease)
            .finish_non_exhaustive()
    }
}
