//! Frozen requests.

pub(crate) mod body;
pub(crate) mod path;
mod scope;
mod stored;

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use bytes::Bytes;
use http::Method;

pub use self::path::Path;
pub(crate) use self::scope::{Scope, digest, fingerprint};
use crate::key::{History, lock};
use crate::{IdempotencyKey, Invalid};

/// A frozen request: every attempt sends exactly this. It holds no secret.
///
/// Get one from [`Call::freeze`](crate::Call::freeze), a response or an error, and send it with
/// [`Client::resume`](crate::Client::resume). Clones are cheap and share what is known of earlier attempts.
///
/// It serialises with a format version, so any job queue can carry it. A queue can deliver one copy
/// twice, so a deserialised operation counts as possibly sent ever since it was frozen.
#[derive(Clone)]
pub struct Operation(Arc<Inner>);

struct Inner {
    request: Request,
    progress: Mutex<Progress>,
    /// Used only when there is no key to hold the history.
    keyless_history: Mutex<History>,
}

/// The part of an operation that never changes.
#[derive(Clone)]
pub(crate) struct Request {
    pub provider: Cow<'static, str>,
    /// The member on whose behalf it is made, if a member's token is used.
    pub member: Option<Arc<str>>,
    pub method: Method,
    pub path: Cow<'static, str>,
    pub key: Option<IdempotencyKey>,
    pub body: Bytes,
    pub frozen_at: SystemTime,
}

#[derive(Clone, Copy)]
pub(crate) struct Progress {
    /// Where the provider holds the key, if the write is in doubt.
    pub scope: Scope,
    pub attempts: u32,
}

impl Operation {
    pub(crate) fn new(request: Request, progress: Progress) -> Self {
        Self(Arc::new(Inner { request, progress: Mutex::new(progress), keyless_history: Mutex::default() }))
    }

    /// The name of the dialect that it was made for.
    pub fn provider(&self) -> &str {
        &self.request().provider
    }

    /// The HTTP method.
    pub fn method(&self) -> &Method {
        &self.request().method
    }

    /// The path below the base URL, with its query.
    pub fn path(&self) -> &str {
        &self.request().path
    }

    /// The idempotency key, if the endpoint takes one.
    pub fn key(&self) -> Option<&IdempotencyKey> {
        self.request().key.as_ref()
    }

    /// The body, byte for byte.
    pub fn body(&self) -> &[u8] {
        &self.request().body
    }

    /// When it was frozen.
    pub fn frozen_at(&self) -> SystemTime {
        self.request().frozen_at
    }

    /// How many attempts it is known to have made, over all the calls that sent it.
    pub fn attempts(&self) -> u32 {
        self.progress().attempts
    }

    pub(crate) fn request(&self) -> &Request {
        &self.0.request
    }

    /// Where both locks are held, [`history`](Self::history) is taken first.
    pub(crate) fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.0.progress)
    }

    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        self.key().map_or_else(|| lock(&self.0.keyless_history), IdempotencyKey::history)
    }
}

/// Reads one of the methods that an operation can have.
pub(crate) fn method(name: &str) -> Result<Method, Invalid> {
    static METHODS: [Method; 5] = [Method::POST, Method::GET, Method::PATCH, Method::PUT, Method::DELETE];
    METHODS.iter().find(|method| method.as_str().eq_ignore_ascii_case(name)).cloned().ok_or(Invalid::Method)
}

/// Shows neither the body nor the query, which may be personal.
impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation")
            .field("provider", &self.provider())
            .field("method", self.method())
            .field("path", &path::split_query(self.path()).0)
            .field("key", &self.key().map(IdempotencyKey::as_str))
            .field("body_bytes", &self.body().len())
            .finish_non_exhaustive()
    }
}
