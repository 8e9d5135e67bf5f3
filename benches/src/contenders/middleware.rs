//! The ways to give an existing client keys, retries and a timeout for each attempt.

use std::future::{Ready, ready};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::http::Extensions;
use hyper::{Request, Response, Uri};
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use onceward::middleware::IdempotencyLayer;
use onceward::omnimessage;
use reqwest::{ResponseBuilderExt, Url, redirect, retry};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next, RequestBuilder};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt};

use super::peers::{TIMEOUT, new_key};
use super::{SECRET, Sender};
use crate::Result;
use crate::body::{BATCH_PATH, Body, MESSAGE_PATH};

const KEY: HeaderName = HeaderName::from_static("idempotency-key");

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Layer,
    /// The client has a timeout of its own, which the layer does not need.
    LayerTimedTwice,
    ReqwestRetry,
    /// With what it lacks to do the layer's job: a key for each write, and a retry of an answer that breaks off.
    ReqwestRetrySameWork,
    Tower,
    TowerRetry,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Layer | Self::Tower => "onceward's layer",
            Self::LayerTimedTwice => "onceward's layer, with the client's timeout as well",
            Self::ReqwestRetry => "reqwest-retry alone",
            Self::ReqwestRetrySameWork => "reqwest-retry, doing the same work",
            Self::TowerRetry => "tower's `Retry` and `Timeout`",
        }
    }

    pub fn connect(self, url: &str) -> Result<Arc<dyn Sender>> {
        let http =
            reqwest::Client::builder().no_proxy().retry(retry::never()).redirect(redirect::Policy::none());
        let hyper = legacy::Client::builder(TokioExecutor::new()).build_http();
        let layer: IdempotencyLayer =
            omnimessage::Client::builder().base_url(url).build_layer()?.client_sends_once();
        let peer = RetryTransientMiddleware::new_with_policy(
            ExponentialBackoff::builder().build_with_max_retries(3),
        );
        let makes_keys = matches!(self, Self::ReqwestRetry | Self::TowerRetry);
        let (urls, secret) = ([MESSAGE_PATH, BATCH_PATH].map(|path| format!("{url}{path}")), secret()?);
        let caller = Caller {
            urls: [urls[0].parse()?, urls[1].parse()?],
            uris: [urls[0].parse()?, urls[1].parse()?],
            secret,
            makes_keys,
        };
        Ok(match self {
            Self::Layer => caller.over_reqwest(http.build()?, layer),
            Self::LayerTimedTwice => caller.over_reqwest(http.timeout(TIMEOUT).build()?, layer),
            Self::ReqwestRetry => caller.over_reqwest(http.timeout(TIMEOUT).build()?, peer),
            Self::ReqwestRetrySameWork => {
                let http = ClientBuilder::new(http.timeout(TIMEOUT).build()?);
                Arc::new(OverReqwest(caller, http.with_init(add_key).with(peer).with(read_answer).build()))
            }
            Self::Tower => Arc::new(OverTower(caller, layer.layer(hyper))),
            Self::TowerRetry => Arc::new(OverTower(
                caller,
                ServiceBuilder::new().retry(Retries(3)).timeout(TIMEOUT).service(hyper),
            )),
        })
    }
}

/// An initialiser, which costs less than a middleware.
fn add_key(request: RequestBuilder) -> RequestBuilder {
    request.header(KEY, new_key())
}

/// Reads the answer below reqwest-retry, which would otherwise never see it break off.
fn read_answer<'a>(
    request: reqwest::Request,
    extensions: &'a mut Extensions,
    next: Next<'a>,
) -> BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>> {
    let sending = next.run(request, extensions);
    Box::pin(async {
        let response = sending.await?;
        let url = response.url().clone();
        let (mut head, body) = Response::from(response).into_parts();
        let mut builder = Response::builder();
        *builder.extensions_mut().expect("a new builder has no error") = head.extensions;
        head.extensions = builder.url(url).extensions_mut().map_or_default(std::mem::take);
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()).into())
    })
}

/// From bytes that are already shared, so that a clone only counts a reference.
fn secret() -> Result<HeaderValue> {
    Ok(HeaderValue::from_maybe_shared(Bytes::from_owner(format!("Bearer {SECRET}")))?)
}

/// What every contender's caller has built ahead.
struct Caller {
    urls: [Url; 2],
    uris: [Uri; 2],
    secret: HeaderValue,
    makes_keys: bool,
}

impl Caller {
    fn over_reqwest(self, http: reqwest::Client, layer: impl Middleware) -> Arc<dyn Sender> {
        Arc::new(OverReqwest(self, ClientBuilder::new(http).with(layer).build()))
    }
}

struct OverReqwest(Caller, ClientWithMiddleware);

impl Sender for OverReqwest {
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result> {
        let Self(caller, http) = self;
        async move {
            let url = caller.urls[usize::from(body.path == BATCH_PATH)].clone();
            let mut request = http.post(url).header(AUTHORIZATION, caller.secret.clone());
            if caller.makes_keys {
                request = request.header(KEY, new_key());
            }
            request.json(&body.plain).send().await?.error_for_status()?.json::<Value>().await?;
            Ok(())
        }
        .boxed()
    }
}

struct OverTower<S>(Caller, S);

impl<S, B> Sender for OverTower<S>
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error = BoxError, Future: Send>
        + Clone
        + Send
        + Sync,
    B: hyper::body::Body<Data = Bytes, Error = hyper::Error> + Send,
{
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result> {
        let Self(caller, service) = self;
        async move {
            let mut request = Request::post(caller.uris[usize::from(body.path == BATCH_PATH)].clone())
                .header(AUTHORIZATION, caller.secret.clone())
                .header(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
            if caller.makes_keys {
                request = request.header(KEY, new_key());
            }
            let request = request.body(serde_json::to_vec(&body.plain)?.into())?;
            let response = service.clone().oneshot(request).await?;
            response.status().is_success().ok_or("the call failed")?;
            serde_json::from_slice::<Value>(&response.into_body().collect().await?.to_bytes())?;
            Ok(())
        }
        .boxed()
    }
}

/// The least policy for tower's `Retry`: so many more attempts after an error or a 5xx, with no wait.
#[derive(Clone)]
struct Retries(u32);

impl<B> tower::retry::Policy<Request<Full<Bytes>>, Response<B>, BoxError> for Retries {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut Request<Full<Bytes>>, result: &mut Result<Response<B>>) -> Option<Ready<()>> {
        self.0 = self.0.checked_sub(1)?;
        (!result.as_ref().is_ok_and(|response| !response.status().is_server_error())).then(|| ready(()))
    }

    fn clone_request(&mut self, request: &Request<Full<Bytes>>) -> Option<Request<Full<Bytes>>> {
        Some(request.clone())
    }
}
