//! What is sent: the same JSON from every contender.

use onceward::omnimessage;
use serde::{Deserialize, Serialize};

pub const MESSAGE_PATH: &str = "/messages";
pub const BATCH_PATH: &str = "/messages/batch";
pub const BATCH_ITEMS: usize = 1_000;
pub const SMALL: usize = 200;

/// The JSON around a message's text, in bytes.
const ENVELOPE: usize = 94;

/// A message as someone without a typed client would declare it. Its fields happen to be sorted.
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

/// The same message, with its fields in an order that onceward has to sort.
#[derive(Serialize)]
pub struct Unsorted {
    channel: String,
    to: String,
    r#type: String,
    text: Text,
    reference: String,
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

    /// In the typed form, it is a field added by name that comes out of order.
    fn unsorted(self) -> (Unsorted, omnimessage::Message) {
        let Self { channel, reference, text, to, r#type } = self;
        let typed = omnimessage::Message::text(&channel, &to, &text.body).with("reference", &*reference);
        (Unsorted { channel, to, r#type, text, reference }, typed)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Size {
    Small,
    Large,
    Batch,
    Unsorted,
}

impl Size {
    pub const ALL: [Self; 4] = [Self::Small, Self::Large, Self::Batch, Self::Unsorted];

    pub fn name(self) -> &'static str {
        match self {
            Self::Small => "200 B",
            Self::Large => "1 MB",
            Self::Batch => "1,000 items",
            Self::Unsorted => "1,000 items, unsorted",
        }
    }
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
    Unsorted { messages: Vec<Unsorted> },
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
            Size::Unsorted => {
                let (messages, typed) =
                    (0..BATCH_ITEMS).map(Message::numbered).map(Message::unsorted).unzip();
                Self { path: BATCH_PATH, typed, plain: Plain::Unsorted { messages } }
            }
        }
    }

    pub fn one(message: Message) -> Self {
        Self { path: MESSAGE_PATH, typed: vec![message.typed()], plain: Plain::One(message) }
    }
}
