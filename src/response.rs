//! A successful answer, decoded.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde_json::Value;

use crate::advice::{Advice, Effect, NextStep};
use crate::answer::Answer;
use crate::error::{Error, Failure};
use crate::key::IdempotencyKey;
use crate::operation::Operation;
use crate::problem::Details;

/// A decoded answer and how it was got. It dereferences to the value.
#[derive(Clone)]
pub struct Response<T = Value> {
    value: T,
    receipt: Receipt,
}

/// A successful answer that is not yet decoded.
#[derive(Clone)]
pub struct Receipt {
    pub(crate) success: Success,
    pub(crate) operation: Operation,
    pub(crate) attempts: u32,
    pub(crate) answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Success {
    Created,
    Replayed,
    AlreadyExists,
}

impl Success {
    pub fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Replayed => "replayed",
            Self::AlreadyExists => "already_exists",
        }
    }
}

impl Receipt {
    pub(crate) fn decode<T: DeserializeOwned>(self) -> Result<Response<T>, Error> {
        match self.parse() {
            Ok(value) => Ok(Response { value, receipt: self }),
            Err(why) => Err(self.unreadable(why)),
        }
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        let parsed = match self.answer.body.trim_ascii() {
            // Fine for any type that requires nothing.
            b"" => serde_json::from_str("null").or_else(|_| serde_json::from_str("{}")),
            // Checked whole, which is quicker than serde_json's check of each string.
            body if let Ok(text) = str::from_utf8(body) => serde_json::from_str(text),
            body => serde_json::from_slice(body),
        };
        // serde quotes the values that it stumbles on.
        let discreet = || serde_json::Error::custom("the answer, which holds a secret, has another shape");
        parsed.map_err(|why| if self.answer.secret { discreet() } else { why })
    }

    pub(crate) fn unreadable(self, why: serde_json::Error) -> Error {
        // Anything but JSON may have come from a proxy that never reached the provider.
        let ran = serde_json::from_slice::<IgnoredAny>(&self.answer.body).is_ok();
        let effect = if ran { Effect::Applied } else { Effect::Unknown };
        let next_step =
            if self.operation.method().is_safe() { NextStep::FixRequest } else { NextStep::Reconcile };
        let details = Details::new(self.operation, self.attempts, Advice::new(effect, next_step));
        Failure::Unreadable.with(Details {
            answer: Some(self.answer),
            source: Some(Arc::new(why)),
            ..details
        })
    }
}

impl<T> Response<T> {
    /// The error for an answer that decoded, but turns out not to say what is needed.
    pub(crate) fn unreadable(&self, why: &str) -> Error {
        self.receipt.clone().unreadable(serde_json::Error::custom(why))
    }

    /// The decoded value alone.
    pub fn into_value(self) -> T {
        self.value
    }

    /// The HTTP status.
    pub fn status(&self) -> StatusCode {
        self.receipt.answer.status
    }

    /// The answer's headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.receipt.answer.headers
    }

    /// The id to quote to the provider's support.
    pub fn request_id(&self) -> Option<&str> {
        self.receipt.answer.request_id.as_deref()
    }

    /// The key that was sent.
    pub fn key(&self) -> Option<&IdempotencyKey> {
        self.operation().key()
    }

    /// How many attempts the call made.
    pub fn attempts(&self) -> u32 {
        self.receipt.attempts
    }

    /// The operation that was sent.
    pub fn operation(&self) -> &Operation {
        &self.receipt.operation
    }

    /// The provider's code in an "already exists" answer.
    pub fn code(&self) -> Option<&str> {
        self.receipt.answer.code()
    }

    /// The id of the object that an "already exists" answer names.
    pub fn existing_id(&self) -> Option<&str> {
        self.receipt.answer.existing_id()
    }

    /// The answer as it came.
    pub fn body(&self) -> &[u8] {
        &self.receipt.answer.body
    }

    /// Decodes the answer again, into a type of your own.
    ///
    /// ```
    /// # fn example(response: onceward::Response) -> Result<(), serde_json::Error> {
    /// #[derive(serde::Deserialize)]
    /// struct Shipment {
    ///     id: String,
    /// }
    ///
    /// let shipment: Shipment = response.decode()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the answer has another shape.
    pub fn decode<U: DeserializeOwned>(&self) -> Result<U, serde_json::Error> {
        self.receipt.parse()
    }
}

impl<T> Deref for Response<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: fmt::Debug> fmt::Debug for Response<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response")
            .field("status", &self.status())
            .field("request_id", &self.request_id())
            .field("key", &self.key().map(IdempotencyKey::as_str))
            .field("attempts", &self.attempts())
            .field("value", if self.receipt.answer.secret { &"[redacted]" } else { &self.value })
            .finish()
    }
}
