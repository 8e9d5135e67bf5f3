//! Makes an operation of a caller's request.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{Extensions, HeaderMap, HeaderValue, Method};
use url::Url;

use super::IdempotencyLayer;
use crate::client::Client;
use crate::client::draft::Draft;
use crate::dialect::KeyPlace;
use crate::dialect::endpoint::Endpoint;
use crate::invalid::Invalid;
use crate::key::IdempotencyKey;
use crate::operation::headers::Headers;
use crate::operation::path::Path;
use crate::operation::{JSON, LONGEST_BODY, Operation};
use crate::retry::policy::RetryPolicy;

/// The parts of a request's URL. A service that is bound to one server may be given no `origin`.
pub(super) struct Target<'a> {
    /// The scheme, the host and the port, if it is stated.
    pub origin: Option<(&'a str, &'a str, Option<u16>)>,
    pub path: &'a str,
    pub query: Option<&'a str>,
}

/// What a request's extensions ask for.
#[derive(Default)]
pub(super) struct Options {
    pub key: Option<IdempotencyKey>,
    pub resume: Option<Operation>,
    pub policy: Option<RetryPolicy>,
}

/// A request that the layer acts on.
pub(super) struct Request {
    /// As the dialect's rules know it.
    pub method: Method,
    /// Below the base URL.
    pub path: String,
    pub headers: HeaderMap,
    /// `None` for a stream.
    pub body: Option<Bytes>,
    pub options: Options,
}

/// A request whose key and bytes are settled.
pub(super) struct Frozen<'a> {
    pub operation: Operation,
    pub endpoint: &'a Endpoint,
    /// The key's header, spelt as the caller spelt it.
    pub key_value: Option<HeaderValue>,
}

impl Options {
    pub fn read(extensions: &Extensions) -> Self {
        let (key, resume) = (extensions.get().cloned(), extensions.get().cloned());
        Self { key, resume, policy: extensions.get().copied() }
    }
}

impl IdempotencyLayer {
    /// A request's method and path as the dialect's rules know them, or `None` if it is not for this API.
    pub(super) fn locate(
        &self,
        method: &Method,
        target: &Target<'_>,
        options: &Options,
    ) -> Result<Option<(Method, String)>, Invalid> {
        let method = match *method {
            Method::GET | Method::HEAD | Method::OPTIONS => Some(Method::GET),
            Method::POST | Method::PUT | Method::PATCH | Method::DELETE => Some(method.clone()),
            _ => None,
        };
        let found = method.zip(target.below(&self.accounts.own.connection().base));
        if found.is_none() && (options.key.is_some() || options.resume.is_some() || options.policy.is_some())
        {
            return Err(Invalid::Setting(
                "the request has a key, an operation or a retry policy, but the layer cannot act on it: \
                 it is not below the base URL, or its method is unusual"
                    .into(),
            ));
        }
        Ok(found)
    }
}

impl Target<'_> {
    fn below(&self, base: &Url) -> Option<String> {
        let is_base = |(scheme, host, port): (&str, &str, Option<u16>)| {
            scheme == base.scheme()
                && base.host_str().is_some_and(|ours| ours.eq_ignore_ascii_case(host))
                && (port == base.port() || port == base.port_or_known_default())
        };
        let path = match self.path.strip_prefix(base.path().trim_end_matches('/'))? {
            "" => "/",
            path => path,
        };
        (path.starts_with('/') && self.origin.is_none_or(is_base))
            .then(|| self.query.map_or_else(|| path.into(), |query| [path, "?", query].concat()))
    }
}

impl Request {
    /// Whether its body can be sent only once.
    pub fn is_streamed(&self) -> bool {
        self.body.as_ref().is_none_or(|body| body.len() > LONGEST_BODY)
    }

    pub fn policy(&self, client: &Client) -> Result<RetryPolicy, Invalid> {
        let policy = match self.options.policy {
            Some(policy) => policy.check().map(|()| policy)?,
            // An upload may take any time, and no retry could follow if it were cut short.
            None if self.is_streamed() => {
                client.policy().attempt_timeout(Duration::MAX).deadline(Duration::MAX)
            }
            None => *client.policy(),
        };
        Ok(if self.is_streamed() { policy.attempts(1) } else { policy })
    }

    /// Settles the key, and adds what the client adds to every attempt alike.
    pub fn freeze<'a>(&mut self, client: &'a Client) -> Result<Frozen<'a>, Invalid> {
        let is_resumed = self.options.resume.is_some();
        self.settle(client).map_err(|invalid| match invalid {
            Invalid::Operation(_) | Invalid::Setting(_) => invalid,
            // The others say that the write did not run, but that of the operation may have.
            _ if is_resumed => {
                Invalid::Operation(format!("the request that resumes it is refused, as {invalid}"))
            }
            _ => invalid,
        })
    }

    fn settle<'a>(&mut self, client: &'a Client) -> Result<Frozen<'a>, Invalid> {
        let (connection, is_read) = (client.connection(), self.method == Method::GET);
        if connection.headers.iter().len() > 0 {
            let added = connection.headers.iter().filter(|(name, _)| !self.headers.contains_key(name));
            self.headers.extend(added.cloned().collect::<HeaderMap>());
        }

        let (in_header, key_value) = self.key_in_header(client)?.unzip();
        let resumed = self.options.resume.take();
        let keys = [resumed.as_ref().and_then(Operation::key).cloned(), self.options.key.take(), in_header];
        let mut keys = keys.into_iter().flatten();
        let key = keys.next();
        if let (Some(key), Some(other)) = (&key, keys.find(|other| Some(other) != key.as_ref())) {
            return Err(Invalid::Key(format!("the request has two keys, {key} and {other}")));
        }

        let body = self.body.clone().filter(|_| !is_read && !self.is_streamed()).unwrap_or_default();
        let (path, given) = (Path::new(std::mem::take(&mut self.path)), (body.as_ptr(), body.len()));
        let draft = Draft { method: self.method.clone(), path, headers: self.to_store(client)?, body, key };
        let (operation, endpoint) = draft.freeze(client)?;
        if self.is_streamed() {
            check_stream(client, &operation, resumed.is_some())?;
        } else if given != (operation.body().as_ptr(), operation.body().len()) {
            self.replace_body(&operation);
        }

        let operation = match resumed {
            Some(resumed) => check_same(&resumed, &operation).map(|()| resumed)?,
            None => operation,
        };
        let key_value = key_value.or_else(|| connection.key_value(&operation));
        Ok(Frozen { operation, endpoint, key_value })
    }

    /// The key that the caller has set as a header. At an endpoint that honours none, it is only a header.
    fn key_in_header(&self, client: &Client) -> Result<Option<(IdempotencyKey, HeaderValue)>, Invalid> {
        let Some((name, quoted)) = &client.connection().key_header else { return Ok(None) };
        // A request has few headers, so looking through them is cheaper than hashing a name.
        let mut values = self.headers.iter().filter(|(found, _)| *found == name).map(|(_, value)| value);
        let Some(value) =
            values.next().filter(|_| client.dialect().route(&self.method, &self.path).0.takes_key())
        else {
            return Ok(None);
        };
        if values.any(|other| other != value) {
            return Err(Invalid::Key(format!("the header {name} is set twice")));
        }
        let text = String::from_utf8_lossy(value.as_bytes());
        let unquoted = quoted.then(|| serde_json::from_str::<String>(&text).ok()).flatten();
        Ok(Some((IdempotencyKey::new(unquoted.as_deref().unwrap_or(&text))?, value.clone())))
    }

    /// The headers that say what the body is and whose the write is. Any other may hold a secret.
    fn to_store(&self, client: &Client) -> Result<Headers, Invalid> {
        let mut stored = Headers::default();
        for (name, value) in &self.headers {
            let is_stored = match *name {
                // A dialect of forms would take a body of no stated type for one to encode.
                CONTENT_TYPE => value != JSON || client.dialect().form_bodies,
                CONTENT_ENCODING => true,
                _ => client.connection().account_headers.contains(name),
            };
            if is_stored {
                stored
                    .add(name.as_str(), &String::from_utf8_lossy(value.as_bytes()))
                    .map_err(Invalid::Header)?;
            }
        }
        Ok(stored)
    }

    /// Takes over a body that freezing has changed, as by putting the key into it.
    fn replace_body(&mut self, operation: &Operation) {
        self.body = Some(operation.request().body.clone());
        self.headers.remove(CONTENT_LENGTH);
        if let Ok(media_type) = operation.content_type().try_into() {
            self.headers.entry(CONTENT_TYPE).or_insert(media_type);
        }
    }
}

/// Refuses a stream where something needs its bytes.
fn check_stream(client: &Client, operation: &Operation, is_resumed: bool) -> Result<(), Invalid> {
    let need = match client.dialect().key_place {
        _ if is_resumed => "to be compared with the operation's",
        KeyPlace::Field(_) if operation.key().is_some() => "to hold the key",
        _ if client.keyring().current().signer.is_some() => "to be signed",
        _ => return Ok(()),
    };
    Err(Invalid::Setting(format!("the body is a stream or is over 64 MiB, but must be in memory {need}")))
}

/// Refuses to resume an operation by a request that is not its own.
fn check_same(resumed: &Operation, given: &Operation) -> Result<(), Invalid> {
    difference(resumed, given).map_or(Ok(()), |part| {
        Err(Invalid::Operation(format!("the request that resumes it differs in its {part}")))
    })
}

fn difference(a: &Operation, b: &Operation) -> Option<&'static str> {
    let headers = |operation: &Operation| {
        operation
            .headers()
            .filter(|pair| *pair != ("content-type", JSON))
            .map(|(name, value)| [name, value].join(":"))
            .collect::<Vec<_>>()
    };
    let parts = [
        (a.method() != b.method(), "method"),
        (a.path() != b.path(), "path"),
        (a.key() != b.key(), "key"),
        (a.body() != b.body(), "body"),
        (headers(a) != headers(b), "content type or account"),
    ];
    parts.into_iter().find_map(|(differs, part)| differs.then_some(part))
}
