//! The scaffolding of a provider's typed client.

/// Defines a provider's `Client`, which follows the `dialect()` in scope.
macro_rules! typed_client {
    ($(#[$doc:meta])*) => {
        $(#[$doc])*
        ///
        /// Clones are cheap. It dereferences to [`crate::Client`], for raw calls and resumed operations.
        #[derive(Clone, Debug)]
        pub struct Client($crate::client::Client);

        impl Client {
            /// Starts building a client.
            ///
            /// ```
            #[doc = concat!("use ", module_path!(), "::Client;")]
            ///
            /// let client = Client::builder().base_url("https://gateway.example/v1").secret("sk_example").build()?;
            /// # Ok::<(), onceward::Invalid>(())
            /// ```
            pub fn builder() -> $crate::client::builder::Builder<Self> {
                $crate::client::builder::Builder::new(dialect(), Self)
            }

            /// A client with default settings, and its secret and base URL from the environment.
            ///
            /// ```no_run
            #[doc = concat!("use ", module_path!(), "::Client;")]
            ///
            /// let client = Client::from_env()?;
            /// # Ok::<(), onceward::Invalid>(())
            /// ```
            ///
            /// # Errors
            ///
            /// If a variable that it needs is missing or unusable. The error names it.
            pub fn from_env() -> Result<Self, $crate::invalid::Invalid> {
                Self::builder().env().build()
            }

            /// As [`crate::Client::for_account`]: a client for another account, on this one's connections.
            ///
            /// # Errors
            ///
            /// If the name or the secret is empty or malformed.
            pub fn for_account(
                &self,
                name: &str,
                secret: impl Into<$crate::client::credential::Credential>,
            ) -> Result<Self, $crate::invalid::Invalid> {
                self.0.for_account(name, secret).map(Self)
            }
        }

        impl From<Client> for $crate::client::Client {
            fn from(client: Client) -> Self {
                client.0
            }
        }

        impl std::ops::Deref for Client {
            type Target = $crate::client::Client;

            fn deref(&self) -> &$crate::client::Client {
                &self.0
            }
        }
    };
}

/// Defines groups of endpoints, and the methods of the `Client` in scope that lead to them.
macro_rules! resources {
    ($($(#[$doc:meta])* $method:ident: $name:ident,)*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug)]
            pub struct $name<'a>(&'a $crate::client::Client);
        )*

        impl Client {
            $(
                $(#[$doc])*
                pub fn $method(&self) -> $name<'_> {
                    $name(self)
                }
            )*
        }
    };
}

pub(crate) use {resources, typed_client};
