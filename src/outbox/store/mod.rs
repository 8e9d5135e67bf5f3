//! The little that differs between databases.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use sqlx::{Arguments, ColumnIndex, Database, Decode, Encode, Pool, Row, Type};

/// A database that can hold an outbox: `sqlx::Sqlite` or `sqlx::Postgres`. This trait is sealed.
pub trait Store: Driver {}

pub trait Driver: Database<Row: Columns> {
    /// The statements that bring the tables to format 1, 2 and so on.
    const MIGRATIONS: &[&str];
    /// Starts a transaction that will write.
    const BEGIN: &str;
    /// Starts a transaction that no other migration can run beside.
    const BEGIN_MIGRATION: &str = Self::BEGIN;
    /// Undoes the planner's settings of `begin_round`, before the user's own statements run.
    const BEFORE_HOOKS: Option<&str> = None;
    /// The database's clock, in Unix milliseconds.
    const NOW: &str;
    /// Ends a `SELECT` whose rows of the table `d` no other worker may take.
    const SKIP_LOCKED: &str = "";
    /// How often an idle worker looks for work that it was not told of.
    const POLL: Duration;
    /// After a commit, results wait for others to share the next: as long as that one took, up to this.
    const LINGER: Duration;
    /// The most rows in one batch.
    const BATCH: usize;

    /// Starts a worker's transaction, whose locks end if it is silent for longer than `patience`.
    fn begin_round(_patience: Duration) -> String {
        Self::BEGIN.to_owned()
    }

    fn open(url: &str) -> BoxFuture<'_, Result<Pool<Self>, sqlx::Error>>;

    /// Yields whenever the queue may have new work.
    fn wakeups(pool: &Pool<Self>, queue: i64) -> BoxStream<'static, ()>;

    fn bind(cells: &[Cell<'_>]) -> Result<Self::Arguments, sqlx::Error>;

    /// A query that yields the `cells` as rows of this `width`, and its arguments.
    fn table(cells: &[Cell<'_>], width: usize) -> Result<(String, Self::Arguments), sqlx::Error>;

    /// Runs one prepared statement or, without arguments, a script.
    fn run(
        connection: &mut Self::Connection,
        sql: String,
        arguments: Option<Self::Arguments>,
    ) -> BoxFuture<'_, Result<Vec<Self::Row>, sqlx::Error>>;
}

/// A value to bind.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Blob(Option<&'a [u8]>),
}

impl From<i64> for Cell<'_> {
    fn from(value: i64) -> Self {
        Self::Int(Some(value))
    }
}

impl From<Duration> for Cell<'_> {
    fn from(duration: Duration) -> Self {
        millis(duration).into()
    }
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(Some(value))
    }
}

impl<'a> From<&'a [u8]> for Cell<'a> {
    fn from(value: &'a [u8]) -> Self {
        Self::Blob(Some(value))
    }
}

/// Rounded up, so that a wait is never cut short, and capped, so that adding it to the clock cannot overflow.
pub(super) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX).min(i64::MAX / 4)
}

/// A span of milliseconds, in which less than none is none.
pub(super) fn duration(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

pub trait Columns {
    fn int(&self, column: usize) -> Result<Option<i64>, sqlx::Error>;
    fn text(&self, column: usize) -> Result<Option<&str>, sqlx::Error>;
    fn blob(&self, column: usize) -> Result<Option<&[u8]>, sqlx::Error>;

    /// A column that is never null.
    fn number(&self, column: usize) -> Result<i64, sqlx::Error> {
        self.int(column).map(Option::unwrap_or_default)
    }
}

impl<R: Row> Columns for R
where
    usize: ColumnIndex<R>,
    for<'r> i64: Decode<'r, R::Database>,
    for<'r> &'r str: Decode<'r, R::Database>,
    for<'r> &'r [u8]: Decode<'r, R::Database>,
{
    fn int(&self, column: usize) -> Result<Option<i64>, sqlx::Error> {
        self.try_get_unchecked(column)
    }

    fn text(&self, column: usize) -> Result<Option<&str>, sqlx::Error> {
        self.try_get_unchecked(column)
    }

    fn blob(&self, column: usize) -> Result<Option<&[u8]>, sqlx::Error> {
        self.try_get_unchecked(column)
    }
}

/// Runs a statement whose parameters are `$1`, `$2` and so on.
pub(super) async fn query<DB: Store>(
    connection: &mut DB::Connection,
    sql: String,
    cells: &[Cell<'_>],
) -> Result<Vec<DB::Row>, sqlx::Error> {
    DB::run(connection, sql, Some(DB::bind(cells)?)).await
}

/// Runs a statement that reads `rows` as a table named `batch`, with these `columns`. The first is never null.
pub(super) async fn query_batch<DB: Store, const WIDTH: usize>(
    connection: &mut DB::Connection,
    columns: [&str; WIDTH],
    rows: &[[Cell<'_>; WIDTH]],
    sql: &str,
) -> Result<Vec<DB::Row>, sqlx::Error> {
    let mut found = Vec::new();
    for chunk in rows.chunks(DB::BATCH) {
        let (table, arguments) = DB::table(chunk.as_flattened(), WIDTH)?;
        let sql = format!("WITH batch ({}) AS ({table}) {sql}", columns.join(", "));
        found.extend(DB::run(connection, sql, Some(arguments)).await?);
    }
    Ok(found)
}

fn bind<'a, DB: Database>(cells: impl IntoIterator<Item = Cell<'a>>) -> Result<DB::Arguments, sqlx::Error>
where
    Option<i64>: Encode<'a, DB> + Type<DB>,
    Option<&'a str>: Encode<'a, DB> + Type<DB>,
    Option<&'a [u8]>: Encode<'a, DB> + Type<DB>,
{
    let mut arguments = DB::Arguments::default();
    for cell in cells {
        match cell {
            Cell::Int(value) => arguments.add(value),
            Cell::Text(value) => arguments.add(value),
            Cell::Blob(value) => arguments.add(value),
        }
        .map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}

/// Every statement is put together from constants, and every value is bound.
fn run<'c, DB: Database>(
    connection: impl sqlx::Executor<'c, Database = DB> + 'c,
    sql: String,
    arguments: Option<DB::Arguments>,
) -> BoxFuture<'c, Result<Vec<DB::Row>, sqlx::Error>>
where
    DB::Arguments: sqlx::IntoArguments<DB>,
{
    let sql = sqlx::AssertSqlSafe(sql);
    match arguments {
        Some(arguments) => connection.fetch_all(sqlx::query_with(sql, arguments)),
        None => connection.fetch_all(sqlx::raw_sql(sql)),
    }
}
