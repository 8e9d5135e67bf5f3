//! An axum service that takes orders, and credits them at unPLUG through the outbox.
//!
//! ```text
//! curl localhost:3000/orders -H 'content-type: application/json' -d '{"number": "A-1", "cents": 1840}'
//! curl localhost:3000/orders/A-1
//! ```

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use onceward::IdempotencyKey;
use onceward::outbox::{self, NewEntry, Queue, SqliteOutbox, Worker};
use onceward::sandbox::Sandbox;
use onceward::unplug::{self, NewOrder, OrderOutcome};
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::Sqlite;
use tokio::net::TcpListener;

type Failure = Box<dyn std::error::Error>;

#[derive(Clone)]
struct App {
    outbox: SqliteOutbox,
    unplug: unplug::Client,
    queue: Queue<Sqlite>,
}

#[derive(Deserialize)]
struct Order {
    number: String,
    cents: i64,
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    // In production: `unplug::Client::from_env()?`, and a database that stays.
    let (sandbox, folder) = (Sandbox::start()?, tempfile::tempdir()?);
    let app = App::open(folder.path(), sandbox.unplug()).await?;
    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("Taking orders at http://{}/orders", listener.local_addr()?);

    let stop = || async { drop(tokio::signal::ctrl_c().await) };
    let worker = tokio::spawn(app.worker().run_until(stop()));
    axum::serve(listener, app.router()).with_graceful_shutdown(stop()).await?;
    Ok(worker.await??)
}

impl App {
    async fn open(folder: &std::path::Path, unplug: unplug::Client) -> Result<Self, Failure> {
        let outbox = SqliteOutbox::connect(&format!("sqlite://{}/shop.db", folder.display())).await?;
        let table = "CREATE TABLE IF NOT EXISTS orders (number TEXT PRIMARY KEY, cents INTEGER NOT NULL,
            placed_at INTEGER NOT NULL DEFAULT (unixepoch()), credit TEXT NOT NULL DEFAULT 'pending', unplug_id TEXT)";
        sqlx::query(table).execute(outbox.pool()).await?;

        Ok(Self { queue: outbox.queue("main-brand", &unplug)?, outbox, unplug })
    }

    /// Saves how each order's entry ended, and unPLUG's id, in the transaction that ends the entry.
    fn worker(&self) -> Worker<Sqlite> {
        self.queue.worker().on_end(async |database, entry| {
            let credited: Option<OrderOutcome> = entry.outcome().ok();
            let save = sqlx::query("UPDATE orders SET credit = ?, unplug_id = ? WHERE number = ?");
            let save =
                save.bind(entry.state().to_string()).bind(credited.as_ref().map(OrderOutcome::order_id));
            save.bind(entry.reference()).execute(database).await?;
            Ok(())
        })
    }

    fn router(self) -> Router {
        Router::new()
            .route("/orders", post(take_order))
            .route("/orders/{number}", get(show_order))
            .with_state(self)
    }

    /// The row and the write to unPLUG commit together. The same order again changes nothing.
    async fn take(&self, order: &Order) -> Result<(), outbox::Error> {
        let key = IdempotencyKey::derive("order", [&order.number]);
        let mut transaction = self.outbox.begin().await?;
        let insert = "INSERT INTO orders (number, cents) VALUES (?, ?)
            ON CONFLICT DO UPDATE SET number = number RETURNING placed_at";
        let insert = sqlx::query_scalar(insert).bind(&order.number).bind(order.cents);
        let placed_at: i64 = insert.fetch_one(&mut *transaction).await?;

        let credit = NewOrder::new(&order.number).placed_at(placed_at).with("cents", order.cents);
        let entry = NewEntry::new(self.unplug.orders().create(&credit).key(key)).reference(&order.number);
        self.queue.enqueue(&mut transaction, entry).await?;
        Ok(transaction.commit().await?)
    }
}

async fn take_order(State(app): State<App>, Json(order): Json<Order>) -> StatusCode {
    match app.take(&order).await {
        Ok(()) => StatusCode::ACCEPTED,
        Err(outbox::Error::Conflict { .. }) => StatusCode::CONFLICT,
        Err(error) => internal(error),
    }
}

async fn show_order(State(app): State<App>, Path(number): Path<String>) -> Result<Json<Value>, StatusCode> {
    let select = sqlx::query_as("SELECT credit, unplug_id FROM orders WHERE number = ?").bind(&number);
    let found: Option<(String, Option<String>)> =
        select.fetch_optional(app.outbox.pool()).await.map_err(internal)?;
    let (credit, unplug_id) = found.ok_or(StatusCode::NOT_FOUND)?;
    Ok(Json(json!({ "number": number, "credit": credit, "unplug_id": unplug_id })))
}

fn internal(error: impl std::fmt::Display) -> StatusCode {
    eprintln!("{error}");
    StatusCode::INTERNAL_SERVER_ERROR
}

#[tokio::test]
async fn an_order_posted_twice_is_credited_once() -> Result<(), Failure> {
    let (sandbox, folder) = (Sandbox::start()?, tempfile::tempdir()?);
    sandbox.script([onceward::sandbox::Fault::lose_answer()]);
    let app = App::open(folder.path(), sandbox.unplug()).await?;
    let order = |cents| Json(Order { number: "A-1".into(), cents });

    assert_eq!(take_order(State(app.clone()), order(1840)).await, StatusCode::ACCEPTED);
    assert_eq!(take_order(State(app.clone()), order(1840)).await, StatusCode::ACCEPTED);
    assert_eq!(take_order(State(app.clone()), order(1)).await, StatusCode::CONFLICT);
    app.worker().drain().await?;

    assert_eq!(show_order(State(app), Path("A-1".into())).await.unwrap()["unplug_id"], "ord_1");
    assert_eq!(sandbox.ledger().len(), 1);
    Ok(())
}
