//! The outbox in SQLite.

use std::iter::repeat_n;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::sqlite::{SqliteArguments, SqliteConnectOptions, SqliteQueryResult, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, Connection, Executor, Pool, Sqlite, SqliteConnection, Transaction};
use tokio::time::{Instant, sleep};

use super::driver::{self, Driver, Purpose, Store, has_code};
use super::parameter::Parameter;

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// We try for the write lock without a pause for this long, and then rest for a tenth of our wait so far…
const SPIN: Duration = Duration::from_millis(20);
/// …up to this.
const LONGEST_REST: Duration = Duration::from_millis(200);

impl Store for Sqlite {}

impl Driver for Sqlite {
    const MIGRATIONS: &[&str] = &[include_str!("sql/sqlite-1.sql"), include_str!("sql/sqlite-2.sql")];
    const BEGIN: &str = "BEGIN IMMEDIATE";
    const NOW: &str = "(SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER))";
    const MERGE_ARRIVAL: &str = "ON CONFLICT DO UPDATE SET due_at = min(due_at, excluded.due_at)";
    const ROW_ID: &str = "rowid";
    const INTEGERS: &str = "SELECT value FROM json_each($1)";
    const POLL: Duration = Duration::from_millis(10);
    // Long enough to leave the application's own writers their turn at the one lock.
    const LINGER: Duration = Duration::from_millis(20);
    const BATCH: usize = 256;

    fn open(url: &str, create: bool) -> BoxFuture<'_, Result<Pool<Self>, sqlx::Error>> {
        Box::pin(async move {
            let options =
                url.parse::<SqliteConnectOptions>()?.create_if_missing(create).busy_timeout(BUSY_TIMEOUT);
            let options = options.synchronous(SqliteSynchronous::Full).pragma("fullfsync", "ON");
            // A batch touches more pages than the default cache holds, and would journal them in a file.
            let options = options.pragma("cache_size", "-16000").pragma("temp_store", "MEMORY");
            // It can also fill a log of the default size, so that every commit would be written twice.
            let options = options.pragma("wal_autocheckpoint", "8000");
            let pool = Pool::connect_with(options).await?;
            if !create || journal_mode(&pool).await? == "wal" {
                return Ok(pool);
            }
            let why =
                "the database would not be durable; give a file, or pass your own pool to `Outbox::new`";
            Err(sqlx::Error::Configuration(why.into()))
        })
    }

    fn begin(
        connection: &mut SqliteConnection,
        purpose: Purpose,
    ) -> BoxFuture<'_, Result<Transaction<'_, Self>, sqlx::Error>> {
        Box::pin(async move {
            let mut transaction = connection.begin().await?;
            if !matches!(purpose, Purpose::Read | Purpose::SlowHook(_)) {
                take_write_lock(&mut transaction).await?;
            }
            Ok(transaction)
        })
    }

    fn locked_too_late(error: &sqlx::Error) -> bool {
        is_busy(error)
    }

    fn lacks_table(error: &sqlx::Error) -> bool {
        error.as_database_error().is_some_and(|error| error.message().starts_with("no such table"))
    }

    fn one_of(query: &str) -> String {
        format!("IN ({query})")
    }

    fn bind(cells: &[Parameter<'_>]) -> Result<SqliteArguments, sqlx::Error> {
        driver::bind::<Self>(cells.iter().copied())
    }

    fn row(cells: &[Parameter<'_>]) -> String {
        format!("SELECT {}", vec!["?"; cells.len()].join(","))
    }

    fn table(cells: &[Parameter<'_>], width: usize) -> Result<(String, SqliteArguments), sqlx::Error> {
        // Padded with null rows to a few sizes, so that the prepared statements are reused.
        let rows = (cells.len() / width).next_power_of_two();
        let row = format!("({})", vec!["?"; width].join(","));
        let sql = format!("SELECT * FROM (VALUES {}) WHERE column1 IS NOT NULL", vec![&*row; rows].join(","));
        let padding = repeat_n(Parameter::Integer(None), rows * width - cells.len());
        Ok((sql, driver::bind::<Self>(cells.iter().copied().chain(padding))?))
    }

    fn enqueue(columns: &str, values: &str, _many: bool) -> String {
        // `WHERE true` tells the parser that `ON` does not start a join.
        format!(
            "INSERT INTO onceward_writes ({columns}, attempted, resend_if_refused)
            SELECT {values}, attempted, resend_if_refused FROM batch WHERE true
            ON CONFLICT (key, slot) WHERE key IS NOT NULL DO UPDATE SET repeated = 1
            RETURNING id || iif(repeated, ' ' || hex(digest) || ' ' || hex(amended_digest), '') AS receipt, slot"
        )
    }

    fn run(
        connection: &mut SqliteConnection,
        sql: String,
        arguments: Option<SqliteArguments>,
        _pool_is_direct: bool,
    ) -> BoxFuture<'_, Result<(Vec<SqliteRow>, u64), sqlx::Error>> {
        driver::run(connection, sql, arguments, true, SqliteQueryResult::rows_affected)
    }
}

/// Turns a transaction that has done nothing yet into one that writes.
///
/// SQLite's own wait sleeps for up to a tenth of a second at a time, and so hardly ever finds the gap between two
/// of a busy application's transactions. The caller limits how long this may take.
async fn take_write_lock(connection: &mut SqliteConnection) -> Result<(), sqlx::Error> {
    let usual: i64 = sqlx::query_scalar("PRAGMA busy_timeout").fetch_one(&mut *connection).await?;
    let lock =
        |first: &str| AssertSqlSafe(format!("{first}; BEGIN IMMEDIATE; PRAGMA busy_timeout = {usual}"));
    let mut result = connection.execute(lock("COMMIT; PRAGMA busy_timeout = 0")).await;
    let (started, mut rested) = (Instant::now(), Instant::now());
    while result.as_ref().is_err_and(is_busy) {
        if rested.elapsed() > SPIN {
            sleep((started.elapsed() / 10).min(LONGEST_REST)).await;
            rested = Instant::now();
        }
        result = connection.execute(lock("")).await;
    }
    result.map(drop)
}

fn is_busy(error: &sqlx::Error) -> bool {
    const SQLITE_BUSY: u32 = 5;
    has_code(error, |code| code.parse().is_ok_and(|code: u32| code & 0xff == SQLITE_BUSY))
}

/// Asks for write-ahead logging. The switch ignores the busy timeout, so processes that start together retry.
async fn journal_mode(pool: &Pool<Sqlite>) -> Result<String, sqlx::Error> {
    let started = Instant::now();
    loop {
        match sqlx::query_scalar("PRAGMA journal_mode = WAL").fetch_one(pool).await {
            Err(error) if is_busy(&error) && started.elapsed() < BUSY_TIMEOUT => {
                sleep(Duration::from_millis(rand::random_range(1..20))).await;
            }
            result => return result,
        }
    }
}
