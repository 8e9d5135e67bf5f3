//! A transport of the user's own.

use std::pin::Pin;

use bytes::Bytes;
use http::{HeaderMap, Method, Uri};

use super::Received;
use crate::invalid::BoxError;
use crate::problem::Cause;
use crate::retry::classify::AttemptResult;

/// Carries one attempt to the provider, in place of reqwest. A closure that returns a future is one.
///
/// It must send each request at most once and follow no redirect, or a write that ran could be reported as
/// `NotApplied`. The client still times attempts out, paces them and hides its secret in the answers.
///
/// ```
/// use onceward::{Client, Dialect, Effect, TransportError};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), onceward::Invalid> {
/// let offline = async |_request| Err(TransportError::not_sent("the cable is out"));
/// let builder = Client::builder(Dialect::generic("parcels")).base_url("http://localhost").secret("test");
/// let error = builder.transport(offline).build()?.post("/shipments", &()).await.unwrap_err();
/// assert_eq!(error.effect(), Effect::NotApplied);
/// # Ok(())
/// # }
/// ```
pub trait Transport: Send + Sync + 'static {
    /// Sends the request, and reads the whole answer.
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> impl Future<Output = Result<http::Response<Bytes>, TransportError>> + Send;
}

impl<F, Answer> Transport for F
where
    F: Fn(http::Request<Bytes>) -> Answer + Send + Sync + 'static,
    Answer: Future<Output = Result<http::Response<Bytes>, TransportError>> + Send,
{
    fn send(&self, request: http::Request<Bytes>) -> impl Future<Output = Answer::Output> + Send {
        self(request)
    }
}

/// Why an attempt got no whole answer, and so whether its write may have run.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct TransportError {
    pub(crate) cause: Cause,
    pub(crate) source: BoxError,
}

impl TransportError {
    /// No byte of the request can have reached the provider. Use it only where that is certain.
    pub fn not_sent(source: impl Into<BoxError>) -> Self {
        Self { cause: Cause::Connect, source: source.into() }
    }

    /// No whole answer came in time, so the write may have run.
    pub fn timed_out(source: impl Into<BoxError>) -> Self {
        Self { cause: Cause::Timeout, source: source.into() }
    }

    /// The connection broke, so the write may have run.
    pub fn dropped(source: impl Into<BoxError>) -> Self {
        Self { cause: Cause::Dropped, source: source.into() }
    }
}

impl From<TransportError> for AttemptResult {
    fn from(error: TransportError) -> Self {
        Self::unanswered(error.cause, Some(error.source.into()))
    }
}

type SendFuture<'a> =
    Pin<Box<dyn Future<Output = Result<http::Response<Bytes>, TransportError>> + Send + 'a>>;

/// [`Transport`], in a form that can be boxed.
pub(crate) trait DynTransport: Send + Sync {
    fn send_boxed(&self, request: http::Request<Bytes>) -> SendFuture<'_>;
}

impl<T: Transport> DynTransport for T {
    fn send_boxed(&self, request: http::Request<Bytes>) -> SendFuture<'_> {
        Box::pin(self.send(request))
    }
}

pub(crate) type BoxTransport = Box<dyn DynTransport>;

pub(crate) fn request(
    method: Method,
    url: &str,
    headers: HeaderMap,
    body: Bytes,
) -> Result<http::Request<Bytes>, TransportError> {
    let (mut request, uri) =
        (http::Request::new(body), Uri::try_from(url).map_err(TransportError::not_sent)?);
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri, headers);
    Ok(request)
}

pub(super) fn send(
    transport: &BoxTransport,
    request: http::Request<Bytes>,
    limit: usize,
) -> impl Future<Output = Result<Received, TransportError>> {
    // Begun here, so that the future does not hold the request as well.
    let sending = transport.send_boxed(request);
    async move { Ok(sending.await?.map(|body| body[..body.len().min(limit.saturating_add(1))].to_vec())) }
}
