//! Stripe's dialect. Users bring their own models.

use http::Method;

use crate::dialect::Dialect;
use crate::dialect::endpoint::Endpoint;
use crate::dialect::table::Meaning;
use crate::dialect::when::When;

const REPLAYED: &str = "idempotent-replayed";

/// Stripe changes these with a POST to the object's own path, so the outbox must keep such writes in order.
const RESOURCES: [&str; 14] = [
    "accounts",
    "charges",
    "customers",
    "invoiceitems",
    "invoices",
    "payment_intents",
    "payment_methods",
    "payouts",
    "prices",
    "products",
    "setup_intents",
    "subscription_items",
    "subscriptions",
    "transfers",
];

impl Dialect {
    /// Stripe's API v1: a key on every POST, [form bodies](Self::form_bodies), its errors and its retry hint.
    ///
    /// [`Builder::env`](crate::Builder::env) reads the secret from `STRIPE_API_KEY`. The base URL ends in `/v1`.
    ///
    /// ```no_run
    /// use onceward::{Client, Dialect};
    /// use serde_json::json;
    ///
    /// # async fn example() -> Result<(), onceward::Error> {
    /// let stripe = Client::builder(Dialect::stripe()).env().build()?;
    /// let refund = stripe.post("/refunds", &json!({ "charge": "ch_1", "metadata": { "ticket": 7 } })).await?;
    /// println!("{}", refund["id"]);
    /// # Ok(())
    /// # }
    /// ```
    pub fn stripe() -> Self {
        // Keys are left to belong to the secret, as Stripe's own pages do not confirm that they are the account's.
        let mut dialect = Self::new("stripe")
            .base_url("https://api.stripe.com/v1")
            .env_vars("STRIPE_API_KEY", "STRIPE_API")
            .account_header("stripe-account")
            .account_header("stripe-context")
            .form_bodies()
            .endpoint(Endpoint::post("*").keyed())
            .endpoint(Endpoint::post("/ephemeral_keys").keyed().returns_secret())
            .endpoint(Endpoint::post("/webhook_endpoints").keyed().returns_secret())
            .endpoint(Endpoint::new(Method::DELETE, "*").repeatable())
            .stores_or_rolls_back_errors()
            .code_at("/error/code")
            .message_at("/error/message")
            .details_at("/error")
            .request_id_header("request-id")
            .replay_header(REPLAYED)
            .should_retry_header("stripe-should-retry")
            // Every error has a type, but only some have a code.
            .rule(When::class(2).and_only_fields(["error"]), Meaning::InDoubt)
            // A stored conflict would never clear.
            .rule(When::status(409).and_header(REPLAYED, "true"), Meaning::InDoubt)
            // First, since this error may have the same type as the next.
            .in_progress(When::status(409).and_has_field("/error"))
            .key_reused(When::class(4).and_field("/error/type", "idempotency_error"));
        // Stripe keeps every error once the endpoint has started, and only then can a card be declined.
        dialect.stored_refusals = &["card_declined"];
        RESOURCES.iter().fold(dialect, |dialect, kind| dialect.resource(format!("/{kind}/{{id}}")))
    }
}
