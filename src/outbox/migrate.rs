//! Creates and upgrades the outbox's tables, apart from the application's own migrations.

use sqlx::Pool;

use super::store::{Columns, query};
use super::{Error, Store};

pub(super) async fn migrate<DB: Store>(pool: &Pool<DB>) -> Result<(), Error> {
    // Tables that are up to date need no lock, and no right to create anything.
    let found = format::<DB>(&mut *pool.acquire().await?).await;
    if found.is_ok_and(|format| format == DB::MIGRATIONS.len()) {
        return Ok(());
    }
    let mut transaction = pool.begin_with(DB::BEGIN_MIGRATION).await?;
    let create = "CREATE TABLE IF NOT EXISTS onceward_migrations (format BIGINT PRIMARY KEY)";
    DB::run(&mut transaction, create.into(), None).await?;
    let current = format::<DB>(&mut transaction).await?;
    for (script, format) in DB::MIGRATIONS.iter().zip(1..).skip(current) {
        DB::run(
            &mut transaction,
            format!("{script} INSERT INTO onceward_migrations VALUES ({format})"),
            None,
        )
        .await?;
    }
    Ok(transaction.commit().await?)
}

async fn format<DB: Store>(connection: &mut DB::Connection) -> Result<usize, Error> {
    let format = query::<DB>(connection, "SELECT max(format) FROM onceward_migrations".into(), &[]).await?[0]
        .number(0)?;
    usize::try_from(format)
        .ok()
        .filter(|&known| known <= DB::MIGRATIONS.len())
        .ok_or(Error::NewerFormat(format))
}
