//! What a provider must define, and the parts that providers have in common.

use std::collections::HashMap;

use http::StatusCode;
use serde_json::{Value, json};

use super::Request;
use super::answer::{Answer, ApiError};
use super::keys::{Claim, Earlier};

/// One provider's rules and objects.
pub(super) trait Api {
    /// The secret that a request carries, or an empty string.
    fn secret<'a>(&self, request: &'a Request) -> &'a str {
        request.secret()
    }

    /// The key that a POST asks for, if it has one that counts.
    fn claim(&self, request: &Request) -> Result<Option<Claim>, ApiError>;

    /// The answer to a key that is taken, or `None` to wait until the earlier request has finished.
    fn repeat(&self, earlier: Earlier<'_>) -> Option<Answer>;

    /// Runs a POST. A refusal must change nothing.
    fn post(&mut self, request: &Request, ids: &mut Ids) -> Result<Answer, ApiError>;

    /// Reads an object, or gives `None` where the provider keeps none.
    fn get(&self, _request: &Request) -> Result<Option<Value>, ApiError> {
        Ok(None)
    }

    /// Whether a refusal uses up its key.
    fn stores_refusals(&self) -> bool {
        false
    }

    /// The body of a refusal.
    fn envelope(&self, problem: &ApiError, request_id: &str) -> Value;

    fn request_id_header(&self) -> Option<&'static str>;
}

/// Ids that count from 1 for each prefix, so that a test sees the same ones on every run.
#[derive(Default)]
pub(super) struct Ids(HashMap<&'static str, u64>);

impl Ids {
    pub fn next(&mut self, prefix: &'static str) -> String {
        let count = self.0.entry(prefix).or_default();
        *count += 1;
        format!("{prefix}_{count}")
    }
}

/// `fields`, laid over those of `body` if that is an object.
pub(super) fn echo(body: Value, fields: Value) -> Value {
    match (body, fields) {
        (Value::Object(mut body), Value::Object(fields)) => {
            body.extend(fields);
            Value::Object(body)
        }
        (_, fields) => fields,
    }
}

/// A new object, for an endpoint with no rules of its own.
pub(super) fn create(request: &Request, ids: &mut Ids) -> Value {
    echo(request.json(), json!({ "id": ids.next("obj") }))
}

pub(super) fn invalid(message: &'static str) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, message)
}

pub(super) fn reused(status: StatusCode, code: &str) -> ApiError {
    ApiError::new(status, "Another request has used this key.").with_code(code)
}

pub(super) fn in_progress(code: &str) -> ApiError {
    ApiError::new(StatusCode::CONFLICT, "The first request with this key has not finished.").with_code(code)
}

/// The body, for an endpoint that reads its fields.
pub(super) fn object(request: &Request) -> Result<Value, ApiError> {
    Some(request.json()).filter(Value::is_object).ok_or(invalid("The body is not a JSON object."))
}

/// The items of a batch.
pub(super) fn items<'a>(body: &'a Value, field: &str) -> Result<&'a Vec<Value>, ApiError> {
    body[field]
        .as_array()
        .filter(|items| !items.is_empty() && items.iter().all(Value::is_object))
        .ok_or(invalid("A batch needs a list of one or more objects."))
}
