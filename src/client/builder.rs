//! Builds a client.

use std::fmt;
use std::sync::Arc;

use super::credential::Keyring;
use super::engine::Engine;
use super::gate::Gate;
use super::observe::{Observer, Telemetry};
use super::transport::{Settings, Transport};
use super::{Client, Shared};
use crate::{Credential, Dialect, Event, Invalid, RetryPolicy};

/// Builds a client. Mistakes are reported by [`build`](Self::build).
#[must_use]
pub struct Builder<C = Client> {
    pub(crate) dialect: Dialect,
    credential: Option<Credential>,
    base_url: Option<String>,
    read_env: bool,
    policy: RetryPolicy,
    observers: Vec<Observer>,
    network: Settings,
    wrap: fn(Client) -> C,
}

impl<C> Builder<C> {
    pub(crate) fn new(dialect: Dialect, wrap: fn(Client) -> C) -> Self {
        Self {
            dialect,
            credential: None,
            base_url: None,
            read_env: false,
            policy: RetryPolicy::default(),
            observers: Vec::new(),
            network: Settings {
                allow_plain_http: false,
                answer_limit: 16 << 20,
                headers: Vec::new(),
                customise: Vec::new(),
            },
            wrap,
        }
    }

    /// The secret: a string, or a [`Credential`] that can refresh.
    pub fn secret(mut self, secret: impl Into<Credential>) -> Self {
        self.credential = Some(secret.into());
        self
    }

    /// The URL that paths are added to, such as `https://gateway.example/v1`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.base_url = Some(url.into());
        self
    }

    /// Takes the secret and the base URL from the dialect's environment variables, unless they are set here.
    pub fn env(mut self) -> Self {
        self.read_env = true;
        self
    }

    /// How often, and how long, calls try.
    pub fn retry(mut self, policy: RetryPolicy) -> Self {
        self.policy = policy;
        self
    }

    /// Adds a header to every request. The secret's and the key's headers cannot be set this way.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.network.headers.push((name.into(), value.into()));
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
    /// Redirects and reqwest's own retries stay off, and loopback never goes through a proxy.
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
        customise: impl FnOnce(reqwest::ClientBuilder) -> reqwest::ClientBuilder + Send + 'static,
    ) -> Self {
        self.network.customise.push(Box::new(customise));
        self
    }

    /// Calls `observer` for each attempt, wait and outcome. It runs inside the call, so keep it quick.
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
        let Self { dialect, credential, base_url, read_env, policy, observers, network, wrap } = self;
        dialect.check()?;
        policy.check()?;
        let (secret_variable, url_variable) = dialect.env.filter(|_| read_env).unzip();
        let missing = |what: &str, method: &str, variable: Option<&str>| {
            let how = variable
                .map_or_else(|| format!("call `{method}` on the builder"), |name| format!("set {name}"));
            Invalid::Setting(format!("{} needs {what}: {how}", dialect.name))
        };
        let credential = match credential {
            Some(credential) => credential,
            None => variable(secret_variable)?
                .ok_or_else(|| missing("a secret", "secret", secret_variable))?
                .into(),
        };
        let base_url = match base_url {
            Some(url) => url,
            None => variable(url_variable)?
                .or(dialect.base_url.map(str::to_owned))
                .ok_or_else(|| missing("a base URL", "base_url", url_variable))?,
        };

        let keyring = Arc::new(Keyring::new(&dialect, credential, None)?);
        let world = Transport::new(&dialect, &base_url, policy.attempt_timeout, network)?;
        let (host, port) =
            (world.base.host_str().unwrap_or_default().to_owned(), world.base.port_or_known_default());
        let engine = Engine { world, gate: Gate::default(), telemetry: Telemetry { observers, host, port } };
        Ok(wrap(Client { shared: Arc::new(Shared { dialect, policy, engine }), keyring }))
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
