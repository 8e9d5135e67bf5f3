//! The outbox in SQLite.

use std::iter::repeat_n;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use sqlx::sqlite::{SqliteArguments, SqliteConnectOptions, SqliteRow, SqliteSynchronous};
use sqlx::{Pool, Sqlite, SqliteConnection};
use tokio::time::{Instant, sleep};

use super::{Cell, Driver, Store};

const PATIENCE: Duration = Duration::from_secs(30);
const SQLITE_BUSY: &str = "5";

impl Store for Sqlite {}

impl Driver for Sqlite {
    const MIGRATIONS: &[&str] = &[include_str!("sqlite-1.sql")];
    const BEGIN: &str = "BEGIN IMMEDIATE";
    const NOW: &str = "(SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER))";
    const POLL: Duration = Duration::from_millis(10);
    // Long enough to leave the application's own writers their turn at the one lock.
    const LINGER: Duration = Duration::from_millis(20);
    const BATCH: usize = 256;

    fn open(url: &str) -> BoxFuture<'_, Result<Pool<Self>, sqlx::Error>> {
        Box::pin(async move {
            let options = url.parse::<SqliteConnectOptions>()?.create_if_missing(true).busy_timeout(PATIENCE);
            let options = options.synchronous(SqliteSynchronous::Full).pragma("fullfsync", "ON");
            let pool = Pool::connect_with(options).await?;
            if journal_mode(&pool).await? == "wal" {
                return Ok(pool);
            }
            let why =
                "the database would not be durable; give a file, or pass your own pool to `Outbox::new`";
            Err(sqlx::Error::Configuration(why.into()))
        })
    }

    /// SQLite cannot tell one connection of another's commit, so its workers poll often instead.
    fn wakeups(_: &Pool<Self>, _: i64) -> BoxStream<'static, ()> {
        stream::pending().boxed()
    }

    fn bind(cells: &[Cell<'_>]) -> Result<SqliteArguments, sqlx::Error> {
        super::bind::<Self>(cells.iter().copied())
    }

    fn table(cells: &[Cell<'_>], width: usize) -> Result<(String, SqliteArguments), sqlx::Error> {
        // Padded with null rows to a few sizes, so that the prepared statements are reused.
        let rows = (cells.len() / width).next_power_of_two();
        let row = format!("({})", vec!["?"; width].join(","));
        let sql = format!("SELECT * FROM (VALUES {}) WHERE column1 IS NOT NULL", vec![&*row; rows].join(","));
        let padding = repeat_n(Cell::Int(None), rows * width - cells.len());
        Ok((sql, super::bind::<Self>(cells.iter().copied().chain(padding))?))
    }

    fn run(
        connection: &mut SqliteConnection,
        sql: String,
        arguments: Option<SqliteArguments>,
    ) -> BoxFuture<'_, Result<Vec<SqliteRow>, sqlx::Error>> {
        super::run(connection, sql, arguments)
    }
}

/// Asks for write-ahead logging. The switch ignores the busy timeout, so processes that start together retry.
async fn journal_mode(pool: &Pool<Sqlite>) -> Result<String, sqlx::Error> {
    let started = Instant::now();
    loop {
        match sqlx::query_scalar("PRAGMA journal_mode = WAL").fetch_one(pool).await {
            Err(sqlx::Error::Database(error))
                if error.code().as_deref() == Some(SQLITE_BUSY) && started.elapsed() < PATIENCE =>
            {
                sleep(Duration::from_millis(rand::random_range(1..20))).await;
            }
            result => return result,
        }
    }
}
