//! Enqueueing inside a transaction of another database driver.

use onceward::outbox::{Error, NewEntry, Parameter, State, Statement, Ticket};
use onceward::{GuardedOutcome, IdempotencyKey};

use crate::support::{Rig, TestStore, refusal, run, write};

/// `run` runs a statement in a transaction of its own, which it commits or rolls back.
async fn has_the_guarantees_of_enqueue<DB: TestStore>(
    rig: &Rig<DB>,
    mut run: impl AsyncFnMut(&Statement<DB, GuardedOutcome>, bool) -> Result<Ticket, Error>,
) {
    let queue = rig.queue(&rig.omni);
    let statement = |key| {
        queue.statement(NewEntry::new(write(&rig.omni, key)).group("g").tag("t").reference(key)).unwrap()
    };
    run(&statement("undone"), false).await.unwrap();
    let (first, second) =
        (run(&statement("a"), true).await.unwrap(), run(&statement("b"), true).await.unwrap());
    let again = rig.enqueue(&queue, write(&rig.omni, "a")).await;
    assert_eq!((first.is_new(), again.is_new(), again.id()), (true, false, first.id()));

    let changed = rig.omni.post("/payments", &()).key(IdempotencyKey::new("b").unwrap());
    let conflict = run(&queue.statement(changed).unwrap(), true).await;
    assert!(matches!(conflict, Err(Error::Conflict { existing, .. }) if existing == second.id()));

    rig.sandbox.script([refusal()]);
    queue.worker().drain().await.unwrap();
    assert_eq!(queue.entry(first.id()).await.unwrap().state(), State::Rejected);
    assert!(!run(&statement("a"), true).await.unwrap().is_new());
    queue.worker().drain().await.unwrap();
    assert!(queue.outcome(&first).await.is_ok());
    assert_eq!(
        (rig.ran(), queue.entry(second.id()).await.unwrap().tags()),
        (vec!["b".into(), "a".into()], &["t".into()][..])
    );
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn rusqlite_enqueues() {
    use rusqlite::types::Value;

    let rig = Rig::<sqlx::Sqlite>::new([]).await;
    let mut connection = rusqlite::Connection::open(rig.url.replace("sqlite://", "file:")).unwrap();
    run(has_the_guarantees_of_enqueue(&rig, async |statement, commits| {
        let values = statement.parameters().into_iter().map(|parameter| match parameter {
            Parameter::Integer(number) => Value::from(number),
            Parameter::Text(text) => text.map(str::to_owned).into(),
            Parameter::Bytes(bytes) => bytes.map(<[u8]>::to_vec).into(),
        });
        let transaction = connection.transaction().unwrap();
        let receipt: String = transaction
            .query_row(statement.sql(), rusqlite::params_from_iter(values), |row| row.get("receipt"))
            .unwrap();
        let ticket = statement.ticket(&receipt);
        if commits { transaction.commit() } else { transaction.rollback() }.unwrap();
        ticket
    }))
    .await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn tokio_postgres_enqueues() {
    use tokio_postgres::types::ToSql;

    let rig = Rig::<sqlx::Postgres>::new([]).await;
    let (mut client, connection) =
        tokio_postgres::connect(&crate::stores::server_url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(&format!("SET search_path = {}", crate::stores::schema_in(&rig.url))).await.unwrap();
    run(has_the_guarantees_of_enqueue(&rig, async |statement, commits| {
        let parameters = statement.parameters();
        let values = parameters.iter().map(|parameter| match parameter {
            Parameter::Integer(number) => number as &dyn ToSql,
            Parameter::Text(text) => text,
            Parameter::Bytes(bytes) => bytes,
        });
        let transaction = client.transaction().await.unwrap();
        let rows: Vec<_> = futures_util::TryStreamExt::try_collect(
            transaction.query_raw(statement.sql(), values).await.unwrap(),
        )
        .await
        .unwrap();
        let ticket = statement.ticket(rows[0].get("receipt"));
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
        ticket
    }))
    .await;
}
