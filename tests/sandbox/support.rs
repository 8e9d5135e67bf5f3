//! A plain HTTP caller.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method};
use onceward::sandbox::Provider::{FomoPay, Generic, OmniMessage, Unplug};
use onceward::sandbox::{Provider, Sandbox};
use serde_json::Value;

pub const HOUR: Duration = Duration::from_secs(3600);
/// For each provider, a path that takes a key.
pub const WRITES: [(Provider, &str); 4] =
    [(Unplug, "/redemptions"), (OmniMessage, "/messages"), (FomoPay, "/rewards"), (Generic, "/things")];

#[derive(Clone)]
pub struct Caller {
    pub sandbox: Arc<Sandbox>,
    pub http: reqwest::Client,
    pub provider: Provider,
    pub secret: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Caller {
    pub fn start(provider: Provider) -> (Arc<Sandbox>, Self) {
        let sandbox = Arc::new(Sandbox::start().unwrap());
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        (Arc::clone(&sandbox), Self { sandbox, http, provider, secret: "first-secret".into() })
    }

    pub fn with_secret(&self, secret: &str) -> Self {
        Self { secret: secret.into(), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, self.sandbox.url(self.provider) + path).bearer_auth(&self.secret)
    }

    pub fn write(&self, path: &str, key: &str, body: impl ToString) -> reqwest::RequestBuilder {
        self.request(Method::POST, path).header("Idempotency-Key", key).body(body.to_string())
    }

    pub async fn post(&self, path: &str, key: &str, body: impl ToString) -> Reply {
        reply(self.write(path, key, body)).await
    }

    pub async fn post_keyless(&self, path: &str, body: impl ToString) -> Reply {
        reply(self.request(Method::POST, path).body(body.to_string())).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        reply(self.request(Method::GET, path)).await
    }

    /// Sends a write whose fault never lets it be answered promptly, and hangs up once it has arrived.
    pub async fn abandon(&self, path: &str, key: &str, body: &str) {
        let before = self.sandbox.requests().len();
        let call = tokio::spawn(self.write(path, key, body).send());
        until(|| self.sandbox.requests().len() > before).await;
        // One thread serves everything in turn, so by the end of a later request the write has been admitted.
        self.get("/ping").await;
        call.abort();
    }
}

impl Reply {
    pub fn replayed(&self) -> bool {
        self.headers.get("Idempotent-Replayed").is_some_and(|value| value == "true")
    }

    pub fn problem(&self) -> (u16, &str) {
        (self.status, self.body.get("error").unwrap_or(&self.body)["code"].as_str().unwrap_or_default())
    }
}

pub async fn reply(request: reqwest::RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Reply {
        status,
        headers,
        body: serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default(),
    }
}

pub async fn until(done: impl Fn() -> bool) {
    while !done() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Sends a write with no HTTP client, and gives all that comes back.
pub fn exchange(sandbox: &Sandbox, target: &str) -> String {
    let url = sandbox.url(Generic);
    let mut stream = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
    let request = format!("POST {target} HTTP/1.1\r\nAuthorization: Bearer s\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}
