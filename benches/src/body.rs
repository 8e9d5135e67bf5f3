//! What is sent: the same JSON from every contender.

use onceward::omnimessage;
use serde::{Deserialize, Serialize};

pub const MESSAGE_PATH: &str = "/messages";
pub const BATCH_PATH: &str = "/messages/batch";
pub const BATCH_ITEMS: usize = 1_000;
pub const SMALL: usize = 200;

/// The JSON around a message's text, in bytes.
const ENVELOPE: usize = 94;

/// A message as someone without a typed client would declare it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Message {
    channel: String,
    reference: String,
    text: Text,
    to: String,
    r#type: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Text {
    body: String,
}

impl Message {
    /// A small message that differs from those with other numbers.
    pub fn numbered(number: usize) -> Self {
        Self::new(number, SMALL)
    }

    fn new(number: usize, bytes: usize) -> Self {
        let body = "Your parcel is on its way. ".repeat(bytes / 20)[..bytes - ENVELOPE].into();
        let (channel, to) = ("ch_1".into(), "+15555550100".into());
        Self { channel, reference: format!("{number:08}"), text: Text { body }, to, r#type: "text".into() }
    }

    pub fn typed(&self) -> omnimessage::Message {
        omnimessage::Message::text(&self.channel, &self.to, &self.text.body).reference(&self.reference)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Size {
    Small,
    Large,
    Batch,
}

/// A request's body in both forms, so that no contender pays to convert it.
pub struct Body {
    pub path: &'static str,
    pub plain: Plain,
    pub typed: Vec<omnimessage::Message>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Plain {
    One(Message),
    Batch { messages: Vec<Message> },
}

impl Body {
    pub fn new(size: Size) -> Self {
        match size {
            Size::Small => Self::one(Message::numbered(0)),
            Size::Large => Self::one(Message::new(0, 1_000_000)),
            Size::Batch => {
                let messages: Vec<_> = (0..BATCH_ITEMS).map(Message::numbered).collect();
                let typed = messages.iter().map(Message::typed).collect();
                Self { path: BATCH_PATH, typed, plain: Plain::Batch { messages } }
            }
        }
    }

    pub fn one(message: Message) -> Self {
        Self { path: MESSAGE_PATH, typed: vec![message.typed()], plain: Plain::One(message) }
    }
}
