//! The server's HTTP side.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpSocket;
use tokio::sync::watch;

use super::ledger::{Ledger, Tally};
use crate::Result;
use crate::body::{BATCH_ITEMS, BATCH_PATH};
use crate::conditions::{Conditions, Fate};

/// Every write to this path fails with a 500.
pub const BROKEN_PATH: &str = "/broken";

const SENT: &str = r#"{"id":"msg_01JH8Z3K5Q","status":"queued","created_at":"2027-01-04T12:00:00Z"}"#;
const THROTTLED: &str = r#"{"error":{"code":"rate_limited","message":"Slow down."}}"#;
const DOWN: &str = r#"{"error":{"code":"unavailable","message":"Try again later."}}"#;

static BATCH_SENT: LazyLock<String> = LazyLock::new(|| {
    let result = |index| json!({"index": index, "status": "accepted", "id": format!("msg_{index:010}")});
    json!({"results": (0..BATCH_ITEMS).map(result).collect::<Vec<_>>()}).to_string()
});

struct Provider {
    latency: Option<Duration>,
    ledger: Mutex<Ledger>,
    tally: watch::Sender<Tally>,
}

/// Prints its URL, and serves until its input closes.
pub async fn serve(conditions: Conditions) -> Result {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(16_384)?;
    println!("http://{}", listener.local_addr()?);
    // So that it does not outlive a parent that was killed.
    std::thread::spawn(|| {
        std::io::stdin().lines().next();
        std::process::exit(0)
    });

    let provider = Arc::new(Provider {
        latency: (conditions != Conditions::Fair).then_some(Duration::from_millis(20)),
        ledger: Mutex::new(Ledger::new(conditions)),
        tally: watch::Sender::default(),
    });
    // Memory is measured in these conditions, and open connections would count towards it.
    let keep_alive = !matches!(conditions, Conditions::Throttled | Conditions::Down);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let provider = provider.clone();
        let service = service_fn(move |request| provider.clone().answer(request));
        tokio::spawn(
            http1::Builder::new().keep_alive(keep_alive).serve_connection(TokioIo::new(stream), service),
        );
    }
}

impl Provider {
    /// An error drops the connection.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let response = Response::builder().header("content-type", "application/json");
        if head.method == Method::GET {
            let writes: usize = head.uri.path()[1..].parse()?;
            let tally = *self.tally.subscribe().wait_for(|tally| tally.writes >= writes).await?;
            return Ok(response.body(serde_json::to_vec(&tally)?.into())?);
        }

        let body = body.collect().await?.to_bytes();
        if head.method == Method::PUT {
            let has_run = self.ledger.lock().expect("no holder panics").has_run(&body);
            return Ok(response.body(has_run.to_string().into())?);
        }
        head.headers.get("authorization").ok_or("no secret")?;
        let key = head.headers.get("idempotency-key").map(|key| key.as_bytes());
        if head.uri.path() == BROKEN_PATH {
            return Ok(response.status(500).body(DOWN.into())?);
        }
        let (fate, replayed) = self.record(key, &body);
        if let Some(latency) = self.latency {
            tokio::time::sleep(latency).await;
        }
        let sent = if head.uri.path() == BATCH_PATH { BATCH_SENT.as_str() } else { SENT };
        let (response, body) = match fate {
            Fate::Answer if replayed => (response.status(202).header("idempotent-replayed", "true"), sent),
            Fate::Answer => (response.status(202), sent),
            Fate::Throttle { retry_after } => {
                (response.status(429).header("retry-after", retry_after), THROTTLED)
            }
            Fate::Fail => (response.status(503), DOWN),
            Fate::LoseAnswer => return Err("lost".into()),
        };
        Ok(response.body(body.into())?)
    }

    fn record(&self, key: Option<&[u8]>, body: &[u8]) -> (Fate, bool) {
        let mut ledger = self.ledger.lock().expect("no holder panics");
        let verdict = ledger.record(key, body);
        self.tally.send_replace(ledger.tally);
        verdict
    }
}
