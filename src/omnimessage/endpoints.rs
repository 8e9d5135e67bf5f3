//! OmniMessage's typed methods.

use bytes::Bytes;
use http::Method;
use serde::Serialize;

use super::batch::{Items, MESSAGE_BATCH, follow_up};
use super::{Batch, Client, Message, rules};
use crate::client::call::Call;
use crate::error::Error;
use crate::model::{Object, SecretObject};
use crate::operation::path::Path;
use crate::outcome::Outcome;
use crate::response::Response;

crate::client::typed::resources! {
    /// Messages, one at a time or in batches.
    messages: Messages,
    /// Channels.
    channels: Channels,
    /// Webhook endpoints.
    webhook_endpoints: WebhookEndpoints,
    /// Contacts.
    contacts: Contacts,
    /// Contact lists.
    contact_lists: ContactLists,
    /// Campaigns.
    campaigns: Campaigns,
    /// Integration sources, and the webhooks that they receive.
    integration_sources: IntegrationSources,
    /// Events that drive automations.
    automation_events: AutomationEvents,
}

impl Messages<'_> {
    /// Sends a message.
    pub fn send(self, message: &Message) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::MESSAGES, message)
    }

    /// Sends a batch under one key. Look at each result: a success may hold rejected items.
    pub fn send_batch(self, messages: &[Message]) -> Call<Outcome<Batch>> {
        self.0.typed_post(MESSAGE_BATCH, &Items { messages })
    }

    /// Builds the batch of only those items that `first` marks as rejected, or `None` if it marks none.
    ///
    /// Its key is derived from the first batch's and is as old, so building and sending it twice is safe.
    /// Its own results count from 0, and it can be followed up in turn.
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`], about the first batch, if its results cannot be matched to its items beyond doubt.
    pub fn resend_rejected(self, first: &Response<Batch>) -> Result<Option<Call<Outcome<Batch>>>, Error> {
        Ok(follow_up(first)?.map(|(body, key)| self.0.follow_up(first.operation(), Ok(body)).key(key)))
    }

    /// Simulates an inbound message.
    pub fn simulate_inbound(self, message: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::TEST_INBOUND, message)
    }
}

impl Channels<'_> {
    /// Connects a channel.
    pub fn connect(self, channel: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::CHANNELS, channel)
    }
}

impl WebhookEndpoints<'_> {
    /// Creates a webhook endpoint.
    pub fn create(self, endpoint: &impl Serialize) -> Call<Outcome<SecretObject>> {
        self.0.typed_post(rules::WEBHOOKS, endpoint)
    }

    /// Replaces an endpoint's signing secret.
    pub fn roll_secret(self, id: &str, options: &impl Serialize) -> Call<Outcome<SecretObject>> {
        self.0.typed_post_to(rules::WEBHOOK_ROLL_SECRET, id, options)
    }

    /// Has a test event sent to an endpoint.
    pub fn test(self, id: &str, options: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::WEBHOOK_TEST, id, options)
    }
}

impl Contacts<'_> {
    /// Creates a contact.
    pub fn create(self, contact: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::CONTACTS, contact)
    }

    /// Creates a contact, or updates the one that has its phone number.
    pub fn upsert(self, contact: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::CONTACT_UPSERT, contact)
    }

    /// Changes many contacts' tags.
    pub fn tag(self, changes: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::CONTACT_TAGS, changes)
    }
}

impl ContactLists<'_> {
    /// Creates a list.
    pub fn create(self, list: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::LISTS, list)
    }

    /// Puts contacts on a list.
    pub fn add_members(self, id: &str, members: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::LIST_ADD, id, members)
    }

    /// Takes contacts off a list.
    pub fn remove_members(self, id: &str, members: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::LIST_REMOVE, id, members)
    }
}

impl Campaigns<'_> {
    /// Creates a campaign.
    pub fn create(self, campaign: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::CAMPAIGNS, campaign)
    }

    /// Launches a campaign.
    pub fn launch(self, id: &str, options: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::CAMPAIGN_LAUNCH, id, options)
    }

    /// Pauses a campaign.
    pub fn pause(self, id: &str, options: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::CAMPAIGN_PAUSE, id, options)
    }

    /// Resumes a paused campaign.
    pub fn resume(self, id: &str, options: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::CAMPAIGN_RESUME, id, options)
    }

    /// Cancels a campaign.
    pub fn cancel(self, id: &str, options: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::CAMPAIGN_CANCEL, id, options)
    }
}

impl IntegrationSources<'_> {
    /// Registers a source.
    pub fn register(self, source: &impl Serialize) -> Call<Outcome<SecretObject>> {
        self.0.typed_post(rules::SOURCES, source)
    }

    /// Replaces a source's key.
    pub fn roll_key(self, id: &str, options: &impl Serialize) -> Call<Outcome<SecretObject>> {
        self.0.typed_post_to(rules::SOURCE_ROLL_KEY, id, options)
    }

    /// Hands a platform's own webhook to a source, byte for byte.
    pub fn ingest(self, platform: &str, source_id: &str, webhook: impl Into<Bytes>) -> Call<Outcome<Object>> {
        self.0.call(
            Method::POST,
            Path::new(rules::INGEST).param(platform).param(source_id),
            Ok(webhook.into()),
        )
    }
}

impl AutomationEvents<'_> {
    /// Pushes an event.
    pub fn push(self, event: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::EVENTS, event)
    }

    /// Pushes many events under one key. `batch` is the whole body.
    pub fn push_batch(self, batch: &impl Serialize) -> Call<Outcome<Batch>> {
        self.0.typed_post(rules::EVENT_BATCH, batch)
    }
}
