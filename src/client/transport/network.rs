//! The only code that touches reqwest.

use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use url::Url;

use super::Received;
use super::base_url::{is_loopback, join};
use super::custom::TransportError;
use crate::dialect::Dialect;
use crate::invalid::Invalid;
use crate::operation::Request;

pub(in crate::client) type Customise =
    Box<dyn FnOnce(reqwest::ClientBuilder) -> reqwest::ClientBuilder + Send>;

pub(super) struct Network {
    http: reqwest::Client,
    /// The URLs of the dialect's fixed paths, parsed ahead.
    urls: Vec<(&'static str, Url)>,
}

impl Network {
    pub fn new(
        dialect: &Dialect,
        base: &Url,
        timeout: Duration,
        customise: Vec<Customise>,
    ) -> Result<Self, Invalid> {
        let fixed = dialect.endpoints().iter().filter_map(|endpoint| endpoint.template());
        let urls = fixed.filter(|path| !path.contains('{')).map(|path| (path, join(base, path))).collect();
        Ok(Self { http: http_client(base, timeout, customise)?, urls })
    }

    /// Reads no more of the answer than shows that it is over the `limit`.
    pub fn send(
        &self,
        base: &Url,
        frozen: &Request,
        headers: HeaderMap,
        limit: usize,
    ) -> impl Future<Output = Result<Received, TransportError>> {
        let url = match self.urls.iter().find(|(path, _)| *path == frozen.path) {
            Some((_, url)) => url.clone(),
            None => join(base, &frozen.path),
        };
        let mut request = reqwest::Request::new(frozen.method.clone(), url);
        *request.headers_mut() = headers;
        *request.body_mut() = (!frozen.body.is_empty()).then(|| frozen.body.clone().into());
        let pending = self.http.execute(request);
        async move {
            let mut response = pending.await.map_err(unanswered)?;
            let expected = response.content_length().and_then(|length| usize::try_from(length).ok());
            // Copied out, since the chunks would keep the connection's whole buffer alive.
            let mut body = Vec::with_capacity(expected.unwrap_or(0).min(limit).min(1 << 24));
            while body.len() <= limit
                && let Some(chunk) = response.chunk().await.map_err(unanswered)?
            {
                body.extend_from_slice(&chunk[..chunk.len().min((limit - body.len()).saturating_add(1))]);
            }
            let mut received = Received::new(body);
            (*received.status_mut(), *received.headers_mut()) =
                (response.status(), std::mem::take(response.headers_mut()));
            Ok(received)
        }
    }
}

fn unanswered(error: reqwest::Error) -> TransportError {
    // With redirects and reqwest's retries off, a failure to connect proves that nothing was sent.
    if error.is_connect() {
        TransportError::not_sent(error.without_url())
    } else if error.is_timeout() {
        TransportError::timed_out(error.without_url())
    } else {
        TransportError::dropped(error.without_url())
    }
}

fn http_client(base: &Url, timeout: Duration, customise: Vec<Customise>) -> Result<reqwest::Client, Invalid> {
    if base.scheme() == "https" && cfg!(not(any(feature = "rustls", feature = "native-tls"))) {
        return Err(Invalid::Setting(
            "the base URL needs TLS; enable the feature `rustls` or `native-tls`".into(),
        ));
    }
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
