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
    pub fn create(self, payment: &NewPayment) -> Call<Outcome<Payment>> {
        self.0.typed_post(PAYMENTS, payment)
    }

    /// Makes many payments under one key.
    pub fn bulk(self, rows: &[NewPayment]) -> Call<Outcome<Object>> {
        self.0.typed_post(BULK, &Rows { rows })
    }
}

impl Client {
    /// Resends a reward or payment that ended in [`ConfirmationRequired`](crate::Error::ConfirmationRequired),
    /// under the same key, with these `confirmations` in place of any that it had.
    pub fn confirm(&self, refused: &Operation, confirmations: &impl Serialize) -> Call<Outcome<Payment>> {
        self.with_confirmations(refused, &[REWARDS, PAYMENTS], confirmations)
    }

    /// As [`confirm`](Self::confirm), for a bulk payment.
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
