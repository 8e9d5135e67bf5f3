//! A new, empty database for each trial.

use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};
use tempfile::TempDir;

use crate::Result;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Store {
    Sqlite,
    Postgres,
}

impl Store {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "SQLite",
            Self::Postgres => "PostgreSQL",
        }
    }
}

pub struct Database {
    pub store: Store,
    pub url: String,
    _folder: TempDir,
}

impl Database {
    /// On PostgreSQL it replaces the previous one.
    pub async fn create(store: Store) -> Result<Self> {
        Self::named(store, "onceward_bench").await
    }

    pub async fn named(store: Store, name: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let url = match store {
            Store::Sqlite => format!("sqlite://{}/{name}.db?mode=rwc", folder.path().display()),
            Store::Postgres => {
                let cluster = std::env::var("DATABASE_URL").map_err(|_| "DATABASE_URL is not set")?;
                execute(&cluster, &format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)")).await?;
                execute(&cluster, &format!("CREATE DATABASE {name}")).await?;
                let mut url = reqwest::Url::parse(&cluster)?;
                url.set_path(name);
                url.into()
            }
        };
        Ok(Self { store, url, _folder: folder })
    }

    pub async fn execute(&self, sql: &str) -> Result {
        match self.store {
            Store::Sqlite => {
                _ = SqliteConnection::connect(&self.url).await?.execute(AssertSqlSafe(sql)).await?
            }
            Store::Postgres => execute(&self.url, sql).await?,
        }
        Ok(())
    }

    /// How many transactions have written to the PostgreSQL cluster.
    pub async fn transactions(&self) -> Result<i64> {
        let next = sqlx::query_scalar("SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint");
        Ok(next.fetch_one(&mut PgConnection::connect(&self.url).await?).await?)
    }

    /// Does now what PostgreSQL would do at some moment of its own choosing after a bulk load.
    pub async fn settle(&self) -> Result {
        if self.store == Store::Postgres {
            execute(&self.url, "VACUUM ANALYZE").await?;
            execute(&self.url, "CHECKPOINT").await?;
        }
        Ok(())
    }
}

async fn execute(url: &str, sql: &str) -> Result {
    PgConnection::connect(url).await?.execute(AssertSqlSafe(sql)).await?;
    Ok(())
}
