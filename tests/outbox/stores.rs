//! What the suite needs to know about each store.

use onceward::outbox::Store;
use sqlx::{AssertSqlSafe, Pool, Row};

pub trait TestStore: Store {
    /// A URL for a database with nothing in it, and whatever must be kept until the test ends.
    async fn fresh() -> (String, Box<dyn Send>);

    /// A dump of a database in each format.
    const FORMAT_1: &str;
    const FORMAT_2: &str;

    /// A query for each kind of key and time column that rows hold, named `key` and `since`.
    const KEY_ROWS: &[&str];

    /// A query for 1 if commits reach the disk.
    const IS_DURABLE: &str;

    /// A query for a digest of the connection's settings.
    const SETTINGS: &str;

    /// A pool as a user might have it: one connection, default settings.
    async fn small_pool(url: &str) -> Pool<Self>;

    /// Makes the database unusable for a moment.
    async fn interrupt(url: &str);

    /// Runs a script, and returns the first column of its rows.
    fn sql(
        connection: &mut Self::Connection,
        sql: &str,
    ) -> impl Future<Output = sqlx::Result<Vec<i64>>> + Send;

    async fn key_from(connection: &mut Self::Connection, sql: &str)
    -> sqlx::Result<onceward::IdempotencyKey>;
}

macro_rules! queries {
    () => {
        async fn sql(connection: &mut Self::Connection, sql: &str) -> sqlx::Result<Vec<i64>> {
            let rows = sqlx::Executor::fetch_all(connection, sqlx::raw_sql(AssertSqlSafe(sql))).await?;
            rows.iter().map(|row| row.try_get_unchecked(0)).collect()
        }

        async fn key_from(
            connection: &mut Self::Connection,
            sql: &str,
        ) -> sqlx::Result<onceward::IdempotencyKey> {
            let bound = onceward::IdempotencyKey::new(crate::support::UUID).unwrap();
            let row = sqlx::query(AssertSqlSafe(sql)).bind(bound).fetch_one(connection).await?;
            onceward::IdempotencyKey::from_row(&row, "key", "since")
        }
    };
}

#[cfg(feature = "sqlite")]
impl TestStore for sqlx::Sqlite {
    const FORMAT_1: &str = include_str!("fixtures/sqlite-1.sql");
    const FORMAT_2: &str = include_str!("fixtures/sqlite-2.sql");
    const KEY_ROWS: &[&str] = &[
        "SELECT $1 AS key, 1767528000 AS since",
        "SELECT unhex($1, '-') AS key, datetime(1767528000, 'unixepoch') AS since",
    ];
    const IS_DURABLE: &str = "SELECT synchronous = 2 FROM pragma_synchronous";
    const SETTINGS: &str = "PRAGMA synchronous; PRAGMA busy_timeout; PRAGMA foreign_keys; PRAGMA cache_size";

    async fn fresh() -> (String, Box<dyn Send>) {
        let folder = tempfile::tempdir().unwrap();
        (format!("sqlite://{}/outbox.db?mode=rwc", folder.path().display()), Box::new(folder))
    }

    async fn small_pool(url: &str) -> Pool<Self> {
        let options: sqlx::sqlite::SqliteConnectOptions = url.parse().unwrap();
        let options = options.busy_timeout(std::time::Duration::from_millis(200));
        sqlx::pool::PoolOptions::new().max_connections(1).connect_with(options).await.unwrap()
    }

    /// SQLite has no server to restart, so another program holds its lock for too long.
    async fn interrupt(url: &str) {
        let pool = Pool::<Self>::connect(url).await.unwrap();
        let lock = pool.begin_with("BEGIN EXCLUSIVE").await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(700)).await;
        lock.rollback().await.unwrap();
    }

    queries!();
}

#[cfg(feature = "postgres")]
pub use postgres::{schema_in, server_url};

#[cfg(feature = "postgres")]
mod postgres {
    use sqlx::{Connection, PgConnection, Postgres};
    use tokio::sync::{RwLock, RwLockReadGuard};

    use super::*;

    /// Every test reads, and the one that restarts the server writes.
    static SERVER: RwLock<()> = RwLock::const_new(());

    pub fn server_url() -> String {
        std::env::var("DATABASE_URL").expect("set DATABASE_URL, or run scripts/test")
    }

    /// The name of the schema that a fresh URL leads to.
    pub fn schema_in(url: &str) -> String {
        url.rsplit('=').next().unwrap().into()
    }

    async fn on_server(sql: &str) {
        Postgres::sql(&mut PgConnection::connect(&server_url()).await.unwrap(), sql).await.unwrap();
    }

    /// A schema that is dropped with the test.
    struct Schema {
        name: String,
        _shared: Option<RwLockReadGuard<'static, ()>>,
        _alone: Option<tokio::sync::RwLockWriteGuard<'static, ()>>,
    }

    impl Drop for Schema {
        fn drop(&mut self) {
            // The test's own connections cannot finish their transactions while this thread waits.
            let name = &self.name;
            let sql = format!("{}; DROP SCHEMA {name} CASCADE", disconnect(name));
            let runtime = || tokio::runtime::Runtime::new().unwrap().block_on(on_server(&sql));
            assert!(
                std::thread::scope(|threads| threads.spawn(runtime).join()).is_ok()
                    || std::thread::panicking()
            );
        }
    }

    fn disconnect(name: &str) -> String {
        format!(
            "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = '{name}'"
        )
    }

    impl TestStore for Postgres {
        const FORMAT_1: &str = include_str!("fixtures/postgres-1.sql");
        const FORMAT_2: &str = include_str!("fixtures/postgres-2.sql");
        const KEY_ROWS: &[&str] = &[
            "SELECT $1 AS key, 1767528000 AS since",
            "SELECT $1::varchar AS key, 1767528000::bigint AS since",
            "SELECT $1::uuid AS key, timestamptz '2026-01-04 13:00:00+01' AS since",
            "SELECT $1 AS key, timestamp '2026-01-04 12:00:00' AS since",
        ];
        const IS_DURABLE: &str = "SELECT (current_setting('synchronous_commit') = 'on')::int::bigint";
        const SETTINGS: &str =
            "SELECT sum(hashtext(name || setting)) FROM pg_settings WHERE name NOT LIKE 'plpgsql%'";

        async fn fresh() -> (String, Box<dyn Send>) {
            let restarts = std::thread::current().name().is_some_and(|test| test.contains("restart"));
            let (_shared, _alone) =
                if restarts { (None, Some(SERVER.write().await)) } else { (Some(SERVER.read().await), None) };
            let name = format!("test_{}", uuid::Uuid::new_v4().simple());
            on_server(&format!("CREATE SCHEMA {name}")).await;
            let mut url = url::Url::parse(&server_url()).unwrap();
            let settings = [("options[search_path]", &*name), ("options[synchronous_commit]", "off")];
            url.query_pairs_mut().extend_pairs(settings).append_pair("application_name", &name);
            (url.into(), Box::new(Schema { name, _shared, _alone }))
        }

        async fn small_pool(url: &str) -> Pool<Self> {
            sqlx::pool::PoolOptions::new().max_connections(1).connect(url).await.unwrap()
        }

        /// Crashes and restarts the throwaway server. A server of your own only loses this test's connections.
        async fn interrupt(url: &str) {
            match std::env::var("ONCEWARD_RESTART_POSTGRES") {
                Ok(restart) => {
                    let output =
                        tokio::process::Command::new("sh").args(["-c", &restart]).output().await.unwrap();
                    assert!(output.status.success(), "{output:?}");
                }
                Err(_) => on_server(&disconnect(&schema_in(url))).await,
            }
        }

        queries!();
    }
}
