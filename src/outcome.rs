//! The ways in which a call succeeds.

use std::ops::Deref;

use serde::de::{DeserializeOwned, Error as _};
use serde_json::Value;

use crate::error::Error;
use crate::response::{Receipt, Response, Success};

/// The success of a write that has a key. It dereferences to its [`Response`], and on to the value.
#[derive(Clone, Debug)]
pub enum Outcome<T = Value> {
    /// The provider accepted the write, and did not mark its answer as a replay.
    Created(Response<T>),
    /// The provider had seen the key, and ran nothing. Look at the value to learn how the original ended.
    Replayed(Response<T>),
}

impl<T> Outcome<T> {
    /// The value, whichever success it was.
    pub fn into_value(self) -> T {
        let (Self::Created(response) | Self::Replayed(response)) = self;
        response.into_value()
    }

    /// Whether the provider had seen the key.
    pub fn is_replayed(&self) -> bool {
        matches!(self, Self::Replayed(_))
    }
}

impl<T> Deref for Outcome<T> {
    type Target = Response<T>;

    fn deref(&self) -> &Response<T> {
        let (Self::Created(response) | Self::Replayed(response)) = self;
        response
    }
}

/// The success of a write that may have a second guard besides its key, such as a unique order number.
#[derive(Clone, Debug)]
pub enum GuardedOutcome<T = Value, Existing = T> {
    /// The provider accepted the write, and did not mark its answer as a replay.
    Created(Response<T>),
    /// The provider had seen the key, and ran nothing.
    Replayed(Response<T>),
    /// The guard found that the write was done earlier. The answer names the existing object.
    AlreadyExists(Response<Existing>),
}

/// Where both answers decode to one type, as in a raw call, the outcome dereferences to the response.
impl<T> Deref for GuardedOutcome<T> {
    type Target = Response<T>;

    fn deref(&self) -> &Response<T> {
        let (Self::Created(response) | Self::Replayed(response) | Self::AlreadyExists(response)) = self;
        response
    }
}

impl<T> GuardedOutcome<T> {
    /// The value, whichever success it was.
    pub fn into_value(self) -> T {
        let (Self::Created(response) | Self::Replayed(response) | Self::AlreadyExists(response)) = self;
        response.into_value()
    }
}

/// What a call can return: [`Response`], [`Outcome`] or [`GuardedOutcome`] of any type that deserialises.
///
/// This trait is sealed.
pub trait FromAnswer: Sized + Send + 'static {
    #[doc(hidden)]
    const GUARDED: bool = false;

    #[doc(hidden)]
    fn from_receipt(receipt: Receipt) -> Result<Self, Error>;
}

impl<T: DeserializeOwned + Send + 'static> FromAnswer for Response<T> {
    fn from_receipt(receipt: Receipt) -> Result<Self, Error> {
        receipt.decode()
    }
}

impl<T: DeserializeOwned + Send + 'static> FromAnswer for Outcome<T> {
    fn from_receipt(receipt: Receipt) -> Result<Self, Error> {
        match receipt.success {
            Success::Created => receipt.decode().map(Self::Created),
            Success::Replayed => receipt.decode().map(Self::Replayed),
            Success::AlreadyExists => {
                Err(receipt
                    .unreadable(serde_json::Error::custom("only a `GuardedOutcome` can hold this answer")))
            }
        }
    }
}

impl<T, Existing> FromAnswer for GuardedOutcome<T, Existing>
where
    T: DeserializeOwned + Send + 'static,
    Existing: DeserializeOwned + Send + 'static,
{
    const GUARDED: bool = true;

    fn from_receipt(receipt: Receipt) -> Result<Self, Error> {
        match receipt.success {
            Success::Created => receipt.decode().map(Self::Created),
            Success::Replayed => receipt.decode().map(Self::Replayed),
            Success::AlreadyExists => receipt.decode().map(Self::AlreadyExists),
        }
    }
}
