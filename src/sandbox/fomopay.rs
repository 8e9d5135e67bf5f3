//! FomoPay: permanent keys for the whole project, bound to a payment's meaning rather than its bytes.

use std::collections::{HashMap, HashSet};

use http::StatusCode;
use rust_decimal::Decimal;
use serde_json::{Value, json};

use super::Request;
use super::answer::{Answer, ApiError};
use super::api::{Api, Ids, create, echo, invalid, items, object, reused};
use super::keys::{Claim, Earlier, FOR_EVER, Fingerprint, Slot};

/// With the recipient and the amount, the fields that make two payments the same.
const COMPARED_AS_SENT: [&str; 7] = ["asset", "memo", "reason", "metadata", "vault", "visibility", "source"];

#[derive(Default)]
pub(super) struct FomoPay {
    /// Handles that cannot be paid.
    pub rejected: HashSet<String>,
    /// Handles that are paid only with a confirmation.
    pub risky: HashSet<String>,
    /// The status of every payment, once a test has set one.
    pub status: Option<String>,
    payments: HashMap<String, Value>,
}

impl FomoPay {
    fn check(&self, payment: &Value, confirmed: bool) -> Result<(), ApiError> {
        normalise(payment)?;
        let Some(recipient) = payment["recipient"].as_str().map(handle) else { return Ok(()) };
        if self.rejected.contains(&recipient) {
            return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "This recipient cannot be paid.")
                .with_code("UNKNOWN_RECIPIENT"));
        }
        if self.risky.contains(&recipient) && !confirmed && !has_confirmations(payment) {
            return Err(ApiError::new(StatusCode::PRECONDITION_REQUIRED, "Confirm the risk and send again.")
                .with_code("CONFIRMATION_REQUIRED"));
        }
        Ok(())
    }

    fn pay(&mut self, payment: Value, ids: &mut Ids) -> Value {
        let id = ids.next("pay");
        let payment = echo(payment, json!({ "object": "payment", "payment_id": id }));
        self.payments.insert(id, payment.clone());
        payment
    }

    /// A payment or a batch as it is now.
    fn current(&self, mut created: Value) -> Value {
        if created["object"] == "payment" {
            created["status"] = json!(self.status.as_deref().unwrap_or("CONFIRMED"));
        } else if let Some(Value::Array(payments)) = created.get_mut("payments") {
            *payments = payments.drain(..).map(|payment| self.current(payment)).collect();
        }
        created
    }

    fn answer(&self, created: Value, replayed: bool) -> Answer {
        let status = if replayed { StatusCode::OK } else { StatusCode::CREATED };
        let body = echo(self.current(created), json!({ "idempotent_replayed": replayed }));
        Answer { replayed, ..Answer::new(status, body) }
    }
}

impl Api for FomoPay {
    fn claim(&self, request: &Request) -> Result<Option<Claim>, ApiError> {
        let (required, bulk) = match request.segments()[..] {
            ["rewards"] => (true, false),
            ["payments"] => (false, false),
            ["payments", "bulk"] => (false, true),
            _ => return Ok(None),
        };
        let body = object(request)?;
        let key = match (request.key.as_deref(), &body["idempotency_key"]) {
            (None, Value::Null) if required => return Err(invalid("A reward needs an idempotency key.")),
            (None, Value::Null) => return Ok(None),
            (Some(header), field) if field.is_null() || field == header => header,
            (None, Value::String(field)) => field,
            _ => {
                return Err(invalid(
                    "idempotency_key must be a string, and match the header if both are sent.",
                ));
            }
        };
        if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid("An idempotency key has only printable characters, and no spaces."));
        }
        let fields = if bulk {
            items(&body, "rows")?.iter().map(normalise).collect::<Result<_, _>>()?
        } else {
            normalise(&body)?
        };
        let slot = Slot::new(request, &[], key)?;
        Ok(Some(Claim { slot, fingerprint: Fingerprint::Fields(fields), lifetime: FOR_EVER }))
    }

    fn repeat(&self, earlier: Earlier<'_>) -> Option<Answer> {
        // No in-progress answer is documented, so a repeat waits. Refusals are never stored.
        let original = earlier.answer?.content.clone().unwrap_or_default();
        if earlier.same {
            return Some(self.answer(original, true));
        }
        let id = original["payment_id"].as_str().or(original["id"].as_str()).unwrap_or_default();
        Some(reused(StatusCode::CONFLICT, "DUPLICATE_PAYMENT").with_original(id).into())
    }

    fn post(&mut self, request: &Request, ids: &mut Ids) -> Result<Answer, ApiError> {
        let created = match request.segments()[..] {
            ["rewards" | "payments"] => {
                let payment = object(request)?;
                self.check(&payment, false)?;
                self.pay(payment, ids)
            }
            ["payments", "bulk"] => {
                let body = request.json();
                let rows = items(&body, "rows")?;
                // Every row is checked before any is paid, because a refusal creates nothing.
                rows.iter().try_for_each(|row| self.check(row, has_confirmations(&body)))?;
                let payments: Value = rows.iter().map(|row| self.pay(row.clone(), ids)).collect();
                json!({ "id": ids.next("batch"), "payments": payments })
            }
            _ => return Ok(Answer::new(StatusCode::CREATED, create(request, ids))),
        };
        Ok(self.answer(created, false))
    }

    fn get(&self, request: &Request) -> Result<Option<Value>, ApiError> {
        let ["payments", id] = request.segments()[..] else { return Ok(None) };
        Ok(self.payments.get(id).map(|payment| self.current(payment.clone())))
    }

    fn envelope(&self, problem: &ApiError, request_id: &str) -> Value {
        let mut error = problem.fields(str::to_uppercase);
        error["request_id"] = json!(request_id);
        if let Some(id) = &problem.original {
            error["details"] = json!({ "payment_id": id });
        }
        json!({ "error": error })
    }

    fn request_id_header(&self) -> Option<&'static str> {
        // The documents show a request id only in the body of an error.
        None
    }
}

/// The one spelling of a recipient.
pub(super) fn handle(recipient: &str) -> String {
    recipient.strip_prefix('@').unwrap_or(recipient).to_lowercase()
}

/// What a payment means, without how it was written.
fn normalise(payment: &Value) -> Result<Value, ApiError> {
    let mut fields: Value = COMPARED_AS_SENT.into_iter().map(|name| (name, payment[name].clone())).collect();
    fields["recipient"] = match &payment["recipient"] {
        Value::String(recipient) => json!(handle(recipient)),
        other => other.clone(),
    };
    fields["amount"] = match &payment["amount"] {
        Value::Null => Value::Null,
        Value::String(text) => amount(text)?,
        other => amount(&other.to_string())?,
    };
    Ok(fields)
}

fn amount(text: &str) -> Result<Value, ApiError> {
    let amount = Decimal::from_str_exact(text).or_else(|_| Decimal::from_scientific(text));
    Ok(json!(amount.map_err(|_| invalid("The amount is not a decimal number."))?.normalize().to_string()))
}

fn has_confirmations(body: &Value) -> bool {
    match &body["confirmations"] {
        Value::Array(list) => !list.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        Value::String(text) => !text.is_empty(),
        _ => false,
    }
}
