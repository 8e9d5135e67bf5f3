//! Makes an HTTP write happen exactly once.
#![cfg_attr(docsrs, feature(doc_cfg))]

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
