//! An API that follows the common `Idempotency-Key` conventions.

use http::StatusCode;
use serde_json::Value;

use super::Request;
use super::answer::{Answer, Problem};
use super::api::{Api, Ids, create, in_progress, reused};
use super::keys::{Claim, DAY, Earlier, Fingerprint, Slot};

#[derive(Default)]
pub(super) struct Generic;

impl Api for Generic {
    fn claim(&self, request: &Request) -> Result<Option<Claim>, Problem> {
        let Some(key) = &request.key else { return Ok(None) };
        let slot = Slot::new(request, &[request.secret()], key)?;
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

    fn post(&mut self, request: &Request, ids: &mut Ids) -> Result<Answer, Problem> {
        Ok(Answer::new(StatusCode::CREATED, create(request, ids)))
    }

    fn envelope(&self, problem: &Problem, _request_id: &str) -> Value {
        problem.fields(str::to_lowercase)
    }

    fn request_id_header(&self) -> Option<&'static str> {
        Some("x-request-id")
    }
}
