//! What the providers' typed models share.

use std::fmt;
use std::ops::Deref;
use std::sync::OnceLock;

use secrecy::SecretString;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// An answer whose fields the provider does not document. It dereferences to JSON.
#[derive(Clone, Deserialize)]
#[serde(from = "Value")]
pub struct Object {
    json: Value,
    /// The digits of its id, where that is a number.
    numeric_id: OnceLock<Option<String>>,
}

impl Object {
    /// Its `id` field, if it has one that is a string or a whole number.
    pub fn id(&self) -> Option<&str> {
        let id = self.json.get("id")?;
        id.as_str().or_else(|| self.numeric_id.get_or_init(|| digits(id)).as_deref())
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.json
    }
}

impl From<Value> for Object {
    fn from(json: Value) -> Self {
        Self { json, numeric_id: OnceLock::new() }
    }
}

impl From<Object> for Value {
    fn from(object: Object) -> Self {
        object.json
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Object").field(&self.json).finish()
    }
}

/// Reads an id, which a provider may write as a string or as a whole number.
pub(crate) fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(id) => Ok(id),
        other => {
            digits(&other).ok_or_else(|| D::Error::custom("an id is neither a string nor a whole number"))
        }
    }
}

/// A number too large to be held exactly would name another object, so it gives none.
fn digits(id: &Value) -> Option<String> {
    (id.is_u64() || id.is_i64()).then(|| id.to_string())
}

/// An answer that holds a secret. It neither prints nor serialises.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct SecretObject(Object);

impl SecretObject {
    /// Its `id` field, if it has one that is a string or a whole number.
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

            pub(crate) fn spelt(text: &str) -> Self {
                $(if text == $text { return Self::$variant; })*
                Self::Other(text.to_owned())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self::spelt(&text)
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
            pub fn of(problem: &$crate::problem::Problem) -> Option<Self> {
                problem.code().map(Self::spelt)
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
