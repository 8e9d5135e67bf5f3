//! A typed client for Resend's send-email call, from the public API alone.

use onceward::{Builder, Call, Client, Dialect, Endpoint, Response, When};
use serde::{Deserialize, Serialize};

pub fn builder() -> Builder {
    let dialect = Dialect::new("resend")
        .base_url("https://api.resend.com")
        .endpoint(Endpoint::post("/emails").keyed())
        .longest_key(256)
        .code_at("/name")
        .in_progress(When::status(409).and_code("concurrent_idempotent_requests"))
        .key_reused(When::status(409).and_code("invalid_idempotent_request"));
    Client::builder(dialect)
}

#[derive(Serialize)]
pub struct Email<'a> {
    pub from: &'a str,
    pub to: &'a [&'a str],
    pub subject: &'a str,
    pub html: &'a str,
}

#[derive(Debug, Deserialize)]
pub struct Sent {
    pub id: String,
}

pub struct Resend(pub Client);

impl Resend {
    /// Returns a plain `Response`, since nothing tells a replay from the first answer.
    pub fn send(&self, email: &Email<'_>) -> Call<Response<Sent>> {
        self.0.post("/emails", email).returning()
    }
}
