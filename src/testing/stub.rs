//! Outcomes and errors, made without a call.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::account::Account;
use crate::advice::{Advice, Effect, NextStep};
use crate::answer::{Answer, Envelope};
use crate::fingerprint::Scope;
use crate::key::IdempotencyKey;
use crate::operation::headers::Headers;
use crate::operation::{Operation, Request, body};
use crate::problem::{Cause, Details, Problem};
use crate::response::{Receipt, Response, Success};

/// Makes the [`Response`] or [`Problem`] inside any outcome or error, so that you can test your own `match`.
///
/// Nothing is derived or checked: the result says exactly what you set.
///
/// ```
/// use onceward::fomopay::Payment;
/// use onceward::testing::Stub;
/// use onceward::{Effect, Error, NextStep, Outcome};
/// use serde_json::json;
///
/// let paid = Stub::new().json(&json!({ "payment_id": "pay_1", "status": "CONFIRMED" }));
/// let outcome = Outcome::<Payment>::Replayed(paid.response());
/// assert!(outcome.is_confirmed());
///
/// let refused = Stub::new().status(402).code("no_funds").advice(Effect::NotApplied, NextStep::FixRequest);
/// let error = Error::Rejected(refused.problem());
/// assert_eq!(error.next_step(), NextStep::FixRequest);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Stub(Problem);

impl Default for Stub {
    fn default() -> Self {
        Self::new()
    }
}

impl Stub {
    /// One attempt at a POST with a generated key. It has no answer yet, and as a problem it says to reconcile.
    pub fn new() -> Self {
        let operation = Operation::new(Request {
            account: Arc::new(Account { provider: "stub".into(), ..Account::default() }),
            method: Method::POST,
            path: "/stub".into(),
            key: Some(IdempotencyKey::generate()),
            headers: Headers::default(),
            body: Bytes::new(),
            frozen_at: SystemTime::now(),
            scope: Scope::OTHER,
            marked: false,
        });
        Self(Details::new(operation, 1, Advice::new(Effect::Unknown, NextStep::Reconcile)).into())
    }

    /// The operation that was sent, such as a call that you have [frozen](crate::Call::freeze).
    pub fn operation(self, operation: Operation) -> Self {
        self.with(|details| details.operation = operation)
    }

    /// How many attempts were made.
    pub fn attempts(self, attempts: u32) -> Self {
        self.with(|details| details.attempts = attempts)
    }

    /// The answer's status. Default: 200.
    ///
    /// # Panics
    ///
    /// If it does not have three digits.
    pub fn status(self, status: u16) -> Self {
        self.with_answer(|answer| {
            answer.status = StatusCode::from_u16(status).expect("a status needs three digits")
        })
    }

    /// Adds a header to the answer.
    ///
    /// # Panics
    ///
    /// If HTTP does not allow the name or the value.
    pub fn header(self, name: &str, value: &str) -> Self {
        let name = HeaderName::try_from(name).expect("a header needs a valid name");
        let value = HeaderValue::try_from(value).expect("a header needs a valid value");
        self.with_answer(|answer| _ = answer.headers.append(name, value))
    }

    /// The answer's body, as JSON.
    ///
    /// # Panics
    ///
    /// If the value cannot be serialised.
    pub fn json(self, value: &impl Serialize) -> Self {
        self.body(body::encode(value).unwrap_or_else(|invalid| panic!("{invalid}")))
    }

    /// The answer's body, byte for byte.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        self.with_answer(|answer| answer.body = body.into())
    }

    /// The answer's request id.
    pub fn request_id(self, id: &str) -> Self {
        self.with_answer(|answer| answer.request_id = Some(id.into()))
    }

    /// The provider's error code.
    pub fn code(self, code: &str) -> Self {
        self.with_envelope(|envelope| envelope.code = Some(code.into()))
    }

    /// The provider's own words.
    pub fn message(self, message: &str) -> Self {
        self.with_envelope(|envelope| envelope.message = Some(message.into()))
    }

    /// The provider's structured details.
    pub fn details(self, details: Value) -> Self {
        self.with_envelope(|envelope| envelope.details = Some(details))
    }

    /// The id of the object that a conflict names.
    pub fn existing_id(self, id: &str) -> Self {
        self.with_envelope(|envelope| envelope.existing_id = Some(id.into()))
    }

    /// Why the last attempt failed, and the wait that the provider asked for.
    pub fn cause(self, cause: Cause, retry_after: Option<Duration>) -> Self {
        self.with(|details| (details.cause, details.retry_after) = (Some(cause), retry_after))
    }

    /// What the error says of the write, and what to do next.
    pub fn advice(self, effect: Effect, next_step: NextStep) -> Self {
        self.with(|details| details.advice = Advice { effect, next_step, ..details.advice })
    }

    /// Makes the error [ask for a new key](crate::Error::needs_new_key).
    pub fn needs_new_key(self) -> Self {
        self.with(|details| details.advice.needs_new_key = true)
    }

    /// The time [until which](crate::Error::retry_until) the error says that a retry is possible.
    pub fn retry_until(self, time: SystemTime) -> Self {
        self.with(|details| details.advice.retry_until = Some(time))
    }

    /// The problem, to wrap in a variant of [`Error`](crate::Error).
    pub fn problem(self) -> Problem {
        self.0
    }

    /// The response, to wrap in a variant of [`Outcome`](crate::Outcome) or [`GuardedOutcome`](crate::GuardedOutcome).
    ///
    /// # Panics
    ///
    /// If the body does not decode as `T`.
    pub fn response<T: DeserializeOwned>(self) -> Response<T> {
        let Details { operation, attempts, answer, .. } = *self.0.0;
        let receipt =
            Receipt { success: Success::Created, operation, attempts, answer: answer.unwrap_or_default() };
        receipt.decode().unwrap_or_else(|error| panic!("{error}"))
    }

    fn with(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(&mut self.0.0);
        self
    }

    fn with_answer(self, change: impl FnOnce(&mut Answer)) -> Self {
        self.with(|details| change(details.answer.get_or_insert_default()))
    }

    fn with_envelope(self, change: impl FnOnce(&mut Envelope)) -> Self {
        self.with_answer(|answer| change(answer.envelope.get_or_insert_default()))
    }
}
