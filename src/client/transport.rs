//! The only code that touches reqwest.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use url::{Host, Url};

use super::credential::Secret;
use super::engine::World;
use super::redact;
use crate::operation::path::split_query;
use crate::retry::{Course, Reading, Reply};
use crate::{Cause, Dialect, Invalid, KeyPlace};

pub(super) type Customise = Box<dyn FnOnce(reqwest::ClientBuilder) -> reqwest::ClientBuilder + Send>;

/// The builder's settings for the network.
pub(super) struct Settings {
    pub allow_plain_http: bool,
    pub answer_limit: usize,
    pub headers: Vec<(String, String)>,
    pub customise: Vec<Customise>,
}

pub(crate) struct Transport {
    http: reqwest::Client,
    pub(super) base: Url,
    /// The URLs of the dialect's fixed paths, parsed ahead.
    urls: Vec<(&'static str, Url)>,
    headers: Vec<(HeaderName, HeaderValue)>,
    auth_header: HeaderName,
    key_header: Option<HeaderName>,
    answer_limit: usize,
}

impl Transport {
    pub(super) fn new(
        dialect: &Dialect,
        base: &str,
        timeout: Duration,
        settings: Settings,
    ) -> Result<Self, Invalid> {
        let base = base_url(base, settings.allow_plain_http)?;
        let auth_header = header_name(dialect.auth.0)?;
        let key_header = match dialect.key_place {
            KeyPlace::Header(name) | KeyPlace::QuotedHeader(name) => Some(header_name(name)?),
            KeyPlace::Field(_) => None,
        };
        let mut headers = Vec::new();
        for (name, value) in &settings.headers {
            let refuse = |cause| Invalid::Setting(format!("the header {name:?} {cause}"));
            let name = header_name(name.trim())?;
            let framing = matches!(name.as_str(), "content-length" | "transfer-encoding");
            if framing || name == auth_header || Some(&name) == key_header.as_ref() {
                return Err(refuse("is set by the client itself"));
            }
            let mut value =
                HeaderValue::try_from(value.trim()).map_err(|_| refuse("holds a control character"))?;
            value.set_sensitive(true);
            headers.push((name, value));
        }
        let fixed = dialect.endpoints().iter().filter_map(|endpoint| endpoint.template());
        let urls = fixed.filter(|path| !path.contains('{')).map(|path| (path, join(&base, path))).collect();
        let http = http_client(&base, timeout, settings.customise)?;
        Ok(Self { http, base, urls, headers, auth_header, key_header, answer_limit: settings.answer_limit })
    }

    fn request(&self, course: &Course<'_>, secret: &Secret) -> reqwest::Request {
        let frozen = course.operation.request();
        let url = match self.urls.iter().find(|(path, _)| *path == frozen.path) {
            Some((_, url)) => url.clone(),
            None => join(&self.base, &frozen.path),
        };
        let mut request = reqwest::Request::new(frozen.method.clone(), url);
        let headers = request.headers_mut();
        // With room for those that reqwest and hyper add.
        *headers = HeaderMap::with_capacity(self.headers.len() + 8);
        for (name, value) in &self.headers {
            headers.append(name, value.clone());
        }
        headers.insert(&self.auth_header, secret.header.clone());
        if let (Some(name), Some(key)) = (&self.key_header, &frozen.key) {
            let value = match course.dialect.key_place {
                // For printable ASCII, JSON's quoting is that of a structured header.
                KeyPlace::QuotedHeader(_) => {
                    HeaderValue::try_from(serde_json::Value::from(key.as_str()).to_string())
                }
                _ => HeaderValue::try_from(key.as_str()),
            };
            headers.insert(name, value.expect("a key is printable ASCII"));
        }
        if !frozen.body.is_empty() {
            headers.entry(CONTENT_TYPE).or_insert(const { HeaderValue::from_static("application/json") });
            *request.body_mut() = Some(frozen.body.clone().into());
        } else if !frozen.method.is_safe() {
            // Some gateways refuse a write that does not state its length.
            headers.insert(http::header::CONTENT_LENGTH, const { HeaderValue::from_static("0") });
        }
        request
    }
}

impl World for Transport {
    fn wall_clock(&self) -> SystemTime {
        SystemTime::now()
    }

    fn random(&self) -> f64 {
        rand::random()
    }

    async fn exchange(&self, course: &Course<'_>, secret: &Secret) -> Result<Reply, Reading> {
        let mut response = self.http.execute(self.request(course, secret)).await.map_err(unanswered)?;
        let expected = response.content_length().and_then(|length| usize::try_from(length).ok());
        // Copied out, since the chunks would keep the connection's whole buffer alive.
        let mut body = Vec::with_capacity(expected.unwrap_or(0).min(self.answer_limit).min(1 << 24));
        let mut oversize = false;
        while !oversize && let Some(chunk) = response.chunk().await.map_err(unanswered)? {
            let room = self.answer_limit - body.len();
            oversize = chunk.len() > room;
            body.extend_from_slice(&chunk[..chunk.len().min(room)]);
        }
        let (status, mut headers) = (response.status(), std::mem::take(response.headers_mut()));
        if !status.is_success() {
            redact::refusal(&mut headers, &mut body, secret);
        } else if !course.endpoint.returns_secret {
            redact::bytes(&mut body, secret);
        }
        Ok(Reply { status, headers, body: body.into(), oversize })
    }
}

fn unanswered(error: reqwest::Error) -> Reading {
    // With redirects and reqwest's retries off, a failure to connect proves that nothing was sent.
    let cause = if error.is_connect() {
        Cause::Connect
    } else if error.is_timeout() {
        Cause::Timeout
    } else {
        Cause::Dropped
    };
    Reading::unanswered(cause, Some(Arc::new(error.without_url())))
}

fn http_client(base: &Url, timeout: Duration, customise: Vec<Customise>) -> Result<reqwest::Client, Invalid> {
    let mut builder = reqwest::Client::builder()
        .user_agent(HeaderValue::from_static(concat!("onceward/", env!("CARGO_PKG_VERSION"))))
        // Shorter than an attempt, so that a connection that hangs is known to have sent nothing.
        .connect_timeout(timeout.mul_f64(0.8));
    #[cfg(feature = "native-tls")]
    {
        builder = builder.tls_backend_native();
    }
    #[cfg(any(feature = "rustls", feature = "native-tls"))]
    if base.scheme() == "http" && is_loopback(base) {
        // The system's certificates are slow to load, may be missing, and are of no use here.
        builder = builder.tls_certs_only([]);
    }
    builder = customise.into_iter().fold(builder, |builder, customise| customise(builder));
    if is_loopback(base) {
        builder = builder.no_proxy();
    }
    builder.redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never()).build().map_err(
        |error| {
            let cause =
                std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            Invalid::Setting(format!("the HTTP client cannot be built: {cause}"))
        },
    )
}

/// No message quotes the URL, which may hold a password.
fn base_url(text: &str, allow_plain_http: bool) -> Result<Url, Invalid> {
    let refuse = |cause: &str| Invalid::Setting(format!("the base URL {cause}"));
    let url =
        Url::parse(text.trim()).map_err(|why| refuse(&format!("is not like https://host/v1: {why}")))?;
    let fault = match url.scheme() {
        "https" if cfg!(not(any(feature = "rustls", feature = "native-tls"))) => {
            "needs TLS; enable the feature `rustls` or `native-tls`"
        }
        "http" if !allow_plain_http && !is_loopback(&url) => {
            "would send the secret unencrypted; use https, or call `allow_plain_http`"
        }
        "http" | "https" if !url.username().is_empty() || url.password().is_some() => {
            "holds a user name or password"
        }
        "http" | "https" if url.query().is_some() || url.fragment().is_some() => "has a query or a fragment",
        "http" | "https" => return Ok(url),
        _ => "does not start with https:// or http://",
    };
    Err(refuse(fault))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.trim_end_matches('.') == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

fn join(base: &Url, path: &str) -> Url {
    let (segments, query) = split_query(path);
    let mut url = base.clone();
    url.set_path(&[base.path().trim_end_matches('/'), segments].concat());
    url.set_query(query);
    url
}

fn header_name(name: &str) -> Result<HeaderName, Invalid> {
    HeaderName::try_from(name).map_err(|_| Invalid::Setting(format!("{name:?} is not a header name")))
}
