//! The peers, each written as its own documentation has it.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, ClientBuilder, Response, StatusCode, Url, redirect, retry};
use reqwest_middleware::ClientWithMiddleware;
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use super::{SECRET, Sender};
use crate::Result;
use crate::body::{BATCH_PATH, Body, MESSAGE_PATH};

const KEY: HeaderName = HeaderName::from_static("idempotency-key");
const MANY_RETRIES: u32 = 100;
/// The plain loop's cap. The others get it with their extra attempts, or their last waits would be far longer.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Retries {
    Usual,
    /// Enough attempts to finish.
    Ample,
}

/// Onceward uses no proxy on loopback, so the peers are spared the look-up too.
fn builder() -> ClientBuilder {
    Client::builder().timeout(Duration::from_secs(10)).no_proxy()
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
    url: String,
}

#[derive(Debug)]
pub struct Failure {
    error: reqwest::Error,
    retry_after: Option<Duration>,
}

impl Api {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self { http: builder().build()?, url: url.into() })
    }

    pub async fn post(
        &self,
        path: &str,
        key: &str,
        body: &impl Serialize,
    ) -> std::result::Result<(), Failure> {
        let request = self.http.post(format!("{}{path}", self.url)).bearer_auth(SECRET).header(KEY, key);
        let response =
            request.json(body).send().await.map_err(|error| Failure { error, retry_after: None })?;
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

impl Failure {
    fn is_transient(&self) -> bool {
        self.error
            .status()
            .is_none_or(|status| status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error())
    }

    pub fn into_error(self) -> reqwest::Error {
        self.error
    }
}

pub(super) struct ReqwestRetry {
    http: ClientWithMiddleware,
    url: String,
}

impl ReqwestRetry {
    pub fn new(url: &str, retries: Retries) -> Result<Self> {
        let policy = match retries {
            Retries::Usual => ExponentialBackoff::builder().build_with_max_retries(3),
            Retries::Ample => ExponentialBackoff::builder()
                .retry_bounds(Duration::from_secs(1), LONGEST_WAIT)
                .build_with_max_retries(MANY_RETRIES),
        };
        let http = reqwest_middleware::ClientBuilder::new(builder().build()?);
        Ok(Self {
            http: http.with(RetryTransientMiddleware::new_with_policy(policy)).build(),
            url: url.into(),
        })
    }
}

impl Sender for ReqwestRetry {
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result> {
        async move {
            let request = self.http.post(format!("{}{}", self.url, body.path)).bearer_auth(SECRET);
            Ok(decode(request.header(KEY, new_key()).json(&body.plain).send().await?).await?)
        }
        .boxed()
    }
}

pub(super) struct Backon {
    api: Api,
    backoff: ExponentialBuilder,
}

impl Backon {
    pub fn new(url: &str, retries: Retries) -> Result<Self> {
        let usual = ExponentialBuilder::default();
        let backoff = match retries {
            Retries::Usual => usual,
            Retries::Ample => usual.with_max_delay(LONGEST_WAIT).with_max_times(MANY_RETRIES as usize),
        };
        Ok(Self { api: Api::new(url)?, backoff })
    }
}

impl Sender for Backon {
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result> {
        async move {
            let key = new_key();
            let call = (|| self.api.post(body.path, &key, &body.plain))
                .retry(self.backoff)
                .when(Failure::is_transient)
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
    pub fn new(url: &str, retries: Retries) -> Result<Self> {
        Ok(Self { api: Api::new(url)?, retries: if retries == Retries::Usual { 5 } else { MANY_RETRIES } })
    }
}

impl Sender for PlainLoop {
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result> {
        async move {
            let (key, mut retry) = (new_key(), 0);
            while let Err(failure) = self.api.post(body.path, &key, &body.plain).await {
                if retry == self.retries || !failure.is_transient() {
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

/// The floor: reqwest with all that can be done ahead done ahead, and no retries or redirects.
pub(super) struct Tuned {
    http: Client,
    message_url: Url,
    batch_url: Url,
    authorization: HeaderValue,
}

impl Tuned {
    pub fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url)?;
        Ok(Self {
            http: builder().retry(retry::never()).redirect(redirect::Policy::none()).build()?,
            message_url: url.join(MESSAGE_PATH)?,
            batch_url: url.join(BATCH_PATH)?,
            authorization: format!("Bearer {SECRET}").try_into()?,
        })
    }
}

impl Sender for Tuned {
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result> {
        async move {
            let url = if body.path == BATCH_PATH { &self.batch_url } else { &self.message_url };
            let request = self.http.post(url.clone()).header(AUTHORIZATION, self.authorization.clone());
            Ok(decode(request.header(KEY, new_key()).json(&body.plain).send().await?).await?)
        }
        .boxed()
    }
}
