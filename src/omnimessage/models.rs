//! The fields that OmniMessage documents.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};

/// A message to send.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Message {
    // In the order in which they are sent, which spares sorting them.
    channel: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reference: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Text>,
    to: String,
    #[serde(rename = "type")]
    kind: String,
    #[serde(flatten)]
    extra: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize)]
struct Text {
    body: String,
}

impl Message {
    /// A text message.
    ///
    /// ```
    /// use onceward::omnimessage::Message;
    ///
    /// let message = Message::text("ch_1", "+15555550100", "Your code is 4821").metadata("user_id", "u_1");
    /// ```
    pub fn text(channel: impl Into<String>, to: impl Into<String>, body: impl Into<String>) -> Self {
        Self { text: Some(Text { body: body.into() }), ..Self::new(channel, to, "text") }
    }

    /// A message of another type. Add its content with [`with`](Self::with).
    pub fn new(channel: impl Into<String>, to: impl Into<String>, kind: impl Into<String>) -> Self {
        Self {
            channel: channel.into(),
            metadata: BTreeMap::new(),
            reference: None,
            text: None,
            to: to.into(),
            kind: kind.into(),
            extra: Map::new(),
        }
    }

    /// Adds an entry to its metadata.
    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metadata.insert(name.into(), value.into());
        self
    }
}

crate::model::setters!(Message {
    /// Your own reference for it.
    reference: String,
});
