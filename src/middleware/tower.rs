//! The layer as a `tower` layer.

use std::future::poll_fn;
use std::mem::{replace, take};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method, Response};
use hyper::body::Body as HttpBody;
use hyper_util::client::legacy;
use tower_http::follow_redirect::RequestUri;
use tower_layer::Layer;
use tower_service::Service;

use super::IdempotencyLayer;
use super::attempts::{Unanswered, Wrapped};
use super::body::Body;
use super::report::Report;
use super::request::{Options, Request, Target};
use crate::client::transport::custom::TransportError;
use crate::client::transport::network;
use crate::error::Error;
use crate::invalid::{BoxError, Invalid};
use crate::operation::LONGEST_BODY;

/// A service whose writes happen once. [`IdempotencyLayer`] makes one.
///
/// A request's body is read into memory if its exact size is known, and is otherwise sent once. Each attempt's body
/// is made with `From<Bytes>`, which `Full`, reqwest's body and axum's all have.
///
/// ```
/// use http_body_util::Full;
/// use hyper_util::client::legacy;
/// use hyper_util::rt::TokioExecutor;
/// use onceward::{Bytes, Client, Dialect};
/// use tower::Layer;
///
/// let hyper = legacy::Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
/// let parcels = Client::builder(Dialect::generic("parcels")).base_url("http://localhost:8080/v1");
/// let service = parcels.build_layer()?.client_sends_once().layer(hyper);
/// # Ok::<(), onceward::Invalid>(())
/// ```
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    layer: IdempotencyLayer,
    inner: S,
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        Idempotency { layer: self.clone(), inner }
    }
}

impl Report {
    /// The report on a `tower` service's request, whether it ended in a response or an error. `None` if the layer
    /// did not act on it.
    ///
    /// ```
    /// use onceward::middleware::Report;
    ///
    /// # fn example(result: Result<onceward::http::Response<()>, tower::BoxError>) {
    /// if let Some(report) = Report::of_service(&result) {
    ///     println!("{:?}, and next: {:?}", report.effect(), report.next_step());
    /// }
    /// # }
    /// ```
    pub fn of_service<B>(result: &Result<Response<B>, BoxError>) -> Option<Self> {
        match result {
            Ok(response) => response.extensions().get().cloned(),
            Err(error) => {
                causes(error).find_map(|cause| cause.downcast_ref::<Error>()).cloned().map(Self::from)
            }
        }
    }
}

impl<S, In, Out> Service<http::Request<In>> for Idempotency<S>
where
    S: Service<http::Request<In>, Response = Response<Out>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    In: HttpBody<Data = Bytes, Error: Into<BoxError>> + From<Bytes> + Send + Unpin + 'static,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    type Response = Response<Body<Out>>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        let (uri, options) = (request.uri(), Options::read(request.extensions()));
        let origin = uri.host().map(|host| (uri.scheme_str().unwrap_or_default(), host, uri.port_u16()));
        let target = Target { origin, path: uri.path(), query: uri.query() };
        let (method, path) = match self.layer.locate(request.method(), &target, &options) {
            Ok(Some(found)) => found,
            Ok(None) => {
                let passing = self.inner.call(request);
                return Box::pin(async { Ok(passing.await.map_err(Into::into)?.map(Body::unread)) });
            }
            Err(invalid) => return Box::pin(std::future::ready(Err(Error::Invalid(invalid).into()))),
        };
        // It is this one that is ready, and not its clone.
        let unready = self.inner.clone();
        let (layer, service) = (self.layer.clone(), replace(&mut self.inner, unready));
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let (body, stream) = match body.size_hint().exact() {
                Some(length) if length <= LONGEST_BODY as u64 => {
                    (Some(read(body).await.map_err(Error::Invalid)?), None)
                }
                _ => (None, Some(body)),
            };
            let mut ours = Request { method, path, headers: take(&mut head.headers), body, options };
            let mut rest = Downstream { service, is_ready: true, head, stream, was_redirected: false };
            let (mut response, report) = layer.run(&mut rest, &mut ours).await?;
            response.extensions_mut().insert(report);
            Ok(response)
        })
    }
}

/// Its errors do not say that the write did not run, since an earlier call may have had a whole body.
async fn read(body: impl HttpBody<Data = Bytes, Error: Into<BoxError>> + Unpin) -> Result<Bytes, Invalid> {
    let (mut body, refuse) =
        (Body::unread(body), |cause: &str| Invalid::Setting(format!("the request's body {cause}")));
    body.read(LONGEST_BODY).await.map_err(|why| refuse(&format!("broke off: {}", why.into())))?;
    let fault = "has trailers or is longer than it states, so it cannot be sent from memory";
    body.is_plain().then_some(body.start).ok_or_else(|| refuse(fault))
}

/// The service below the layer.
struct Downstream<S, In> {
    service: S,
    is_ready: bool,
    /// Without its headers.
    head: Parts,
    stream: Option<In>,
    was_redirected: bool,
}

impl<S, In, Out> Wrapped for Downstream<S, In>
where
    S: Service<http::Request<In>, Response = Response<Out>, Error: Into<BoxError>, Future: Send> + Send,
    In: From<Bytes> + Send,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + Unpin,
{
    type Body = Out;

    fn target(&self) -> (Method, String) {
        (self.head.method.clone(), self.head.uri.to_string())
    }

    async fn send(&mut self, headers: HeaderMap, body: Option<Bytes>) -> Result<Response<Out>, Unanswered> {
        if !take(&mut self.is_ready) {
            // A service that fails to get ready must not be used again.
            poll_fn(|context| self.service.poll_ready(context))
                .await
                .map_err(|why| Unanswered::Final(why.into()))?;
        }
        let body = self.stream.take().unwrap_or_else(|| body.unwrap_or_default().into());
        let mut request = http::Request::from_parts(self.head.clone(), body);
        *request.headers_mut() = headers;
        let response = self.service.call(request).await.map_err(|error| unanswered(error.into()))?;
        self.was_redirected =
            response.extensions().get().is_some_and(|RequestUri(uri)| *uri != self.head.uri);
        Ok(response)
    }

    fn was_redirected(&self) -> bool {
        self.was_redirected
    }
}

/// Only hyper's and reqwest's errors can show that nothing was sent.
fn unanswered(error: BoxError) -> Unanswered {
    let error = match error.downcast() {
        // This also drops its URL, whose query may be personal.
        Ok(error) => return Unanswered::Passing(network::unanswered(*error)),
        Err(other) => other,
    };
    let is_unsent = causes(&error).any(|cause| {
        cause.downcast_ref().is_some_and(legacy::Error::is_connect)
            || cause.downcast_ref().is_some_and(reqwest::Error::is_connect)
    });
    Unanswered::Passing(if is_unsent {
        TransportError::not_sent(error)
    } else {
        TransportError::dropped(error)
    })
}

fn causes(error: &BoxError) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(&**error as &dyn std::error::Error), |cause| cause.source())
}
