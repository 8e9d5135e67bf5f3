//! Adds writes in the caller's transaction, and later amends, prunes and deletes them.

use super::driver::Store;
use super::parameter::{Columns, Parameter};
use super::search::PRUNABLE;
use super::{Result, Tables, Transaction, qualified};
use crate::outbox::record::EntryId;
use crate::outbox::time::Millis;

/// What enqueueing gives for each write. The last four are not stored as they are.
pub(in crate::outbox) const GIVEN: [&str; 25] = [
    "queue",
    "provider",
    "account",
    "member",
    "key",
    "slot",
    "digest",
    "method",
    "path",
    "headers",
    "reference",
    "tags",
    "trace",
    "group_name",
    "frozen_at",
    "group_id",
    "urgent",
    "not_before",
    "expires_at",
    "scope",
    "body",
    "doubt_age",
    "test_now",
    "attempted",
    "resend_if_refused",
];

pub(in crate::outbox) type Given<'a> = [Parameter<'a>; GIVEN.len()];

/// A write's slot, and a receipt: its entry's number, and if that is not new, its digests in hexadecimal.
type Receipts = Vec<(Vec<u8>, String)>;

/// What follows `WITH batch AS (…)` to enqueue, and what follows it to settle rows that were not new.
fn enqueue_sql<DB: Store>(many: bool) -> (String, Option<String>) {
    let (copied, now) = (GIVEN[..GIVEN.len() - 4].join(", "), format!("coalesce(test_now, {})", DB::NOW));
    // Doubt is given as an age, since the database's clock is not ours.
    let doubt_since = format!("{now} - doubt_age");
    // An attempt that the caller has made may still be on its way.
    let unanswered_at = format!("CASE WHEN attempted = 1 AND doubt_age IS NOT NULL THEN {now} END");
    let columns = format!("{copied}, enqueued_at, doubt_since, unanswered_at");
    let insert = DB::enqueue(&columns, &format!("{copied}, {now}, {doubt_since}, {unanswered_at}"), many);
    let repeat = DB::repeat(&doubt_since);
    (
        insert.replace("{repeat}", repeat.as_deref().unwrap_or_default()),
        repeat.map(|repeat| format!("SELECT {repeat}, slot FROM batch")),
    )
}

impl<DB: Store> Tables<DB> {
    /// The one statement that enqueues a write. The first column of its one row is the receipt.
    pub fn enqueue_statement(&self, given: &Given<'_>) -> &str {
        self.enqueue_statement.get_or_init(|| {
            let sql = format!(
                "WITH batch ({}) AS ({}) {}",
                GIVEN.join(", "),
                DB::row(given),
                enqueue_sql::<DB>(false).0
            );
            qualified(sql, self.schema.as_deref())
        })
    }

    pub async fn enqueue_one(&self, connection: &mut DB::Connection, given: &Given<'_>) -> Result<String> {
        let (rows, _) =
            DB::run(connection, self.enqueue_statement(given).into(), Some(DB::bind(given)?), self.is_direct)
                .await?;
        rows.first().map(|row| row.string(0)).transpose()?.flatten().ok_or(sqlx::Error::RowNotFound)
    }

    /// Adds writes whose slots differ, in one statement, which being cancelled cannot leave half done.
    pub async fn enqueue_many(
        &self,
        connection: &mut DB::Connection,
        given: &[Given<'_>],
    ) -> Result<Receipts> {
        let (insert, repeat) = enqueue_sql::<DB>(true);
        let (mut rows, _) = if given.len() <= DB::BATCH {
            self.run_batch(connection, None, &GIVEN, given.as_flattened(), &insert).await?
        } else {
            let stage = format!(
                "CREATE TEMP TABLE IF NOT EXISTS onceward_staged ({}); DELETE FROM onceward_staged",
                GIVEN.join(", ")
            );
            self.run(connection, stage).await?;
            self.run_batch(
                connection,
                None,
                &GIVEN,
                given.as_flattened(),
                "INSERT INTO onceward_staged SELECT * FROM batch",
            )
            .await?;
            let sql = format!(
                "WITH batch AS (SELECT * FROM onceward_staged) {insert}; DELETE FROM onceward_staged"
            );
            self.run(connection, sql).await?
        };
        if let Some(repeat) = repeat.filter(|_| rows.len() < given.len()) {
            let added = rows
                .iter()
                .map(|row| row.blob(1).map(Option::unwrap_or_default))
                .collect::<Result<std::collections::HashSet<_>>>()?;
            let known = given
                .iter()
                .filter(|given| !matches!(given[5], Parameter::Bytes(slot) if added.contains(slot.unwrap_or_default())));
            let known: Vec<_> = known.flatten().copied().collect();
            rows.extend(self.run_batch(connection, None, &GIVEN, &known, &repeat).await?.0);
        }
        let receipt =
            |row: &DB::Row| Ok((row.blob(1)?.unwrap_or_default(), row.string(0)?.unwrap_or_default()));
        rows.iter().map(receipt).collect()
    }

    /// Runs `SAVEPOINT`, `ROLLBACK TO` or `RELEASE`. sqlx's own savepoints can undo the caller's whole
    /// transaction if they are cancelled.
    pub async fn savepoint(&self, connection: &mut DB::Connection, command: &str) -> Result<()> {
        self.run(connection, format!("{command} enqueue_all")).await.map(drop)
    }
}

impl<DB: Store> Transaction<'_, DB> {
    /// Replaces a write's body, and with a `digest`, lets that be enqueued again too.
    pub async fn set_body(&mut self, id: EntryId, body: &[u8], digest: Option<&[u8]>) -> Result<()> {
        let sql = "UPDATE onceward_writes SET body = $2, amended_digest = coalesce($3, amended_digest) WHERE id = $1";
        self.query(sql, &[id.0.into(), body.into(), Parameter::Bytes(digest)]).await.map(drop)
    }

    /// Locks those of these entries that can still be pruned, having ended at least `age` ago.
    pub async fn lock_prunable(&mut self, ids: &[i64], age: Millis) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT id FROM onceward_entries t WHERE id IN ({{ids}}) AND ended_at <= $2 AND {PRUNABLE}
                AND NOT EXISTS (SELECT 1 FROM onceward_repeats WHERE entry = t.id) {}",
            DB::TRY_LOCK
        );
        self.query_ids(&sql, ids, &[(self.now - age).into()]).await?.iter().map(|row| row.number(0)).collect()
    }

    /// Drops these entries' bodies, answers and history.
    pub async fn prune(&mut self, ids: &[i64]) -> Result<()> {
        let statements = [
            "UPDATE onceward_entries SET pruned = 1, answer = NULL, headers = NULL, message = NULL, version = version + 1 WHERE id",
            "UPDATE onceward_writes SET body = NULL WHERE id",
            "DELETE FROM onceward_events WHERE entry",
        ];
        self.for_ids(&statements, ids).await
    }

    pub async fn forget(&mut self, ids: &[i64]) -> Result<()> {
        let statements = [
            "DELETE FROM onceward_entries WHERE id",
            "DELETE FROM onceward_writes WHERE id",
            "DELETE FROM onceward_events WHERE entry",
            "DELETE FROM onceward_tags WHERE entry",
            "DELETE FROM onceward_repeats WHERE entry",
        ];
        self.for_ids(&statements, ids).await
    }

    async fn for_ids(&mut self, statements: &[&str], ids: &[i64]) -> Result<()> {
        for statement in statements {
            self.query_ids(&format!("{statement} IN ({{ids}})"), ids, &[]).await?;
        }
        Ok(())
    }
}
