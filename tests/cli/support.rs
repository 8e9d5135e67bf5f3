//! An outbox on a clock of its own, and the command that looks at it.

use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use onceward::outbox::{EntryId, IntoOperation, NewEntry, Options, Outbox, Queue, Store, Worker};
use onceward::sandbox::Sandbox;
use onceward::{Call, Client, GuardedOutcome, IdempotencyKey};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Pool};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub trait TestStore: Store {
    /// As `--sql` takes it.
    const WORD: &str;
    /// A dump of a database in format 1.
    const FORMAT_1: &str;
    /// A query for the names of all tables.
    const TABLES: &str;
    /// The parameter of a URL that forbids writing.
    const READ_ONLY: (&str, &str);

    /// A database with nothing in it.
    async fn fresh() -> Place;

    /// Runs a script, and returns how many rows it gave.
    async fn sql(place: &Place, sql: &str) -> usize;
}

/// Where an outbox can be. It is removed with this value.
pub struct Place {
    pub url: String,
    pub schema: Option<String>,
    _folder: Option<tempfile::TempDir>,
}

impl TestStore for sqlx::Sqlite {
    const WORD: &str = "sqlite";
    const FORMAT_1: &str = include_str!("../outbox/fixtures/sqlite-1.sql");
    const TABLES: &str = "SELECT name FROM sqlite_schema";
    const READ_ONLY: (&str, &str) = ("mode", "ro");

    async fn fresh() -> Place {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("shop.db");
        std::fs::write(&file, "").unwrap();
        Place { url: format!("sqlite://{}", file.display()), schema: None, _folder: Some(folder) }
    }

    async fn sql(place: &Place, sql: &str) -> usize {
        let pool = Pool::<Self>::connect(&place.url).await.unwrap();
        let rows = pool.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql))).await.unwrap();
        pool.close().await;
        rows.len()
    }
}

impl TestStore for sqlx::Postgres {
    const WORD: &str = "postgres";
    const FORMAT_1: &str = include_str!("../outbox/fixtures/postgres-1.sql");
    const TABLES: &str = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()";
    const READ_ONLY: (&str, &str) = ("options[default_transaction_read_only]", "on");

    async fn fresh() -> Place {
        let url = std::env::var("DATABASE_URL").expect("set DATABASE_URL, or run scripts/test");
        let schema = format!("test_{}", uuid::Uuid::new_v4().simple());
        let place = Place { url, schema: Some(schema.clone()), _folder: None };
        Self::sql(&place, &format!("CREATE SCHEMA {schema}")).await;
        place
    }

    async fn sql(place: &Place, sql: &str) -> usize {
        let sql = format!("SET LOCAL search_path = {}; {sql}", place.schema.as_ref().unwrap());
        let mut connection = PgConnection::connect(&place.url).await.unwrap();
        connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql))).await.unwrap().len()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        // After a panic, one of the test's own transactions may still hold a lock.
        let Some(schema) = self.schema.as_ref().filter(|_| !std::thread::panicking()) else { return };
        let sql = format!("DROP SCHEMA {schema} CASCADE");
        let remove = || tokio::runtime::Runtime::new().unwrap().block_on(sqlx::Postgres::sql(self, &sql));
        std::thread::scope(|threads| threads.spawn(remove).join()).unwrap();
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn records(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The command, with these arguments and no database. Single quotes hold an argument together.
pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_onceward"));
    for (at, part) in arguments.split('\'').enumerate() {
        if at % 2 == 0 {
            command.args(part.split_whitespace())
        } else {
            command.arg(part)
        };
    }
    command.env_remove("DATABASE_URL").env_remove("ONCEWARD_SCHEMA").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub async fn finish(mut child: tokio::process::Child, typed: &str) -> Ran {
    // It may have ended without reading.
    _ = child.stdin.take().unwrap().write_all(typed.as_bytes()).await;
    let output = child.wait_with_output().await.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), out, err }
}

/// Asserts that a text has each of these, wherever its lines break.
#[track_caller]
pub fn has(text: &str, parts: &[&str]) {
    let joined = text.split_whitespace().collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(joined.contains(part), "no {part:?} in:\n{text}"));
}

impl Place {
    pub fn options(&self) -> Options {
        self.schema.iter().fold(Options::new(), |options, schema| options.schema(schema))
    }

    pub fn start(&self, arguments: &str) -> tokio::process::Child {
        let mut command = command(arguments);
        command.args(self.schema.iter().flat_map(|schema| ["--schema", schema]));
        command.env("DATABASE_URL", &self.url).spawn().unwrap()
    }

    pub async fn answer(&self, arguments: &str, typed: &str) -> Ran {
        finish(self.start(arguments), typed).await
    }

    pub async fn run(&self, arguments: &str) -> Ran {
        self.answer(arguments, "").await
    }

    pub async fn ok(&self, arguments: &str) -> Ran {
        let ran = self.run(arguments).await;
        assert_eq!(ran.code, 0, "{arguments}: {ran:?}");
        ran
    }

    pub async fn fails(&self, arguments: &str, why: &str) {
        let ran = self.run(arguments).await;
        assert!(matches!(ran.code, 1 | 2) && ran.out.is_empty(), "{arguments}: {ran:?}");
        has(&ran.err, &[why]);
    }

    pub async fn json(&self, arguments: &str) -> Vec<Value> {
        self.ok(&format!("{arguments} --json")).await.records()
    }

    /// The ids that `list` gives with these options.
    pub async fn ids(&self, options: &str) -> Vec<i64> {
        self.json(&format!("list {options}"))
            .await
            .iter()
            .map(|entry| entry["id"].as_i64().unwrap())
            .collect()
    }
}

#[derive(Clone)]
struct Clock {
    start: SystemTime,
    behind: Arc<Mutex<Duration>>,
}

impl Clock {
    fn now(&self) -> SystemTime {
        let behind = *self.behind.lock().unwrap();
        if behind.is_zero() { SystemTime::now() } else { self.start - behind }
    }
}

/// An application, whose clock stands still, 30 hours ago, until it has waited its way to the present.
pub struct Rig<DB: TestStore> {
    pub outbox: Outbox<DB>,
    pub sandbox: Sandbox,
    clock: Clock,
    place: Place,
}

impl<DB: TestStore> std::ops::Deref for Rig<DB> {
    type Target = Place;

    fn deref(&self) -> &Place {
        &self.place
    }
}

impl<DB: TestStore> Rig<DB> {
    pub async fn new() -> Self {
        let start = SystemTime::now();
        let (place, clock) =
            (DB::fresh().await, Clock { start, behind: Arc::new(Duration::from_hours(30).into()) });
        let shared = clock.clone();
        let outbox =
            Outbox::connect_with(&place.url, &place.options().clock(move || shared.now())).await.unwrap();
        Self { outbox, sandbox: Sandbox::start().unwrap(), clock, place }
    }

    pub fn wait(&self, time: Duration) {
        let mut behind = self.clock.behind.lock().unwrap();
        self.sandbox.advance_provider_clock(time.min(*behind));
        *behind = behind.saturating_sub(time);
    }

    pub fn now(&self) -> SystemTime {
        self.clock.now()
    }

    pub fn client(&self) -> Client {
        self.sandbox.unplug().into()
    }

    pub fn queue(&self, account: &str) -> Queue<DB> {
        self.outbox.queue(account, &self.client()).unwrap()
    }

    /// A write that only its key protects, and that for a day.
    pub fn write(&self, key: &str) -> NewEntry<Call<GuardedOutcome>> {
        let call = self.client().post("/payments", &json!({ "amount": "1", "memo": key }));
        NewEntry::new(call.key(IdempotencyKey::new(key).unwrap()))
    }

    pub async fn enqueue(&self, queue: &Queue<DB>, write: impl IntoOperation) -> EntryId {
        let mut transaction = self.outbox.begin().await.unwrap();
        let id = queue.enqueue(&mut transaction, write).await.unwrap().id();
        transaction.commit().await.unwrap();
        id
    }

    pub async fn fill(&self, account: &str, count: usize) -> Queue<DB> {
        let (queue, mut transaction) = (self.queue(account), self.outbox.begin().await.unwrap());
        let client = self.client();
        let write = |number| {
            let key = IdempotencyKey::new(format!("{account}-{number}")).unwrap();
            client.post("/payments", &json!({ "amount": "1", "memo": key.to_string() })).key(key)
        };
        queue.enqueue_all(&mut transaction, (0..count).map(write)).await.unwrap();
        transaction.commit().await.unwrap();
        queue
    }

    /// How often the write with this key has run.
    pub fn runs(&self, key: &str) -> usize {
        self.sandbox.ledger().iter().filter(|request| request.json()["memo"] == key).count()
    }
}

/// Does all that is due now.
pub async fn work<DB: TestStore>(worker: Worker<DB>) {
    let mut worker = worker.stepped().unwrap();
    loop {
        let mut is_busy = worker.commit().await.unwrap();
        while worker.send().await {
            is_busy = true;
        }
        if !worker.run_hooks().await && !is_busy {
            return;
        }
    }
}
