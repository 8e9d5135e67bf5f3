//! Gets one request to the provider and its answer back, over reqwest or a transport of the user's.

mod base_url;
pub(crate) mod custom;
mod headers;
pub(crate) mod network;
mod redact;
pub(crate) mod unsent;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method};
use url::Url;

use self::custom::{BoxTransport, TransportError};
use self::network::{Customise, HttpConfig, Network};
use super::credential::Secret;
use crate::dialect::when::Reply;
use crate::dialect::{Dialect, KeyPlace};
use crate::invalid::Invalid;
use crate::operation::headers::Headers;
use crate::operation::path::split_query;
use crate::operation::{Operation, Request};

pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The most bytes of a token endpoint's answer that are read.
const LONGEST_TOKEN_ANSWER: usize = 256 * 1024;

pub(super) type BeforeAttempt = Box<dyn Fn(&Operation, &mut HeaderMap) + Send + Sync>;

/// The builder's settings for the connection.
pub(super) struct Settings {
    pub allow_plain_http: bool,
    pub answer_limit: usize,
    pub headers: Vec<(String, String)>,
    pub before_attempt: Vec<BeforeAttempt>,
    pub customise: Vec<Customise>,
    pub custom: Option<BoxTransport>,
    /// A middleware sends its attempts through the client that it wraps, so it needs no connections.
    pub wraps_client: bool,
}

/// A client's way to its provider.
pub(crate) struct Connection {
    pub base: Url,
    /// The client's own, for every request.
    pub headers: Headers,
    backend: Backend,
    config: Arc<HttpConfig>,
    allow_plain_http: bool,
    before_attempt: Vec<BeforeAttempt>,
    pub auth_header: HeaderName,
    /// The key's header, and whether the key is quoted in it.
    pub key_header: Option<(HeaderName, bool)>,
    pub account_headers: Vec<HeaderName>,
    pub answer_limit: usize,
}

enum Backend {
    Network(Network),
    Custom(BoxTransport),
    Wrapped,
}

/// An answer whose body is one byte over the limit if it was longer than that.
type Received = http::Response<Vec<u8>>;

impl Connection {
    pub(super) fn new(
        dialect: &Dialect,
        base: &str,
        timeout: Duration,
        settings: Settings,
    ) -> Result<Self, Invalid> {
        let Settings {
            allow_plain_http,
            answer_limit,
            headers,
            before_attempt,
            customise,
            custom,
            wraps_client,
        } = settings;
        let base = base_url::parse("base URL", base, allow_plain_http)?;
        if custom.is_some() && !customise.is_empty() {
            return Err(Invalid::Setting("`http` does not apply to a transport of your own".into()));
        }
        let config = Arc::new(HttpConfig::new(timeout, customise));
        let backend = match custom {
            Some(custom) => Backend::Custom(custom),
            None if wraps_client => Backend::Wrapped,
            None => Backend::Network(Network::new(dialect, &base, config.clone())?),
        };
        let name = |name: &str| HeaderName::try_from(name).expect("the dialect's headers have been checked");
        let key_header = match &dialect.key_place {
            KeyPlace::Header(header) => Some((name(header), false)),
            KeyPlace::QuotedHeader(header) => Some((name(header), true)),
            KeyPlace::Field(_) => None,
        };
        let mut connection = Self {
            base,
            headers: Headers::default(),
            backend,
            config,
            allow_plain_http,
            before_attempt,
            auth_header: name(&dialect.auth.0),
            key_header,
            account_headers: dialect.account_headers.iter().map(|header| name(header)).collect(),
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

    /// Makes one attempt. Unless the answer `holds_secret` on purpose, our own is starred out of it.
    pub async fn exchange(
        &self,
        operation: &Operation,
        secret: &Secret,
        holds_secret: bool,
    ) -> Result<Reply, TransportError> {
        let (frozen, limit) = (operation.request(), self.answer_limit);
        // Each is begun before it is awaited, so that this future holds no headers.
        let received = match &self.backend {
            Backend::Network(network) => {
                let sending =
                    network.send(&self.base, frozen, self.signed_headers(operation, secret)?, limit);
                sending.await?
            }
            Backend::Custom(custom) => {
                let sending = custom::send(
                    custom,
                    self.request(frozen, self.signed_headers(operation, secret)?)?,
                    limit,
                );
                sending.await?
            }
            Backend::Wrapped => unreachable!("a middleware makes its own attempts"),
        };
        Ok(self.reply(received, secret, holds_secret))
    }

    #[inline]
    fn signed_headers(&self, operation: &Operation, secret: &Secret) -> Result<HeaderMap, TransportError> {
        let headers = self.headers_for(operation, secret);
        match secret.signer {
            Some(_) => self.sign(secret, self.request(operation.request(), headers)?),
            None => Ok(headers),
        }
    }

    fn request(&self, frozen: &Request, headers: HeaderMap) -> Result<http::Request<Bytes>, TransportError> {
        let url = base_url::join(&self.base, &frozen.path);
        custom::request(frozen.method.clone(), url.as_str(), headers, frozen.body.clone())
    }

    /// An answer as the dialect's rules are to see it, and as errors may show it.
    #[inline]
    pub fn reply(&self, received: Received, secret: &Secret, holds_secret: bool) -> Reply {
        let (mut head, mut body) = received.into_parts();
        for text in &secret.hidden {
            redact::headers(&mut head.headers, text);
            if !(holds_secret && head.status.is_success()) {
                redact::bytes(&mut body, text);
            }
        }
        // Not from a success that is over the limit, whose length must still show that.
        if body.starts_with(BYTE_ORDER_MARK) && (body.len() <= self.answer_limit || !head.status.is_success())
        {
            body.drain(..BYTE_ORDER_MARK.len());
        }
        Reply { status: head.status, headers: head.headers, body: Bytes::from(body) }
    }

    /// Held to the same rules as the base URL, but that it may have a query.
    pub fn token_url(&self, text: &str) -> Result<Url, Invalid> {
        let (start, query) = split_query(text);
        let mut url = base_url::parse("token URL", start, self.allow_plain_http)?;
        url.set_query(query);
        Ok(url)
    }

    /// Asks for a token. That is rare and goes to another host, so it keeps no connection.
    pub async fn post_once(
        &self,
        url: Url,
        headers: HeaderMap,
        form: String,
    ) -> Result<Received, TransportError> {
        if let Backend::Custom(custom) = &self.backend {
            let request = custom::request(Method::POST, url.as_str(), headers, form.into())?;
            return custom::send(custom, request, LONGEST_TOKEN_ANSWER).await;
        }
        let http = self.config.build(&url).map_err(TransportError::not_sent)?;
        let response =
            http.post(url).headers(headers).body(form).send().await.map_err(network::unanswered)?;
        network::receive(response, LONGEST_TOKEN_ANSWER).await
    }
}
