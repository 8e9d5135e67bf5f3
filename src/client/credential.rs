//! Secrets, and how they are replaced.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use http::HeaderValue;
use memchr::memmem::Finder;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use crate::error::BoxError;
use crate::key::{History, lock};
use crate::operation::Scope;
use crate::problem::Source;
use crate::{Dialect, Invalid};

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
    refresh: Option<Refresh>,
}

impl Credential {
    /// A secret. White space around it, such as a file's last newline, is dropped.
    pub fn new(secret: impl Into<SecretString>) -> Self {
        Self { secret: secret.into(), refresh: None }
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
    /// When this client moved into the scope, if it began in another.
    scope_since: Option<SystemTime>,
}

impl Secret {
    fn new(given: &SecretString, prefix: &str, member: Option<&str>) -> Result<Self, Invalid> {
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
        let scope = member.map_or_else(|| Scope::of_secret(text), Scope::of_member);
        Ok(Self { text: Finder::new(text).into_owned(), header, scope, scope_since: None })
    }

    /// The scope in which earlier attempts with this history were made, as far as can be told.
    pub fn scope_of(&self, provider: &str, history: &History, retention: Duration) -> Scope {
        let remembered = |moved: SystemTime| moved.elapsed().unwrap_or_default() < retention;
        match (history.doubt_since(), history.last_scope) {
            (Some(_), Some((sent_to, scope))) if sent_to == provider => scope,
            (Some(since), _) if self.scope_since.is_some_and(|moved| since < moved) => Scope::FORMER,
            _ if history.unknown && self.scope_since.is_some_and(remembered) => Scope::FORMER,
            _ => self.scope,
        }
    }
}

/// The current secret of a client and its clones.
pub(crate) struct Keyring {
    pub member: Option<Arc<str>>,
    prefix: &'static str,
    current: Mutex<Arc<Secret>>,
    refresh: Option<Refresh>,
    /// When the source last answered. Holding the lock is the right to ask it.
    refreshed_at: tokio::sync::Mutex<Option<Instant>>,
}

impl Keyring {
    pub fn new(dialect: &Dialect, credential: Credential, member: Option<Arc<str>>) -> Result<Self, Invalid> {
        let (_, prefix) = dialect.auth;
        let current = Mutex::new(Arc::new(Secret::new(&credential.secret, prefix, member.as_deref())?));
        Ok(Self {
            member,
            prefix,
            current,
            refresh: credential.refresh,
            refreshed_at: tokio::sync::Mutex::default(),
        })
    }

    pub fn current(&self) -> Arc<Secret> {
        lock(&self.current).clone()
    }

    /// A keyring that holds the current secret, whatever happens to this one.
    pub fn pinned(&self) -> Self {
        let (member, current) = (self.member.clone(), Mutex::new(self.current()));
        Self {
            member,
            prefix: self.prefix,
            current,
            refresh: None,
            refreshed_at: tokio::sync::Mutex::default(),
        }
    }

    pub fn replace(&self, secret: &SecretString) -> Result<(), Invalid> {
        let next = Secret::new(secret, self.prefix, self.member.as_deref())?;
        let mut current = lock(&self.current);
        if next.header != current.header {
            let scope_since =
                if next.scope == current.scope { current.scope_since } else { Some(SystemTime::now()) };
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
