//! The outbox in PostgreSQL. It relies on no state in a session, so a pooler may stand between.

use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgPoolOptions, PgQueryResult};
use sqlx::{Arguments, AssertSqlSafe, Connection, Executor, PgConnection, Pool, Postgres, Transaction};

use super::driver::{self, Driver, Purpose, Ran, Store, has_code};
use super::parameter::Parameter;

const FRESH: Duration = Duration::from_millis(50);

impl Store for Postgres {}

/// Every other value of the setting also waits for the local disk.
fn durable(only_this_transaction: bool) -> String {
    format!(
        "SELECT set_config('synchronous_commit', 'on', {only_this_transaction}) WHERE current_setting('synchronous_commit') = 'off'"
    )
}

impl Driver for Postgres {
    const MIGRATIONS: &[&str] = &[include_str!("sql/postgres-1.sql"), include_str!("sql/postgres-2.sql")];
    const BEGIN: &str = "BEGIN";
    const NOW: &str = "(SELECT floor(extract(epoch FROM statement_timestamp()) * 1000)::bigint)";
    const LOCK: &str = "FOR UPDATE OF t";
    const TRY_LOCK: &str = "FOR UPDATE OF t SKIP LOCKED";
    const TRY_SHARE: &str = "FOR SHARE OF t SKIP LOCKED";
    const HAS_OWN_CLOCK: bool = true;
    const HAS_SCHEMAS: bool = true;
    // sqlx names this parameter when it connects. A pooler refuses it, ignores it or passes it on with `SET`.
    const IF_DIRECT: &str =
        "SELECT 1 FROM pg_settings WHERE name = 'extra_float_digits' AND source = 'client'";
    const ROW_ID: &str = "ctid";
    const INTEGERS: &str = "SELECT unnest(translate($1, '[]', '{}')::bigint[])";
    const POLL: Duration = Duration::from_millis(15);
    const LINGER: Duration = Duration::from_millis(2);
    const SAVED_APART: usize = 256;
    const BATCH: usize = usize::MAX;

    fn open(url: &str, _create: bool) -> BoxFuture<'_, Result<Pool<Self>, sqlx::Error>> {
        Box::pin(async move {
            let mut options = url.parse::<PgConnectOptions>()?;
            let pool = PgPoolOptions::new().after_connect(|connection, _| {
                Box::pin(async move { connection.execute(AssertSqlSafe(durable(false))).await.map(drop) })
            });
            // sqlx tests a connection when it is put back, so one that has hardly rested needs no second test.
            let pool = pool.test_before_acquire(false).before_acquire(|connection, about| {
                Box::pin(async move {
                    if about.idle_for > FRESH {
                        connection.ping().await?;
                    }
                    Ok(true)
                })
            });
            // A pool would go on trying for half a minute, and then not say what was wrong.
            let mut first = PgConnection::connect_with(&options).await;
            // PgBouncer refuses this parameter, which has had no effect since version 12.
            if first.as_ref().is_err_and(|error| error.to_string().contains("extra_float_digits")) {
                options = options.extra_float_digits(None);
                first = PgConnection::connect_with(&options).await;
            }
            first?.close().await?;
            Ok(pool.connect_lazy_with(options))
        })
    }

    fn begin(
        connection: &mut PgConnection,
        purpose: Purpose,
    ) -> BoxFuture<'_, Result<Transaction<'_, Self>, sqlx::Error>> {
        // The first ends our locks if we freeze. The second ends a wait that the server would not notice we had left.
        let limits = |idle: u128, lock: u128| {
            format!(
                "SET LOCAL idle_in_transaction_session_timeout = {idle}; SET LOCAL lock_timeout = {lock}; {}",
                durable(true)
            )
        };
        let settings = match purpose {
            Purpose::Read => "SET LOCAL jit = off".to_owned(),
            // A queue's size changes faster than its statistics, which would talk the planner into reading it all.
            Purpose::Write | Purpose::Deliver => format!(
                "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
                SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off;
                SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL bytea_output = hex; {}",
                limits(10_000, 3000)
            ),
            Purpose::Hooks => limits(10_000, 100),
            Purpose::SlowHook(time) => limits(time.as_millis() * 2, time.as_millis() * 9 / 10),
            // The number spells "onceward".
            Purpose::Migration => "SELECT pg_advisory_xact_lock(8029464473093894756)".to_owned(),
        };
        Box::pin(
            connection.begin_with(AssertSqlSafe(format!("BEGIN ISOLATION LEVEL READ COMMITTED; {settings}"))),
        )
    }

    fn lacks_table(error: &sqlx::Error) -> bool {
        has_code(error, |code| code == "42P01")
    }

    fn one_of(query: &str) -> String {
        format!("= ANY(ARRAY({query}))")
    }

    fn bind(cells: &[Parameter<'_>]) -> Result<PgArguments, sqlx::Error> {
        driver::bind::<Self>(cells.iter().copied())
    }

    fn row(cells: &[Parameter<'_>]) -> String {
        let typed = cells.iter().zip(1..).map(|(cell, number)| match cell {
            Parameter::Integer(_) => format!("${number}::bigint"),
            Parameter::Text(_) => format!("${number}::text"),
            Parameter::Bytes(_) => format!("${number}::bytea"),
        });
        format!("SELECT {}", typed.collect::<Vec<_>>().join(", "))
    }

    fn table(cells: &[Parameter<'_>], width: usize) -> Result<(String, PgArguments), sqlx::Error> {
        let mut arguments = PgArguments::default();
        for (at, first) in cells.iter().take(width).enumerate() {
            macro_rules! column_of {
                ($kind:path) => {{
                    let column = cells[at..].iter().step_by(width);
                    arguments.add(
                        column
                            .map(|cell| if let $kind(value) = *cell { value } else { None })
                            .collect::<Vec<_>>(),
                    )
                }};
            }
            match first {
                Parameter::Integer(_) => column_of!(Parameter::Integer),
                Parameter::Text(_) => column_of!(Parameter::Text),
                Parameter::Bytes(_) => column_of!(Parameter::Bytes),
            }
            .map_err(sqlx::Error::Encode)?;
        }
        let arrays: Vec<_> = (1..=width).map(|number| format!("unnest(${number})")).collect();
        Ok((format!("SELECT {}", arrays.join(", ")), arguments))
    }

    fn enqueue(columns: &str, values: &str, many: bool) -> String {
        let (write, is_first, arrival, receipts) = match many {
            false => (
                format!("({columns}) SELECT {values} FROM batch"),
                "true",
                "due_at, id FROM entry",
                "coalesce((SELECT id::text FROM added), {repeat}) AS receipt, slot FROM batch",
            ),
            // Numbered in the caller's order, but inserted in one that all callers share, so that none deadlock.
            true => (
                format!(
                    "(id, {columns}) SELECT id, {values}
                    FROM (SELECT nextval('onceward_writes_id_seq') AS id, * FROM batch) batch ORDER BY slot"
                ),
                "group_id IS NULL OR id = min(id) OVER (PARTITION BY group_id)",
                "min(due_at), min(id) FROM entry WHERE due_at IS NOT NULL GROUP BY queue, lane",
                "id::text, slot FROM added",
            ),
        };
        // An entry waits from the start only behind one that commits with it, since any other could end before this
        // one is visible, and so never wake it.
        let copied = "id, queue, urgent, not_before, expires_at, group_id, doubt_since, unanswered_at, scope";
        format!(
            ", added AS (INSERT INTO onceward_writes {write} ON CONFLICT (key, slot) WHERE key IS NOT NULL DO NOTHING
                RETURNING {copied}, enqueued_at, slot),
            entry AS (INSERT INTO onceward_entries ({copied}, stated_since, lane, due_at, position)
                SELECT {copied}, doubt_since, CASE WHEN urgent = 1 THEN 'urgent' ELSE 'fresh' END,
                    CASE WHEN {is_first} THEN greatest(enqueued_at, not_before) END, CASE WHEN group_id IS NOT NULL THEN id END
                FROM added {in_order} RETURNING id, queue, lane, due_at),
            arrival AS (INSERT INTO onceward_arrivals SELECT queue, lane, {arrival})
            SELECT {receipts}",
            in_order = if many { "ORDER BY id" } else { "" }
        )
    }

    fn repeat(doubt_since: &str) -> Option<String> {
        Some(format!(
            "onceward_repeated(key, slot, digest, {doubt_since}, scope, attempted, resend_if_refused, body)"
        ))
    }

    fn run(
        connection: &mut PgConnection,
        sql: String,
        arguments: Option<PgArguments>,
        pool_is_direct: bool,
    ) -> BoxFuture<'_, Result<Ran<Self>, sqlx::Error>> {
        Box::pin(async move {
            // A pooler may not carry prepared statements, and a user's transaction may come from another pool than
            // ours. So we prepare only where something already has, or where this connection has no pooler.
            let prepare = connection.cached_statements_size() > 0
                || (pool_is_direct
                    && arguments.is_some()
                    && !connection.fetch_all(Self::IF_DIRECT).await?.is_empty());
            driver::run(connection, sql, arguments, prepare, PgQueryResult::rows_affected).await
        })
    }
}
