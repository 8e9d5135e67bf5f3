//! Helps you test your own code: outcomes and errors made without a server, and simulated time.
//!
//! To test against the providers' rules, use the [sandbox](crate::sandbox). To answer a real client from a
//! closure, give it a [`Transport`](crate::Transport).

mod clients;
mod clock;
mod stub;

pub use self::stub::Stub;
