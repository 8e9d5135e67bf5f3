//! FomoPay's typed methods.

use serde::Serialize;

use super::models::Rows;
use super::rules::{BULK, PAYMENTS, REWARDS};
use super::{Client, NewPayment, Payment};
use crate::client::call::Call;
use crate::invalid::Invalid;
use crate::key::IdempotencyKey;
use crate::model::Object;
use crate::operation::Operation;
use crate::operation::body;
use crate::outcome::Outcome;

crate::client::typed::resources! {
    /// Rewards.
    rewards: Rewards,
    /// Payments, one at a time or in bulk.
    payments: Payments,
}

impl Rewards<'_> {
    /// Pays a reward. Derive the key from the thing that is rewarded: FomoPay keeps it for ever.
    ///
    /// ```
    /// use onceward::IdempotencyKey;
    /// use onceward::fomopay::NewPayment;
    ///
    /// # async fn example(fomopay: onceward::fomopay::Client) -> Result<(), onceward::Error> {
    /// let prize = NewPayment::new("@winner", 500, "USDG").reason("Round 7");
    /// let payment = fomopay.rewards().create(&prize, IdempotencyKey::derive("prize", ["round-7"])).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// There is no default key:
    ///
    /// ```compile_fail,E0061
    /// # fn pay(fomopay: onceward::fomopay::Client, reward: onceward::fomopay::NewPayment) {
    /// fomopay.rewards().create(&reward);
    /// # }
    /// ```
    pub fn create(self, reward: &NewPayment, key: impl Into<IdempotencyKey>) -> Call<Outcome<Payment>> {
        self.0.typed_post(REWARDS, reward).key(key)
    }
}

impl Payments<'_> {
    /// Makes a payment.
    ///
    /// ```
    /// use onceward::fomopay::{Decimal, NewPayment};
    ///
    /// # async fn example(fomopay: onceward::fomopay::Client, key: onceward::IdempotencyKey)
    /// # -> Result<(), onceward::Error> {
    /// let invoice = NewPayment::new("@supplier", Decimal::new(12_50, 2), "USDG");
    /// let payment = fomopay.payments().create(&invoice).key(key).await?;
    /// println!("confirmed: {}", payment.is_confirmed());
    /// # Ok(()) }
    /// ```
    pub fn create(self, payment: &NewPayment) -> Call<Outcome<Payment>> {
        self.0.typed_post(PAYMENTS, payment)
    }

    /// Makes many payments under one key.
    ///
    /// ```
    /// use onceward::fomopay::NewPayment;
    ///
    /// # async fn example(fomopay: onceward::fomopay::Client, key: onceward::IdempotencyKey)
    /// # -> Result<(), onceward::Error> {
    /// let rows = ["@first", "@second"].map(|winner| NewPayment::new(winner, 5, "USDG"));
    /// fomopay.payments().bulk(&rows).key(key).await?;
    /// # Ok(()) }
    /// ```
    pub fn bulk(self, rows: &[NewPayment]) -> Call<Outcome<Object>> {
        self.0.typed_post(BULK, &Rows { rows })
    }
}

impl Client {
    /// Resends a reward or payment that ended in [`ConfirmationRequired`](crate::Error::ConfirmationRequired),
    /// under the same key, with these `confirmations` in place of any that it had.
    ///
    /// ```
    /// # async fn example(fomopay: onceward::fomopay::Client, error: onceward::Error, acknowledged: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// if let onceward::Error::ConfirmationRequired(risk) = error {
    ///     // A person has seen `risk.details()`, and has given what they acknowledge.
    ///     fomopay.confirm(risk.operation(), &acknowledged).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn confirm(&self, refused: &Operation, confirmations: &impl Serialize) -> Call<Outcome<Payment>> {
        self.with_confirmations(refused, &[REWARDS, PAYMENTS], confirmations)
    }

    /// As [`confirm`](Self::confirm), for a bulk payment.
    ///
    /// ```
    /// # async fn example(fomopay: onceward::fomopay::Client, risk: onceward::Problem, acknowledged: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// fomopay.confirm_bulk(risk.operation(), &acknowledged).await?;
    /// # Ok(()) }
    /// ```
    pub fn confirm_bulk(&self, refused: &Operation, confirmations: &impl Serialize) -> Call<Outcome<Object>> {
        self.with_confirmations(refused, &[BULK], confirmations)
    }

    fn with_confirmations<O>(
        &self,
        refused: &Operation,
        paths: &[&str],
        confirmations: &impl Serialize,
    ) -> Call<O> {
        let fits = refused.provider() == self.dialect().name && paths.contains(&self.endpoint(refused).path);
        match refused.key().filter(|_| fits) {
            Some(key) => {
                let body = body::with_field(refused.body(), "confirmations", confirmations);
                self.follow_up(refused, body).key(key)
            }
            None => {
                let unfit = Invalid::Operation(format!(
                    "this confirms only a FomoPay POST to {}",
                    paths.join(" or ")
                ));
                self.follow_up(refused, Err(unfit))
            }
        }
    }
}
