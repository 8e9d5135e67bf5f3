//! Migrations, stored formats, pools and keys in users' own rows.

use futures_util::future::try_join_all;
use onceward::outbox::{Error, Filter, Outbox, Search, State};
use onceward::sandbox::Sandbox;
use onceward::unplug::OrderOutcome;
use serde_json::json;

use crate::support::{Rig, TestStore, UUID, standing, write};

pub async fn workers_that_start_together_migrate_once<DB: TestStore>() {
    let (url, _database) = DB::fresh().await;
    let outboxes = try_join_all((0..8).map(|_| Outbox::<DB>::connect(&url))).await.unwrap();
    let mut connection = outboxes[0].pool().acquire().await.unwrap();
    assert_eq!(
        DB::sql(&mut connection, "SELECT format FROM onceward_migrations ORDER BY format").await.unwrap(),
        [1, 2]
    );

    DB::sql(&mut connection, "INSERT INTO onceward_migrations (format) VALUES (99)").await.unwrap();
    assert!(matches!(Outbox::<DB>::connect(&url).await, Err(Error::NewerFormat(99))));
}

pub async fn our_pool_is_durable_and_the_users_is_left_as_it_was<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    assert_eq!(rig.sql(DB::IS_DURABLE).await, [1]);

    let pool = DB::small_pool(&rig.url).await;
    let settings = async || DB::sql(&mut pool.acquire().await.unwrap(), DB::SETTINGS).await.unwrap();
    let before = settings().await;
    rig.fill(&rig.unplug, 3).await;
    Outbox::new(pool.clone())
        .await
        .unwrap()
        .queue("main", &rig.unplug)
        .unwrap()
        .worker()
        .drain()
        .await
        .unwrap();
    assert_eq!((settings().await, rig.counts()), (before, (3, 3)));
}

/// Each fixture was dumped from the release that brought its format, and is never changed.
pub async fn format_1_opens_whole<DB: TestStore>() {
    let ((url, _database), sandbox) = (DB::fresh().await, Sandbox::start().unwrap());
    DB::sql(&mut DB::small_pool(&url).await.acquire().await.unwrap(), DB::FORMAT_1).await.unwrap();
    let (outbox, unplug) = (Outbox::<DB>::connect(&url).await.unwrap(), sandbox.unplug());
    let queue = outbox.queue("main", &unplug).unwrap();
    let entry = async |key| queue.find(write(&unplug, key)).await.unwrap().unwrap();

    let order = queue.list(Filter::Flagged, None, 9).await.unwrap().remove(0);
    assert_eq!(
        (order.outcome::<OrderOutcome>().unwrap().order_id(), order.flag()),
        ("ord_1", Some("late_order"))
    );
    assert_eq!(standing(&entry("rejected").await), (State::Rejected, "rejected"));
    assert_eq!(entry("rejected").await.error().unwrap().problem().unwrap().code(), Some("no_points"));
    assert_eq!(standing(&entry("review").await), (State::Review, "key_reused"));

    let mut transaction = outbox.begin().await.unwrap();
    let tickets = queue
        .enqueue_all(&mut transaction, ["pruned", "pending", "new"].map(|key| write(&unplug, key)))
        .await
        .unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(tickets.iter().map(|ticket| ticket.is_new()).collect::<Vec<_>>(), [false, false, true]);

    queue.worker().drain().await.unwrap();
    assert_eq!(standing(&entry("doubted").await), (State::Review, "key_expired"));
    let mut sent: Vec<_> = sandbox.ledger().into_iter().map(|write| write.body).collect();
    sent.sort();
    assert_eq!(sent, [r#"{"amount":"1","memo":"new"}"#, r#"{"amount":"1","memo":"pending"}"#]);
}

pub async fn a_key_binds_and_comes_back_from_a_row_with_its_age<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    let mut connection = rig.outbox.pool().acquire().await.unwrap();
    for sql in DB::KEY_ROWS {
        let key = DB::key_from(&mut connection, sql).await.unwrap();
        let operation = json!(write(&rig.unplug, "k").key(key).freeze().unwrap());
        assert_eq!(
            (&operation["key"], &operation["in_use_since_ms"]),
            (&json!(UUID), &json!(1_767_528_000_000_i64)),
            "{sql}"
        );
    }
    for (since, cause) in [("NULL", "null"), ("1767528000000", "milliseconds"), ("1.5", "not supported")] {
        let refusal =
            DB::key_from(&mut connection, &format!("SELECT $1 AS key, {since} AS since")).await.unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

/// Format 1 has more states than its dump shows, so some of its pending entries are put in those.
pub async fn format_1_entries_that_were_with_a_worker_keep_their_guards<DB: TestStore>() {
    let claimed = "claimed_at = due_at - 30000";
    let cases = [
        (claimed, State::Review, Some("key_expired"), 0),
        ("result = 'created', status = 201, flag = 'hook_failed'", State::Done, Some("created"), 1),
        ("result = 'created', status = 200", State::Done, Some("created"), 1),
        ("state = 'rejected', note = 'cancelled'", State::Rejected, Some("cancelled"), 0),
    ];
    for (change, state, result, hooks) in cases {
        let ((url, _database), sandbox) = (DB::fresh().await, Sandbox::start().unwrap());
        let mut old = DB::small_pool(&url).await.acquire().await.unwrap();
        let edit =
            format!("UPDATE onceward_deliveries SET {change} WHERE id = 6; CREATE TABLE mine (n BIGINT)");
        DB::sql(&mut old, DB::FORMAT_1).await.and(DB::sql(&mut old, &edit).await).unwrap();

        let queue = Outbox::<DB>::connect(&url).await.unwrap().queue("main", &sandbox.unplug()).unwrap();
        let hook = queue.worker().on_done(|database, _| {
            Box::pin(async move { Ok(DB::sql(database, "INSERT INTO mine VALUES (1)").await.map(drop)?) })
        });
        hook.drain().await.unwrap();
        let entry = queue.entry(6.into()).await.unwrap();
        assert_eq!((entry.state(), entry.result(), sandbox.requests().len()), (state, result, 0), "{change}");
        assert_eq!(DB::sql(&mut old, "SELECT count(*) FROM mine").await.unwrap(), [hooks], "{change}");
        // A worker of format 1 can neither claim nor save.
        assert!(DB::sql(&mut old, "UPDATE onceward_deliveries SET state = 'done'").await.is_err());
    }
}

pub async fn a_later_format_that_only_adds_can_be_used<DB: TestStore>() {
    let rig = Rig::<DB>::new([]).await;
    rig.sql(
        "ALTER TABLE onceward_entries ADD COLUMN more TEXT; INSERT INTO onceward_migrations VALUES (3, 2)",
    )
    .await;
    let queue = Outbox::<DB>::connect(&rig.url).await.unwrap().queue("main", &rig.unplug).unwrap();
    queue.send(write(&rig.unplug, "k")).await.unwrap();
    assert_eq!(rig.counts(), (1, 1));
}

pub async fn a_migrated_queue_with_nothing_pending_can_requeue<DB: TestStore>() {
    let ((url, _database), sandbox) = (DB::fresh().await, Sandbox::start().unwrap());
    let mut old = DB::small_pool(&url).await.acquire().await.unwrap();
    DB::sql(&mut old, DB::FORMAT_1).await.unwrap();
    DB::sql(
        &mut old,
        "DELETE FROM onceward_deliveries WHERE id > 4; DELETE FROM onceward_requests WHERE id > 4",
    )
    .await
    .unwrap();
    let queue = Outbox::<DB>::connect(&url).await.unwrap().queue("main", &sandbox.unplug()).unwrap();
    queue.requeue(2.into()).await.unwrap();
    queue.worker().drain().await.unwrap();
    assert_eq!(sandbox.requests().len(), 1);
}

pub async fn format_2_opens_whole<DB: TestStore>() {
    let ((url, _database), sandbox) = (DB::fresh().await, Sandbox::start().unwrap());
    DB::sql(&mut DB::small_pool(&url).await.acquire().await.unwrap(), DB::FORMAT_2).await.unwrap();
    let (outbox, omni) = (Outbox::<DB>::connect(&url).await.unwrap(), sandbox.omnimessage());
    let queue = outbox.queue("main", &omni).unwrap();
    let entry = async |key| queue.find(write(&omni, key)).await.unwrap().unwrap();

    let done = outbox.list(Search::new().tag("payroll").reference("row-1"), None, 9).await.unwrap().remove(0);
    assert!(done.outcome::<onceward::Outcome>().is_ok() && entry("pruned").await.is_pruned());
    assert_eq!(entry("rejected").await.error().unwrap().problem().unwrap().code(), Some("bad_number"));
    assert_eq!(entry("blocked").await.waits_for(), Some(entry("review").await.id()));
    assert_eq!(outbox.queue_history(queue.name()).await.unwrap()[1].detail.as_deref(), Some("an incident"));
    assert!(matches!(queue.worker().drain().await, Err(Error::Paused)));

    outbox.resume(queue.name(), None).await.unwrap();
    queue.worker().on_end(async |_, _| Ok(())).drain().await.unwrap();
    let ends = [
        ("owed", State::Done, "created"),
        ("doubted", State::Review, "key_expired"),
        ("claimed", State::Review, "key_expired"),
        ("expiring", State::Rejected, "expired"),
    ];
    for (key, state, result) in ends {
        assert_eq!((entry(key).await.state(), entry(key).await.result()), (state, Some(result)), "{key}");
    }
    let mut sent: Vec<_> = sandbox
        .ledger()
        .into_iter()
        .map(|write| (write.key.clone().unwrap(), write.header("x-till").is_some()))
        .collect();
    sent.sort();
    assert_eq!(sent, [("repeated".into(), false), ("scheduled".into(), true)]);
    assert!(matches!(queue.send(write(&omni, "pruned")).await, Err(Error::Pruned(_))));
}
