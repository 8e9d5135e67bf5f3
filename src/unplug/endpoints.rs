//! unPLUG's typed methods.

use serde::Serialize;

use super::rules::{
    CHALLENGE_ENROLLMENTS, MEMBER_TOKENS, MEMBERS, OFFER_GRANTS, ORDER, ORDERS, POINTS_ADJUSTMENTS,
    REDEMPTIONS, REFUNDS,
};
use super::{Client, NewOrder, Order, OrderOutcome, PointsAdjustment};
use crate::client::call::Call;
use crate::model::{Object, SecretObject};
use crate::operation::path::Path;
use crate::outcome::Outcome;
use crate::response::Response;

crate::client::typed::resources! {
    /// Members and their points.
    members: Members,
    /// Redemptions.
    redemptions: Redemptions,
    /// Orders and refunds.
    orders: Orders,
    /// Offers. unPLUG has announced these, and may not serve them yet.
    offers: Offers,
    /// Challenges. unPLUG has announced these, and may not serve them yet.
    challenges: Challenges,
    /// Tokens with which a member calls.
    member_tokens: MemberTokens,
}

impl Members<'_> {
    /// Creates a member.
    ///
    /// ```
    /// # async fn example(unplug: onceward::unplug::Client, member: serde_json::Value) -> Result<(), onceward::Error> {
    /// let member = unplug.members().create(&member).await?;
    /// # Ok(()) }
    /// ```
    pub fn create(self, member: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(MEMBERS, member)
    }

    /// Adjusts a member's points.
    ///
    /// ```
    /// use onceward::unplug::PointsAdjustment;
    ///
    /// # async fn example(unplug: onceward::unplug::Client, key: onceward::IdempotencyKey)
    /// # -> Result<(), onceward::Error> {
    /// let adjustment = PointsAdjustment::new(40, "goodwill").note("A late delivery");
    /// unplug.members().adjust_points("m_1", &adjustment).key(key).await?;
    /// # Ok(()) }
    /// ```
    pub fn adjust_points(self, member_id: &str, adjustment: &PointsAdjustment) -> Call<Outcome<Object>> {
        self.0.typed_post_to(POINTS_ADJUSTMENTS, member_id, adjustment)
    }
}

impl Redemptions<'_> {
    /// Creates a redemption, which unPLUG holds for 15 minutes.
    ///
    /// ```
    /// # async fn example(unplug: onceward::unplug::Client, redemption: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// let redemption = unplug.redemptions().create(&redemption).await?;
    /// # Ok(()) }
    /// ```
    pub fn create(self, redemption: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(REDEMPTIONS, redemption)
    }
}

impl Orders<'_> {
    /// Credits an order. Its `external_order_id` is unique for ever, so it is safe to resend at any age.
    ///
    /// ```
    /// use onceward::unplug::NewOrder;
    ///
    /// # async fn example(unplug: onceward::unplug::Client) -> Result<(), onceward::Error> {
    /// let order = NewOrder::new("till-4-0381").placed_at("2027-01-04T12:00:00Z");
    /// println!("credited as {}", unplug.orders().create(&order).await?.order_id());
    /// # Ok(()) }
    /// ```
    pub fn create(self, order: &NewOrder) -> Call<OrderOutcome> {
        self.0.typed_post(ORDERS, order)
    }

    /// Reads an order. The path, `/orders/{id}`, is a guess.
    ///
    /// ```
    /// # async fn example(unplug: onceward::unplug::Client) -> Result<(), onceward::Error> {
    /// let order = unplug.orders().get("ord_1").await?;
    /// # Ok(()) }
    /// ```
    pub fn get(self, order_id: &str) -> Call<Response<Order>> {
        self.0.get(Path::new(ORDER).param(order_id)).returning()
    }

    /// Refunds an order. Only its key guards a refund, for 24 hours.
    ///
    /// ```
    /// # async fn example(unplug: onceward::unplug::Client, refund: serde_json::Value) -> Result<(), onceward::Error> {
    /// unplug.orders().refund("ord_1", &refund).await?;
    /// # Ok(()) }
    /// ```
    pub fn refund(self, order_id: &str, refund: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(REFUNDS, order_id, refund)
    }
}

impl Offers<'_> {
    /// Grants an offer. Announced: unPLUG may not serve it yet.
    ///
    /// ```
    /// # async fn example(unplug: onceward::unplug::Client, grant: serde_json::Value) -> Result<(), onceward::Error> {
    /// unplug.offers().grant("offer_1", &grant).await?;
    /// # Ok(()) }
    /// ```
    pub fn grant(self, offer_id: &str, grant: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(OFFER_GRANTS, offer_id, grant)
    }
}

impl Challenges<'_> {
    /// Enrolls a member in a challenge. Announced: unPLUG may not serve it yet.
    ///
    /// ```
    /// # async fn example(unplug: onceward::unplug::Client, enrollment: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// unplug.challenges().enroll("challenge_1", &enrollment).await?;
    /// # Ok(()) }
    /// ```
    pub fn enroll(self, challenge_id: &str, enrollment: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(CHALLENGE_ENROLLMENTS, challenge_id, enrollment)
    }
}

impl MemberTokens<'_> {
    /// Creates a token, for [`Client::as_member`].
    ///
    /// ```
    /// # async fn example(unplug: onceward::unplug::Client, request: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// let token = unplug.member_tokens().create(&request).await?;
    /// let fields = token.expose();
    /// # Ok(()) }
    /// ```
    pub fn create(self, request: &impl Serialize) -> Call<Outcome<SecretObject>> {
        self.0.typed_post(MEMBER_TOKENS, request)
    }
}
