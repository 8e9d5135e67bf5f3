//! A client for each credential that callers set, so that each has its own key scope and pacing.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Mutex;

use http::{HeaderMap, HeaderValue};

use crate::client::Client;
use crate::invalid::Invalid;
use crate::sync::lock;

/// Once there are this many, those with no call under way are forgotten.
const MANY: usize = 1024;

pub(super) struct Accounts {
    /// For requests that carry no credential.
    pub own: Client,
    callers: Mutex<Callers>,
}

struct Callers {
    clients: BTreeMap<HeaderValue, Client>,
    sweep_at: usize,
}

impl Accounts {
    pub fn new(own: Client) -> Self {
        Self { own, callers: Mutex::new(Callers { clients: BTreeMap::new(), sweep_at: MANY }) }
    }

    /// The client for a request with these headers.
    pub fn client_for(&self, headers: &HeaderMap) -> Result<Cow<'_, Client>, Invalid> {
        let Some(credential) = self.own.callers_credential(headers) else {
            return Ok(Cow::Borrowed(&self.own));
        };
        let Callers { clients, sweep_at } = &mut *lock(&self.callers);
        if let Some(client) = clients.get(credential) {
            return Ok(Cow::Owned(client.clone()));
        }
        if clients.len() >= *sweep_at {
            clients.retain(|_, client| client.is_shared());
            *sweep_at = MANY.max(2 * clients.len());
        }
        let client = self.own.for_caller(credential.as_bytes())?;
        clients.insert(credential.clone(), client.clone());
        Ok(Cow::Owned(client))
    }
}
