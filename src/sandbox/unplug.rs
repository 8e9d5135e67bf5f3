//! unPLUG: required keys for each caller and endpoint, and a permanent guard on orders.

use std::collections::HashMap;

use http::StatusCode;
use serde_json::{Value, json};

use super::Request;
use super::answer::{Answer, ApiError};
use super::api::{Api, Ids, create, echo, invalid, object};
use super::generic::Generic;
use super::keys::{Claim, DAY, Earlier, Fingerprint, Slot};

#[derive(Default)]
pub(super) struct Unplug {
    orders: HashMap<String, Value>,
    /// The id of the order that has each `external_order_id`.
    credited: HashMap<String, String>,
    /// The member that each token was issued for.
    members: HashMap<String, String>,
}

impl Unplug {
    fn credit_order(&mut self, body: Value, ids: &mut Ids) -> Result<Value, ApiError> {
        let external_id = id_in(&body, "external_order_id");
        if let Some(original) = external_id.as_ref().and_then(|id| self.credited.get(id)) {
            return Err(ApiError::new(StatusCode::CONFLICT, "An order has this external_order_id.")
                .with_code("order_already_exists")
                .with_original(original));
        }
        let id = ids.next("ord");
        let order = echo(body, json!({ "id": id }));
        if let Some(external_id) = external_id {
            self.credited.insert(external_id, id.clone());
        }
        self.orders.insert(id, order.clone());
        Ok(order)
    }

    fn issue_token(&mut self, request: &Request, ids: &mut Ids) -> Result<Value, ApiError> {
        let member = id_in(&request.json(), "member_id").ok_or(invalid("A token needs a member_id."))?;
        let token = ids.next("sandbox_member_token");
        self.members.insert(token.clone(), member);
        Ok(echo(create(request, ids), json!({ "token": token })))
    }
}

impl Api for Unplug {
    fn claim(&self, request: &Request) -> Result<Option<Claim>, ApiError> {
        let key = match &request.key {
            Some(key) => key,
            None if requires_key(request) => {
                return Err(invalid("This endpoint needs a key.").with_code("idempotency_key_required"));
            }
            None => return Ok(None),
        };
        // "Per endpoint" may mean the path or its template. A client that is safe under this reading is under both.
        let endpoint = request.segments().into_iter().step_by(2).collect::<Vec<_>>().join("/");
        let scope = match self.members.get(request.secret()) {
            Some(member) => ["member", member, &endpoint],
            None => ["secret", request.secret(), &endpoint],
        };
        let slot = Slot::new(request, &scope, key)?;
        Ok(Some(Claim { slot, fingerprint: Fingerprint::Body(request.body.clone()), lifetime: DAY }))
    }

    fn repeat(&self, earlier: Earlier<'_>) -> Option<Answer> {
        // unPLUG's statuses and codes are the conventional ones.
        Generic::default().repeat(earlier)
    }

    fn post(&mut self, request: &Request, ids: &mut Ids) -> Result<Answer, ApiError> {
        let created = match request.segments()[..] {
            ["orders"] => self.credit_order(object(request)?, ids)?,
            ["member_tokens"] => self.issue_token(request, ids)?,
            _ => create(request, ids),
        };
        Ok(Answer::new(StatusCode::CREATED, created))
    }

    fn get(&self, request: &Request) -> Result<Option<Value>, ApiError> {
        let ["orders", id] = request.segments()[..] else { return Ok(None) };
        let order =
            self.orders.get(id).ok_or(ApiError::new(StatusCode::NOT_FOUND, "No order has this id."))?;
        Ok(Some(order.clone()))
    }

    fn stores_refusals(&self) -> bool {
        true
    }

    fn envelope(&self, problem: &ApiError, _request_id: &str) -> Value {
        let mut body = problem.fields(str::to_lowercase);
        if let Some(id) = &problem.original {
            body["order_id"] = json!(id);
        }
        body
    }

    fn request_id_header(&self) -> Option<&'static str> {
        Some("request-id")
    }
}

fn requires_key(request: &Request) -> bool {
    matches!(
        request.segments()[..],
        ["members" | "redemptions" | "orders"]
            | ["members", _, "points_adjustments"]
            | ["orders", _, "refunds"]
            | ["offers", _, "grants"]
            | ["challenges", _, "enrollments"]
    )
}

/// An id of the caller's, which may be a string or a number.
fn id_in(body: &Value, field: &str) -> Option<String> {
    match &body[field] {
        Value::String(id) => Some(id.clone()),
        Value::Number(id) => Some(id.to_string()),
        _ => None,
    }
}
