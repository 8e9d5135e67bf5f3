//! The client behind a middleware, which sends nothing itself and may have no secret.

use std::sync::Arc;

use http::HeaderValue;
use http::header::{AUTHORIZATION, HeaderMap};

use super::builder::Builder;
use super::credential::{Credential, Keyring, Scheme};
use super::{Client, Inner};
use crate::account::Account;
use crate::invalid::Invalid;

/// The value of a header that a caller has set, which is empty if there is none.
fn callers(header: &[u8]) -> Credential {
    Credential::with_scheme(String::from_utf8_lossy(header).into_owned().into(), Scheme::Callers)
}

impl<C> Builder<C> {
    pub(crate) fn build_wrapping(mut self) -> Result<Client, Invalid> {
        let has_own_network = self.network.custom.is_some() || !self.network.customise.is_empty();
        let fetches_tokens = matches!(self.credential, Some(Credential { scheme: Scheme::OAuth(_), .. }));
        if has_own_network && !fetches_tokens {
            return Err(Invalid::Setting(
                "`http` and `transport` do not apply to a layer, which sends through the client that it wraps".into(),
            ));
        }
        if !self.read_env {
            self.credential.get_or_insert_with(|| callers(b""));
        }
        self.network.wraps_client = true;
        self.into_client()
    }
}

impl Client {
    /// The credential that a caller has set where this client would put its own.
    pub(crate) fn callers_credential<'a>(&self, headers: &'a HeaderMap) -> Option<&'a HeaderValue> {
        let in_dialects_header = || headers.get(&self.connection().auth_header);
        match self.keyring().scheme {
            Scheme::Token | Scheme::OAuth(_) => in_dialects_header(),
            Scheme::Basic { .. } => headers.get(AUTHORIZATION),
            Scheme::Signature | Scheme::Callers => {
                in_dialects_header().or_else(|| headers.get(AUTHORIZATION))
            }
        }
    }

    /// The same client, for requests that carry this credential of their caller's.
    ///
    /// If this one has a name and no secret, they are all that account's. Otherwise each is an account of its own.
    pub(crate) fn for_caller(&self, header: &[u8]) -> Result<Self, Invalid> {
        let (Inner { shared, keyring, gate }, credential) = (&*self.0, callers(header));
        let account = Account { secrets: Vec::new(), ..Account::clone(&keyring.current().account) };
        if account.name.is_none() || !matches!(keyring.scheme, Scheme::Callers) {
            return Self::new(shared.clone(), None, credential);
        }
        let keyring = Keyring::new(shared.clone(), credential, account)?;
        Ok(Self(Arc::new(Inner { shared: shared.clone(), keyring, gate: gate.clone() })))
    }

    /// Whether any clone of this one exists.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}
