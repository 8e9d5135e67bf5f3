//! Makes an HTTP write happen exactly once.
//!
//! A write that times out may or may not have run. onceward retries it under one [`IdempotencyKey`], only
//! where that is safe, and says so when it cannot know.
//!
//! ```
//! use onceward::sandbox::{Fault, Sandbox};
//! use onceward::unplug::{NewOrder, OrderOutcome};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let sandbox = Sandbox::start()?;
//! let unplug = sandbox.unplug(); // In production: `unplug::Client::from_env()?`.
//!
//! sandbox.script([Fault::lose_answer()]);
//! let outcome = unplug.orders().create(&NewOrder::new("till-4-0381")).await?;
//!
//! assert!(matches!(outcome, OrderOutcome::Replayed(_)));
//! assert_eq!((outcome.attempts(), sandbox.ledger().len()), (2, 1));
//! # Ok(())
//! # }
//! ```
//!
//! # Keep a key on a row, and act on an error
//!
//! ```
//! use onceward::unplug::{self, PointsAdjustment};
//! use onceward::{Error, IdempotencyKey, NextStep};
//!
//! async fn apologise(unplug: &unplug::Client, key: &str, created_at: i64) -> Result<(), Error> {
//!     let key = IdempotencyKey::stored(key, created_at)?;
//!     let adjustment = PointsAdjustment::new(40, "goodwill");
//!     if let Err(error) = unplug.members().adjust_points("m_1", &adjustment).key(key).await {
//!         match error.next_step() {
//!             NextStep::RetryLater { after } => println!("run this again in {after:?}"),
//!             NextStep::FixRequest => println!("it did not run: {error}"),
//!             NextStep::Reconcile => println!("it may have run, so ask unPLUG: {error}"),
//!         }
//!     }
//!     Ok(())
//! }
//! ```
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | call a provider | [`unplug`], [`omnimessage`], [`fomopay`] |
//! | call any other API | [`Dialect`], [`Client`] |
//! | put a write in your own job queue | [`Operation`] |
//! | survive crashes and days of outage | `outbox`, with the feature `sqlite` or `postgres` |
//! | test your code | `sandbox`, with the feature `sandbox` |
//! | call without a runtime | `Call::wait`, with the feature `blocking` |
//! | change timeouts, rotate secrets or watch calls | [`RetryPolicy`], [`Credential`], [`Builder`] |
//!
//! Nothing has been tried against the providers' live services.
#![cfg_attr(docsrs, feature(doc_cfg))]
// Some of the core serves only the outbox. A build with a store still reports what nothing uses.
#![cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(dead_code, unused_imports))]

mod client;
mod dialect;
mod error;
mod key;
mod model;
mod operation;
mod outcome;
mod problem;
mod response;
mod retry;
mod timestamp;

pub mod fomopay;
pub mod omnimessage;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub mod outbox;
#[cfg(feature = "sandbox")]
pub mod sandbox;
pub mod unplug;

pub use http::{Method, StatusCode};
#[cfg(feature = "sqlx")]
pub use sqlx;
pub use {reqwest, secrecy};

pub use crate::client::{Builder, Call, Client, Credential, Event, Step};
pub use crate::dialect::{Dialect, Endpoint, KeyPlace, When};
pub use crate::error::{Effect, Error, Invalid, NextStep};
pub use crate::key::IdempotencyKey;
pub use crate::model::{Object, SecretObject};
pub use crate::operation::{Operation, Path};
pub use crate::outcome::{FromAnswer, GuardedOutcome, Outcome};
pub use crate::problem::{Cause, Problem};
pub use crate::response::Response;
pub use crate::retry::RetryPolicy;
pub use crate::timestamp::Timestamp;

/// Compiles every Rust snippet in the README and the manual as a test.
#[cfg(all(doctest, feature = "sqlite", feature = "blocking"))]
mod manual {
    macro_rules! pages {
        ($($page:ident)*) => {$(
            #[doc = include_str!(concat!("../docs/", stringify!($page), ".md"))]
            mod $page {}
        )*};
    }

    #[doc = include_str!("../README.md")]
    mod readme {}

    pages!(backfill comparison dialects errors keys outbox pacing performance production providers retries testing);
}
