//! Secrets, and how they are replaced.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use http::HeaderValue;
use memchr::memmem::Finder;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::clock::Clock;
use crate::account::Account;
use crate::dialect::Dialect;
use crate::fingerprint::Scope;
use crate::history::History;
use crate::invalid::{BoxError, Invalid};
use crate::problem::Source;
use crate::sync::lock;
use crate::text::fault_in_name;
use crate::timestamp::Timestamp;

const LONGEST: usize = 16 * 1024;

type Refresh =
    Arc<dyn Fn() -> Pin<Box<dyn Future<Output = Result<SecretString, BoxError>> + Send>> + Send + Sync>;

/// A secret, and optionally a way to get its successor. A string converts into one.
///
/// ```
/// let credential = onceward::Credential::new("sk_first")
///     .refresh_with(|| async { std::fs::read_to_string("/run/secrets/api-key") });
/// ```
#[derive(Clone)]
#[must_use]
pub struct Credential {
    secret: SecretString,
    since: Option<Timestamp>,
    refresh: Option<Refresh>,
}

impl Credential {
    /// A secret. White space around it, such as a file's last newline, is dropped.
    pub fn new(secret: impl Into<SecretString>) -> Self {
        Self { secret: secret.into(), since: None, refresh: None }
    }

    /// States when this secret took the place of another, for an API that keeps keys per secret.
    ///
    /// A key that may have been sent before then is refused with [`WrongScope`](crate::Error::WrongScope), since
    /// the provider would not know it. Keys from [`generate_key`](crate::Client::generate_key) need none of this.
    pub fn in_use_since(self, since: impl Into<Timestamp>) -> Self {
        Self { since: Some(since.into()), ..self }
    }

    /// Asks `source` for a new secret after a 401, once for all the calls that were refused together.
    ///
    /// Each of them then tries again, unless its write may have run and the provider keeps keys per
    /// secret. Such a call ends with [`Error::WrongScope`](crate::Error::WrongScope).
    pub fn refresh_with<F, S, E>(mut self, source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<S, E>> + Send + 'static,
        S: Into<SecretString>,
        E: Into<BoxError>,
    {
        self.refresh = Some(Arc::new(move || {
            let next = source();
            Box::pin(async move { next.await.map(Into::into).map_err(Into::into) })
        }));
        self
    }
}

impl From<SecretString> for Credential {
    fn from(secret: SecretString) -> Self {
        Self::new(secret)
    }
}

impl From<String> for Credential {
    fn from(secret: String) -> Self {
        Self::new(secret)
    }
}

impl From<&String> for Credential {
    fn from(secret: &String) -> Self {
        Self::new(secret.as_str())
    }
}

impl From<&str> for Credential {
    fn from(secret: &str) -> Self {
        Self::new(secret)
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credential([redacted])")
    }
}

/// One secret, ready to send.
pub(crate) struct Secret {
    /// Holds the secret, ready to be searched for in answers.
    pub text: Finder<'static>,
    pub header: HeaderValue,
    pub scope: Scope,
    pub account: Arc<Account>,
    /// When this client moved into the scope, if it was in another before.
    scope_since: Option<SystemTime>,
}

impl Secret {
    /// A member's token is no secret of the `account`'s, which keeps the ones that it has.
    fn new(given: &SecretString, prefix: &str, account: Account) -> Result<Self, Invalid> {
        let refuse = |cause: &str| Invalid::Setting(format!("the secret {cause}"));
        let text = given.expose_secret().trim();
        if text.is_empty() {
            return Err(refuse("is empty"));
        }
        if text.len() > LONGEST {
            return Err(refuse("is longer than 16 KiB"));
        }
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(refuse(
                "holds a space, a line break or a character outside ASCII; give the secret alone, without \"Bearer\"",
            ));
        }
        let mut header = HeaderValue::from_maybe_shared(bytes::Bytes::from(format!("{prefix}{text}")))
            .map_err(|_| refuse("has a prefix in the dialect that cannot stand in a header"))?;
        header.set_sensitive(true);
        let (scope, account) = match &account.member {
            Some(member) => (Scope::of_member(member), account),
            None => (Scope::of_secret(text), account.with_secret(Scope::of_secret(text))),
        };
        let secret = Self {
            text: Finder::new(text).into_owned(),
            header,
            scope,
            account: account.into(),
            scope_since: None,
        };
        secret.account.name.as_deref().map_or(Ok(()), |name| secret.check_account_name(name))?;
        Ok(secret)
    }

    /// Refuses a name for the account that is malformed, or is this secret.
    pub fn check_account_name(&self, name: &str) -> Result<(), Invalid> {
        let is_secret =
            (name.as_bytes() == self.text.needle()).then_some("is the secret, which must not be stored");
        fault_in_name(name)
            .or(is_secret)
            .map_or(Ok(()), |cause| Err(Invalid::Setting(format!("the account's name {cause}"))))
    }

    /// The scope in which a key with this history was used before, as far as its age can tell.
    pub fn scope_of(&self, history: &History, retention: Duration, now: SystemTime) -> Scope {
        let predates = |moved: SystemTime| match history.doubt_since().or(history.presumed_since) {
            Some(since) if since < moved => true,
            _ => history.unknown && now.duration_since(moved).unwrap_or_default() < retention,
        };
        if self.scope_since.is_some_and(predates) { Scope::OTHER } else { self.scope }
    }
}

/// The current secret of a client and its clones.
pub(crate) struct Keyring {
    prefix: String,
    current: Mutex<Arc<Secret>>,
    refresh: Option<Refresh>,
    /// When the source last answered. Holding the lock is the right to ask it.
    refreshed_at: tokio::sync::Mutex<Option<Instant>>,
    clock: Arc<Clock>,
}

impl Keyring {
    pub fn new(
        dialect: &Dialect,
        credential: Credential,
        account: Account,
        clock: Arc<Clock>,
    ) -> Result<Self, Invalid> {
        let Credential { secret, since, refresh } = credential;
        if since.is_some() && (!dialect.keys_per_secret || account.member.is_some()) {
            return Err(Invalid::Setting(
                "`in_use_since` does not apply, as these keys outlive the secret".into(),
            ));
        }
        let (prefix, scope_since) =
            (dialect.auth.1.clone(), since.map(|since| since.read_past("the secret")).transpose()?);
        let current = Mutex::new(Arc::new(Secret { scope_since, ..Secret::new(&secret, &prefix, account)? }));
        Ok(Self { prefix, current, refresh, refreshed_at: tokio::sync::Mutex::default(), clock })
    }

    pub fn current(&self) -> Arc<Secret> {
        lock(&self.current).clone()
    }

    pub fn replace(&self, secret: &SecretString) -> Result<(), Invalid> {
        let mut current = lock(&self.current);
        let next = Secret::new(secret, &self.prefix, Account::clone(&current.account))?;
        if next.header != current.header {
            let scope_since =
                if next.scope == current.scope { current.scope_since } else { Some(self.clock.now()) };
            *current = Arc::new(Secret { scope_since, ..next });
        }
        Ok(())
    }

    /// Seeks a successor to the secret that was `refused` in an attempt `sent` then. Says whether there is one.
    pub async fn refresh(&self, refused: &Arc<Secret>, sent: Instant) -> Result<bool, Source> {
        let replaced = || !Arc::ptr_eq(refused, &self.current());
        if let Some(source) = &self.refresh {
            let mut refreshed_at = self.refreshed_at.lock().await;
            if !replaced() && refreshed_at.is_none_or(|at| at <= sent) {
                let next = source().await;
                *refreshed_at = Some(Instant::now());
                self.replace(&next?).map_err(BoxError::from)?;
            }
        }
        Ok(replaced())
    }
}
