//! Clients that point at a sandbox.

use crate::client::Client;
use crate::client::builder::Builder;
use crate::dialect::{Dialect, KeyPlace};
use crate::sandbox::generic::KeyIn;
use crate::sandbox::{Provider, Sandbox};
use crate::{fomopay, omnimessage, unplug};

impl Sandbox {
    /// The secret that the clients from this sandbox send.
    pub const SECRET: &str = "sk_sandbox_secret";

    /// An unPLUG client with default settings.
    pub fn unplug(&self) -> unplug::Client {
        self.client(unplug::Client::builder(), Provider::Unplug)
    }

    /// An OmniMessage client with default settings.
    pub fn omnimessage(&self) -> omnimessage::Client {
        self.client(omnimessage::Client::builder(), Provider::OmniMessage)
    }

    /// A FomoPay client with default settings.
    pub fn fomopay(&self) -> fomopay::Client {
        self.client(fomopay::Client::builder(), Provider::FomoPay)
    }

    /// A client in the [generic](Dialect::generic) dialect, with default settings.
    pub fn generic(&self) -> Client {
        self.client(Client::builder(Dialect::generic("generic")), Provider::Generic)
    }

    /// A client with your own settings or dialect, pointed at one of the sandbox's providers. It sends
    /// [`SECRET`](Self::SECRET) unless the builder has a secret.
    ///
    /// ```
    /// use onceward::sandbox::{Provider, Sandbox};
    /// use onceward::{RetryPolicy, unplug};
    ///
    /// let sandbox = Sandbox::start()?;
    /// let builder = unplug::Client::builder().retry(RetryPolicy::default().attempts(1));
    /// let unplug = sandbox.client(builder, Provider::Unplug);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If the builder has an unusable setting.
    pub fn client<C>(&self, mut builder: Builder<C>, provider: Provider) -> C {
        if provider == Provider::Generic {
            let key = match builder.dialect.key_place.clone() {
                KeyPlace::Header(name) | KeyPlace::QuotedHeader(name) => KeyIn::Header(name),
                KeyPlace::Field(name) => KeyIn::Field(name),
            };
            self.read_generic_from(builder.dialect.auth.0.clone(), key);
        }
        builder.credential.get_or_insert_with(|| Self::SECRET.into());
        let built = builder.base_url(self.url(provider)).build();
        built.unwrap_or_else(|invalid| panic!("{invalid}"))
    }
}
