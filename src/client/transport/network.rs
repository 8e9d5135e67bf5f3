//! Sends over reqwest.

use std::cell::Cell;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Version};
use url::Url;

use super::Received;
use super::base_url::{is_loopback, join};
use super::custom::TransportError;
use super::unsent::Progress;
use crate::dialect::Dialect;
use crate::invalid::Invalid;
use crate::operation::Request;
use crate::problem::Cause;
use crate::sync::lock;

/// An HTTP/2 connection that owes an answer is pinged after this much silence…
const PING_AFTER: Duration = Duration::from_secs(4);
/// …and closed after this much more, so that the retry of a default attempt gets a new one.
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// A burst of calls must not keep every file descriptor that it opened.
const IDLE_CONNECTIONS: usize = 128;

pub(in crate::client) type Customise = Box<dyn Fn(reqwest::ClientBuilder) -> reqwest::ClientBuilder + Send>;

/// Builds a pool of connections on first use.
type LazyPool = LazyLock<Pool, Box<dyn FnOnce() -> Pool + Send>>;
type Pool = Result<reqwest::Client, Invalid>;

thread_local! {
    /// Whether this is the thread that runs blocking calls.
    pub(in crate::client) static RUNS_BLOCKING_CALLS: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Network {
    http: reqwest::Client,
    /// A connection works only while the runtime that opened it runs, and a blocking call may be what has
    /// stopped that runtime. So blocking calls have connections of their own.
    blocking: LazyPool,
    /// The URLs of the dialect's fixed paths, parsed ahead.
    urls: Vec<(&'static str, Url)>,
}

impl Network {
    pub fn new(dialect: &Dialect, base: &Url, config: Arc<HttpConfig>) -> Result<Self, Invalid> {
        let fixed = dialect.endpoints().iter().filter_map(|endpoint| endpoint.template());
        let urls = fixed.filter(|path| !path.contains('{')).map(|path| (path, join(base, path))).collect();
        let (http, base) = (config.build(base)?, base.clone());
        Ok(Self { http, blocking: LazyLock::new(Box::new(move || config.build(&base))), urls })
    }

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
        let progress;
        (*request.body_mut(), progress) = Progress::watch(frozen);
        let http = if RUNS_BLOCKING_CALLS.get() { self.blocking.as_ref() } else { Ok(&self.http) };
        let pending = http.map(|http| http.execute(request));
        async move {
            let pending = pending.map_err(|why| TransportError::not_sent(why.to_string()))?;
            let response = pending.await.map_err(|error| match progress.shows_unsent(&error) {
                true => TransportError { cause: Cause::NotSent, source: error.without_url().into() },
                false => unanswered(error),
            })?;
            receive(response, limit).await
        }
    }
}

/// Reads no more of the answer than shows that it is over the `limit`.
pub(super) async fn receive(
    mut response: reqwest::Response,
    limit: usize,
) -> Result<Received, TransportError> {
    let expected = response.content_length().and_then(|length| usize::try_from(length).ok());
    // Copied out, since the chunks would keep the connection's whole buffer alive.
    let mut body = Vec::with_capacity(expected.unwrap_or(0).min(limit).min(1 << 24));
    // HTTP/2 would reset a stream that is dropped before its end has been seen.
    let whole = expected.filter(|_| response.version() == Version::HTTP_11);
    while body.len() <= limit
        && Some(body.len()) != whole
        && let Some(chunk) = response.chunk().await.map_err(unanswered)?
    {
        body.extend_from_slice(&chunk[..chunk.len().min((limit - body.len()).saturating_add(1))]);
    }
    let mut received = Received::new(body);
    (*received.status_mut(), *received.headers_mut()) =
        (response.status(), std::mem::take(response.headers_mut()));
    Ok(received)
}

pub(crate) fn unanswered(error: reqwest::Error) -> TransportError {
    // With redirects and reqwest's retries off, a failure to connect proves that nothing was sent.
    if error.is_connect() {
        TransportError::not_sent(error.without_url())
    } else if error.is_timeout() {
        TransportError::timed_out(error.without_url())
    } else {
        TransportError::dropped(error.without_url())
    }
}

/// How this client's reqwest clients are built.
pub(super) struct HttpConfig {
    attempt_timeout: Duration,
    /// Behind a lock only because users' closures need not be `Sync`.
    customise: Mutex<Vec<Customise>>,
}

impl HttpConfig {
    pub fn new(attempt_timeout: Duration, customise: Vec<Customise>) -> Self {
        Self { attempt_timeout, customise: Mutex::new(customise) }
    }

    pub fn build(&self, base: &Url) -> Pool {
        if base.scheme() == "https"
            && cfg!(not(any(feature = "rustls", feature = "rustls-no-provider", feature = "native-tls")))
        {
            return Err(Invalid::Setting(
                "the base URL needs TLS; enable the feature `rustls` or `native-tls`".into(),
            ));
        }
        // reqwest would panic.
        #[cfg(all(feature = "rustls-no-provider", not(any(feature = "rustls", feature = "native-tls"))))]
        if rustls::crypto::CryptoProvider::get_default().is_none() {
            return Err(Invalid::Setting(
                "rustls has no crypto provider; call `install_default` on yours before building a client"
                    .into(),
            ));
        }
        let mut builder = reqwest::Client::builder()
            .user_agent(HeaderValue::from_static(concat!("onceward/", env!("CARGO_PKG_VERSION"))))
            // Shorter than an attempt, so that a connection that hangs is known to have sent nothing.
            .connect_timeout(self.attempt_timeout.mul_f64(0.8))
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .pool_max_idle_per_host(IDLE_CONNECTIONS);
        #[cfg(feature = "native-tls")]
        {
            builder = builder.tls_backend_native();
        }
        #[cfg(any(feature = "rustls", feature = "rustls-no-provider", feature = "native-tls"))]
        if base.scheme() == "http" && is_loopback(base) {
            // The system's certificates are slow to load, may be missing, and are of no use here.
            builder = builder.tls_certs_only([]);
        }
        builder = lock(&self.customise).iter().fold(builder, |builder, customise| customise(builder));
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
}
