//! The outbox in PostgreSQL.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use sqlx::postgres::{PgArguments, PgListener, PgPoolOptions, PgRow};
use sqlx::{Arguments, Executor, PgConnection, Pool, Postgres};
use tokio::time::sleep;

use super::{Cell, Driver, Store};

impl Store for Postgres {}

impl Driver for Postgres {
    const MIGRATIONS: &[&str] = &[include_str!("postgres-1.sql")];
    const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
    // The number spells "onceward".
    const BEGIN_MIGRATION: &str =
        "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(8029464473093894756)";
    const BEFORE_HOOKS: Option<&str> = Some(
        "SET LOCAL enable_seqscan = DEFAULT; SET LOCAL enable_bitmapscan = DEFAULT; SET LOCAL enable_sort = DEFAULT;
        SET LOCAL enable_hashjoin = DEFAULT; SET LOCAL enable_mergejoin = DEFAULT; SET LOCAL jit = DEFAULT;
        SET LOCAL plan_cache_mode = DEFAULT",
    );
    const NOW: &str = "(SELECT floor(extract(epoch FROM statement_timestamp()) * 1000)::bigint)";
    const SKIP_LOCKED: &str = "FOR NO KEY UPDATE OF d SKIP LOCKED";
    const POLL: Duration = Duration::from_secs(1);
    const LINGER: Duration = Duration::from_millis(2);
    const BATCH: usize = 1024;

    fn begin_round(patience: Duration) -> String {
        // A queue's size changes faster than its statistics, which would then talk the planner into reading
        // whole tables. These settings end with the transaction.
        format!(
            "{}; SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL statement_timeout = {};
            SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
            SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off;
            SET LOCAL plan_cache_mode = force_generic_plan",
            Self::BEGIN,
            patience.as_millis(),
            // A backend that waits for a lock would not notice that we have hung up.
            patience.as_millis() / 3,
        )
    }

    fn open(url: &str) -> BoxFuture<'_, Result<Pool<Self>, sqlx::Error>> {
        // Every other value of the setting also waits for the local disk.
        const DURABLE: &str = "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
        let options = PgPoolOptions::new().after_connect(|connection, _| {
            Box::pin(async move { connection.execute(DURABLE).await.map(drop) })
        });
        Box::pin(options.connect(url))
    }

    fn wakeups(pool: &Pool<Self>, queue: i64) -> BoxStream<'static, ()> {
        // A connection of its own, so that listening takes none from the user's pool.
        let options = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
        let pool = options.connect_lazy_with((*pool.connect_options()).clone());
        let next = move |listener| {
            let pool = pool.clone();
            async move {
                let listener = listen(&pool, listener, queue).await;
                if let Err(error) = &listener {
                    tracing::debug!(target: "onceward", %error, "cannot listen for new work; polling meanwhile");
                    sleep(Self::POLL).await;
                }
                Some(((), listener.ok().flatten()))
            }
        };
        stream::unfold(None, next).boxed()
    }

    fn bind(cells: &[Cell<'_>]) -> Result<PgArguments, sqlx::Error> {
        super::bind::<Self>(cells.iter().copied())
    }

    fn table(cells: &[Cell<'_>], width: usize) -> Result<(String, PgArguments), sqlx::Error> {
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
                Cell::Int(_) => column_of!(Cell::Int),
                Cell::Text(_) => column_of!(Cell::Text),
                Cell::Blob(_) => column_of!(Cell::Blob),
            }
            .map_err(sqlx::Error::Encode)?;
        }
        let arrays: Vec<_> = (1..=width).map(|number| format!("unnest(${number})")).collect();
        Ok((format!("SELECT {}", arrays.join(", ")), arguments))
    }

    fn run(
        connection: &mut PgConnection,
        sql: String,
        arguments: Option<PgArguments>,
    ) -> BoxFuture<'_, Result<Vec<PgRow>, sqlx::Error>> {
        super::run(connection, sql, arguments)
    }
}

/// Returns on a notification, or on starting to listen, since work may have come in the gap before.
async fn listen(
    pool: &Pool<Postgres>,
    listener: Option<PgListener>,
    queue: i64,
) -> Result<Option<PgListener>, sqlx::Error> {
    let Some(mut listener) = listener else {
        let mut listener = PgListener::connect_with(pool).await?;
        listener.listen(&format!("onceward_{queue}")).await?;
        return Ok(Some(listener));
    };
    Ok(listener.try_recv().await?.map(|_| listener))
}
