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
//!             NextStep::ResumeLater { after } => println!("keep {:?}, and resume it in {after:?}", error.operation()),
//!             NextStep::FixRequest => println!("fix the cause, and run this again: {error}"),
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
//! | call Stripe | [`Dialect::stripe`] |
//! | call any other API | [`Dialect`], [`Client`] |
//! | keep the HTTP client that you have | `middleware`, with the feature `reqwest-middleware` or `tower` |
//! | put a write in your own job queue | [`Operation`] |
//! | survive crashes and days of outage | `outbox`, with the feature `sqlite` or `postgres` |
//! | test your code | `sandbox` and `testing`, with the feature `sandbox` |
//! | call without a runtime | `Call::wait`, with the feature `blocking` |
//! | change timeouts, rotate secrets or watch calls | [`RetryPolicy`], [`Credential`], [`Builder`] |
//!
//! Nothing has been tried against the providers' live services.
#![cfg_attr(docsrs, feature(doc_cfg))]
// Some of the core serves only the outbox. A build with a store still reports what nothing uses.
#![cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(dead_code, unused_imports))]

// The vocabulary, as plain values.
mod account;
mod advice;
mod answer;
mod error;
mod fingerprint;
mod history;
mod invalid;
mod json;
mod key;
mod model;
mod operation;
mod outcome;
mod problem;
mod response;
mod sync;
mod text;
mod timestamp;

// The pure core, and the client that drives it.
mod client;
mod dialect;
mod pace;
mod retry;

pub mod fomopay;
#[cfg(any(feature = "reqwest-middleware", feature = "tower"))]
pub mod middleware;
pub mod omnimessage;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub mod outbox;
#[cfg(feature = "sandbox")]
pub mod sandbox;
mod stripe;
#[cfg(feature = "sandbox")]
pub mod testing;
pub mod unplug;

pub use http::{self, Method, StatusCode};
#[cfg(feature = "sqlx")]
pub use sqlx;
pub use {bytes::Bytes, reqwest, secrecy};

pub use crate::advice::{Effect, NextStep};
pub use crate::client::Client;
pub use crate::client::builder::Builder;
pub use crate::client::call::Call;
pub use crate::client::credential::*;
pub use crate::client::observe::{Event, Step};
pub use crate::client::transport::custom::{Transport, TransportError};
pub use crate::dialect::endpoint::Endpoint;
pub use crate::dialect::table::Meaning;
pub use crate::dialect::when::When;
pub use crate::dialect::{Dialect, KeyPlace};
pub use crate::error::Error;
pub use crate::invalid::Invalid;
pub use crate::key::IdempotencyKey;
pub use crate::model::{Object, SecretObject};
pub use crate::operation::Operation;
pub use crate::operation::path::Path;
pub use crate::outcome::{FromAnswer, GuardedOutcome, Outcome};
pub use crate::pace::setting::Pacing;
pub use crate::problem::{Cause, Problem};
pub use crate::response::Response;
pub use crate::retry::policy::RetryPolicy;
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

    #[cfg(feature = "reqwest-middleware")]
    #[doc = include_str!("../README.md")]
    mod readme {}

    #[cfg(all(feature = "reqwest-middleware", feature = "tower"))]
    pages!(middleware);

    #[cfg(feature = "postgres")]
    pages!(databases workers);

    pages!(architecture backfill comparison dialects errors guarantees guide keys outbox);
    pages!(pacing performance probe production providers retries runbook testing);
}
