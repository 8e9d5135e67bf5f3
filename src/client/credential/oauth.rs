//! OAuth 2.0 client credentials (RFC 6749, section 4.4).

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::timeout;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::secret::basic_header;
use crate::answer::Answer;
use crate::client::Shared;
use crate::client::transport::{BYTE_ORDER_MARK, Connection};
use crate::fingerprint::{Scope, fingerprint};
use crate::invalid::Invalid;
use crate::problem::root_cause;
use crate::retry::requested_wait::requested_wait;

/// A token is renewed this long before it expires, or a quarter of its life before if that is less.
const RENEW_AHEAD: Duration = Duration::from_mins(5);

/// How long a token lasts if its answer does not say. A 401 replaces it sooner.
const LONGEST_LIFE: Duration = Duration::from_hours(24 * 365);

/// OAuth client credentials, with which a client fetches its own tokens and renews them before they expire.
///
/// Give it to [`Builder::secret`](crate::Builder::secret). Unless the dialect says that
/// [keys outlive secrets](crate::Dialect::keys_outlive_secrets), each token has keys of its own, and a write that may
/// have run under one token is not sent under another.
///
/// ```
/// use onceward::{Client, Dialect, OAuth};
///
/// let oauth = OAuth::new("https://auth.parcels.example/token", "shop-4", "hush").param("scope", "shipments");
/// let builder = Client::builder(Dialect::generic("parcels").keys_outlive_secrets()).secret(oauth);
/// ```
#[derive(Clone)]
#[must_use]
pub struct OAuth {
    token_url: String,
    client_id: String,
    client_secret: SecretString,
    params: Vec<(String, String)>,
    secret_in_body: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    pub renew_at: SystemTime,
    pub expires_at: SystemTime,
}

impl Lifetime {
    /// That of the token that a client has before its first.
    pub const OVER: Self = Self { renew_at: UNIX_EPOCH, expires_at: UNIX_EPOCH };
}

/// Why there is no token.
#[derive(Debug, thiserror::Error)]
#[error("the token endpoint {what}")]
pub(super) struct NoToken {
    what: String,
    /// Asking again will not help until something is fixed.
    pub is_refusal: bool,
    pub retry_after: Option<Duration>,
}

impl OAuth {
    /// The id and the secret go to `token_url` by HTTP Basic. White space around each is dropped.
    pub fn new(
        token_url: impl AsRef<str>,
        client_id: impl AsRef<str>,
        client_secret: impl Into<SecretString>,
    ) -> Self {
        Self {
            token_url: token_url.as_ref().trim().into(),
            client_id: client_id.as_ref().trim().into(),
            client_secret: client_secret.into().expose_secret().trim().into(),
            params: Vec::new(),
            secret_in_body: false,
        }
    }

    /// Adds a parameter to the request for a token, such as `scope` or `audience`.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.params.push((name.into(), value.into()));
        self
    }

    /// Sends the id and the secret in the request's body, for a server that does not read HTTP Basic.
    pub fn secret_in_body(self) -> Self {
        Self { secret_in_body: true, ..self }
    }

    pub(super) fn check(&self, connection: &Connection) -> Result<(), Invalid> {
        connection.token_url(&self.token_url)?;
        let is_ours = |name: &&String| matches!(name.as_str(), "grant_type" | "client_id" | "client_secret");
        let fault = if self.client_id.is_empty() || self.client_secret.expose_secret().is_empty() {
            "the OAuth client's id or secret is empty".into()
        } else if let Some(name) = self.params.iter().map(|(name, _)| name).find(is_ours) {
            format!("the OAuth parameter `{name}` is set by the client itself")
        } else {
            return Ok(());
        };
        Err(Invalid::Setting(fault))
    }

    /// Stands for the account's secret. Any parameter but `scope` may select an account, so those count too.
    pub(super) fn identity(&self) -> Scope {
        let mut params: Vec<_> = self.params.iter().filter(|(name, _)| name != "scope").collect();
        params.sort();
        let mut parts = vec!["oauth", &self.token_url, &self.client_id];
        parts.extend(params.into_iter().flat_map(|(name, value)| [name.as_str(), value]));
        Scope(fingerprint(&parts))
    }

    pub(super) async fn fetch(&self, shared: &Shared) -> Result<(SecretString, Lifetime), NoToken> {
        let passing = |what| NoToken { what, is_refusal: false, retry_after: None };
        let unusable = |why: Invalid| passing(format!("cannot be asked: {why}"));
        let url = shared.connection.token_url(&self.token_url).map_err(unusable)?;
        let ((headers, form), asked_at) = (self.request().map_err(unusable)?, shared.clock.now());
        let answer = timeout(shared.policy.attempt_timeout, shared.connection.post_once(url, headers, form))
            .await
            .map_err(|_| passing("timed out".into()))?
            .map_err(|error| passing(format!("did not answer: {}", root_cause(&error.source.into()))))?;
        let body = answer.body().trim_prefix(BYTE_ORDER_MARK);
        let (status, body) = (answer.status(), serde_json::from_slice::<Value>(body).unwrap_or_default());

        let token = body["access_token"].as_str().filter(|token| !token.trim().is_empty());
        let Some(token) = token.filter(|_| status.is_success()) else {
            let head = Answer { status, headers: answer.into_parts().0.headers, ..Answer::default() };
            return Err(self.failure(status, &body, requested_wait(&head, asked_at)));
        };
        // Some servers send the number as a string.
        let seconds = body["expires_in"].as_f64().or_else(|| body["expires_in"].as_str()?.parse().ok());
        let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(1.0)).ok());
        let life = life.map_or(LONGEST_LIFE, |life| life.min(LONGEST_LIFE));
        let expires_at = asked_at + life;
        Ok((token.into(), Lifetime { renew_at: expires_at - RENEW_AHEAD.min(life / 4), expires_at }))
    }

    fn request(&self) -> Result<(HeaderMap, String), Invalid> {
        let (id, secret) = (self.client_id.as_str(), self.client_secret.expose_secret());
        let mut headers = HeaderMap::from_iter([
            (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
            (ACCEPT, HeaderValue::from_static("application/json")),
        ]);
        let mut form = Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").extend_pairs(&self.params);
        if self.secret_in_body {
            form.extend_pairs([("client_id", id), ("client_secret", secret)]);
        } else {
            // Section 2.3.1 has both encoded first.
            let [id, secret] = [id, secret].map(|text| byte_serialize(text.as_bytes()).collect::<String>());
            headers.insert(AUTHORIZATION, basic_header(&id, &secret)?);
        }
        Ok((headers, form.finish()))
    }

    /// Quotes only a plain code, since the rest of the answer could echo the secret.
    fn failure(&self, status: StatusCode, body: &Value, retry_after: Option<Duration>) -> NoToken {
        let is_plain = |code: &&str| {
            code.len() <= 64
                && code.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'))
                && !code.contains(self.client_secret.expose_secret())
        };
        let code = body["error"].as_str().filter(is_plain).unwrap_or("with no token");
        let may_pass = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        NoToken {
            what: format!("answered {} {code}", status.as_u16()),
            is_refusal: !may_pass,
            retry_after: retry_after.filter(|_| may_pass),
        }
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuth").field("client_id", &self.client_id).finish_non_exhaustive()
    }
}
