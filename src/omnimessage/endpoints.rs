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
    ///
    /// ```
    /// use onceward::omnimessage::Message;
    ///
    /// # async fn example(omni: onceward::omnimessage::Client) -> Result<(), onceward::Error> {
    /// let message = Message::text("ch_1", "+15555550100", "Your parcel is on its way").reference("A-1");
    /// println!("sent as {:?}", omni.messages().send(&message).await?.id());
    /// # Ok(()) }
    /// ```
    pub fn send(self, message: &Message) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::MESSAGES, message)
    }

    /// Sends a batch under one key. Look at each result: a success may hold rejected items.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, messages: &[onceward::omnimessage::Message])
    /// # -> Result<(), onceward::Error> {
    /// let batch = omni.messages().send_batch(messages).await?;
    /// println!("{} rejected", batch.results.iter().filter(|item| item.is_rejected()).count());
    /// # Ok(()) }
    /// ```
    pub fn send_batch(self, messages: &[Message]) -> Call<Outcome<Batch>> {
        self.0.typed_post(MESSAGE_BATCH, &Items { messages })
    }

    /// Builds the batch of only those items that `first` marks as rejected, or `None` if it marks none.
    ///
    /// Its key is derived from the first batch's and is as old, so building and sending it twice is safe.
    /// Its own results count from 0, and it can be followed up in turn.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, messages: &[onceward::omnimessage::Message])
    /// # -> Result<(), onceward::Error> {
    /// let first = omni.messages().send_batch(messages).await?;
    /// if let Some(follow_up) = omni.messages().resend_rejected(&first)? {
    ///     follow_up.await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`], about the first batch, if its results cannot be matched to its items beyond doubt.
    pub fn resend_rejected(self, first: &Response<Batch>) -> Result<Option<Call<Outcome<Batch>>>, Error> {
        Ok(follow_up(first)?.map(|(body, key)| self.0.follow_up(first.operation(), Ok(body)).key(key)))
    }

    /// Simulates an inbound message.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, message: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// omni.messages().simulate_inbound(&message).await?;
    /// # Ok(()) }
    /// ```
    pub fn simulate_inbound(self, message: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::TEST_INBOUND, message)
    }
}

impl Channels<'_> {
    /// Connects a channel.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, channel: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// let channel = omni.channels().connect(&channel).await?;
    /// # Ok(()) }
    /// ```
    pub fn connect(self, channel: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::CHANNELS, channel)
    }
}

impl WebhookEndpoints<'_> {
    /// Creates a webhook endpoint.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, endpoint: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// let endpoint = omni.webhook_endpoints().create(&endpoint).await?;
    /// # Ok(()) }
    /// ```
    pub fn create(self, endpoint: &impl Serialize) -> Call<Outcome<SecretObject>> {
        self.0.typed_post(rules::WEBHOOKS, endpoint)
    }

    /// Replaces an endpoint's signing secret.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, id: &str) -> Result<(), onceward::Error> {
    /// let endpoint = omni.webhook_endpoints().roll_secret(id, &serde_json::json!({})).await?;
    /// # Ok(()) }
    /// ```
    pub fn roll_secret(self, id: &str, options: &impl Serialize) -> Call<Outcome<SecretObject>> {
        self.0.typed_post_to(rules::WEBHOOK_ROLL_SECRET, id, options)
    }

    /// Has a test event sent to an endpoint.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, id: &str) -> Result<(), onceward::Error> {
    /// omni.webhook_endpoints().test(id, &serde_json::json!({})).await?;
    /// # Ok(()) }
    /// ```
    pub fn test(self, id: &str, options: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::WEBHOOK_TEST, id, options)
    }
}

impl Contacts<'_> {
    /// Creates a contact.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, contact: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// let contact = omni.contacts().create(&contact).await?;
    /// # Ok(()) }
    /// ```
    pub fn create(self, contact: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::CONTACTS, contact)
    }

    /// Creates a contact, or updates the one that has its phone number.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, contact: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// let contact = omni.contacts().upsert(&contact).await?;
    /// # Ok(()) }
    /// ```
    pub fn upsert(self, contact: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::CONTACT_UPSERT, contact)
    }

    /// Changes many contacts' tags.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, changes: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// omni.contacts().tag(&changes).await?;
    /// # Ok(()) }
    /// ```
    pub fn tag(self, changes: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::CONTACT_TAGS, changes)
    }
}

impl ContactLists<'_> {
    /// Creates a list.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, list: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// let list = omni.contact_lists().create(&list).await?;
    /// # Ok(()) }
    /// ```
    pub fn create(self, list: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::LISTS, list)
    }

    /// Puts contacts on a list.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, id: &str, members: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// omni.contact_lists().add_members(id, &members).await?;
    /// # Ok(()) }
    /// ```
    pub fn add_members(self, id: &str, members: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::LIST_ADD, id, members)
    }

    /// Takes contacts off a list.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, id: &str, members: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// omni.contact_lists().remove_members(id, &members).await?;
    /// # Ok(()) }
    /// ```
    pub fn remove_members(self, id: &str, members: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::LIST_REMOVE, id, members)
    }
}

impl Campaigns<'_> {
    /// Creates a campaign.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, campaign: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// let campaign = omni.campaigns().create(&campaign).await?;
    /// # Ok(()) }
    /// ```
    pub fn create(self, campaign: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::CAMPAIGNS, campaign)
    }

    /// Launches a campaign.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, id: &str) -> Result<(), onceward::Error> {
    /// omni.campaigns().launch(id, &serde_json::json!({})).await?;
    /// # Ok(()) }
    /// ```
    pub fn launch(self, id: &str, options: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::CAMPAIGN_LAUNCH, id, options)
    }

    /// Pauses a campaign.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, id: &str) -> Result<(), onceward::Error> {
    /// omni.campaigns().pause(id, &serde_json::json!({})).await?;
    /// # Ok(()) }
    /// ```
    pub fn pause(self, id: &str, options: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::CAMPAIGN_PAUSE, id, options)
    }

    /// Resumes a paused campaign.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, id: &str) -> Result<(), onceward::Error> {
    /// omni.campaigns().resume(id, &serde_json::json!({})).await?;
    /// # Ok(()) }
    /// ```
    pub fn resume(self, id: &str, options: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::CAMPAIGN_RESUME, id, options)
    }

    /// Cancels a campaign.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, id: &str) -> Result<(), onceward::Error> {
    /// omni.campaigns().cancel(id, &serde_json::json!({})).await?;
    /// # Ok(()) }
    /// ```
    pub fn cancel(self, id: &str, options: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post_to(rules::CAMPAIGN_CANCEL, id, options)
    }
}

impl IntegrationSources<'_> {
    /// Registers a source.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, source: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// let source = omni.integration_sources().register(&source).await?;
    /// # Ok(()) }
    /// ```
    pub fn register(self, source: &impl Serialize) -> Call<Outcome<SecretObject>> {
        self.0.typed_post(rules::SOURCES, source)
    }

    /// Replaces a source's key.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, id: &str) -> Result<(), onceward::Error> {
    /// let source = omni.integration_sources().roll_key(id, &serde_json::json!({})).await?;
    /// # Ok(()) }
    /// ```
    pub fn roll_key(self, id: &str, options: &impl Serialize) -> Call<Outcome<SecretObject>> {
        self.0.typed_post_to(rules::SOURCE_ROLL_KEY, id, options)
    }

    /// Hands a platform's own webhook to a source, byte for byte.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, platform: &str, source_id: &str, webhook: Vec<u8>)
    /// # -> Result<(), onceward::Error> {
    /// omni.integration_sources().ingest(platform, source_id, webhook).await?;
    /// # Ok(()) }
    /// ```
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
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, event: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// omni.automation_events().push(&event).await?;
    /// # Ok(()) }
    /// ```
    pub fn push(self, event: &impl Serialize) -> Call<Outcome<Object>> {
        self.0.typed_post(rules::EVENTS, event)
    }

    /// Pushes many events under one key. `batch` is the whole body.
    ///
    /// ```
    /// # async fn example(omni: onceward::omnimessage::Client, batch: serde_json::Value)
    /// # -> Result<(), onceward::Error> {
    /// let results = omni.automation_events().push_batch(&batch).await?;
    /// # Ok(()) }
    /// ```
    pub fn push_batch(self, batch: &impl Serialize) -> Call<Outcome<Batch>> {
        self.0.typed_post(rules::EVENT_BATCH, batch)
    }
}
