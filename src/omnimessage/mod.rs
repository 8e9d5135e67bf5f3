//! OmniMessage: messages, contacts, campaigns and events.
//!
//! ```
//! use onceward::omnimessage::{self, Message};
//! use onceward::IdempotencyKey;
//!
//! async fn announce(omni: &omnimessage::Client, order: &str) -> Result<(), onceward::Error> {
//!     let message = Message::text("ch_1", "+15555550100", "Your parcel is on its way");
//!     omni.messages().send(&message).key(IdempotencyKey::derive("dispatched", [order])).await?;
//!     Ok(())
//! }
//! ```

mod batch;
mod endpoints;
mod models;
mod rules;

pub use self::batch::{Batch, BatchItem, ItemStatus};
pub use self::endpoints::{
    AutomationEvents, Campaigns, Channels, ContactLists, Contacts, IntegrationSources, Messages,
    WebhookEndpoints,
};
pub use self::models::Message;
pub use self::rules::{Code, ITEMS_NOT_ACCEPTED, dialect};

crate::client::typed::typed_client! {
    /// A client for OmniMessage. Its variables are `OMNIMESSAGE_API_KEY` and, optionally, `OMNIMESSAGE_API`.
}
