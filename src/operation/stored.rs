//! The serialised form of an operation. Every later release must read it.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Operation, Path, Progress, Request, Scope, method};
use crate::key::History;
use crate::{IdempotencyKey, Invalid, Timestamp};

const FORMAT: u32 = 1;

/// Only strings and small integers, all always present, so that every serde format carries it unharmed.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(deserialize_with = "known_format")]
    format: u32,
    provider: String,
    member: Option<String>,
    method: String,
    path: String,
    key: Option<String>,
    body_base64: String,
    frozen_at_ms: i64,
    in_use_since_ms: i64,
    scope: String,
    attempts: u32,
}

fn known_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        FORMAT => Ok(FORMAT),
        other => Err(D::Error::custom(format!(
            "the operation is in format {other}, and this release reads format {FORMAT}; upgrade onceward"
        ))),
    }
}

impl From<&Operation> for Stored {
    fn from(operation: &Operation) -> Self {
        let millis = |moment: SystemTime| DateTime::<Utc>::from(moment).timestamp_millis();
        let request = operation.request();
        let since = operation.history().doubt_since().unwrap_or(request.frozen_at);
        let progress = *operation.progress();
        Self {
            format: FORMAT,
            provider: request.provider.to_string(),
            member: request.member.as_deref().map(str::to_owned),
            method: request.method.to_string(),
            path: request.path.to_string(),
            key: request.key.as_ref().map(IdempotencyKey::to_string),
            body_base64: BASE64_STANDARD.encode(&request.body),
            frozen_at_ms: millis(request.frozen_at),
            in_use_since_ms: millis(since.min(request.frozen_at)),
            scope: format!("{:016x}", progress.scope.0),
            attempts: progress.attempts,
        }
    }
}

impl TryFrom<Stored> for Operation {
    type Error = Invalid;

    fn try_from(stored: Stored) -> Result<Self, Invalid> {
        let damaged = |field: &str| Invalid::Operation(format!("its `{field}` is damaged"));
        let moment = |millis, field| {
            Timestamp::from(DateTime::from_timestamp_millis(millis).ok_or_else(|| damaged(field))?).read()
        };
        let request = Request {
            provider: stored.provider.into(),
            member: stored.member.map(Into::into),
            method: method(&stored.method)?,
            path: Path::new(stored.path).checked()?,
            key: stored.key.map(IdempotencyKey::new).transpose()?,
            body: BASE64_STANDARD.decode(stored.body_base64).map_err(|_| damaged("body_base64"))?.into(),
            frozen_at: moment(stored.frozen_at_ms, "frozen_at_ms")?,
        };
        let since = moment(stored.in_use_since_ms, "in_use_since_ms")?.min(request.frozen_at);
        let scope = Scope(u64::from_str_radix(&stored.scope, 16).map_err(|_| damaged("scope"))?);
        let operation = Self::new(request, Progress { scope, attempts: stored.attempts });
        *operation.history() = History::in_doubt_since(since);
        Ok(operation)
    }
}

impl Serialize for Operation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Stored::from(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Operation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Stored::deserialize(deserializer)?.try_into().map_err(D::Error::custom)
    }
}
