//! A new, empty database for each trial.

use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tempfile::TempDir;

use crate::Result;

const NAME: &str = "onceward_bench";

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
        let folder = tempfile::tempdir()?;
        let url = match store {
            Store::Sqlite => format!("sqlite://{}/{NAME}.db?mode=rwc", folder.path().display()),
            Store::Postgres => {
                let cluster = std::env::var("DATABASE_URL").map_err(|_| "DATABASE_URL is not set")?;
                execute(&cluster, &format!("DROP DATABASE IF EXISTS {NAME} WITH (FORCE)")).await?;
                execute(&cluster, &format!("CREATE DATABASE {NAME}")).await?;
                let mut url = reqwest::Url::parse(&cluster)?;
                url.set_path(NAME);
                url.into()
            }
        };
        Ok(Self { store, url, _folder: folder })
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
