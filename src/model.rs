//! What the providers' typed models share.

use std::fmt;
use std::ops::Deref;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An answer whose fields the provider does not document. It dereferences to JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(Value);

impl Object {
    /// Its `id` field, if it has one that is a string.
    pub fn id(&self) -> Option<&str> {
        self.0.get("id")?.as_str()
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl From<Object> for Value {
    fn from(object: Object) -> Self {
        object.0
    }
}

/// An answer that holds a secret. It neither prints nor serialises.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct SecretObject(Object);

impl SecretObject {
    /// Its `id` field, if it has one that is a string.
    pub fn id(&self) -> Option<&str> {
        self.0.id()
    }

    /// A top-level string field, still wrapped against accidental printing.
    pub fn secret(&self, field: &str) -> Option<SecretString> {
        self.0.get(field)?.as_str().map(SecretString::from)
    }

    /// The whole answer, secret included.
    pub fn expose(&self) -> &Value {
        &self.0
    }
}

impl fmt::Debug for SecretObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretObject([redacted])")
    }
}

/// Defines an enum of strings that keeps the values that it does not know.
macro_rules! open_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(from = "String", into = "String")]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
            /// A value that this release does not know.
            Other(String),
        }

        impl $name {
            /// The value as the provider spells it.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Other(text) => text,
                }
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                $(if text == $text { return Self::$variant; })*
                Self::Other(text)
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.as_str().to_owned()
            }
        }
    };
}

/// Defines a provider's `Code`.
macro_rules! error_codes {
    ($($variants:tt)*) => {
        $crate::model::open_enum! {
            /// The provider's error codes.
            Code { $($variants)* }
        }

        impl Code {
            /// The code in a problem, if its answer had one.
            pub fn of(problem: &$crate::Problem) -> Option<Self> {
                problem.code().map(|code| code.to_owned().into())
            }
        }
    };
}

/// Gives a request model its optional fields' setters, and `with` for its `extra` fields.
macro_rules! setters {
    ($name:ident { $($(#[$doc:meta])* $field:ident: $kind:ty,)* }) => {
        impl $name {
            $(
                $(#[$doc])*
                pub fn $field(mut self, $field: impl Into<$kind>) -> Self {
                    self.$field = Some($field.into());
                    self
                }
            )*

            /// Adds a field that this type does not name.
            pub fn with(mut self, field: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
                self.extra.insert(field.into(), value.into());
                self
            }
        }
    };
}

pub(crate) use {error_codes, open_enum, setters};
