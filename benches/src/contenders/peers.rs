//! The peers, each on its defaults or tuned as onceward is.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reqwest::header::{HeaderValue, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode, Url, redirect, retry};
use reqwest_middleware::ClientWithMiddleware;
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use super::{SECRET, Sender};
use crate::Result;
use crate::body::{BATCH_PATH, Body, MESSAGE_PATH};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const MANY_RETRIES: u32 = 100;
/// The plain loop's cap. The others get it with their extra attempts, or their last waits would be far longer.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Retries {
    Usual,
    /// Enough attempts to finish.
    Ample,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tuning {
    /// What onceward does for itself: URLs and the secret's header are built ahead, and reqwest neither
    /// follows redirects nor retries.
    Tuned,
    /// As the peer's documentation has it.
    Default,
}

/// Where requests go, and under what secret.
#[derive(Clone, Debug)]
pub(super) enum Target {
    Prebuilt(Arc<([Url; 2], HeaderValue)>),
    Text(String),
}

impl Target {
    pub fn new(url: &str, tuning: Tuning) -> Result<Self> {
        if tuning == Tuning::Default {
            return Ok(Self::Text(url.into()));
        }
        let url = Url::parse(url)?;
        // From bytes that are already shared, so that a clone only counts a reference.
        let header = HeaderValue::from_maybe_shared(Bytes::from_owner(format!("Bearer {SECRET}")))?;
        Ok(Self::Prebuilt(Arc::new(([url.join(MESSAGE_PATH)?, url.join(BATCH_PATH)?], header))))
    }
}

/// Builds a keyed POST. reqwest's two clients and the middleware's have the same methods, but no common trait.
macro_rules! request {
    ($http:expr, $target:expr, $path:expr, $key:expr, $body:expr) => {
        match &$target {
            Target::Prebuilt(prebuilt) => $http
                .post(prebuilt.0[usize::from($path == $crate::body::BATCH_PATH)].clone())
                .header(reqwest::header::AUTHORIZATION, prebuilt.1.clone()),
            Target::Text(url) => {
                $http.post(format!("{url}{}", $path)).bearer_auth($crate::contenders::SECRET)
            }
        }
        .header(const { reqwest::header::HeaderName::from_static("idempotency-key") }, $key)
        .json($body)
    };
}
pub(super) use request;

/// Onceward uses no proxy on loopback, so every peer is spared the look-up too.
fn http(tuning: Tuning) -> reqwest::Result<Client> {
    let builder = Client::builder().timeout(TIMEOUT).no_proxy();
    match tuning {
        Tuning::Tuned => builder.retry(retry::never()).redirect(redirect::Policy::none()).build(),
        Tuning::Default => builder.build(),
    }
}

pub fn new_key() -> String {
    Uuid::new_v4().to_string()
}

async fn decode(response: Response) -> reqwest::Result<()> {
    response.error_for_status()?.json::<Value>().await.map(drop)
}

/// One attempt with plain reqwest, for the peers that leave HTTP to their user.
#[derive(Clone, Debug)]
pub struct Api {
    http: Client,
    target: Target,
}

#[derive(Debug)]
pub struct Failure {
    error: reqwest::Error,
    retry_after: Option<Duration>,
}

impl Api {
    pub fn new(url: &str) -> Result<Self> {
        Self::with(url, Tuning::Tuned)
    }

    fn with(url: &str, tuning: Tuning) -> Result<Self> {
        Ok(Self { http: http(tuning)?, target: Target::new(url, tuning)? })
    }

    pub async fn post(
        &self,
        path: &str,
        key: &str,
        body: &impl Serialize,
    ) -> std::result::Result<(), Failure> {
        let request = request!(self.http, self.target, path, key, body);
        let response = request.send().await.map_err(|error| Failure { error, retry_after: None })?;
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let retry_after = seconds.map(Duration::from_secs);
        if let Err(error) = response.error_for_status_ref() {
            // Reading the body keeps the connection.
            drop(response.bytes().await);
            return Err(Failure { error, retry_after });
        }
        decode(response).await.map_err(|error| Failure { error, retry_after })
    }
}

pub(super) fn is_transient(error: &reqwest::Error) -> bool {
    error.status().is_none_or(|status| status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error())
}

impl Failure {
    pub fn into_error(self) -> reqwest::Error {
        self.error
    }
}

pub(super) struct ReqwestRetry {
    http: ClientWithMiddleware,
    target: Target,
}

impl ReqwestRetry {
    pub fn new(url: &str, tuning: Tuning, retries: Retries) -> Result<Self> {
        let policy = match retries {
            Retries::Usual => ExponentialBackoff::builder().build_with_max_retries(3),
            Retries::Ample => ExponentialBackoff::builder()
                .retry_bounds(Duration::from_secs(1), LONGEST_WAIT)
                .build_with_max_retries(MANY_RETRIES),
        };
        let http = reqwest_middleware::ClientBuilder::new(http(tuning)?);
        Ok(Self {
            http: http.with(RetryTransientMiddleware::new_with_policy(policy)).build(),
            target: Target::new(url, tuning)?,
        })
    }
}

impl Sender for ReqwestRetry {
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result> {
        async move {
            let request = request!(self.http, self.target, body.path, new_key(), &body.plain);
            Ok(decode(request.send().await?).await?)
        }
        .boxed()
    }
}

pub(super) struct Backon {
    api: Api,
    backoff: ExponentialBuilder,
}

impl Backon {
    pub fn new(url: &str, tuning: Tuning, retries: Retries) -> Result<Self> {
        let usual = ExponentialBuilder::default();
        let backoff = match retries {
            Retries::Usual => usual,
            Retries::Ample => usual.with_max_delay(LONGEST_WAIT).with_max_times(MANY_RETRIES as usize),
        };
        Ok(Self { api: Api::with(url, tuning)?, backoff })
    }
}

impl Sender for Backon {
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result> {
        async move {
            let key = new_key();
            let call = (|| self.api.post(body.path, &key, &body.plain))
                .retry(self.backoff)
                .when(|failure| is_transient(&failure.error))
                .adjust(|failure, wait| wait.map(|wait| failure.retry_after.unwrap_or(wait)));
            Ok(call.await.map_err(Failure::into_error)?)
        }
        .boxed()
    }
}

/// The loop that unPLUG recommends: six attempts, `Retry-After`, or else full jitter from 500 ms.
pub(super) struct PlainLoop {
    api: Api,
    retries: u32,
}

impl PlainLoop {
    pub fn new(url: &str, tuning: Tuning, retries: Retries) -> Result<Self> {
        Ok(Self {
            api: Api::with(url, tuning)?,
            retries: if retries == Retries::Usual { 5 } else { MANY_RETRIES },
        })
    }
}

impl Sender for PlainLoop {
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result> {
        async move {
            let (key, mut retry) = (new_key(), 0);
            while let Err(failure) = self.api.post(body.path, &key, &body.plain).await {
                if retry == self.retries || !is_transient(&failure.error) {
                    return Err(failure.error.into());
                }
                let ceiling = LONGEST_WAIT.min(Duration::from_millis(500) * 2_u32.saturating_pow(retry));
                tokio::time::sleep(failure.retry_after.unwrap_or_else(|| ceiling.mul_f64(rand::random())))
                    .await;
                retry += 1;
            }
            Ok(())
        }
        .boxed()
    }
}

/// The floor: one attempt with tuned reqwest.
pub(super) struct Single(Api);

impl Single {
    pub fn new(url: &str) -> Result<Self> {
        Api::new(url).map(Self)
    }
}

impl Sender for Single {
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result> {
        let Api { http, target } = &self.0;
        async move { Ok(decode(request!(http, target, body.path, new_key(), &body.plain).send().await?).await?) }
            .boxed()
    }
}
