//! Keeps a key on a SQLite row, so that a job which runs twice still adjusts the points once.

use onceward::sandbox::Sandbox;
use onceward::unplug::{self, PointsAdjustment};
use onceward::{IdempotencyKey, Object, Outcome};
use sqlx::{Row, SqlitePool};

type Failure = Box<dyn std::error::Error>;

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let (sandbox, folder) = (Sandbox::start()?, tempfile::tempdir()?);
    let database =
        SqlitePool::connect(&format!("sqlite://{}/shop.db?mode=rwc", folder.path().display())).await?;
    let table = "CREATE TABLE apologies (
        id INTEGER PRIMARY KEY, member TEXT, points INTEGER, unplug_id TEXT,
        idempotency_key TEXT NOT NULL, created_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP)";
    sqlx::query(table).execute(&database).await?;

    // The key is made with the row. It bears a mark of the secret, so it is never sent under another.
    let key = sandbox.unplug().generate_key();
    let insert = sqlx::query("INSERT INTO apologies (member, points, idempotency_key) VALUES ('m_1', 40, ?)");
    let id = insert.bind(key).execute(&database).await?.last_insert_rowid();

    // The first run dies before it can record the outcome.
    send(&database, &sandbox.unplug(), id).await?;

    let outcome = send(&database, &sandbox.unplug(), id).await?;
    sqlx::query("UPDATE apologies SET unplug_id = ? WHERE id = ?")
        .bind(outcome.id())
        .bind(id)
        .execute(&database)
        .await?;
    println!("replayed: {}, adjustments made: {}", outcome.is_replayed(), sandbox.ledger().len());
    assert_eq!(sandbox.ledger().len(), 1);
    Ok(())
}

/// Builds both the key and the body from the row, so that every run sends the same bytes.
async fn send(database: &SqlitePool, unplug: &unplug::Client, id: i64) -> Result<Outcome<Object>, Failure> {
    let row = sqlx::query("SELECT * FROM apologies WHERE id = ?").bind(id).fetch_one(database).await?;
    let key = IdempotencyKey::from_row(&row, "idempotency_key", "created_at")?;
    let adjustment = PointsAdjustment::new(row.try_get("points")?, "goodwill");
    Ok(unplug.members().adjust_points(row.try_get("member")?, &adjustment).key(key).await?)
}
