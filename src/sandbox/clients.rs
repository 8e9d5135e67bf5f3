//! Clients that point at a sandbox.

use super::generic::{Generic, KeyIn};
use super::{Provider, Sandbox};
use crate::{Builder, Client, Dialect, KeyPlace, fomopay, omnimessage, unplug};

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

    /// A client with your own settings or dialect, pointed at one of the sandbox's providers.
    ///
    /// # Panics
    ///
    /// If the builder has an unusable setting.
    pub fn client<C>(&self, builder: Builder<C>, provider: Provider) -> C {
        if provider == Provider::Generic {
            // Only the places are taken from the dialect. The rules stay the sandbox's own.
            let key = match builder.dialect.key_place {
                KeyPlace::Header(name) | KeyPlace::QuotedHeader(name) => KeyIn::Header(name),
                KeyPlace::Field(name) => KeyIn::Field(name),
            };
            self.world().apis.generic = Generic { secret_header: builder.dialect.auth.0, key };
        }
        let built = builder.base_url(self.url(provider)).secret(Self::SECRET).build();
        built.unwrap_or_else(|invalid| panic!("{invalid}"))
    }
}
