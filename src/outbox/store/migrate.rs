//! Creates and upgrades the outbox's tables, apart from the application's own migrations.

use super::driver::{Purpose, Store};
use super::parameter::Columns;
use super::{Tables, qualified};
use crate::outbox::error::Error;

const CREATE_LEDGER: &str = "CREATE TABLE IF NOT EXISTS onceward_migrations (format BIGINT PRIMARY KEY);";

/// The script that brings the tables from the format before to each one, from 1.
pub(in crate::outbox) fn scripts<DB: Store>(schema: Option<&str>) -> Vec<String> {
    let script = |(sql, format): (&&str, u32)| {
        let first = if format == 1 { format!("{CREATE_LEDGER}\n\n") } else { String::new() };
        qualified(
            format!("{first}{sql}\nINSERT INTO onceward_migrations (format) VALUES ({format});\n"),
            schema,
        )
    };
    DB::MIGRATIONS.iter().zip(1..).map(script).collect()
}

impl<DB: Store> Tables<DB> {
    /// Fails unless this release can use the tables as they are. It needs no lock, and no right to create anything.
    pub async fn verify(&self) -> Result<(), Error> {
        let known = DB::MIGRATIONS.len() as i64;
        let mut session = self.session().await?;
        let format = match session.read("SELECT max(format) FROM onceward_migrations".into()).await {
            Err(error) if DB::lacks_table(&error) => {
                session.is_sound = true;
                0
            }
            rows => rows?[0].number(0)?,
        };
        if format > known {
            let sql = "SELECT max(coalesce(works_with, format)) FROM onceward_migrations";
            (session.read(sql.into()).await?[0].number(0)? <= known).ok_or(Error::NewerFormat(format))
        } else {
            (format == known).ok_or(Error::OlderFormat(format))
        }
    }

    pub async fn migrate(&self) -> Result<(), Error> {
        match self.verify().await {
            Err(Error::OlderFormat(_)) => {}
            current => return current,
        }
        let mut session = self.session().await?;
        let mut transaction = session.begin(Purpose::Migration).await?;
        if let Some(schema) = &self.schema {
            // Creating it needs a right that its owner may lack, even where it exists.
            if transaction
                .query("SELECT 1 FROM pg_namespace WHERE nspname = $1", &[(**schema).into()])
                .await?
                .is_empty()
            {
                transaction.script(format!("CREATE SCHEMA \"{schema}\"")).await?;
            }
        }
        transaction.script(CREATE_LEDGER.into()).await?;
        let format =
            transaction.script("SELECT max(format) FROM onceward_migrations".into()).await?[0].number(0)?;
        for script in scripts::<DB>(self.schema.as_deref()).into_iter().skip(format.try_into().unwrap_or(0)) {
            DB::run(transaction.connection(), script, None, false).await?;
        }
        transaction.commit().await?;
        drop(session);
        self.verify().await
    }
}
