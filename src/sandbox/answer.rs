//! What a provider answers, before it has a request id or an error envelope.

use http::StatusCode;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub status: StatusCode,
    /// A body of `Null` is sent as no body.
    pub content: Result<Value, ApiError>,
    pub replayed: bool,
}

impl Answer {
    pub fn new(status: StatusCode, body: Value) -> Self {
        Self { status, content: Ok(body), replayed: false }
    }

    pub fn replay(&self) -> Self {
        Self { replayed: true, ..self.clone() }
    }
}

impl From<ApiError> for Answer {
    fn from(problem: ApiError) -> Self {
        Self { status: problem.status, content: Err(problem), replayed: false }
    }
}

/// A refusal.
#[derive(Clone, Debug)]
pub(super) struct ApiError {
    status: StatusCode,
    message: &'static str,
    code: Option<String>,
    /// The id of the object that the request collided with.
    pub original: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: &'static str) -> Self {
        Self { status, message, code: None, original: None }
    }

    pub fn with_code(self, code: impl Into<String>) -> Self {
        Self { code: Some(code.into()), ..self }
    }

    pub fn with_original(self, id: impl Into<String>) -> Self {
        Self { original: Some(id.into()), ..self }
    }

    /// The fields that every envelope has. A missing code is made from the status, in the provider's `case`.
    pub fn fields(&self, case: fn(&str) -> String) -> Value {
        let reason = self.status.canonical_reason().unwrap_or("error");
        let code = self.code.clone().unwrap_or_else(|| case(&reason.replace(' ', "_")));
        json!({ "code": code, "message": self.message })
    }
}
