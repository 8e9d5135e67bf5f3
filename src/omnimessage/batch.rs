//! A batch's per-item results, and the follow-up that resends the rejected items.
//!
//! OmniMessage does not document these shapes. Nothing here acts on a result unless it fits the guess exactly.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::error::Error;
use crate::history::earliest;
use crate::key::IdempotencyKey;
use crate::operation::Operation;
use crate::response::Response;

pub(super) const MESSAGE_BATCH: &str = "/messages/batch";

/// The body of a batch.
#[derive(Serialize, Deserialize)]
pub(super) struct Items<T> {
    pub messages: T,
}

/// The answer to a batch, which is the same on a replay. A success may still hold rejected items.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Value")]
#[non_exhaustive]
pub struct Batch {
    /// The per-item results, from `results` or `data`. Empty if the answer has neither.
    pub results: Vec<BatchItem>,
    /// Every other field.
    pub extra: Map<String, Value>,
}

/// What became of one item of a batch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BatchItem {
    /// The item's place in the batch, from 0, if the result states it.
    pub index: Option<usize>,
    /// How it fared, if the result states it.
    pub status: Option<ItemStatus>,
    /// The whole result.
    pub json: Value,
}

crate::model::open_enum! {
    /// How an item of a batch fared.
    ItemStatus {
        /// It will be sent.
        Accepted = "accepted",
        /// It will not be sent.
        Rejected = "rejected",
    }
}

impl From<Value> for Batch {
    fn from(answer: Value) -> Self {
        let mut extra = if let Value::Object(fields) = answer { fields } else { Map::new() };
        let list = ["results", "data"].into_iter().find(|name| extra.get(*name).is_some_and(Value::is_array));
        let results = match list.and_then(|name| extra.remove(name)) {
            Some(Value::Array(results)) => results.into_iter().map(BatchItem::new).collect(),
            _ => Vec::new(),
        };
        Self { results, extra }
    }
}

impl BatchItem {
    fn new(json: Value) -> Self {
        let (mut index, mut status) = (None, None);
        // A result has few fields, so one pass over them is quicker than two look-ups.
        if let Value::Object(fields) = &json {
            for (name, value) in fields {
                match name.as_str() {
                    "index" => index = value.as_u64().and_then(|index| usize::try_from(index).ok()),
                    "status" => status = value.as_str().map(ItemStatus::spelt),
                    _ => {}
                }
            }
        }
        Self { index, status, json }
    }

    /// Whether it is positively marked as accepted.
    pub fn is_accepted(&self) -> bool {
        self.status == Some(ItemStatus::Accepted)
    }

    /// Whether it is positively marked as rejected.
    pub fn is_rejected(&self) -> bool {
        self.status == Some(ItemStatus::Rejected)
    }
}

impl Batch {
    /// The results in the order of the `count` items sent, if each item has exactly one.
    fn in_order(&self, count: usize) -> Option<Vec<&BatchItem>> {
        let mut results: Vec<_> = self.results.iter().collect();
        results.sort_by_key(|result| result.index);
        results.iter().map(|result| result.index).eq((0..count).map(Some)).then_some(results)
    }
}

pub(super) fn all_accepted(sent: &Operation, answer: &[u8]) -> bool {
    let items = serde_json::from_slice::<Items<Vec<IgnoredAny>>>(sent.body());
    let (Ok(items), Ok(batch)) = (items, serde_json::from_slice::<Batch>(answer)) else { return false };
    batch.results.len() == items.messages.len() && batch.results.iter().all(BatchItem::is_accepted)
}

pub(super) fn any_not_accepted(answer: &[u8]) -> bool {
    serde_json::from_slice::<Batch>(answer)
        .is_ok_and(|batch| !batch.results.iter().all(BatchItem::is_accepted))
}

/// The body and key of the batch that holds only the rejected items. `None` if no item is marked so.
pub(super) fn follow_up(first: &Response<Batch>) -> Result<Option<(bytes::Bytes, IdempotencyKey)>, Error> {
    let refuse = |cause: &str| first.unreadable(&format!("{cause}, so nothing can be resent safely"));
    let sent = first.operation();
    let items = serde_json::from_slice::<Items<Vec<&RawValue>>>(sent.body()).ok();
    let (Some(key), Some(items), MESSAGE_BATCH) =
        (sent.key(), items, crate::operation::path::split_query(sent.path()).0)
    else {
        return Err(refuse("it is not a batch of messages"));
    };
    let results = first
        .in_order(items.messages.len())
        .ok_or_else(|| refuse("the batch's results do not name each of its items once, by `index`"))?;
    let rejected = items.messages.into_iter().zip(results).filter(|(_, result)| result.is_rejected());
    let rejected: Vec<_> = rejected.map(|(item, _)| item).collect();
    if rejected.is_empty() {
        return Ok(None);
    }
    // Other fields of the first body, such as a schedule, apply to these items too.
    let body = crate::operation::body::with_field(sent.body(), "messages", &rejected)?;
    let (key, earlier) =
        (IdempotencyKey::derive("omnimessage.rejected-items", [key.as_str()]), sent.history().get());
    key.history().change(|mut history| {
        // Any process that holds the first answer may have sent the follow-up already.
        history.presumed_since = earliest(earlier.doubt_since(), Some(sent.frozen_at()));
        (history.origin, history.unknown) = (earlier.origin, false);
        history
    });
    Ok(Some((body, key)))
}
