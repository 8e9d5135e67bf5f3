//! One secret, ready to send.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem::Finder;
use secrecy::{ExposeSecret, SecretString};

use super::oauth::{Lifetime, OAuth};
use crate::account::Account;
use crate::dialect::Dialect;
use crate::fingerprint::{Scope, fingerprint};
use crate::history::History;
use crate::invalid::{BoxError, Invalid};
use crate::text::fault_in_name;

const LONGEST: usize = 16 * 1024;

const BASIC: &str = "Basic ";

pub(crate) type Signer = Arc<dyn Fn(&http::Request<Bytes>) -> Result<HeaderMap, BoxError> + Send + Sync>;

/// What a credential's secret is.
#[derive(Clone)]
pub(in crate::client) enum Scheme {
    /// It is sent as it is.
    Token,
    /// The password of this user, or else a user name that needs none.
    Basic { user: Option<SecretString> },
    /// An access token, which the client fetches.
    OAuth(OAuth),
    /// The name of the key that the signer uses.
    Signature,
    /// A whole header that a middleware's caller sends.
    #[cfg_attr(not(any(feature = "reqwest-middleware", feature = "tower")), expect(dead_code))]
    Callers,
}

/// One secret, ready to send.
pub(crate) struct Secret {
    /// Each form that it takes, ready to be searched for in answers.
    pub hidden: Vec<Finder<'static>>,
    /// `None` if the client has nothing to send.
    pub header: Option<(HeaderName, HeaderValue)>,
    pub signer: Option<Signer>,
    pub scope: Scope,
    pub account: Arc<Account>,
    /// When this client moved into the scope, if it was in another before.
    pub(super) scope_since: Option<SystemTime>,
    /// Only an OAuth token has one.
    pub(super) life: Option<Lifetime>,
}

impl Secret {
    /// A member's token is no secret of the `account`'s, which keeps the ones that it has.
    pub(super) fn new(
        given: &SecretString,
        scheme: &Scheme,
        dialect: &Dialect,
        account: Account,
    ) -> Result<Self, Invalid> {
        let refuse = |cause: &str| Invalid::Setting(format!("the secret {cause}"));
        let (given, (name, prefix)) = (given.expose_secret().trim(), &dialect.auth);
        let name = HeaderName::try_from(name).expect("the dialect's headers have been checked");
        // The text that the provider knows the secret by, and what goes before it in which header.
        let (text, place) = match scheme {
            Scheme::Callers => (given.trim_prefix(prefix.as_str()).trim_prefix(BASIC).to_owned(), None),
            Scheme::OAuth(_) if given.is_empty() => (String::new(), None),
            Scheme::Signature if given.is_empty() => {
                return Err(Invalid::Setting("the signer's key id is empty".into()));
            }
            Scheme::Signature => (given.to_owned(), None),
            _ if given.is_empty() => return Err(refuse("is empty")),
            _ if given.len() > LONGEST => return Err(refuse("is longer than 16 KiB")),
            Scheme::Basic { user: None } => (basic(given, "")?, Some((AUTHORIZATION, BASIC))),
            Scheme::Basic { user: Some(user) } => {
                (basic(user.expose_secret().trim(), given)?, Some((AUTHORIZATION, BASIC)))
            }
            _ if given.bytes().all(|byte| byte.is_ascii_graphic()) => {
                (given.to_owned(), Some((name, &**prefix)))
            }
            _ => {
                return Err(refuse(
                    "holds a space, a line break or a character outside ASCII; give the secret alone, without \"Bearer\"",
                ));
            }
        };
        let header = place.map(|(name, prefix)| Ok((name, sensitive(prefix, &text)?))).transpose()?;
        let hidden = match scheme {
            Scheme::Signature => vec![],
            Scheme::Basic { .. } => vec![&*text, given],
            // Whatever its scheme is called, a server may echo the token alone.
            Scheme::Callers if let Some((_, token)) = text.rsplit_once(' ') => vec![&*text, token],
            _ => vec![&*text],
        };
        let own = Scope::of_secret(&text);
        let (scope, account) = match (&account.member, scheme) {
            (Some(member), _) => (Scope::of_member(member), account),
            // Tokens come and go, and every process has its own.
            (None, Scheme::OAuth(oauth)) => (own, account.with_secret(oauth.identity())),
            // No secret can be seen, so nothing shows that two names are one account.
            (None, Scheme::Callers) if let ("", Some(name)) = (given, &account.name) => {
                let name = Scope(fingerprint(&["account", name]));
                (own, account.with_secret(name))
            }
            (None, _) => (own, account.with_secret(own)),
        };
        let secret = Self {
            hidden: hidden.into_iter().map(|text| Finder::new(text).into_owned()).collect(),
            header,
            signer: None,
            scope,
            account: account.into(),
            scope_since: None,
            life: matches!(scheme, Scheme::OAuth(_)).then_some(Lifetime::OVER),
        };
        secret.account.name.as_deref().map_or(Ok(()), |name| secret.check_account_name(name))?;
        Ok(secret)
    }

    /// Refuses a name for the account that is malformed, or is this secret.
    pub fn check_account_name(&self, name: &str) -> Result<(), Invalid> {
        let is_secret = self.hidden.iter().any(|text| name.as_bytes() == text.needle());
        fault_in_name(name)
            .or(is_secret.then_some("is the secret, which must not be stored"))
            .map_or(Ok(()), |cause| Err(Invalid::Setting(format!("the account's name {cause}"))))
    }

    /// The scope in which a key with this history was used before, as far as its age can tell.
    pub fn scope_of(&self, history: &History, retention: Duration, now: SystemTime) -> Scope {
        let predates = |moved: SystemTime| match history.doubt_since().or(history.presumed_since) {
            Some(since) if since < moved => true,
            _ => history.unknown && now.duration_since(moved).unwrap_or_default() < retention,
        };
        let elsewhere = match self.scope_is_a_token() {
            true => !history.never_ran(),
            false => self.scope_since.is_some_and(predates),
        };
        if elsewhere { Scope::OTHER } else { self.scope }
    }

    /// Whether its scope is that of an OAuth token, which no other process shares.
    pub fn scope_is_a_token(&self) -> bool {
        self.life.is_some() && self.account.member.is_none()
    }

    /// Whether it is a token that should be replaced by now.
    pub fn is_due(&self, now: SystemTime) -> bool {
        self.life.is_some_and(|life| now >= life.renew_at)
    }

    pub fn has_expired(&self, now: SystemTime) -> bool {
        self.life.is_some_and(|life| now >= life.expires_at)
    }
}

/// The text that follows `Basic` (RFC 7617).
fn basic(user: &str, password: &str) -> Result<String, Invalid> {
    let fault = if user.contains(':') {
        "the user name holds a colon; give the name and the password apart"
    } else if user.contains(char::is_control) || password.contains(char::is_control) {
        "the user name or the password holds a line break or another control character"
    } else {
        return Ok(BASE64_STANDARD.encode(format!("{user}:{password}")));
    };
    Err(Invalid::Setting(fault.into()))
}

pub(super) fn basic_header(user: &str, password: &str) -> Result<HeaderValue, Invalid> {
    sensitive(BASIC, &basic(user, password)?)
}

fn sensitive(prefix: &str, text: &str) -> Result<HeaderValue, Invalid> {
    let mut value = HeaderValue::from_maybe_shared(Bytes::from(format!("{prefix}{text}"))).map_err(|_| {
        Invalid::Setting("the secret has a prefix in the dialect that cannot stand in a header".into())
    })?;
    value.set_sensitive(true);
    Ok(value)
}
