//! The fields that FomoPay documents.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A reward, a payment or one row of a bulk payment.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct NewPayment {
    amount: String,
    asset: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    confirmations: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memo: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    recipient: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vault: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    visibility: Option<String>,
    #[serde(flatten)]
    extra: Map<String, Value>,
}

impl NewPayment {
    /// A payment of an exact amount of an asset to a handle.
    ///
    /// ```
    /// use onceward::fomopay::{Decimal, NewPayment};
    ///
    /// let twelve_fifty = NewPayment::new("@winner", Decimal::new(12_50, 2), "USDG").memo("Well played");
    /// ```
    pub fn new(recipient: impl Into<String>, amount: impl Into<Decimal>, asset: impl Into<String>) -> Self {
        Self {
            // Without trailing zeros, which a database column may add or drop.
            amount: amount.into().normalize().to_string(),
            asset: asset.into(),
            confirmations: None,
            memo: None,
            metadata: BTreeMap::new(),
            reason: None,
            recipient: recipient.into(),
            source: None,
            vault: None,
            visibility: None,
            extra: Map::new(),
        }
    }

    /// Adds an entry to its metadata.
    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metadata.insert(name.into(), value.into());
        self
    }
}

crate::model::setters!(NewPayment {
    /// Its memo.
    memo: String,
    /// What it is for.
    reason: String,
    /// The vault that pays it.
    vault: String,
    /// Its visibility.
    visibility: String,
    /// Its source.
    source: String,
    /// Risks that you acknowledge in advance.
    confirmations: Value,
});

/// The body of a bulk payment.
#[derive(Serialize, Deserialize)]
pub(super) struct Rows<T> {
    pub rows: T,
}

/// A payment at FomoPay, as it stood when the answer was sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Payment {
    /// FomoPay's id for it.
    #[serde(deserialize_with = "crate::model::id")]
    pub payment_id: String,
    /// Its status. On a replay, that is the original's status now.
    pub status: Option<PaymentStatus>,
    /// The kind of object, which is `payment`.
    pub object: Option<String>,
    /// Whether this answer is a replay.
    pub idempotent_replayed: Option<bool>,
    /// Every other field.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl Payment {
    /// Whether FomoPay shows it as confirmed. Neither `Created` nor `Replayed` says so.
    pub fn is_confirmed(&self) -> bool {
        self.status == Some(PaymentStatus::Confirmed)
    }
}

crate::model::open_enum! {
    /// How a payment stands. FomoPay documents one status, so any other is [`Other`](Self::Other).
    PaymentStatus {
        /// It went through.
        Confirmed = "CONFIRMED",
    }
}
