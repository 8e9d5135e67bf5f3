//! Builds a client.

use std::fmt;
use std::sync::Arc;

use http::HeaderMap;

use super::clock::Clock;
use super::credential::Credential;
use super::observe::{Event, Observer};
use super::transport::custom::Transport;
use super::transport::{Connection, Settings};
use super::{Client, Shared};
use crate::dialect::Dialect;
use crate::invalid::Invalid;
use crate::operation::Operation;
use crate::pace::setting::Pacing;
use crate::retry::policy::RetryPolicy;

/// Builds a client. Mistakes are reported by [`build`](Self::build).
#[must_use]
pub struct Builder<C = Client> {
    pub(crate) dialect: Dialect,
    pub(crate) credential: Option<Credential>,
    account: Option<String>,
    base_url: Option<String>,
    pub(super) read_env: bool,
    policy: RetryPolicy,
    pacing: Pacing,
    observers: Vec<Observer>,
    pub(super) network: Settings,
    pub(crate) clock: Clock,
    wrap: fn(Client) -> C,
}

impl<C> Builder<C> {
    pub(crate) fn new(dialect: Dialect, wrap: fn(Client) -> C) -> Self {
        Self {
            dialect,
            credential: None,
            account: None,
            base_url: None,
            read_env: false,
            policy: RetryPolicy::default(),
            pacing: Pacing::default(),
            observers: Vec::new(),
            network: Settings {
                allow_plain_http: false,
                answer_limit: 16 << 20,
                headers: Vec::new(),
                before_attempt: Vec::new(),
                customise: Vec::new(),
                custom: None,
                wraps_client: false,
            },
            clock: Clock::default(),
            wrap,
        }
    }

    /// The secret: a string, an [`OAuth`](crate::OAuth) client, or any other [`Credential`].
    ///
    /// ```no_run
    /// let secret = std::fs::read_to_string("/run/secrets/unplug")?;
    /// let builder = onceward::unplug::Client::builder().secret(secret);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn secret(mut self, secret: impl Into<Credential>) -> Self {
        self.credential = Some(secret.into());
        self
    }

    /// A name for the account, which you choose and keep for good. It is stored, so never use the secret.
    ///
    /// An operation is sent only by a client of its own account. Without a name that means a client with the
    /// same secret, or one rotated from it, so give a name if operations must outlive a restart with a new secret.
    ///
    /// ```
    /// let builder = onceward::unplug::Client::builder().env().account("main-brand");
    /// ```
    pub fn account(mut self, name: impl Into<String>) -> Self {
        self.account = Some(name.into());
        self
    }

    /// The URL that paths are added to, such as `https://gateway.example/v1`.
    ///
    /// ```
    /// let builder = onceward::unplug::Client::builder().base_url("https://gateway.example/unplug/v1");
    /// ```
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.base_url = Some(url.into());
        self
    }

    /// Takes the secret and the base URL from the dialect's environment variables, unless they are set here.
    ///
    /// Where keys are kept per secret, the secret's variable with `_SINCE` added may hold the time from which
    /// it has been [in use](Credential::in_use_since).
    ///
    /// ```no_run
    /// let stripe = onceward::Client::builder(onceward::Dialect::stripe()).env().build()?;
    /// # Ok::<(), onceward::Invalid>(())
    /// ```
    pub fn env(mut self) -> Self {
        self.read_env = true;
        self
    }

    /// How often, and how long, calls try.
    ///
    /// ```
    /// use onceward::{RetryPolicy, unplug};
    ///
    /// let builder = unplug::Client::builder().retry(RetryPolicy::default().attempts(3));
    /// ```
    pub fn retry(mut self, policy: RetryPolicy) -> Self {
        self.policy = policy;
        self
    }

    /// States the provider's quota, or turns pacing off. Each [account](Client::for_account) is paced apart.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use onceward::{Pacing, unplug};
    ///
    /// let quota = Pacing::Quota { requests: 600, per: Duration::from_mins(1) };
    /// let builder = unplug::Client::builder().pacing(quota);
    /// ```
    pub fn pacing(mut self, pacing: Pacing) -> Self {
        self.pacing = pacing;
        self
    }

    /// Adds a header to every request. The secret's and the key's headers cannot be set this way.
    ///
    /// ```
    /// let builder = onceward::Client::builder(onceward::Dialect::stripe()).header("Stripe-Account", "acct_1");
    /// ```
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.network.headers.push((name.into(), value.into()));
        self
    }

    /// Lets `add` set headers that change with each attempt, such as trace context. They are never stored.
    ///
    /// It runs just before each attempt, the outbox's included, and cannot replace the secret or the key.
    ///
    /// ```
    /// let builder = onceward::unplug::Client::builder().before_attempt(|operation, headers| {
    ///     headers.insert("x-attempt", operation.attempts().into());
    /// });
    /// ```
    pub fn before_attempt(
        mut self,
        add: impl Fn(&Operation, &mut HeaderMap) + Send + Sync + 'static,
    ) -> Self {
        self.network.before_attempt.push(Box::new(add));
        self
    }

    /// Sends every attempt through this [`Transport`], in place of reqwest.
    ///
    /// ```
    /// use onceward::{Bytes, Client, Dialect, http};
    ///
    /// let echo = async |request: http::Request<Bytes>| Ok(http::Response::new(request.into_body()));
    /// let builder = Client::builder(Dialect::generic("parcels")).transport(echo);
    /// ```
    pub fn transport(mut self, transport: impl Transport) -> Self {
        self.network.custom = Some(Box::new(transport));
        self
    }

    /// The most bytes of an answer that are read. Default: 16 MiB.
    pub fn answer_limit(mut self, bytes: usize) -> Self {
        self.network.answer_limit = bytes;
        self
    }

    /// Allows unencrypted HTTP to hosts other than loopback.
    pub fn allow_plain_http(mut self) -> Self {
        self.network.allow_plain_http = true;
        self
    }

    /// Customises the HTTP client: proxies, root certificates, pooling and so on.
    ///
    /// Redirects and reqwest's own retries stay off, and loopback never goes through a proxy. Blocking calls
    /// and requests for OAuth tokens have connections of their own, for which a clone of `customise` runs.
    ///
    /// ```
    /// use onceward::{Client, Dialect, reqwest::Proxy};
    ///
    /// let proxy = Proxy::https("http://127.0.0.1:3128")?;
    /// let builder = Client::builder(Dialect::generic("parcels")).http(|http| http.proxy(proxy));
    /// # Ok::<(), onceward::reqwest::Error>(())
    /// ```
    pub fn http(
        mut self,
        customise: impl FnOnce(reqwest::ClientBuilder) -> reqwest::ClientBuilder + Clone + Send + 'static,
    ) -> Self {
        self.network.customise.push(Box::new(move |http| customise.clone()(http)));
        self
    }

    /// Calls `observer` for each attempt, wait and outcome. It runs inside the call, so keep it quick.
    ///
    /// ```
    /// let builder = onceward::unplug::Client::builder().observe(|event| {
    ///     if let onceward::Step::Finished { outcome, duration, .. } = event.step {
    ///         println!("{} ended {outcome} in {duration:?}", event.route);
    ///     }
    /// });
    /// ```
    pub fn observe(mut self, observer: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Makes the client.
    ///
    /// # Errors
    ///
    /// If the secret or the base URL is missing, or a setting is unusable.
    pub fn build(self) -> Result<C, Invalid> {
        let wrap = self.wrap;
        self.into_client().map(wrap)
    }

    pub(super) fn into_client(self) -> Result<Client, Invalid> {
        let Self {
            dialect,
            credential,
            account,
            base_url,
            read_env,
            policy,
            pacing,
            observers,
            network,
            clock,
            ..
        } = self;
        let dialect = dialect.prepared()?;
        policy.check()?;
        pacing.check()?;
        let (secret_variable, url_variable) =
            dialect.env.as_ref().filter(|_| read_env).map(|(secret, url)| (&**secret, &**url)).unzip();
        let missing = |what: &str, method: &str, variable: Option<&str>| {
            let how = variable
                .map_or_else(|| format!("call `{method}` on the builder"), |name| format!("set {name}"));
            Invalid::Setting(format!("{} needs {what}: {how}", dialect.name))
        };
        let credential = match credential {
            Some(credential) => credential,
            None => {
                let secret = variable(secret_variable)?
                    .ok_or_else(|| missing("a secret", "secret", secret_variable))?;
                let since =
                    secret_variable.filter(|_| dialect.keys_per_secret).map(|name| format!("{name}_SINCE"));
                variable(since.as_deref())?
                    .into_iter()
                    .fold(Credential::new(secret), Credential::in_use_since)
            }
        };
        let base_url = match base_url {
            Some(url) => url,
            None => variable(url_variable)?
                .or(dialect.base_url.clone())
                .ok_or_else(|| missing("a base URL", "base_url", url_variable))?,
        };

        let connection = Connection::new(&dialect, &base_url, policy.attempt_timeout, network)?;
        let shared = Shared { dialect, policy, pacing, connection, observers, clock };
        Client::new(Arc::new(shared), account, credential)
    }
}

/// A blank variable counts as unset.
fn variable(name: Option<&str>) -> Result<Option<String>, Invalid> {
    let Some(name) = name else { return Ok(None) };
    match std::env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.trim().is_empty())),
        Err(std::env::VarError::NotPresent) => Ok(None),
        Err(std::env::VarError::NotUnicode(_)) => {
            Err(Invalid::Setting(format!("{name} is not valid Unicode")))
        }
    }
}

impl<C> fmt::Debug for Builder<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("provider", &self.dialect.name).finish_non_exhaustive()
    }
}
