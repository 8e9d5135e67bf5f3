//! The layer as a `reqwest-middleware` middleware.

use std::mem::take;
use std::pin::Pin;

use bytes::Bytes;
use http::{Extensions, HeaderMap, Method};
use reqwest::{Response, ResponseBuilderExt};
use reqwest_middleware::{Middleware, Next};
use url::{Position, Url};

use super::IdempotencyLayer;
use super::attempts::{Unanswered, Wrapped};
use super::body::Body;
use super::report::Report;
use super::request::{Options, Request, Target};
use crate::client::transport::network::unanswered;
use crate::error::Error;
use crate::invalid::BoxError;
use crate::operation::Operation;

/// The host that reqwest gives a response which a middleware has made.
const NO_HOST: &str = "no.url.provided.local";

/// A write that a call left in doubt. It stays in the extensions, so that if an earlier middleware sends the
/// request again, that resumes the write and does not run it under a new key.
#[derive(Clone)]
struct InDoubt {
    operation: Operation,
    request: (Method, Url, Option<Bytes>),
}

impl Report {
    /// The report on a request, whether it ended in a response or an error. `None` if the layer did not act on it.
    ///
    /// ```
    /// use onceward::middleware::Report;
    ///
    /// # async fn example(http: reqwest_middleware::ClientWithMiddleware) {
    /// let result = http.post("https://parcels.example/v1/shipments").body("{}").send().await;
    /// if let Some(report) = Report::of(&result) {
    ///     println!("{:?}, and next: {:?}", report.effect(), report.next_step());
    /// }
    /// # }
    /// ```
    pub fn of(result: &reqwest_middleware::Result<Response>) -> Option<Self> {
        match result {
            Ok(response) => response.extensions().get().cloned(),
            Err(reqwest_middleware::Error::Middleware(error)) => {
                error.chain().find_map(|cause| cause.downcast_ref::<Error>()).cloned().map(Self::from)
            }
            Err(reqwest_middleware::Error::Reqwest(_)) => None,
        }
    }
}

impl Middleware for IdempotencyLayer {
    fn handle<'layer, 'extensions, 'next, 'call>(
        &'layer self,
        mut request: reqwest::Request,
        extensions: &'extensions mut Extensions,
        next: Next<'next>,
    ) -> Pin<Box<dyn Future<Output = reqwest_middleware::Result<Response>> + Send + 'call>>
    where
        'layer: 'call,
        'extensions: 'call,
        'next: 'call,
    {
        let (url, mut options) = (request.url(), Options::read(extensions));
        let origin = Some((url.scheme(), url.host_str().unwrap_or_default(), url.port()));
        let target = Target { origin, path: url.path(), query: url.query() };
        let (method, path) = match self.locate(request.method(), &target, &options) {
            Ok(Some(found)) => found,
            Ok(None) => return next.run(request, extensions),
            Err(invalid) => return Box::pin(std::future::ready(Err(fail(Error::Invalid(invalid))))),
        };
        if let (None, Some(&timeout)) = (options.policy, request.timeout()) {
            let policy = self.accounts.own.policy();
            options.policy = Some(policy.attempt_timeout(timeout).deadline(policy.deadline.max(timeout)));
        }
        Box::pin(async move {
            let (body, stream) = match request.body_mut().take() {
                Some(stream) if stream.as_bytes().is_none() => (None, Some(stream)),
                Some(body) => {
                    let mut body = Body::unread(body);
                    body.read(usize::MAX).await?;
                    (Some(body.start), None)
                }
                None => (Some(Bytes::new()), None),
            };
            let earlier = extensions.get().filter(|InDoubt { request: (method, url, earlier), .. }| {
                (method, url, earlier) == (request.method(), request.url(), &body)
            });
            let is_repeat = earlier.is_some();
            options.resume = earlier.map(|earlier| earlier.operation.clone()).or(options.resume);
            let (headers, given) = (take(request.headers_mut()), body.clone());
            let mut ours = Request { method, path, headers, body, options };
            let mut rest =
                Downstream { request, stream, extensions, next, answered_from: None, in_doubt: None };
            let result = self.run(&mut rest, &mut ours).await;
            let Downstream { request, extensions, answered_from, in_doubt, .. } = rest;
            if let Some(operation) = in_doubt {
                extensions.insert(InDoubt {
                    operation,
                    request: (request.method().clone(), request.url().clone(), given),
                });
            }
            let (response, report) = result.map_err(fail)?;
            if is_repeat && report.error().is_none() {
                extensions.remove::<InDoubt>();
            }
            let mut response = into_reqwest(response, answered_from.expect("a response has its URL"));
            response.extensions_mut().insert(report);
            Ok(response)
        })
    }
}

fn fail(error: Error) -> reqwest_middleware::Error {
    reqwest_middleware::Error::middleware(error)
}

fn into_reqwest(response: http::Response<Body<reqwest::Body>>, url: Url) -> Response {
    let (mut head, body) = response.into_parts();
    // Only a builder can give a response its URL.
    let mut builder = http::Response::builder();
    *builder.extensions_mut().expect("a new builder has no error") = head.extensions;
    head.extensions = builder.url(url).extensions_mut().map_or_default(take);
    let body = if body.is_plain() { body.start.into() } else { reqwest::Body::wrap(body) };
    http::Response::from_parts(head, body).into()
}

/// The later layers and the client.
struct Downstream<'extensions, 'next> {
    /// Without its headers and its body.
    request: reqwest::Request,
    stream: Option<reqwest::Body>,
    extensions: &'extensions mut Extensions,
    next: Next<'next>,
    answered_from: Option<Url>,
    in_doubt: Option<Operation>,
}

impl Wrapped for Downstream<'_, '_> {
    type Body = reqwest::Body;

    fn target(&self) -> (Method, String) {
        (self.request.method().clone(), self.request.url()[..Position::AfterQuery].into())
    }

    fn send(
        &mut self,
        headers: HeaderMap,
        body: Option<Bytes>,
    ) -> impl Future<Output = Result<http::Response<reqwest::Body>, Unanswered>> + Send {
        let mut request = self.request.try_clone().expect("it has no body");
        *request.headers_mut() = headers;
        *request.body_mut() = self.stream.take().or(body.filter(|body| !body.is_empty()).map(Into::into));
        let (sending, answered_from) =
            (self.next.clone().run(request, self.extensions), &mut self.answered_from);
        async move {
            let response = sending.await.map_err(|error| match error {
                reqwest_middleware::Error::Reqwest(error) if error.is_builder() || error.is_redirect() => {
                    Unanswered::Final(error.without_url().into())
                }
                reqwest_middleware::Error::Reqwest(error) => Unanswered::Passing(unanswered(error)),
                reqwest_middleware::Error::Middleware(error) => Unanswered::Final(BoxError::from(error)),
            })?;
            *answered_from = Some(response.url().clone());
            Ok(response.into())
        }
    }

    fn was_redirected(&self) -> bool {
        let (asked, answered) = (&self.request.url()[..Position::AfterQuery], self.answered_from.as_ref());
        answered.is_some_and(|url| url[..Position::AfterQuery] != *asked && url.host_str() != Some(NO_HOST))
    }

    fn left_in_doubt(&mut self, operation: &Operation) {
        self.in_doubt = Some(operation.clone());
    }
}
