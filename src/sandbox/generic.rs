//! An API that follows the common `Idempotency-Key` conventions.

use http::StatusCode;
use serde_json::Value;

use super::Request;
use super::answer::{Answer, ApiError};
use super::api::{Api, Ids, create, in_progress, reused};
use super::keys::{Claim, DAY, Earlier, Fingerprint, Slot};

pub(super) struct Generic {
    pub secret_header: String,
    pub key: KeyIn,
}

pub(crate) enum KeyIn {
    Header(String),
    Field(String),
}

impl Default for Generic {
    fn default() -> Self {
        Self { secret_header: "authorization".into(), key: KeyIn::Header("idempotency-key".into()) }
    }
}

impl Api for Generic {
    fn secret<'a>(&self, request: &'a Request) -> &'a str {
        request.secret_in(&self.secret_header)
    }

    fn claim(&self, request: &Request) -> Result<Option<Claim>, ApiError> {
        let key = match &self.key {
            KeyIn::Header(name) => request.header(name).map(str::to_owned),
            KeyIn::Field(name) => request.json()[name].as_str().map(str::to_owned),
        };
        let Some(key) = key else { return Ok(None) };
        let slot = Slot::new(request, &[self.secret(request)], &key)?;
        let fingerprint = Fingerprint::PathAndBody(request.path.clone(), request.body.clone());
        Ok(Some(Claim { slot, fingerprint, lifetime: DAY }))
    }

    fn repeat(&self, earlier: Earlier<'_>) -> Option<Answer> {
        Some(match earlier.answer {
            _ if !earlier.same => reused(StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused").into(),
            None => in_progress("request_in_progress").into(),
            Some(answer) => answer.replay(),
        })
    }

    fn post(&mut self, request: &Request, ids: &mut Ids) -> Result<Answer, ApiError> {
        Ok(Answer::new(StatusCode::CREATED, create(request, ids)))
    }

    fn envelope(&self, problem: &ApiError, _request_id: &str) -> Value {
        problem.fields(str::to_lowercase)
    }

    fn request_id_header(&self) -> Option<&'static str> {
        Some("x-request-id")
    }
}
