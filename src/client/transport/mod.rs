//! Gets one request to the provider and its answer back, over reqwest or a transport of the user's.

mod base_url;
pub(crate) mod custom;
pub(super) mod network;
mod redact;
mod unsent;

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use self::custom::{BoxTransport, TransportError};
use self::network::{Customise, Network};
use super::credential::Secret;
use super::trace;
use crate::dialect::when::Reply;
use crate::dialect::{Dialect, KeyPlace};
use crate::invalid::Invalid;
use crate::key::IdempotencyKey;
use crate::operation::headers::Headers;
use crate::operation::{JSON, Operation};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) type BeforeAttempt = Box<dyn Fn(&Operation, &mut HeaderMap) + Send + Sync>;

/// The builder's settings for the connection.
pub(super) struct Settings {
    pub allow_plain_http: bool,
    pub answer_limit: usize,
    pub headers: Vec<(String, String)>,
    pub before_attempt: Vec<BeforeAttempt>,
    /// A copy of each for the connections of awaited calls, and one for those of blocking calls.
    pub customise: Vec<[Customise; 2]>,
    pub custom: Option<BoxTransport>,
}

/// A client's way to its provider.
pub(crate) struct Connection {
    pub base: Url,
    /// The client's own, for every request.
    pub headers: Headers,
    carrier: Carrier,
    before_attempt: Vec<BeforeAttempt>,
    auth_header: HeaderName,
    /// The key's header, and whether the key is quoted in it.
    key_header: Option<(HeaderName, bool)>,
    pub answer_limit: usize,
}

enum Carrier {
    Network(Network),
    Custom(BoxTransport),
}

/// An answer whose body is one byte over the limit if it was longer than that.
type Received = http::Response<Vec<u8>>;

/// Lends a key's text to its header, which spares a copy.
struct KeyText(IdempotencyKey);

impl AsRef<[u8]> for KeyText {
    fn as_ref(&self) -> &[u8] {
        self.0.as_str().as_bytes()
    }
}

impl Connection {
    pub(super) fn new(
        dialect: &Dialect,
        base: &str,
        timeout: Duration,
        settings: Settings,
    ) -> Result<Self, Invalid> {
        let Settings { allow_plain_http, answer_limit, headers, before_attempt, customise, custom } =
            settings;
        let base = base_url::parse(base, allow_plain_http)?;
        let carrier = match custom {
            None => Carrier::Network(Network::new(dialect, &base, timeout, customise)?),
            Some(custom) if customise.is_empty() => Carrier::Custom(custom),
            Some(_) => {
                return Err(Invalid::Setting("`http` does not apply to a transport of your own".into()));
            }
        };
        let name = |name: &str| HeaderName::try_from(name).expect("the dialect's headers have been checked");
        let key_header = match &dialect.key_place {
            KeyPlace::Header(header) => Some((name(header), false)),
            KeyPlace::QuotedHeader(header) => Some((name(header), true)),
            KeyPlace::Field(_) => None,
        };
        let auth_header = name(&dialect.auth.0);
        let mut connection = Self {
            base,
            headers: Headers::default(),
            carrier,
            before_attempt,
            auth_header,
            key_header,
            answer_limit,
        };
        for (name, value) in &headers {
            connection
                .check_header(name)
                .and_then(|()| connection.headers.add(name, value))
                .map_err(Invalid::Setting)?;
        }
        Ok(connection)
    }

    /// Refuses the secret's header and the key's.
    pub fn check_header(&self, name: &str) -> Result<(), String> {
        let mut ours = self.key_header.iter().map(|(name, _)| name).chain([&self.auth_header]);
        (!ours.any(|ours| ours.as_str().eq_ignore_ascii_case(name.trim())))
            .ok_or_else(|| format!("the header {name:?} is set by the client itself"))
    }

    /// Makes one attempt. Unless the answer `holds_secret` on purpose, our own is starred out of it.
    pub async fn exchange(
        &self,
        operation: &Operation,
        secret: &Secret,
        holds_secret: bool,
    ) -> Result<Reply, TransportError> {
        let (request, headers) = (operation.request(), self.headers_for(operation, secret));
        let (mut head, mut body) = match &self.carrier {
            Carrier::Network(network) => {
                network.send(&self.base, request, headers, self.answer_limit).await?
            }
            Carrier::Custom(custom) => {
                custom::send(custom, &self.base, request, headers, self.answer_limit).await?
            }
        }
        .into_parts();
        redact::headers(&mut head.headers, secret);
        if !(holds_secret && head.status.is_success()) {
            redact::bytes(&mut body, secret);
        }
        // Not from a body that is over the limit, whose length must still show that.
        if body.starts_with(BYTE_ORDER_MARK) && body.len() <= self.answer_limit {
            body.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(Reply { status: head.status, headers: head.headers, body: Bytes::from(body) })
    }

    fn headers_for(&self, operation: &Operation, secret: &Secret) -> HeaderMap {
        let request = operation.request();
        // With room for those that reqwest and hyper add.
        let mut headers = HeaderMap::with_capacity(self.headers.iter().len() + 8);
        let shared = self.headers.iter().filter(|(name, _)| request.headers.get(name.as_str()).is_none());
        for (name, value) in shared.chain(request.headers.iter()) {
            headers.append(name, value.clone());
        }
        if !request.body.is_empty() && !headers.contains_key(CONTENT_TYPE) {
            headers.insert(CONTENT_TYPE, const { HeaderValue::from_static(JSON) });
        } else if request.body.is_empty() && !request.method.is_safe() {
            // Some gateways refuse a write that does not state its length.
            headers.insert(CONTENT_LENGTH, const { HeaderValue::from_static("0") });
        }
        trace::inject(&mut headers);
        self.before_attempt.iter().for_each(|add| add(operation, &mut headers));

        // Last, so that nothing can replace them.
        headers.insert(&self.auth_header, secret.header.clone());
        if let (Some((name, quoted)), Some(key)) = (&self.key_header, &request.key) {
            let value = match quoted {
                // For printable ASCII, JSON's quoting is that of a structured header.
                true => HeaderValue::try_from(serde_json::Value::from(key.as_str()).to_string()),
                false => HeaderValue::from_maybe_shared(Bytes::from_owner(KeyText(key.clone()))),
            };
            headers.insert(name, value.expect("a key is printable ASCII"));
        }
        headers
    }
}
