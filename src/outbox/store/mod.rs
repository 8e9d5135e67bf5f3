//! The tables, behind named operations. Their SQL finds rows and saves them, and decides nothing.

pub(super) mod driver;
pub(super) mod entries;
pub(super) mod migrate;
mod notes;
pub(super) mod parameter;
mod plans;
#[cfg(feature = "postgres")]
mod postgres;
mod queues;
pub(super) mod rows;
pub(super) mod search;
#[cfg(feature = "sqlite")]
mod sqlite;
pub(super) mod summary;
pub(super) mod workers;
pub(super) mod writes;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use sqlx::Pool;
use sqlx::pool::PoolConnection;
use tokio::sync::watch;
use tokio::time::Instant;

use self::driver::{Purpose, Ran, Store};
use self::parameter::{Columns, Parameter};
use self::plans::Plans;
use super::record::{Hooked, Lane};
use super::time::{Clock, Millis, from_time, local_now};
use crate::sync::lock;

type Result<T, E = sqlx::Error> = std::result::Result<T, E>;

/// How long one of our own transactions may take, before its connection is taken to have gone silent.
pub(super) const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15);

/// Where the tables are.
pub(super) struct Tables<DB: Store> {
    pub pool: Pool<DB>,
    /// The pool leads straight to the database.
    is_direct: bool,
    /// It leads to a pooler that lets us keep [`Plans`].
    keeps_plans: bool,
    pub schema: Option<String>,
    /// A test's, which stands in for the database's clock and for ours.
    pub clock: Option<Clock>,
    /// Tells this process's workers that an entry is about to be committed.
    pub enqueued: watch::Sender<()>,
    /// The hooks of this process's workers, for a queue or for all. They count before a worker has started.
    pub own_hooks: Mutex<HashMap<Option<i64>, Hooked>>,
    enqueue_statement: OnceLock<String>,
}

/// A connection from the pool. Unless its work ends cleanly it is closed, since it may have gone silent, lead to a
/// server that is now read-only, or be halfway through a statement.
pub(super) struct Session<'a, DB: Store> {
    tables: &'a Tables<DB>,
    connection: Option<PoolConnection<DB>>,
    is_sound: bool,
}

pub(super) struct Transaction<'a, DB: Store> {
    tables: &'a Tables<DB>,
    inner: sqlx::Transaction<'a, DB>,
    is_sound: &'a mut bool,
    pub began: Instant,
    /// When it began, on the database's clock and on ours.
    pub now: Millis,
    pub local_now: Millis,
    /// For each queue and lane, the earliest time at which an entry that it has saved is due.
    wakes: BTreeMap<(i64, Lane), Millis>,
    plans: Option<Plans>,
}

/// A statement's values, and the same as they are bound: one by one, or as a table with these `columns`.
struct Values<'a, DB: Store> {
    cells: &'a [Parameter<'a>],
    columns: Option<&'a [&'a str]>,
    arguments: DB::Arguments,
}

impl<DB: Store> Tables<DB> {
    pub async fn new(pool: Pool<DB>, schema: Option<&str>, clock: Option<Clock>) -> Result<Self> {
        let (schema, (enqueued, own_hooks, enqueue_statement)) = (schema.map(Into::into), Default::default());
        let tables = Self {
            pool,
            is_direct: false,
            keeps_plans: false,
            schema,
            clock,
            enqueued,
            own_hooks,
            enqueue_statement,
        };
        let is_direct = !tables.session().await?.read(DB::IF_DIRECT.into()).await?.is_empty();
        let keeps_plans = !is_direct && tables.session().await?.read(plans::PROBE.into()).await.is_ok();
        Ok(Self { is_direct, keeps_plans, ..tables })
    }

    pub fn local_now(&self) -> Millis {
        local_now(self.clock.as_ref())
    }

    pub fn own_hook(&self, queue: i64) -> Hooked {
        let hooks = lock(&self.own_hooks);
        hooks.get(&Some(queue)).max(hooks.get(&None)).copied().unwrap_or_default()
    }

    /// An expression for the time.
    fn now_sql(&self) -> String {
        self.clock.as_ref().map_or_else(|| DB::NOW.to_owned(), |now| from_time(now()).to_string())
    }

    pub async fn session(&self) -> Result<Session<'_, DB>> {
        Ok(Session { tables: self, connection: Some(self.pool.acquire().await?), is_sound: false })
    }

    async fn run(&self, connection: &mut DB::Connection, sql: String) -> Result<Ran<DB>> {
        DB::run(connection, qualified(sql, self.schema.as_deref()), None, self.is_direct).await
    }

    async fn run_with(
        &self,
        connection: &mut DB::Connection,
        plans: Option<&mut Plans>,
        sql: String,
        values: Values<'_, DB>,
    ) -> Result<Ran<DB>> {
        let sql = qualified(sql, self.schema.as_deref());
        let script = plans.and_then(|plans| plans.script(&sql, values.cells, values.columns));
        let (sql, arguments) = script.map_or((sql, Some(values.arguments)), |script| (script, None));
        DB::run(connection, sql, arguments, self.is_direct).await
    }

    /// Runs a statement that reads `cells` as a table named `batch`, with these `columns`. The first is never null.
    async fn run_batch(
        &self,
        connection: &mut DB::Connection,
        mut plans: Option<&mut Plans>,
        columns: &[&str],
        cells: &[Parameter<'_>],
        sql: &str,
    ) -> Result<Ran<DB>> {
        let (mut found, mut changed) = (Vec::new(), 0);
        for chunk in cells.chunks(DB::BATCH.saturating_mul(columns.len())) {
            let (table, arguments) = DB::table(chunk, columns.len())?;
            let sql = format!("WITH batch ({}) AS ({table}) {sql}", columns.join(", "));
            let values = Values { cells: chunk, columns: Some(columns), arguments };
            let (rows, count) = self.run_with(connection, plans.as_deref_mut(), sql, values).await?;
            found.extend(rows);
            changed += count;
        }
        Ok((found, changed))
    }
}

/// Puts our tables and functions in their schema. An index goes where its table is, and takes none.
fn qualified(sql: String, schema: Option<&str>) -> String {
    let Some(schema) = schema else { return sql };
    let sql = sql.replace(" onceward_", &format!(" \"{schema}\".onceward_"));
    let sql = sql.replace("'onceward_", &format!("'\"{schema}\".onceward_"));
    ["INDEX", "TRIGGER"]
        .iter()
        .fold(sql, |sql, kind| sql.replace(&format!("{kind} \"{schema}\"."), &format!("{kind} ")))
}

impl<DB: Store> Session<'_, DB> {
    pub async fn begin(&mut self, purpose: Purpose) -> Result<Transaction<'_, DB>> {
        let Self { tables, connection, is_sound } = self;
        *is_sound = false;
        let inner = DB::begin(connection.as_mut().expect("it is held until the drop"), purpose).await?;
        let mut transaction = Transaction {
            tables,
            inner,
            is_sound,
            began: Instant::now(),
            now: 0,
            local_now: 0,
            wakes: BTreeMap::new(),
            plans: None,
        };
        // Only now, since starting may have waited long for a lock.
        match purpose {
            Purpose::Deliver if tables.keeps_plans && tables.clock.is_none() => {
                transaction.read_clock_and_plans().await?
            }
            _ => transaction.read_clock().await?,
        }
        Ok(transaction)
    }

    /// Runs one query that has no parameters, outside any transaction.
    async fn read(&mut self, sql: String) -> Result<Vec<DB::Row>> {
        let connection = self.connection.as_mut().expect("it is held until the drop");
        let (rows, _) = self.tables.run(connection, sql).await?;
        self.is_sound = true;
        Ok(rows)
    }
}

impl<DB: Store> Drop for Session<'_, DB> {
    fn drop(&mut self) {
        drop(self.connection.take_if(|_| !self.is_sound).map(PoolConnection::detach));
    }
}

impl<DB: Store> Transaction<'_, DB> {
    pub fn connection(&mut self) -> &mut DB::Connection {
        &mut self.inner
    }

    pub async fn read_clock(&mut self) -> Result<()> {
        self.local_now = self.tables.local_now();
        self.now = match self.tables.clock {
            None if DB::HAS_OWN_CLOCK => self.script(format!("SELECT {}", DB::NOW)).await?[0].number(0)?,
            _ => self.local_now,
        };
        Ok(())
    }

    async fn read_clock_and_plans(&mut self) -> Result<()> {
        self.local_now = self.tables.local_now();
        let rows = self.script(format!("SELECT {}, {}", DB::NOW, plans::LIST)).await?;
        (self.now, self.plans) = (rows[0].number(0)?, Some(Plans::new(rows[0].text(1)?.unwrap_or_default())));
        Ok(())
    }

    /// How far our clock is ahead of the database's.
    pub fn skew(&self) -> Millis {
        self.local_now - self.now
    }

    pub async fn commit(mut self) -> Result<()> {
        self.post_wakes().await?;
        self.inner.commit().await?;
        *self.is_sound = true;
        Ok(())
    }

    pub async fn rollback(self) -> Result<()> {
        self.inner.rollback().await?;
        *self.is_sound = true;
        Ok(())
    }

    async fn script(&mut self, sql: String) -> Result<Vec<DB::Row>> {
        Ok(self.tables.run(&mut self.inner, sql).await?.0)
    }

    /// Runs a statement whose parameters are `$1`, `$2` and so on.
    async fn query(&mut self, sql: impl Into<String>, cells: &[Parameter<'_>]) -> Result<Vec<DB::Row>> {
        let values = Values { cells, columns: None, arguments: DB::bind(cells)? };
        Ok(self.tables.run_with(&mut self.inner, self.plans.as_mut(), sql.into(), values).await?.0)
    }

    /// As [`query`](Self::query), where `{ids}` stands for a query for these numbers, which are `$1`.
    async fn query_ids(&mut self, sql: &str, ids: &[i64], more: &[Parameter<'_>]) -> Result<Vec<DB::Row>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let ids = format!("{ids:?}");
        self.query(sql.replace("{ids}", DB::INTEGERS), &[&[ids.as_str().into()], more].concat()).await
    }

    async fn batch<const WIDTH: usize>(
        &mut self,
        columns: [&str; WIDTH],
        rows: &[[Parameter<'_>; WIDTH]],
        sql: &str,
    ) -> Result<Vec<DB::Row>> {
        Ok(self.run_batch(&columns, rows.as_flattened(), sql).await?.0)
    }

    async fn run_batch(&mut self, columns: &[&str], cells: &[Parameter<'_>], sql: &str) -> Result<Ran<DB>> {
        self.tables.run_batch(&mut self.inner, self.plans.as_mut(), columns, cells, sql).await
    }
}

/// Gives up on work with the database that has gone on for too long.
pub(super) async fn in_time<T, E: From<sqlx::Error>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::time::timeout(TRANSACTION_TIMEOUT, work).await.unwrap_or_else(|_| Err(too_late().into()))
}

pub(super) fn too_late() -> sqlx::Error {
    sqlx::Error::Io(io::Error::new(io::ErrorKind::TimedOut, "the database did not answer in time"))
}

/// Whether a transaction failed only because another wanted the same rows, so that it can be run again at once.
pub(super) fn is_conflict(error: &sqlx::Error) -> bool {
    const DEADLOCK: &str = "40P01";
    error.as_database_error().is_some_and(|error| error.is_unique_violation())
        || driver::has_code(error, |code| code == DEADLOCK)
}
