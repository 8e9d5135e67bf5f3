//! How a client proves who it is.

mod keyring;
mod oauth;
mod renew;
mod secret;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};

pub(crate) use self::keyring::Keyring;
pub use self::oauth::OAuth;
pub(super) use self::secret::Scheme;
pub(crate) use self::secret::Secret;
use self::secret::Signer;
use crate::invalid::BoxError;
use crate::timestamp::Timestamp;

type Refresh =
    Arc<dyn Fn() -> Pin<Box<dyn Future<Output = Result<SecretString, BoxError>> + Send>> + Send + Sync>;

/// A secret, how it is sent, and optionally a way to get its successor. A string or an [`OAuth`] converts into one.
///
/// ```
/// let credential = onceward::Credential::new("sk_first")
///     .refresh_with(|| async { std::fs::read_to_string("/run/secrets/api-key") });
/// ```
#[derive(Clone)]
#[must_use]
pub struct Credential {
    secret: SecretString,
    pub(super) scheme: Scheme,
    since: Option<Timestamp>,
    refresh: Option<Refresh>,
    signer: Option<Signer>,
}

impl Credential {
    /// A secret for the dialect's [header](crate::Dialect::auth_header). White space around it, such as a file's
    /// last newline, is dropped.
    pub fn new(secret: impl Into<SecretString>) -> Self {
        Self::with_scheme(secret.into(), Scheme::Token)
    }

    /// HTTP Basic, which goes in `Authorization` whatever header the dialect names.
    ///
    /// The password is the secret, which a refresh or a rotation replaces. If it is empty, the user name is.
    /// White space around either is dropped.
    ///
    /// ```
    /// let credential = onceward::Credential::basic("shop-4", "correct horse");
    /// ```
    pub fn basic(user: impl Into<SecretString>, password: impl Into<SecretString>) -> Self {
        let (user, password) = (user.into(), password.into());
        match password.expose_secret().trim() {
            "" => Self::with_scheme(user, Scheme::Basic { user: None }),
            _ => Self::with_scheme(password, Scheme::Basic { user: Some(user) }),
        }
    }

    /// A signature that is the whole credential, so `sign` may set `Authorization`. Otherwise as
    /// [`sign_with`](Self::sign_with).
    ///
    /// `key_id` names the key that `sign` uses, and is not sent. It stands for the secret wherever accounts and key
    /// scopes are told apart, so `sign` must use no other key.
    ///
    /// ```
    /// use onceward::Credential;
    /// use onceward::http::HeaderMap;
    /// use onceward::http::header::{AUTHORIZATION, InvalidHeaderValue};
    /// # fn mac(_: &[u8]) -> String { String::new() }
    ///
    /// let credential = Credential::signed("key-7", |request| {
    ///     let signature = format!("HMAC key-7:{}", mac(request.body()));
    ///     Ok::<_, InvalidHeaderValue>(HeaderMap::from_iter([(AUTHORIZATION, signature.try_into()?)]))
    /// });
    /// ```
    pub fn signed<E: Into<BoxError>>(
        key_id: impl Into<String>,
        sign: impl Fn(&http::Request<Bytes>) -> Result<HeaderMap, E> + Send + Sync + 'static,
    ) -> Self {
        Self::with_scheme(key_id.into().into(), Scheme::Signature).sign_with(sign)
    }

    /// Calls `sign` just before each attempt, the outbox's included, and adds the headers that it returns.
    ///
    /// It sees the method, the URL, the body and every header but those that the HTTP client adds, such as `Host`.
    /// If it fails, or changes the header of the secret, the key or the account, that attempt is not sent.
    ///
    /// ```
    /// use onceward::Credential;
    /// use onceward::http::header::{HeaderMap, InvalidHeaderValue};
    /// # fn mac(_: &[u8]) -> String { String::new() }
    ///
    /// let credential = Credential::new("sk_first").sign_with(|request| {
    ///     let mut headers = HeaderMap::new();
    ///     headers.insert("x-signature", mac(request.body()).try_into()?);
    ///     Ok::<_, InvalidHeaderValue>(headers)
    /// });
    /// ```
    pub fn sign_with<E: Into<BoxError>>(
        self,
        sign: impl Fn(&http::Request<Bytes>) -> Result<HeaderMap, E> + Send + Sync + 'static,
    ) -> Self {
        Self { signer: Some(Arc::new(move |request| sign(request).map_err(Into::into))), ..self }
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

    pub(super) fn with_scheme(secret: SecretString, scheme: Scheme) -> Self {
        Self { secret, scheme, since: None, refresh: None, signer: None }
    }
}

impl From<OAuth> for Credential {
    fn from(oauth: OAuth) -> Self {
        Self::with_scheme(SecretString::default(), Scheme::OAuth(oauth))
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
