//! FomoPay's dialect and endpoint table.

use std::time::Duration;

use serde::Deserialize;

use super::Payment;
use crate::dialect::Dialect;
use crate::dialect::endpoint::Endpoint;
use crate::dialect::when::When;
use crate::operation::Operation;
use crate::retry::policy::RetryPolicy;

pub(super) const REWARDS: &str = "/rewards";
pub(super) const PAYMENTS: &str = "/payments";
pub(super) const BULK: &str = "/payments/bulk";

const DUPLICATE: &str = "DUPLICATE_PAYMENT";
const CONFIRMATION: &str = "CONFIRMATION_REQUIRED";

/// The outbox's flag for a payment, or a bulk of them, that the answer does not show as confirmed.
pub const NOT_CONFIRMED: &str = "not_confirmed";

crate::model::error_codes! {
    /// The key belongs to a different payment.
    DuplicatePayment = DUPLICATE,
    /// The payment needs a risk acknowledged.
    ConfirmationRequired = CONFIRMATION,
}

/// FomoPay's rules.
pub fn dialect() -> Dialect {
    Dialect::new("fomopay")
        .env_vars("FOMOPAY_API_KEY", "FOMOPAY_API")
        .endpoint(Endpoint::post(REWARDS).keyed_by_caller().flag_with(unconfirmed))
        .endpoint(Endpoint::post(PAYMENTS).keyed().flag_with(unconfirmed))
        .endpoint(Endpoint::post(BULK).keyed().flag_with(any_unconfirmed))
        // A guess, which costs nothing if wrong: a new webhook usually comes with its signing secret.
        .endpoint(Endpoint::post("/webhooks").returns_secret())
        .also_reads_key_from("idempotency_key")
        .no_spaces_in_keys()
        .retention(Duration::MAX)
        .keys_outlive_secrets()
        .refusals_free_keys()
        .looks_up_keys_first()
        .stores_or_rolls_back_errors()
        .code_at("/error/code")
        .message_at("/error/message")
        .details_at("/error/details")
        .existing_id_at("/error/details/payment_id")
        .request_id_at("/error/request_id")
        .replay_header("idempotent-replayed")
        .replay_field("idempotent_replayed")
        .key_reused(When::code(DUPLICATE))
        .confirmation_required(When::code(CONFIRMATION))
}

/// The schedule of FomoPay's own SDK: 500 ms, doubling up to 8 s, give or take a quarter.
///
/// ```
/// use onceward::fomopay;
///
/// let builder = fomopay::Client::builder().retry(fomopay::retry_policy());
/// ```
pub fn retry_policy() -> RetryPolicy {
    RetryPolicy::default()
        .backoff(Duration::from_millis(500), Duration::from_secs(8))
        .proportional_jitter(0.25)
}

fn unconfirmed(_: &Operation, answer: &[u8]) -> Option<&'static str> {
    let confirmed = serde_json::from_slice::<Payment>(answer).is_ok_and(|payment| payment.is_confirmed());
    (!confirmed).then_some(NOT_CONFIRMED)
}

fn any_unconfirmed(sent: &Operation, answer: &[u8]) -> Option<&'static str> {
    #[derive(Deserialize)]
    struct Bulk {
        payments: Vec<Payment>,
    }
    let rows = serde_json::from_slice::<super::models::Rows<Vec<serde::de::IgnoredAny>>>(sent.body());
    let confirmed = rows.ok().zip(serde_json::from_slice::<Bulk>(answer).ok()).is_some_and(|(sent, bulk)| {
        bulk.payments.len() == sent.rows.len() && bulk.payments.iter().all(Payment::is_confirmed)
    });
    (!confirmed).then_some(NOT_CONFIRMED)
}
