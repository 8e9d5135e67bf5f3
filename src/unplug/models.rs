//! The fields that unPLUG documents.

use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::key::IdempotencyKey;
use crate::model::setters;
use crate::outcome::GuardedOutcome;
use crate::timestamp::Timestamp;

/// An order to credit.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct NewOrder {
    external_order_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    placed_at: Option<Timestamp>,
    #[serde(flatten)]
    extra: Map<String, Value>,
}

impl NewOrder {
    /// An order with your own id for it, which must be unique in your brand.
    ///
    /// ```
    /// let order = onceward::unplug::NewOrder::new("till-4-0381").placed_at("2027-01-04T12:00:00Z");
    /// ```
    pub fn new(external_order_id: impl Into<String>) -> Self {
        Self { external_order_id: external_order_id.into(), placed_at: None, extra: Map::new() }
    }
}

setters!(NewOrder {
    /// When the order was placed, which keeps its earning right if it is sent late. Take it from your row,
    /// not from the clock, so that a rebuilt body is the same. The outbox requires it.
    placed_at: Timestamp,
});

/// A change to a member's points.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct PointsAdjustment {
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    points: i64,
    reason: String,
    #[serde(flatten)]
    extra: Map<String, Value>,
}

impl PointsAdjustment {
    /// An adjustment by so many points, for a reason such as `goodwill`.
    ///
    /// ```
    /// let adjustment = onceward::unplug::PointsAdjustment::new(40, "goodwill").note("A late delivery");
    /// ```
    pub fn new(points: i64, reason: impl Into<String>) -> Self {
        Self { note: None, points, reason: reason.into(), extra: Map::new() }
    }
}

setters!(PointsAdjustment {
    /// A note in free text.
    note: String,
});

/// An order at unPLUG.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Order {
    /// unPLUG's id for it.
    #[serde(deserialize_with = "crate::model::id")]
    pub id: String,
    /// Every other field.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

/// unPLUG's answer to an order that it has already credited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExistingOrder {
    /// unPLUG's id for the order.
    #[serde(deserialize_with = "crate::model::id")]
    pub order_id: String,
    /// Every other field.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

/// The three ways in which an order ends up credited once.
pub type OrderOutcome = GuardedOutcome<Order, ExistingOrder>;

/// Reads the same thing from whichever response an outcome holds.
macro_rules! from_response {
    ($outcome:expr, $method:ident) => {
        match $outcome {
            Self::Created(response) | Self::Replayed(response) => response.$method(),
            Self::AlreadyExists(response) => response.$method(),
        }
    };
}

impl OrderOutcome {
    /// unPLUG's id for the order, whichever success it was.
    pub fn order_id(&self) -> &str {
        match self {
            Self::Created(order) | Self::Replayed(order) => &order.id,
            Self::AlreadyExists(existing) => &existing.order_id,
        }
    }

    /// The HTTP status.
    pub fn status(&self) -> StatusCode {
        from_response!(self, status)
    }

    /// The answer's headers.
    pub fn headers(&self) -> &HeaderMap {
        from_response!(self, headers)
    }

    /// The id to quote to unPLUG's support.
    pub fn request_id(&self) -> Option<&str> {
        from_response!(self, request_id)
    }

    /// The key that was sent.
    pub fn key(&self) -> Option<&IdempotencyKey> {
        from_response!(self, key)
    }

    /// How many attempts the call made.
    pub fn attempts(&self) -> u32 {
        from_response!(self, attempts)
    }
}
