//! Five real APIs, each stated through the public API and run against a mock of what its maker publishes.
//!
//! Where a fact is unconfirmed, the dialect takes the reading that cannot cause a duplicate, and the mock takes the
//! one that would.

mod adyen;
mod gocardless;
mod mock;
mod mollie;
mod paypal;
mod square;
