//! The current secret of a client and its clones, and how it is replaced.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use secrecy::SecretString;
use tokio::time::Instant;

use super::oauth::Lifetime;
use super::secret::{Scheme, Secret};
use super::{Credential, Refresh};
use crate::account::Account;
use crate::client::Shared;
use crate::invalid::{BoxError, Invalid};
use crate::problem::Source;
use crate::sync::lock;

/// While a token still works, a source that has failed is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Keyring {
    shared: Arc<Shared>,
    pub(in crate::client) scheme: Scheme,
    current: Mutex<Arc<Secret>>,
    refresh: Option<Refresh>,
    /// Holding the lock is the right to ask the source.
    asked: tokio::sync::Mutex<Option<LastRefresh>>,
}

/// When the source last answered, and how.
struct LastRefresh {
    at: Instant,
    result: Result<(), Source>,
}

impl Keyring {
    pub(in crate::client) fn new(
        shared: Arc<Shared>,
        credential: Credential,
        account: Account,
    ) -> Result<Self, Invalid> {
        let Credential { secret, scheme, since, refresh, signer } = credential;
        if let Scheme::OAuth(oauth) = &scheme {
            oauth.check(&shared.connection)?;
        }
        if refresh.is_some() {
            check_replaceable(&scheme, "refresh_with")?;
        }
        let needless = match scheme {
            _ if !shared.dialect.keys_per_secret || account.member.is_some() => Some("outlive the secret"),
            Scheme::OAuth(_) => Some("belong to a token"),
            _ => None,
        };
        if let Some(why) = needless.filter(|_| since.is_some()) {
            return Err(Invalid::Setting(format!("`in_use_since` does not apply, as these keys {why}")));
        }
        let scope_since = since.map(|since| since.read_past("the secret")).transpose()?;
        let secret =
            Secret { scope_since, signer, ..Secret::new(&secret, &scheme, &shared.dialect, account)? };
        let (current, asked) = (Mutex::new(Arc::new(secret)), tokio::sync::Mutex::default());
        Ok(Self { shared, scheme, current, refresh, asked })
    }

    pub fn current(&self) -> Arc<Secret> {
        lock(&self.current).clone()
    }

    /// Whether it has an OAuth token that is due to be renewed.
    pub fn needs_token(&self) -> bool {
        matches!(self.scheme, Scheme::OAuth(_)) && self.current().is_due(self.shared.clock.now())
    }

    pub fn rotate(&self, secret: &SecretString) -> Result<(), Invalid> {
        check_replaceable(&self.scheme, "rotate_secret")?;
        self.replace(secret, None)
    }

    fn replace(&self, secret: &SecretString, life: Option<Lifetime>) -> Result<(), Invalid> {
        let mut current = lock(&self.current);
        let next = Secret::new(secret, &self.scheme, &self.shared.dialect, Account::clone(&current.account))?;
        if next.header != current.header || life.is_some() {
            let scope_since =
                if next.scope == current.scope { current.scope_since } else { Some(self.shared.clock.now()) };
            *current = Arc::new(Secret { scope_since, life, signer: current.signer.clone(), ..next });
        }
        Ok(())
    }

    /// Seeks a successor to the secret that was `refused` in an attempt `sent` then. Says whether there is one.
    pub async fn refresh(&self, refused: &Arc<Secret>, sent: Instant) -> Result<bool, Source> {
        let replaced = || !Arc::ptr_eq(refused, &self.current());
        let mut asked = self.asked.lock().await;
        if !replaced() {
            match &*asked {
                Some(LastRefresh { at, result }) if *at > sent => result.clone()?,
                _ => {
                    let result = self.ask().await.map_err(Source::from);
                    *asked = Some(LastRefresh { at: Instant::now(), result: result.clone() });
                    result?;
                }
            }
        }
        Ok(replaced())
    }

    async fn ask(&self) -> Result<(), BoxError> {
        if let Scheme::OAuth(oauth) = &self.scheme {
            let (token, life) = oauth.fetch(&self.shared).await?;
            self.replace(&token, Some(life))?;
        } else if let Some(source) = &self.refresh {
            self.replace(&source().await?, None)?;
        }
        Ok(())
    }

    /// Whether nobody is asking the source, and it has not just failed.
    pub(super) fn may_ask(&self) -> bool {
        self.asked.try_lock().is_ok_and(|asked| {
            asked.as_ref().is_none_or(|last| last.result.is_ok() || last.at.elapsed() >= RETRY_AFTER)
        })
    }
}

fn check_replaceable(scheme: &Scheme, method: &str) -> Result<(), Invalid> {
    let kind = match scheme {
        Scheme::OAuth(_) => "OAuth, whose tokens the client fetches itself",
        Scheme::Signature => "a signer, which holds its own key",
        _ => return Ok(()),
    };
    Err(Invalid::Setting(format!("`{method}` does not apply to {kind}")))
}
