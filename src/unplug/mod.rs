//! unPLUG: loyalty members, points and orders.
//!
//! ```
//! use onceward::unplug::{self, NewOrder};
//! use onceward::IdempotencyKey;
//!
//! async fn credit(unplug: &unplug::Client, key: IdempotencyKey) -> Result<String, onceward::Error> {
//!     let order = NewOrder::new("till-4-0381").placed_at("2027-01-04T12:00:00Z");
//!     let outcome = unplug.orders().create(&order).key(key).await?;
//!     Ok(outcome.order_id().to_owned())
//! }
//! ```

mod endpoints;
mod models;
mod rules;

pub use self::endpoints::{Challenges, MemberTokens, Members, Offers, Orders, Redemptions};
pub use self::models::{ExistingOrder, NewOrder, Order, OrderOutcome, PointsAdjustment};
pub use self::rules::{Code, LATE_ORDER, dialect};
use crate::client::credential::Credential;
use crate::invalid::Invalid;

crate::client::typed::typed_client! {
    /// A client for unPLUG. Its variables are `UNPLUG_KEY` and, optionally, `UNPLUG_API`.
}

impl Client {
    /// A client that calls with a member's token, and shares this one's connections and pacing.
    ///
    /// unPLUG keeps such a call's key per member, so a write in doubt can be resent under that member's
    /// next token. Pass a [`Credential`] to have expired tokens refreshed.
    ///
    /// ```
    /// # async fn example(unplug: onceward::unplug::Client, token: String, redemption: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// unplug.as_member("m_1", token)?.redemptions().create(&redemption).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the id or the token is empty or malformed.
    pub fn as_member(&self, member_id: &str, token: impl Into<Credential>) -> Result<Self, Invalid> {
        self.0.acting_for(member_id, token.into()).map(Self)
    }
}
