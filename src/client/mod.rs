//! The client that every provider shares.

#[cfg(feature = "blocking")]
mod blocking;
pub(crate) mod builder;
pub(crate) mod call;
mod clock;
pub(crate) mod credential;
pub(crate) mod draft;
pub(crate) mod engine;
pub(crate) mod gate;
pub(crate) mod observe;
pub(crate) mod trace;
pub(crate) mod transport;
pub(crate) mod typed;
#[cfg(any(feature = "reqwest-middleware", feature = "tower"))]
mod wrapping;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::Method;
use secrecy::SecretString;
use serde::Serialize;

use self::builder::Builder;
use self::call::{Call, Stage};
use self::clock::Clock;
use self::credential::{Credential, Keyring};
use self::draft::Draft;
use self::engine::Sending;
use self::gate::Gate;
use self::observe::Observer;
use self::transport::Connection;
use crate::account::Account;
use crate::dialect::Dialect;
use crate::dialect::endpoint::Endpoint;
use crate::fingerprint::fingerprint;
use crate::invalid::Invalid;
use crate::key::IdempotencyKey;
use crate::operation::headers::Headers;
use crate::operation::path::Path;
use crate::operation::{Operation, body};
use crate::outcome::GuardedOutcome;
use crate::pace::setting::Pacing;
use crate::response::Response;
use crate::retry::policy::RetryPolicy;
use crate::retry::rules::Rules;

/// A client for any API, given its [`Dialect`]. Each provider's typed client dereferences to one.
///
/// Clones are cheap, and share connections, the secret and pacing. A raw call to a path follows the same
/// rules as the typed method for that path.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    keyring: Keyring,
    /// An account's, which its members share.
    gate: Arc<Gate>,
}

/// What the clients of all accounts and members that come from one builder share.
struct Shared {
    dialect: Dialect,
    policy: RetryPolicy,
    pacing: Pacing,
    connection: Connection,
    observers: Vec<Observer>,
    clock: Clock,
}

impl Client {
    /// Starts building a client for an API with these rules.
    ///
    /// ```
    /// use onceward::{Client, Dialect};
    ///
    /// let builder = Client::builder(Dialect::generic("parcels"));
    /// let parcels = builder.base_url("https://parcels.example/v1").secret("sk_example").build()?;
    /// # Ok::<(), onceward::Invalid>(())
    /// ```
    pub fn builder(dialect: Dialect) -> Builder {
        Builder::new(dialect, |client| client)
    }

    fn new(shared: Arc<Shared>, name: Option<String>, credential: Credential) -> Result<Self, Invalid> {
        let Shared { dialect, connection, .. } = &*shared;
        let selector = Some(fingerprint(&dialect.account_selector(&connection.headers)));
        let account = Account { provider: dialect.name.into(), name, selector, ..Account::default() };
        let keyring = Keyring::new(shared.clone(), credential, account)?;
        let gate = Arc::new(Gate::new(shared.pacing));
        Ok(Self(Arc::new(Inner { shared, keyring, gate })))
    }

    /// A client for another [account](Builder::account) at the same API, with this one's settings.
    ///
    /// It shares this one's connections and has its own pacing, so a service can have one for each tenant.
    ///
    /// ```
    /// # fn example(parcels: onceward::Client, shops_secret: String) -> Result<(), onceward::Invalid> {
    /// let for_shop = parcels.for_account("shop-4", shops_secret)?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the name or the secret is empty or malformed.
    pub fn for_account(&self, name: &str, secret: impl Into<Credential>) -> Result<Self, Invalid> {
        Self::new(self.0.shared.clone(), Some(name.into()), secret.into())
    }

    /// A random key (UUID v4) to save on a row, and to read back as a [stored](IdempotencyKey::stored) one.
    ///
    /// Where the provider keeps keys per secret, it carries a mark of this client's. A client with another secret
    /// then refuses it with [`WrongScope`](crate::Error::WrongScope), where the write would have run again.
    ///
    /// ```
    /// # fn example(parcels: onceward::Client) -> Result<(), onceward::Invalid> {
    /// // Save both in the same write as the row.
    /// let (key, created_at) = (parcels.generate_key().to_string(), std::time::SystemTime::now());
    ///
    /// // Then, each time that you send it:
    /// let key = onceward::IdempotencyKey::stored(key, created_at)?;
    /// # Ok(()) }
    /// ```
    pub fn generate_key(&self) -> IdempotencyKey {
        let secret = self.keyring().current();
        match self.dialect() {
            // A token may be gone by the time that the key is first sent.
            Dialect { keys_per_secret: true, name, .. } if !secret.scope_is_a_token() => {
                IdempotencyKey::marked(name, secret.scope)
            }
            _ => IdempotencyKey::generate(),
        }
    }

    /// Reads a path.
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client, id: &str) -> Result<(), onceward::Error> {
    /// let shipment = parcels.get(onceward::Path::new("/shipments/{id}").param(id)).await?;
    /// println!("{}", shipment["status"]);
    /// # Ok(()) }
    /// ```
    pub fn get(&self, path: impl Into<Path>) -> Call<Response> {
        self.call(Method::GET, path, Ok(Bytes::new()))
    }

    /// Posts a value as JSON.
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client) -> Result<(), onceward::Error> {
    /// let shipment = parcels.post("/shipments", &serde_json::json!({ "order": "A-1" })).await?;
    /// println!("{}", shipment["id"]);
    /// # Ok(()) }
    /// ```
    pub fn post(&self, path: impl Into<Path>, body: &(impl Serialize + ?Sized)) -> Call<GuardedOutcome> {
        self.call(Method::POST, path, body::encode(body))
    }

    /// Patches a path with a value as JSON.
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client) -> Result<(), onceward::Error> {
    /// parcels.patch("/shipments/7", &serde_json::json!({ "express": true })).await?;
    /// # Ok(()) }
    /// ```
    pub fn patch(&self, path: impl Into<Path>, body: &(impl Serialize + ?Sized)) -> Call<Response> {
        self.call(Method::PATCH, path, body::encode(body))
    }

    /// Deletes a path.
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client) -> Result<(), onceward::Error> {
    /// parcels.delete("/shipments/7").await?;
    /// # Ok(()) }
    /// ```
    pub fn delete(&self, path: impl Into<Path>) -> Call<Response> {
        self.call(Method::DELETE, path, Ok(Bytes::new()))
    }

    /// Sends a GET, POST, PUT, PATCH or DELETE with a value as JSON.
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client) -> Result<(), onceward::Error> {
    /// parcels.request(onceward::Method::PUT, "/depots/3", &serde_json::json!({ "open": true })).await?;
    /// # Ok(()) }
    /// ```
    pub fn request(
        &self,
        method: Method,
        path: impl Into<Path>,
        body: &(impl Serialize + ?Sized),
    ) -> Call<GuardedOutcome> {
        self.call(method, path, body::encode(body))
    }

    /// Sends a GET, POST, PUT, PATCH or DELETE with exactly these bytes, which may be none.
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client) -> Result<(), onceward::Error> {
    /// parcels.request_bytes(onceward::Method::POST, "/shipments", r#"{"order":"A-1"}"#).await?;
    /// # Ok(()) }
    /// ```
    pub fn request_bytes(
        &self,
        method: Method,
        path: impl Into<Path>,
        body: impl Into<Bytes>,
    ) -> Call<GuardedOutcome> {
        self.call(method, path, Ok(body.into()))
    }

    /// Sends a frozen operation, for the first time or again. Add [`Call::returning`] for a typed outcome.
    ///
    /// One that was made for another [account](Builder::account) ends in [`WrongScope`](crate::Error::WrongScope).
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client, error: onceward::Error) -> Result<(), onceward::Error> {
    /// if let (onceward::NextStep::ResumeLater { after }, Some(operation)) = (error.next_step(), error.operation()) {
    ///     tokio::time::sleep(after).await;
    ///     parcels.resume(operation).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn resume(&self, operation: &Operation) -> Call<GuardedOutcome> {
        Call::new(self, Ok(Stage::Frozen(operation.clone())))
    }

    /// Replaces the secret for this client and its clones.
    ///
    /// Where keys are kept per secret, a write that may have run under the old one is not resent.
    ///
    /// ```
    /// # fn example(parcels: onceward::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// parcels.rotate_secret(std::fs::read_to_string("/run/secrets/parcels")?)?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the secret is empty or malformed, or the credential is OAuth or a signer. The old one then stays.
    pub fn rotate_secret(&self, secret: impl Into<SecretString>) -> Result<(), Invalid> {
        self.keyring().rotate(&secret.into())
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
        let draft = |body| Draft { method, path: path.into(), headers: Headers::default(), body, key: None };
        Call::new(self, body.map(draft).map(Stage::Draft))
    }

    /// A POST that follows from an `earlier` one: to its path, with its headers, and only for its account.
    pub(crate) fn follow_up<O>(&self, earlier: &Operation, body: Result<Bytes, Invalid>) -> Call<O> {
        let request = earlier.request();
        let body = (request.account.admits(&self.keyring().current().account))
            .ok_or_else(|| Invalid::Operation("it was made for another provider, account or member".into()))
            .and(body);
        let (path, headers) = (earlier.path().into(), request.headers.clone());
        Call::new(
            self,
            body.map(|body| Stage::Draft(Draft { method: Method::POST, path, headers, body, key: None })),
        )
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
        let Inner { shared, keyring, gate } = &*self.0;
        let account = Account { member: Some(member.into()), ..Account::clone(&keyring.current().account) };
        let keyring = Keyring::new(shared.clone(), credential, account)?;
        Ok(Self(Arc::new(Inner { shared: shared.clone(), keyring, gate: gate.clone() })))
    }

    pub(crate) fn dialect(&self) -> &Dialect {
        &self.0.shared.dialect
    }

    pub(crate) fn endpoint(&self, operation: &Operation) -> &Endpoint {
        self.dialect().route(operation.method(), operation.path()).0
    }

    pub(crate) fn policy(&self) -> &RetryPolicy {
        &self.0.shared.policy
    }

    /// The operation, under this client's own policy.
    pub(crate) fn sending<'a>(&'a self, operation: &'a Operation) -> Sending<'a> {
        let rules =
            Rules { dialect: self.dialect(), endpoint: self.endpoint(operation), policy: self.policy() };
        Sending { client: self, rules, operation }
    }

    pub(crate) fn keyring(&self) -> &Keyring {
        &self.0.keyring
    }

    pub(crate) fn gate(&self) -> &Gate {
        &self.0.gate
    }

    pub(crate) fn now(&self) -> SystemTime {
        self.0.shared.clock.now()
    }

    pub(crate) fn random(&self) -> f64 {
        self.0.shared.clock.random()
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.0.shared.connection
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("provider", &self.dialect().name)
            .field("base_url", &self.connection().base.as_str())
            .finish_non_exhaustive()
    }
}
