//! Sends one `http` request through either layer, so that each test holds for both.

use std::time::Duration;

use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use onceward::http::request::Builder as RequestBuilder;
use onceward::http::{self, Request, Response};
use onceward::middleware::{IdempotencyLayer, Report};
use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::{Builder, Bytes, Client, Dialect, Effect, Error, NextStep, RetryPolicy};
use reqwest::{Body, redirect};
use reqwest_middleware::ClientBuilder;
use tokio::net::TcpListener;
use tower::{BoxError, Layer, ServiceExt};
use tower_http::follow_redirect::FollowRedirect;

pub const BODY: &str = r#"{"points":5}"#;
pub const SECRET: &str = "sk_the_callers_own";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Reqwest,
    Tower,
}

/// Makes a test for each layer of each of these functions, which take its [`Kind`].
macro_rules! for_both {
    ($(async fn $name:ident($kind:ident: Kind) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn test($kind: Kind) $body

            #[tokio::test]
            async fn over_reqwest() {
                test(Kind::Reqwest).await;
            }

            #[tokio::test]
            async fn over_tower() {
                test(Kind::Tower).await;
            }
        }
    )*};
}
pub(crate) use for_both;

/// The default policy, with waits too short to notice.
pub fn brisk() -> RetryPolicy {
    RetryPolicy::default().backoff(Duration::from_millis(1), Duration::from_millis(4))
}

pub fn generic() -> Builder {
    Client::builder(Dialect::generic("parcels")).retry(brisk())
}

pub fn reqwest_client(redirects: redirect::Policy) -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(redirects).build().unwrap()
}

/// Starts a server, and returns its URL.
pub async fn serve(app: axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

/// A body that can be read only once.
pub fn stream() -> Body {
    Body::wrap(StreamBody::new(stream::iter([Ok::<_, BoxError>(Frame::data(Bytes::from(BODY)))])))
}

/// A sandbox, and a layer for one of its providers.
pub struct Rig {
    pub sandbox: Sandbox,
    pub url: String,
    pub http: Http,
}

impl Rig {
    pub fn new(kind: Kind, faults: impl IntoIterator<Item = Fault>) -> Self {
        Self::with(kind, generic(), Provider::Generic, faults)
    }

    pub fn with<C>(
        kind: Kind,
        builder: Builder<C>,
        provider: Provider,
        faults: impl IntoIterator<Item = Fault>,
    ) -> Self {
        let sandbox = Sandbox::start().unwrap();
        sandbox.script(faults);
        let url = sandbox.url(provider);
        let layer = builder.base_url(&url).build_layer().unwrap().client_sends_once();
        Self { sandbox, url, http: Http { kind, layer, follows_redirects: false } }
    }

    /// The same, with a layer that has been promised nothing about its client.
    pub fn unpromised(kind: Kind, faults: impl IntoIterator<Item = Fault>) -> Self {
        let mut rig = Self::new(kind, faults);
        rig.http.layer = generic().base_url(&rig.url).build_layer().unwrap();
        rig
    }

    pub fn bare(&self, method: &str, path: &str) -> RequestBuilder {
        Request::builder().method(method).uri(format!("{}{path}", self.url))
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.bare(method, path).header("authorization", format!("Bearer {SECRET}"))
    }

    pub fn post(&self) -> RequestBuilder {
        self.request("POST", "/shipments").header("content-type", "application/json")
    }

    pub async fn send(&self, request: RequestBuilder) -> Ending {
        self.http.send(request, BODY).await
    }

    pub async fn write(&self) -> Ending {
        self.send(self.post()).await
    }

    /// How many requests arrived, and how many writes ran.
    pub fn counts(&self) -> (usize, usize) {
        (self.sandbox.requests().len(), self.sandbox.ledger().len())
    }

    /// This header of each request that arrived, or an empty string.
    pub fn sent(&self, header: &str) -> Vec<String> {
        self.sandbox
            .requests()
            .iter()
            .map(|request| request.header(header).unwrap_or_default().into())
            .collect()
    }
}

pub struct Http {
    pub kind: Kind,
    pub layer: IdempotencyLayer,
    pub follows_redirects: bool,
}

impl Http {
    /// Returns once there is a response, whose body is left unread.
    pub async fn start(&self, request: Request<Body>) -> (Option<Response<Body>>, Option<Report>) {
        match self.kind {
            Kind::Reqwest => {
                let redirects =
                    if self.follows_redirects { Default::default() } else { redirect::Policy::none() };
                let client = ClientBuilder::new(reqwest_client(redirects)).with(self.layer.clone()).build();
                let mut extensions = request.extensions().clone();
                let result =
                    client.execute_with_extensions(request.try_into().unwrap(), &mut extensions).await;
                let report = Report::of(&result);
                (result.ok().map(Into::into), report)
            }
            Kind::Tower => {
                let hyper = legacy::Client::builder(TokioExecutor::new()).build_http::<Body>();
                let result = match self.follows_redirects {
                    true => self.layer.layer(FollowRedirect::new(hyper)).oneshot(request).await,
                    false => self.layer.layer(hyper).oneshot(request).await,
                };
                let report = Report::of_service(&result);
                (result.ok().map(|response| response.map(Body::wrap)), report)
            }
        }
    }

    pub async fn send(&self, request: RequestBuilder, body: impl Into<Body>) -> Ending {
        let (response, report) = self.start(request.body(body.into()).unwrap()).await;
        let Some((head, body)) = response.map(Response::into_parts) else {
            return Ending { response: None, report };
        };
        Ending {
            response: Some(Response::from_parts(head, body.collect().await.unwrap().to_bytes())),
            report,
        }
    }
}

#[derive(Debug)]
pub struct Ending {
    pub response: Option<http::Response<Bytes>>,
    pub report: Option<Report>,
}

impl Ending {
    pub fn status(&self) -> Option<u16> {
        Some(self.response.as_ref()?.status().as_u16())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(self.response.as_ref().unwrap().body()).unwrap()
    }

    pub fn report(&self) -> &Report {
        self.report.as_ref().unwrap()
    }

    pub fn error(&self) -> &Error {
        self.report().error().unwrap()
    }

    /// The response's status, the effect and the next step.
    pub fn summary(&self) -> (Option<u16>, Effect, &'static str) {
        let next_step = match self.report().next_step() {
            None => "none",
            Some(NextStep::RetryLater { .. }) => "retry",
            Some(NextStep::ResumeLater { .. }) => "resume",
            Some(NextStep::FixRequest) => "fix",
            Some(NextStep::Reconcile) => "reconcile",
        };
        (self.status(), self.report().effect(), next_step)
    }

    #[track_caller]
    pub fn assert_invalid(&self, cause: &str) {
        assert!(matches!(self.error(), Error::Invalid(why) if why.to_string().contains(cause)), "{self:?}");
    }
}
