//! The little that differs between databases.

use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::{Arguments, Database, Encode, Pool, Transaction, Type};

use super::parameter::{Columns, Parameter};

/// A database that can hold an outbox: `sqlx::Sqlite` or `sqlx::Postgres`. This trait is sealed.
pub trait Store: Driver {}

/// What a transaction is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Read,
    /// Our own short statements, which wait only briefly for a lock.
    Write,
    /// As `Write`, for a worker's commit, which runs the same few statements every time.
    Deliver,
    /// The hooks of many entries, none of which may keep the others waiting.
    Hooks,
    /// One entry's hook, which may take this long. It takes no lock that it does not need.
    SlowHook(Duration),
    /// Nothing else that migrates can run beside it.
    Migration,
}

/// A statement's rows, and how many it changed.
pub type Ran<DB> = (Vec<<DB as Database>::Row>, u64);

pub trait Driver: Database<Row: Columns> {
    /// The scripts that bring the tables to format 1, 2 and so on.
    const MIGRATIONS: &[&str];
    /// Starts a transaction for the user to enqueue in.
    const BEGIN: &str;
    /// The database's clock, in Unix milliseconds.
    const NOW: &str;
    /// Locks the selected rows of the table `t`, and waits for any that another transaction has.
    const LOCK: &str = "";
    /// The same, but leaves such rows out.
    const TRY_LOCK: &str = "";
    /// As `TRY_LOCK`, but only keeps the rows from changing.
    const TRY_SHARE: &str = "";
    /// Ends an insert into `onceward_arrivals`, where that keeps one row for each lane.
    const MERGE_ARRIVAL: &str = "";
    /// Whether that can differ from ours.
    const HAS_OWN_CLOCK: bool = false;
    const HAS_SCHEMAS: bool = false;
    /// A query that yields a row only if no pooler stands between us and the database.
    const IF_DIRECT: &str = "SELECT 1";
    /// A row's identity in a table that has no key.
    const ROW_ID: &str;
    /// A query for the integers in the JSON array `$1`.
    const INTEGERS: &str;
    /// How often an idle worker looks for work.
    const POLL: Duration;
    /// After a commit, results wait for others to share the next: as long as that one took, up to this.
    const LINGER: Duration;
    /// From this many results on, a worker saves them beside its claims, which needs a second writer.
    const SAVED_APART: usize = usize::MAX;
    /// The most rows in one batch.
    const BATCH: usize;

    fn open(url: &str, create: bool) -> BoxFuture<'_, Result<Pool<Self>, sqlx::Error>>;

    fn begin(
        connection: &mut Self::Connection,
        purpose: Purpose,
    ) -> BoxFuture<'_, Result<Transaction<'_, Self>, sqlx::Error>>;

    /// Whether a transaction failed only because it took the write lock too late.
    fn locked_too_late(_error: &sqlx::Error) -> bool {
        false
    }

    /// Whether a statement failed because a table does not exist.
    fn lacks_table(error: &sqlx::Error) -> bool;

    /// Ends a comparison that holds for the values of a correlated `query`.
    fn one_of(query: &str) -> String;

    fn bind(cells: &[Parameter<'_>]) -> Result<Self::Arguments, sqlx::Error>;

    /// A query that yields the `cells` as one row, when they are bound in order.
    fn row(cells: &[Parameter<'_>]) -> String;

    /// A query that yields the `cells` as rows of this `width`, and its arguments.
    fn table(cells: &[Parameter<'_>], width: usize) -> Result<(String, Self::Arguments), sqlx::Error>;

    /// What follows `WITH batch AS (…)` to enqueue its rows: `many` in any order, or else one. It yields a receipt
    /// and a slot for each, except that with many it may leave those that are not new to [`repeat`](Self::repeat).
    fn enqueue(columns: &str, values: &str, many: bool) -> String;

    /// The receipt for a row of `batch` whose key is taken, given the expression for its doubt.
    fn repeat(_doubt_since: &str) -> Option<String> {
        None
    }

    /// Runs one statement or, without arguments, a script.
    fn run(
        connection: &mut Self::Connection,
        sql: String,
        arguments: Option<Self::Arguments>,
        pool_is_direct: bool,
    ) -> BoxFuture<'_, Result<Ran<Self>, sqlx::Error>>;
}

pub(super) fn bind<'a, DB: Database>(
    cells: impl IntoIterator<Item = Parameter<'a>>,
) -> Result<DB::Arguments, sqlx::Error>
where
    Option<i64>: Encode<'a, DB> + Type<DB>,
    Option<&'a str>: Encode<'a, DB> + Type<DB>,
    Option<&'a [u8]>: Encode<'a, DB> + Type<DB>,
{
    let (cells, mut arguments) = (cells.into_iter(), DB::Arguments::default());
    arguments.reserve(cells.size_hint().0, 0);
    for cell in cells {
        match cell {
            Parameter::Integer(value) => arguments.add(value),
            Parameter::Text(value) => arguments.add(value),
            Parameter::Bytes(value) => arguments.add(value),
        }
        .map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}

/// Every statement is put together from constants, numbers and what `plans::literal` lets pass. All else is bound.
pub(super) fn run<'c, DB>(
    connection: impl sqlx::Executor<'c, Database = DB> + 'c,
    sql: String,
    arguments: Option<DB::Arguments>,
    prepare: bool,
    changed: fn(&DB::QueryResult) -> u64,
) -> BoxFuture<'c, Result<Ran<DB>, sqlx::Error>>
where
    DB: Database + sqlx::database::HasStatementCache,
    DB::Arguments: sqlx::IntoArguments<DB>,
{
    use futures_util::TryStreamExt;

    let sql = sqlx::AssertSqlSafe(sql);
    let results = match arguments {
        Some(arguments) => connection.fetch_many(sqlx::query_with(sql, arguments).persistent(prepare)),
        None => connection.fetch_many(sqlx::raw_sql(sql)),
    };
    Box::pin(results.try_fold((Vec::new(), 0), move |(mut rows, count), result| {
        let more = result.either(|result| changed(&result), |row| (rows.push(row), 0).1);
        std::future::ready(Ok((rows, count + more)))
    }))
}

pub(super) fn has_code(error: &sqlx::Error, is_wanted: impl FnOnce(&str) -> bool) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|code| is_wanted(&code))
}
