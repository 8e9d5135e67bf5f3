//! The client that every provider shares.

#[cfg(feature = "blocking")]
mod blocking;
mod builder;
mod call;
mod credential;
mod draft;
mod engine;
mod gate;
mod observe;
mod redact;
#[cfg(test)]
mod simulation;
mod transport;
mod typed;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use secrecy::SecretString;
use serde::Serialize;

pub use self::builder::Builder;
pub use self::call::Call;
use self::call::Stage;
pub use self::credential::Credential;
pub(crate) use self::credential::{Keyring, Secret};
use self::draft::Draft;
use self::engine::Engine;
pub use self::observe::{Event, Step};
use self::transport::Transport;
pub(crate) use self::typed::{resources, typed_client};
use crate::operation::body;
use crate::retry::Course;
use crate::{Dialect, Endpoint, GuardedOutcome, Invalid, Operation, Path, Response, RetryPolicy};

/// A client for any API, given its [`Dialect`]. Each provider's typed client dereferences to one.
///
/// Clones are cheap, and share connections, the secret and pacing. A raw call to a path follows the same
/// rules as the typed method for that path.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    pub(crate) keyring: Arc<Keyring>,
}

struct Shared {
    dialect: Dialect,
    policy: RetryPolicy,
    engine: Engine<Transport>,
}

impl Client {
    /// Starts building a client for an API with these rules.
    pub fn builder(dialect: Dialect) -> Builder {
        Builder::new(dialect, |client| client)
    }

    /// Reads a path.
    pub fn get(&self, path: impl Into<Path>) -> Call<Response> {
        self.call(Method::GET, path, Ok(Bytes::new()))
    }

    /// Posts a value as JSON.
    pub fn post(&self, path: impl Into<Path>, body: &(impl Serialize + ?Sized)) -> Call<GuardedOutcome> {
        self.call(Method::POST, path, body::encode(body))
    }

    /// Patches a path with a value as JSON.
    pub fn patch(&self, path: impl Into<Path>, body: &(impl Serialize + ?Sized)) -> Call<Response> {
        self.call(Method::PATCH, path, body::encode(body))
    }

    /// Deletes a path.
    pub fn delete(&self, path: impl Into<Path>) -> Call<Response> {
        self.call(Method::DELETE, path, Ok(Bytes::new()))
    }

    /// Sends a GET, POST, PUT, PATCH or DELETE with a value as JSON.
    pub fn request(
        &self,
        method: Method,
        path: impl Into<Path>,
        body: &(impl Serialize + ?Sized),
    ) -> Call<GuardedOutcome> {
        self.call(method, path, body::encode(body))
    }

    /// Sends a GET, POST, PUT, PATCH or DELETE with exactly these bytes, which may be none.
    pub fn request_bytes(
        &self,
        method: Method,
        path: impl Into<Path>,
        body: impl Into<Bytes>,
    ) -> Call<GuardedOutcome> {
        self.call(method, path, Ok(body.into()))
    }

    /// Sends a frozen operation, for the first time or again. Add [`Call::returning`] for a typed outcome.
    pub fn resume(&self, operation: &Operation) -> Call<GuardedOutcome> {
        Call::new(self, Ok(Stage::Frozen(operation.clone())))
    }

    /// Replaces the secret for this client and its clones.
    ///
    /// Where keys are kept per secret, a write that may have run under the old one is not resent.
    ///
    /// # Errors
    ///
    /// If the secret is empty or malformed. The old one then stays.
    pub fn rotate_secret(&self, secret: impl Into<SecretString>) -> Result<(), Invalid> {
        self.keyring.replace(&secret.into())
    }

    /// Whether the answer to this operation holds a secret, and so must not be logged or stored.
    pub fn returns_secret(&self, operation: &Operation) -> bool {
        self.endpoint(operation).returns_secret
    }

    pub(crate) fn call<O>(
        &self,
        method: Method,
        path: impl Into<Path>,
        body: Result<Bytes, Invalid>,
    ) -> Call<O> {
        Call::new(self, body.map(|body| Stage::Draft(Draft { method, path: path.into(), body, key: None })))
    }

    /// The POST behind a typed method.
    pub(crate) fn typed_post<O>(&self, path: &'static str, body: &impl Serialize) -> Call<O> {
        self.call(Method::POST, Path::listed(path), body::encode(body))
    }

    /// The POST behind a typed method whose path names one object.
    pub(crate) fn typed_post_to<O>(&self, path: &'static str, id: &str, body: &impl Serialize) -> Call<O> {
        self.call(Method::POST, Path::listed(path).param(id), body::encode(body))
    }

    /// The same client, acting with a member's own credential and among that member's keys.
    pub(crate) fn acting_for(&self, member: &str, credential: Credential) -> Result<Self, Invalid> {
        if member.is_empty() || member.contains(char::is_control) {
            return Err(Invalid::Setting("the member's id is empty or holds a control character".into()));
        }
        Ok(self.with_keyring(Keyring::new(self.dialect(), credential, Some(member.into()))?))
    }

    pub(crate) fn with_keyring(&self, keyring: Keyring) -> Self {
        Self { shared: self.shared.clone(), keyring: Arc::new(keyring) }
    }

    pub(crate) fn dialect(&self) -> &Dialect {
        &self.shared.dialect
    }

    pub(crate) fn endpoint(&self, operation: &Operation) -> &Endpoint {
        self.dialect().route(operation.method(), operation.path()).0
    }

    pub(crate) fn policy(&self) -> RetryPolicy {
        self.shared.policy
    }

    pub(crate) fn course<'a>(&'a self, operation: &'a Operation, policy: &'a RetryPolicy) -> Course<'a> {
        Course { dialect: self.dialect(), endpoint: self.endpoint(operation), policy, operation }
    }

    pub(crate) fn engine(&self) -> &Engine<Transport> {
        &self.shared.engine
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("provider", &self.dialect().name)
            .field("base_url", &self.engine().world.base.as_str())
            .finish_non_exhaustive()
    }
}
