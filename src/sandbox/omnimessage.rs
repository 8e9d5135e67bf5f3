//! OmniMessage: optional keys for the whole account, and batches that succeed item by item.

use std::collections::HashSet;

use http::StatusCode;
use serde_json::{Value, json};

use super::Request;
use super::answer::{Answer, ApiError};
use super::api::{Api, Ids, create, echo, in_progress, items, object, reused};
use super::keys::{Claim, DAY, Earlier, Fingerprint, Slot};

#[derive(Default)]
pub(super) struct OmniMessage {
    pub rejected: HashSet<String>,
    pub sent: Vec<Value>,
}

impl OmniMessage {
    fn send(&mut self, message: Value, ids: &mut Ids) -> Result<Value, ApiError> {
        if message["to"].as_str().is_some_and(|to| self.rejected.contains(to)) {
            return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "This recipient cannot be reached.")
                .with_code("invalid_recipient"));
        }
        let message = echo(message, json!({ "id": ids.next("msg") }));
        self.sent.push(message.clone());
        Ok(message)
    }

    fn send_batch(&mut self, messages: &[Value], ids: &mut Ids) -> Value {
        let result = |(index, message): (usize, &Value)| match self.send(message.clone(), ids) {
            Ok(sent) => json!({ "index": index, "status": "accepted", "id": sent["id"] }),
            Err(problem) => {
                json!({ "index": index, "status": "rejected", "error": problem.fields(str::to_lowercase) })
            }
        };
        json!({ "results": messages.iter().enumerate().map(result).collect::<Value>() })
    }
}

impl Api for OmniMessage {
    fn claim(&self, request: &Request) -> Result<Option<Claim>, ApiError> {
        let Some(key) = &request.key else { return Ok(None) };
        // The path is in neither the scope nor the comparison, since the documents name only the body.
        let slot = Slot::new(request, &[], key)?;
        Ok(Some(Claim { slot, fingerprint: Fingerprint::Body(request.body.clone()), lifetime: DAY }))
    }

    fn repeat(&self, earlier: Earlier<'_>) -> Option<Answer> {
        Some(match earlier.answer {
            // Whatever the body: the first request may yet fail and leave the key free.
            None => in_progress("idempotency_key_in_use").into(),
            Some(answer) if earlier.same => answer.replay(),
            Some(_) => reused(StatusCode::CONFLICT, "idempotency_key_reused").into(),
        })
    }

    fn post(&mut self, request: &Request, ids: &mut Ids) -> Result<Answer, ApiError> {
        let (status, body) = match request.segments()[..] {
            ["messages"] => (StatusCode::ACCEPTED, self.send(object(request)?, ids)?),
            ["messages", "batch"] => {
                (StatusCode::MULTI_STATUS, self.send_batch(items(&request.json(), "messages")?, ids))
            }
            ["automation_events", "batch"] => {
                items(&request.json(), "events")?;
                (StatusCode::ACCEPTED, create(request, ids))
            }
            ["webhook_endpoints"] | ["webhook_endpoints", _, "roll_secret"] => {
                let secret = json!({ "secret": ids.next("sandbox_signing_secret") });
                (StatusCode::CREATED, echo(create(request, ids), secret))
            }
            ["integration_sources"] | ["integration_sources", _, "roll_key"] => {
                let key = json!({ "key": ids.next("sandbox_source_key") });
                (StatusCode::CREATED, echo(create(request, ids), key))
            }
            _ => (StatusCode::CREATED, create(request, ids)),
        };
        Ok(Answer::new(status, body))
    }

    fn envelope(&self, problem: &ApiError, _request_id: &str) -> Value {
        json!({ "error": problem.fields(str::to_lowercase) })
    }

    fn request_id_header(&self) -> Option<&'static str> {
        Some("x-request-id")
    }
}
