//! FomoPay: rewards and payments.
//!
//! A success means that the payment exists, not that it is paid: a replay shows whatever status the
//! original has now. Ask [`Payment::is_confirmed`].
//!
//! ```
//! use onceward::fomopay::{self, Decimal, NewPayment};
//! use onceward::IdempotencyKey;
//!
//! async fn pay_winner(fomopay: &fomopay::Client) -> Result<bool, onceward::Error> {
//!     let prize = NewPayment::new("@winner", Decimal::new(12_50, 2), "USDG").reason("Round 7");
//!     let payment = fomopay.rewards().create(&prize, IdempotencyKey::new("round-7-prize")?).await?;
//!     Ok(payment.is_confirmed())
//! }
//! ```
//!
//! Any other write, such as creating a webhook, is a raw call. It has no key, so it is retried only when it
//! provably did not run.

mod endpoints;
mod models;
mod rules;

pub use rust_decimal::Decimal;

pub use self::endpoints::{Payments, Rewards};
pub use self::models::{NewPayment, Payment, PaymentStatus};
pub use self::rules::{Code, NOT_CONFIRMED, dialect, retry_policy};

crate::client::typed::typed_client! {
    /// A client for FomoPay. Its variables are `FOMOPAY_API_KEY` and `FOMOPAY_API`, which has no default.
}
