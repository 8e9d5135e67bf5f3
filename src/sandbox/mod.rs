//! The providers on a loopback port, for tests.
//!
//! A [`Sandbox`] keeps each provider's documented idempotency rules, injects the [`Fault`]s that a test asks
//! for, and keeps a [ledger](Sandbox::ledger) of the writes that really ran. It shares no code with the
//! clients, so it cannot share their mistakes.
//!
//! ```
//! use onceward::sandbox::{Fault, Provider, Sandbox};
//!
//! let sandbox = Sandbox::start()?;
//! sandbox.script([Fault::lose_answer(), Fault::status(503)]);
//!
//! // Give this to the code under test, with any secret.
//! let base_url = sandbox.url(Provider::Unplug);
//! assert!(base_url.starts_with("http://127.0.0.1:"));
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! | Provider | A key belongs to | Lasts | Requests compared | Answers stored |
//! |---|---|---|---|---|
//! | unPLUG | a secret (or a token's member) and a path's template | 24 hours | exact body | all |
//! | OmniMessage | the one account | 24 hours | exact body | 2xx |
//! | FomoPay | the one project | for ever | normalised fields | 2xx |
//! | Generic | a secret | 24 hours | exact path and body | 2xx |
//!
//! Beyond those rules the sandbox is lenient, because the providers' idempotency pages give no schemas. A
//! POST to a path that it does not know answers with the body's fields and a new `id`. GET, PATCH and DELETE
//! succeed on any path, except that reading an unknown unPLUG order gives 404.

// The server and its state.
mod answer;
mod api;
mod fault;
mod keys;
mod providers;
mod request;
mod server;

// The providers.
mod fomopay;
pub(crate) mod generic;
mod omnimessage;
mod unplug;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fmt, io};

use serde_json::Value;

pub use self::fault::Fault;
use self::generic::{Generic, KeyIn};
use self::providers::Providers;
pub use self::request::{Provider, Request};
use self::server::{Server, State};
use crate::sync::lock;

/// A server on `127.0.0.1` that plays every [`Provider`]. It stops when dropped.
///
/// It accepts any bearer secret that is not empty or [revoked](Self::revoke).
pub struct Sandbox {
    server: Server,
    state: Arc<State>,
}

impl Sandbox {
    /// Starts a sandbox on a free port. It has its own thread, so blocking and async tests can both use it.
    ///
    /// ```
    /// use onceward::sandbox::{Fault, Sandbox};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let sandbox = Sandbox::start()?;
    /// sandbox.script([Fault::lose_answer()]);
    /// sandbox.generic().post("/shipments", &serde_json::json!({})).await?;
    /// assert_eq!((sandbox.requests().len(), sandbox.ledger().len()), (2, 1));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the system refuses the thread or the port.
    pub fn start() -> io::Result<Self> {
        let state = Arc::<State>::default();
        Ok(Self { server: Server::start(Arc::clone(&state))?, state })
    }

    /// The base URL of a provider, such as `http://127.0.0.1:40123/unplug/v1`.
    pub fn url(&self, provider: Provider) -> String {
        format!("http://{}{}", self.server.address, provider.base_path())
    }

    /// Makes every provider answer 401 to this secret from now on.
    pub fn revoke(&self, secret: impl Into<String>) {
        self.providers().revoked.insert(secret.into());
    }

    /// Moves forward the clock on which the providers forget keys. Clients and faults stay in real time.
    pub fn advance_provider_clock(&self, by: Duration) {
        self.providers().keys.advance(by);
    }

    /// Gives these faults to the next requests, one each, after any that are still waiting.
    ///
    /// ```
    /// use onceward::sandbox::Fault;
    ///
    /// # fn example(sandbox: onceward::sandbox::Sandbox) {
    /// // The first request passes. The second runs, but a gateway then fails.
    /// sandbox.script([Fault::none(), Fault::status(502).after_running()]);
    /// # }
    /// ```
    pub fn script(&self, faults: impl IntoIterator<Item = Fault>) {
        self.state.faults.script(faults.into_iter().collect());
    }

    /// Asks `choose` for the fault of each request that arrives while the [script](Self::script) is empty.
    /// A later call replaces it.
    ///
    /// It runs on the sandbox's thread, so nothing is served while it blocks.
    ///
    /// ```
    /// use onceward::sandbox::{Fault, Provider};
    ///
    /// # fn example(sandbox: onceward::sandbox::Sandbox) {
    /// sandbox.fault_with(|request| (request.provider == Provider::FomoPay).then(|| Fault::status(503)));
    /// # }
    /// ```
    pub fn fault_with(&self, choose: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.state.faults.choose_with(Arc::new(Mutex::new(choose)));
    }

    /// Every request that arrived under a provider's [URL](Self::url), in order, whatever became of it.
    pub fn requests(&self) -> Vec<Request> {
        self.providers().requests.clone()
    }

    /// The writes that really ran, in the order in which they ran. Reads, replays and refusals are absent.
    pub fn ledger(&self) -> Vec<Request> {
        self.providers().ledger.clone()
    }

    /// Every message that OmniMessage really sent, singly or in a batch, with the `id` that it was given.
    pub fn messages(&self) -> Vec<Value> {
        self.providers().apis.omnimessage.sent.clone()
    }

    /// Makes OmniMessage reject messages to this recipient (422, or a rejected item in a batch) and FomoPay
    /// refuse to pay it (422, for the whole of a bulk request). A 422 leaves the key unused.
    pub fn reject_recipient(&self, to: impl AsRef<str>) {
        let (to, mut providers) = (to.as_ref(), self.providers());
        providers.apis.omnimessage.rejected.insert(to.to_owned());
        providers.apis.fomopay.rejected.insert(fomopay::handle(to));
    }

    /// Undoes [`reject_recipient`](Self::reject_recipient).
    pub fn accept_recipient(&self, to: impl AsRef<str>) {
        let (to, mut providers) = (to.as_ref(), self.providers());
        providers.apis.omnimessage.rejected.remove(to);
        providers.apis.fomopay.rejected.remove(&fomopay::handle(to));
    }

    /// Makes FomoPay answer 428 `CONFIRMATION_REQUIRED` to a payment for this recipient, unless the body (or
    /// the recipient's row of a bulk request) has a `confirmations` that is not empty.
    pub fn require_confirmation(&self, recipient: impl AsRef<str>) {
        self.providers().apis.fomopay.risky.insert(fomopay::handle(recipient.as_ref()));
    }

    /// Sets the status that all FomoPay payments show from now on, replays included. It starts as
    /// `CONFIRMED`.
    pub fn set_payment_status(&self, status: impl Into<String>) {
        self.providers().apis.fomopay.status = Some(status.into());
    }

    /// Tells the generic API where a dialect puts the secret and the key. The rules stay the sandbox's own.
    pub(crate) fn read_generic_from(&self, secret_header: String, key: KeyIn) {
        self.providers().apis.generic = Generic { secret_header, key };
    }

    fn providers(&self) -> MutexGuard<'_, Providers> {
        lock(&self.state.providers)
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox").field("address", &self.server.address).finish_non_exhaustive()
    }
}
