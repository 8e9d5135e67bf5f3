//! unPLUG's dialect and endpoint table.

use std::time::{Duration, SystemTime};

use http::Method;

use crate::dialect::Dialect;
use crate::dialect::endpoint::Endpoint;
use crate::dialect::table::Meaning;
use crate::dialect::when::When;
use crate::json;
use crate::operation::Operation;
use crate::timestamp::Timestamp;

pub(super) const MEMBERS: &str = "/members";
pub(super) const POINTS_ADJUSTMENTS: &str = "/members/{id}/points_adjustments";
pub(super) const REDEMPTIONS: &str = "/redemptions";
pub(super) const ORDERS: &str = "/orders";
pub(super) const ORDER: &str = "/orders/{id}";
pub(super) const REFUNDS: &str = "/orders/{id}/refunds";
pub(super) const OFFER_GRANTS: &str = "/offers/{id}/grants";
pub(super) const CHALLENGE_ENROLLMENTS: &str = "/challenges/{id}/enrollments";
pub(super) const MEMBER_TOKENS: &str = "/member_tokens";

const IN_PROGRESS: &str = "request_in_progress";
const KEY_REUSED: &str = "idempotency_key_reused";
const ORDER_EXISTS: &str = "order_already_exists";

/// An answer with a code and nothing but these is an error, even if a gateway has made its status 200.
const ERROR_FIELDS: [&str; 8] =
    ["code", "detail", "instance", "message", "order_id", "status", "title", "type"];

const REDEMPTION_HOLD: Duration = Duration::from_mins(15);

/// The outbox's flag for an order delivered after any redemption that it uses would have lapsed.
pub const LATE_ORDER: &str = "late_order";

crate::model::error_codes! {
    /// The endpoint needs a key, and none came.
    IdempotencyKeyRequired = "idempotency_key_required",
    /// The key was first used with another body.
    IdempotencyKeyReused = KEY_REUSED,
    /// The first request with this key is still running.
    RequestInProgress = IN_PROGRESS,
    /// An order with this `external_order_id` was credited earlier.
    OrderAlreadyExists = ORDER_EXISTS,
}

/// unPLUG's rules.
pub fn dialect() -> Dialect {
    let keyed = |path| Endpoint::post(path).keyed();
    let endpoints = [
        keyed(ORDERS)
            .guarded_by("external_order_id", When::code(ORDER_EXISTS))
            .queued_only_with("placed_at")
            .flag_with(late_order),
        keyed(MEMBERS),
        keyed(POINTS_ADJUSTMENTS),
        keyed(REDEMPTIONS),
        keyed(REFUNDS),
        keyed(OFFER_GRANTS),
        keyed(CHALLENGE_ENROLLMENTS),
        keyed(MEMBER_TOKENS).returns_secret(),
        keyed("*"),
        Endpoint::new(Method::GET, ORDER).repeatable(),
        Endpoint::new(Method::PATCH, "*").repeatable(),
        Endpoint::new(Method::DELETE, "*").repeatable(),
    ];
    let dialect = Dialect::new("unplug")
        .base_url("https://api.unplugdining.com/v1")
        .env_vars("UNPLUG_KEY", "UNPLUG_API")
        .keys_per_endpoint()
        .looks_up_keys_first()
        .stores_or_rolls_back_errors()
        .resource("/members/{id}")
        .resource(ORDER)
        .rule(When::class(2).and_only_fields(ERROR_FIELDS).and_has_field("/code"), Meaning::InDoubt)
        .details_at("")
        .existing_id_at("/order_id")
        .request_id_header("request-id")
        .replay_header("idempotent-replayed")
        .in_progress(When::code(IN_PROGRESS))
        .in_progress_wait(Duration::from_secs(1))
        .key_reused(When::code(KEY_REUSED));
    endpoints.into_iter().fold(dialect, Dialect::endpoint)
}

fn late_order(order: &Operation, _: &[u8]) -> Option<&'static str> {
    let placed_at = json::field(order.body(), "placed_at")
        .and_then(|text| Timestamp::from(serde_json::from_str::<String>(text).ok()?).read().ok());
    let began = placed_at.map_or(order.frozen_at(), |placed_at| placed_at.min(order.frozen_at()));
    (SystemTime::now() > began + REDEMPTION_HOLD).then_some(LATE_ORDER)
}
