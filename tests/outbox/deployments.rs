//! PostgreSQL as it is deployed: poolers, schemas, roles, failovers and users' own transactions.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::try_join_all;
use onceward::outbox::{Action, Error, Options, Outbox, PgOutbox, Search, State};
use onceward::sandbox::Sandbox;
use sqlx::Postgres;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use url::Url;

use crate::concurrency::race;
use crate::stores::{schema_in, server_url};
use crate::support::{MS, TestStore, grouped, refusal, run, until, until_summary, while_working, write};

type Rig = crate::support::Rig<Postgres>;

macro_rules! tests {
    ($($test:ident)*) => {
        mod postgres {
            $(
                #[tokio::test]
                #[ignore = "needs PostgreSQL: run scripts/test"]
                async fn $test() {
                    super::run(super::$test()).await;
                }
            )*
        }
    };
}

tests! {
    everything_works_through_pgbouncer
    exported_migrations_serve_a_role_that_can_create_nothing
    a_worker_leaves_a_connection_that_has_gone_silent
    a_worker_leaves_a_connection_that_has_come_back_read_only
    the_users_isolation_level_is_kept
    no_open_transaction_of_a_users_holds_up_a_worker_or_another_user
    an_entry_that_commits_late_is_still_delivered
    a_large_save_that_fails_loses_no_result
}

async fn everything_works_through_pgbouncer() {
    let ((url, _schema), sandbox) = (Postgres::fresh().await, Sandbox::start().unwrap());
    let omni = sandbox.omnimessage();
    let (pooler, options) =
        (std::env::var("PGBOUNCER_URL").expect("run scripts/test"), Options::new().schema(&schema_in(&url)));
    let outbox = PgOutbox::connect_with(&pooler, &options).await.unwrap();
    race(outbox.clone()).await;

    let (queue, mut transaction) = (outbox.queue("other", &omni).unwrap(), outbox.begin().await.unwrap());
    queue.enqueue_all(&mut transaction, ["a", "b", "a"].map(|key| write(&omni, key))).await.unwrap();
    transaction.commit().await.unwrap();
    let hook = async |database: &mut sqlx::PgConnection, _: &_| {
        Ok(Postgres::sql(database, "SELECT 1::bigint").await.map(drop)?)
    };
    queue.worker().on_end(hook).drain().await.unwrap();
    // The workers left their plans on the pooler's connections, and miss none that somebody removes.
    let mut held = try_join_all((0..8).map(|_| outbox.begin())).await.unwrap();
    let mut plans = 0;
    for transaction in &mut held {
        let ours = "SELECT count(*) FROM pg_prepared_statements WHERE name LIKE 'onceward%'";
        plans += Postgres::sql(transaction, ours).await.unwrap()[0];
        Postgres::sql(transaction, "DEALLOCATE ALL").await.unwrap();
    }
    assert!(plans > 0);
    try_join_all(held.into_iter().map(|transaction| transaction.commit())).await.unwrap();
    let mut transaction = outbox.begin().await.unwrap();
    queue.enqueue(&mut transaction, write(&omni, "c")).await.unwrap();
    transaction.commit().await.unwrap();
    queue.worker().on_end(hook).drain().await.unwrap();

    // The worker's pool may go straight to the server, while the application's transactions go through the pooler.
    let direct =
        PgOutbox::connect_with(&server_url(), &options).await.unwrap().queue("other", &omni).unwrap();
    let mut transaction = outbox.begin().await.unwrap();
    direct.enqueue(&mut transaction, write(&omni, "a")).await.unwrap();
    assert_eq!(
        Postgres::sql(&mut transaction, "SELECT count(*) FROM pg_prepared_statements WHERE NOT from_sql")
            .await
            .unwrap(),
        [0]
    );
    transaction.commit().await.unwrap();

    let rejected = outbox.list(State::Rejected, None, 999).await.unwrap();
    outbox.apply(&rejected, &Action::Dismiss, Some("seen")).await.unwrap();
    assert_eq!(
        outbox.prune(Search::new(), Duration::ZERO).await.unwrap(),
        outbox.count(Search::new()).await.unwrap()
    );
    assert_eq!(outbox.status().await.unwrap().len(), 2);
}

/// A role that can read and write the rows in a schema, and is dropped when `body` has run with its URL.
async fn with_role(admin: &sqlx::PgPool, schema: &str, body: impl AsyncFnOnce(&str)) {
    let sql = async |sql: String| Postgres::sql(&mut admin.acquire().await.unwrap(), &sql).await.unwrap();
    sql(format!(
        "CREATE ROLE {schema} LOGIN PASSWORD 'password'; GRANT USAGE ON SCHEMA {schema} TO {schema};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {schema};
        GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {schema}"
    ))
    .await;
    let mut url = Url::parse(&server_url()).unwrap();
    url.set_username(schema).and(url.set_password(Some("password"))).unwrap();
    body(url.as_str()).await;
    sql(format!("DROP OWNED BY {schema}; DROP ROLE {schema}")).await;
}

async fn exported_migrations_serve_a_role_that_can_create_nothing() {
    let ((url, _schema), sandbox) = (Postgres::fresh().await, Sandbox::start().unwrap());
    let omni = sandbox.omnimessage();
    let (schema, admin) = (schema_in(&url), sqlx::PgPool::connect(&server_url()).await.unwrap());
    let options = Options::new().schema(&schema.to_uppercase()).verify_only();
    for (script, format) in options.migrations::<Postgres>().unwrap().iter().zip(0..) {
        let opened = Outbox::new_with(admin.clone(), &options).await;
        assert!(matches!(opened, Err(Error::OlderFormat(found)) if found == format), "{opened:?}");
        Postgres::sql(&mut admin.acquire().await.unwrap(), &format!("{script}; SELECT 1 WHERE false"))
            .await
            .unwrap();
    }
    with_role(&admin, &schema, async |url| {
        // Up to date, the tables need no migration, so it is not even asked to verify only.
        let outbox = PgOutbox::connect_with(url, &Options::new().schema(&schema)).await.unwrap();
        let (queue, mut transaction) = (outbox.queue("main", &omni).unwrap(), outbox.begin().await.unwrap());
        queue.enqueue(&mut transaction, grouped(&omni, "g", "a").tag("t")).await.unwrap();
        queue.enqueue_all(&mut transaction, ["a", "b"].map(|key| grouped(&omni, "g", key))).await.unwrap();
        transaction.commit().await.unwrap();
        queue.worker().drain().await.unwrap();
        queue.send(write(&omni, "c")).await.unwrap();
        assert_eq!(
            (outbox.forget(Search::new(), Duration::ZERO).await.unwrap(), sandbox.ledger().len()),
            (3, 3)
        );
    })
    .await;
}

async fn a_worker_leaves_a_connection_that_has_gone_silent() {
    let (rig, silence) = (Rig::new([]).await, Arc::new(Notify::new()));
    let (listener, mut url) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Url::parse(&rig.url).unwrap());
    let (server, silenced) =
        (format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(5432)), silence.clone());
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    let connections = Arc::new(AtomicUsize::new(0));
    let counter = connections.clone();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, silenced) = (TcpStream::connect(&server).await.unwrap(), silenced.clone());
            near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
            counter.fetch_add(1, SeqCst);
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    () = silenced.notified() => std::future::pending().await,
                }
            });
        }
    });
    let watched = rig.fill(&rig.omni, 300).await;
    let queue = Outbox::new(Postgres::small_pool(url.as_str()).await)
        .await
        .unwrap()
        .queue("main", &rig.omni)
        .unwrap();
    while_working(queue.worker().concurrency(2).lease(2000 * MS), async {
        until(async || rig.counts().0 > 20).await;
        silence.notify_waiters();
        until_summary(&watched, |summary| summary.done == 300).await;
    })
    .await;
    assert!(rig.counts().1 == 300 && connections.load(SeqCst) > 1);
}

async fn a_worker_leaves_a_connection_that_has_come_back_read_only() {
    let rig = Rig::new([]).await;
    let (schema, watched) = (schema_in(&rig.url), rig.fill(&rig.omni, 20).await);
    with_role(rig.outbox.pool(), &schema, async |url| {
        // A connection keeps the setting that it was opened with, as one to a demoted server stays read-only.
        rig.sql(&format!("ALTER ROLE {schema} SET default_transaction_read_only = on")).await;
        let outbox = PgOutbox::connect_with(url, &Options::new().schema(&schema)).await.unwrap();
        while_working(outbox.queue("main", &rig.omni).unwrap().worker(), async {
            tokio::time::sleep(200 * MS).await;
            assert_eq!(rig.counts(), (0, 0));
            rig.sql(&format!("ALTER ROLE {schema} RESET ALL")).await;
            until_summary(&watched, |summary| summary.done == 20).await;
        })
        .await;
    })
    .await;
    assert_eq!(rig.counts(), (20, 20));
}

async fn the_users_isolation_level_is_kept() {
    let rig = Rig::new([]).await;
    let outbox =
        PgOutbox::connect(&format!("{}&options[default_transaction_isolation]=serializable", rig.url))
            .await
            .unwrap();
    let queue = outbox.queue("main", &rig.omni).unwrap();
    let (mut first, mut second) = (outbox.begin().await.unwrap(), outbox.begin().await.unwrap());
    for (transaction, key) in [(&mut first, "a"), (&mut second, "b")] {
        let level = "SELECT (current_setting('transaction_isolation') = 'serializable')::int::bigint";
        assert_eq!(Postgres::sql(transaction, level).await.unwrap(), [1]);
        queue.enqueue(transaction, grouped(&rig.omni, "g", key)).await.unwrap();
    }
    first.commit().await.and(second.commit().await).unwrap();
    queue.worker().drain().await.unwrap();
    assert_eq!(rig.ran(), ["a", "b"]);
}

async fn no_open_transaction_of_a_users_holds_up_a_worker_or_another_user() {
    let rig = Rig::new([refusal()]).await;
    let queue = rig.queue(&rig.omni);
    let id = rig.enqueue(&queue, grouped(&rig.omni, "g", "claimed")).await.id();
    let mut worker = queue.worker().stepped().unwrap();
    worker.commit().await.unwrap();

    let mut open = rig.outbox.begin().await.unwrap();
    queue.enqueue_all(&mut open, ["claimed", "new"].map(|key| grouped(&rig.omni, "g", key))).await.unwrap();
    rig.enqueue(&queue, grouped(&rig.omni, "g", "other")).await;
    while worker.send().await | worker.commit().await.unwrap() {}
    assert_eq!((queue.entry(id).await.unwrap().state(), rig.ran()), (State::Rejected, vec!["other".into()]));
}

async fn an_entry_that_commits_late_is_still_delivered() {
    let rig = Rig::new([]).await;
    let (queue, mut slow) = (rig.queue(&rig.omni), rig.outbox.begin().await.unwrap());
    queue.enqueue_all(&mut slow, ["a", "b"].map(|key| grouped(&rig.omni, "g", key))).await.unwrap();
    queue.enqueue(&mut slow, grouped(&rig.omni, "g", "c")).await.unwrap();
    rig.deliver(&rig.omni, grouped(&rig.omni, "g", "quick")).await;
    slow.commit().await.unwrap();
    queue.worker().drain().await.unwrap();
    assert_eq!(rig.ran(), ["quick", "a", "b", "c"]);
}

async fn a_large_save_that_fails_loses_no_result() {
    const GROUPS: usize = 1_000;
    let rig = Rig::new([]).await;
    let queue = rig.queue(&rig.omni);
    let keys =
        (0..GROUPS).flat_map(|group| ["a", "b"].map(|part| (group.to_string(), format!("{part}{group}"))));
    rig.enqueue_all(&queue, keys.map(|(group, key)| grouped(&rig.omni, &group, &key))).await;
    rig.sql("ALTER TABLE onceward_entries ADD CONSTRAINT broken CHECK (result IS NULL)").await;
    let hooks = Arc::new(AtomicUsize::new(0));
    let counted = hooks.clone();
    let hook = async move |_: &mut sqlx::PgConnection, _: &_| {
        counted.fetch_add(1, SeqCst);
        Ok(())
    };
    let mut worker = queue.worker().concurrency(300).lease(600_000 * MS).on_end(hook).stepped().unwrap();
    worker.commit().await.unwrap();

    let mut sent = Vec::new();
    for _ in 0..3 {
        while worker.send().await {}
        sent.push(rig.counts().0);
        worker.commit().await.unwrap_err();
        assert!(!worker.run_hooks().await);
    }
    // It claimed beside the first save that failed, and then no more.
    assert!(sent[0] == 300 && sent[1] > 300 && sent[1] < GROUPS && sent[2] == sent[1], "{sent:?}");

    rig.sql("ALTER TABLE onceward_entries DROP CONSTRAINT broken").await;
    until(async || {
        worker.commit().await.unwrap();
        while worker.send().await {}
        worker.run_hooks().await;
        hooks.load(SeqCst) == 2 * GROUPS
    })
    .await;
    assert_eq!(rig.counts(), (2 * GROUPS, 2 * GROUPS));
    let ran: HashMap<_, _> = rig.ran().into_iter().zip(0..).collect();
    assert!((0..GROUPS).all(|group| ran[&format!("a{group}")] < ran[&format!("b{group}")]));
}
