//! A layer for an HTTP client that you already have: `reqwest-middleware`'s, or any `tower` service.
//!
//! It gives each write a key, retries only what is safe, paces requests, and hands back the ordinary response with
//! a [`Report`] in its extensions. Start from [`Builder::build_layer`].

mod accounts;
mod attempts;
mod body;
mod report;
mod request;
#[cfg(feature = "reqwest-middleware")]
mod reqwest;
#[cfg(feature = "tower")]
mod tower;

use std::fmt;
use std::sync::Arc;

use self::accounts::Accounts;
pub use self::body::Body;
pub use self::report::{Outcome, Report};
#[cfg(feature = "tower")]
pub use self::tower::Idempotency;
use crate::client::builder::Builder;
use crate::invalid::Invalid;

/// Makes the writes that pass through it happen once. It is a `reqwest_middleware::Middleware` and a
/// `tower::Layer`, with the features of those names. Clones share pacing.
///
/// It acts on requests below its base URL, and passes on all others untouched. A request's extensions may hold:
///
/// - an [`IdempotencyKey`](crate::IdempotencyKey), to send in place of a generated one;
/// - the [`Operation`](crate::Operation) of an earlier error, to resume that write by sending the same request;
/// - a [`RetryPolicy`](crate::RetryPolicy), in place of the layer's.
#[derive(Clone)]
pub struct IdempotencyLayer {
    accounts: Arc<Accounts>,
    sends_once: bool,
}

impl<C> Builder<C> {
    /// Makes a layer for a client that you already have, in place of a client.
    ///
    /// It needs no secret if your requests carry their own. If it has one, it adds it to those that do not.
    /// State [`client_sends_once`](IdempotencyLayer::client_sends_once) if you can, or no refusal will show that a
    /// write did not run.
    ///
    /// ```
    /// # #[cfg(feature = "reqwest-middleware")] {
    /// use onceward::{Client, Dialect};
    ///
    /// let layer = Client::builder(Dialect::generic("parcels")).base_url("https://parcels.example/v1").build_layer()?;
    /// let http = reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(layer).build();
    /// # }
    /// # Ok::<(), onceward::Invalid>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the base URL is missing, or a setting is unusable or is one for the wrapped client to make.
    pub fn build_layer(self) -> Result<IdempotencyLayer, Invalid> {
        Ok(IdempotencyLayer { accounts: Arc::new(Accounts::new(self.build_wrapping()?)), sends_once: false })
    }
}

impl IdempotencyLayer {
    /// States that the wrapped client sends each request at most once: it follows no redirect, and neither it nor
    /// a later layer retries.
    ///
    /// Only then does a refusal or a failed connection prove that a write did not run. Without this, no write that
    /// was handed to the client is reported as [`NotApplied`](crate::Effect::NotApplied), and one that has no key is
    /// never retried.
    ///
    /// ```
    /// use onceward::{Client, Dialect};
    /// use reqwest::{redirect, retry};
    ///
    /// let http = reqwest::Client::builder().redirect(redirect::Policy::none()).retry(retry::never()).build()?;
    /// let parcels = Client::builder(Dialect::generic("parcels")).base_url("https://parcels.example/v1");
    /// let layer = parcels.build_layer()?.client_sends_once();
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn client_sends_once(self) -> Self {
        Self { sends_once: true, ..self }
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("client", &self.accounts.own)
            .field("sends_once", &self.sends_once)
            .finish()
    }
}
