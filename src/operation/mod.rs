//! Frozen requests.

pub(crate) mod body;
pub(crate) mod form;
pub(crate) mod headers;
pub(crate) mod path;
mod stored;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::Method;

use self::headers::Headers;
use crate::account::Account;
use crate::fingerprint::Scope;
use crate::history::History;
use crate::history::shared::SharedHistory;
use crate::invalid::Invalid;
use crate::key::IdempotencyKey;

/// The type of a body that states none.
pub(crate) const JSON: &str = "application/json";

/// The most bytes that a body may have.
pub(crate) const LONGEST_BODY: usize = 64 << 20;

/// A frozen request: every attempt sends exactly this, and only for its own account. It holds no secret.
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
    history: HistoryOwner,
}

/// What holds an operation's history.
#[derive(Clone)]
enum HistoryOwner {
    Key(IdempotencyKey),
    Keyless(Arc<SharedHistory>),
}

/// The part of an operation that never changes.
#[derive(Clone)]
pub(crate) struct Request {
    pub account: Arc<Account>,
    pub method: Method,
    pub path: Cow<'static, str>,
    pub key: Option<IdempotencyKey>,
    /// Its own, with its content type unless that is JSON.
    pub headers: Headers,
    pub body: Bytes,
    pub frozen_at: SystemTime,
    /// Where the provider would hold the key from before it was frozen.
    pub scope: Scope,
    /// The key carries a mark, so it is good in that scope alone.
    pub marked: bool,
}

impl Operation {
    /// An operation whose history is its key's.
    pub(crate) fn new(request: Request) -> Self {
        let keyless = || HistoryOwner::Keyless(Arc::new(SharedHistory::new(History::default())));
        Self(Arc::new(Inner {
            history: request.key.clone().map_or_else(keyless, HistoryOwner::Key),
            request,
        }))
    }

    /// An operation from storage, whose key nothing else holds.
    pub(crate) fn restored(request: Request, history: History) -> Self {
        let operation = Self::new(request);
        operation.history().change(|_| history);
        operation
    }

    /// The same operation, for its account as a client now knows it: perhaps by a name or a newer secret.
    pub(crate) fn known_as(&self, account: &Arc<Account>) -> Self {
        let request = self.request();
        if Arc::ptr_eq(&request.account, account) || !request.account.admits(account) {
            return self.clone();
        }
        let request = Request { account: account.clone(), ..request.clone() };
        Self(Arc::new(Inner { request, history: self.0.history.clone() }))
    }

    /// The name of the dialect that it was made for.
    pub fn provider(&self) -> &str {
        &self.request().account.provider
    }

    /// The name of its account, if its client was [given one](crate::Builder::account).
    pub fn account(&self) -> Option<&str> {
        self.request().account.name.as_deref()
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

    /// The names and values of its [own headers](crate::Call::header). The names are in lower case.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.request().headers.pairs()
    }

    /// The type of its body, which is `application/json` unless another was set.
    pub fn content_type(&self) -> &str {
        self.request().headers.get("content-type").unwrap_or(JSON)
    }

    /// The body, byte for byte.
    pub fn body(&self) -> &[u8] {
        &self.request().body
    }

    /// When it was frozen.
    pub fn frozen_at(&self) -> SystemTime {
        self.request().frozen_at
    }

    /// How many attempts it is known to have made, over all the calls that sent it or a clone of its key.
    pub fn attempts(&self) -> u32 {
        self.history().get().attempts
    }

    pub(crate) fn request(&self) -> &Request {
        &self.0.request
    }

    pub(crate) fn history(&self) -> &SharedHistory {
        match &self.0.history {
            HistoryOwner::Key(key) => key.history(),
            HistoryOwner::Keyless(history) => history,
        }
    }
}

impl Request {
    /// Where the provider holds the key, if the write has run.
    pub fn scope_in(&self, history: &History) -> Scope {
        history.scope_at(&self.account.provider).unwrap_or(self.scope)
    }
}

/// Reads one of the methods that an operation can have.
pub(crate) fn method(name: &str) -> Result<Method, Invalid> {
    static METHODS: [Method; 5] = [Method::POST, Method::GET, Method::PATCH, Method::PUT, Method::DELETE];
    METHODS.iter().find(|method| method.as_str().eq_ignore_ascii_case(name)).cloned().ok_or(Invalid::Method)
}

/// Shows neither the body, the headers nor the query, which may be personal.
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
