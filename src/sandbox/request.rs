//! A request as the sandbox received it.

use std::fmt;
use std::time::Instant;

use bytes::Bytes;
use http::Method;
use http::request::Parts;
use serde_json::Value;

/// An API that the sandbox plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Provider {
    /// unPLUG: loyalty members, orders and refunds.
    Unplug,
    /// OmniMessage: messages and campaigns.
    OmniMessage,
    /// FomoPay: rewards and payments.
    FomoPay,
    /// A conventional API. Every POST honours `Idempotency-Key` for 24 hours, with 409 while the first
    /// request runs and 422 if the key comes back with another request. It reads the secret and the key
    /// wherever the dialect of the last [client](super::Sandbox::client) made for it puts them.
    Generic,
}

impl Provider {
    const ALL: [Self; 4] = [Self::Unplug, Self::OmniMessage, Self::FomoPay, Self::Generic];

    pub(super) fn base_path(self) -> &'static str {
        match self {
            Self::Unplug => "/unplug/v1",
            Self::OmniMessage => "/omnimessage/v1",
            Self::FomoPay => "/fomopay/v1",
            Self::Generic => "/generic/v1",
        }
    }
}

/// A request that reached the sandbox.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// The provider that it was sent to.
    pub provider: Provider,
    /// Its method.
    pub method: Method,
    /// Its path below the base URL and its query, encoded as on the wire: `/orders`, say.
    pub path: String,
    /// Its `Idempotency-Key` header.
    pub key: Option<String>,
    /// Its body, byte for byte.
    pub body: Bytes,
    /// When it arrived, in real time.
    pub at: Instant,
    headers: Vec<(String, String)>,
}

impl Request {
    /// The body as JSON, or `Null` if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The first value of a header, whatever the case of its name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }

    /// `None` if the path is under no provider's base URL. Everything is copied, so that the history does not
    /// keep the connections' read buffers alive.
    pub(super) fn new(head: &Parts, body: &[u8]) -> Option<Self> {
        let target = head.uri.path_and_query()?.as_str();
        let (provider, path) = Provider::ALL.into_iter().find_map(|provider| {
            let path = target.strip_prefix(provider.base_path())?;
            (path.is_empty() || path.starts_with(['/', '?'])).then_some((provider, path))
        })?;
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        Some(Self {
            provider,
            method: head.method.clone(),
            path: path.to_owned(),
            key: head.headers.get("idempotency-key").map(text),
            body: Bytes::copy_from_slice(body),
            at: Instant::now(),
            headers: head.headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect(),
        })
    }

    /// The secret in a header, without any scheme before it, or an empty string if there is none.
    pub(super) fn secret_in(&self, header: &str) -> &str {
        let secret = self.header(header).and_then(|value| value.split_whitespace().next_back());
        secret.filter(|secret| !secret.eq_ignore_ascii_case("bearer")).unwrap_or_default()
    }

    /// The bearer secret, or an empty string if there is none.
    pub(super) fn secret(&self) -> &str {
        match self.header("authorization").and_then(|value| value.split_once(' ')) {
            Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => secret.trim(),
            _ => "",
        }
    }

    /// The path without its query.
    pub(super) fn endpoint(&self) -> &str {
        self.path.split_once('?').map_or(&self.path, |(endpoint, _)| endpoint)
    }

    pub(super) fn segments(&self) -> Vec<&str> {
        self.endpoint().split('/').skip(1).collect()
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // No headers: any of them may hold a secret.
        f.debug_struct("Request")
            .field("provider", &self.provider)
            .field("method", &self.method)
            .field("path", &self.path)
            .field("key", &self.key)
            .field("body", &self.body)
            .finish_non_exhaustive()
    }
}
