//! The serialised form of an operation. Every later release must read it.

mod body;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use chrono::{DateTime, Utc};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeSeed, Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::body::Base64;
use super::headers::Headers;
use super::path::Path;
use super::{Operation, Request, method};
use crate::account::Account;
use crate::fingerprint::Scope;
use crate::history::{History, KeyOrigin};
use crate::invalid::Invalid;
use crate::key::IdempotencyKey;
use crate::timestamp::Timestamp;

const FORMAT: u32 = 2;

/// The fields of [`Stored`], of which format 1 has the first eleven.
const FIELDS: &[&str] = &[
    "format",
    "provider",
    "member",
    "method",
    "path",
    "key",
    "body_base64",
    "frozen_at_ms",
    "in_use_since_ms",
    "scope",
    "attempts",
    "account",
    "account_headers",
    "secrets",
    "headers",
    "key_origin",
    "unanswered_at_ms",
];
const FIELDS_IN_FORMAT_1: usize = 11;

/// How `key_origin` spells where the key came from, and whether its earlier use is unknown.
const ORIGINS: [(&str, KeyOrigin, bool); 5] = [
    ("generated", KeyOrigin::Random, false),
    ("first_use", KeyOrigin::Undated, false),
    ("given", KeyOrigin::Undated, true),
    ("stored", KeyOrigin::Dated, false),
    // Format 1 did not say, so this takes the worst of each.
    ("unrecorded", KeyOrigin::Random, true),
];

/// Only strings and small integers, all always present, so that every serde format carries it unharmed.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    #[serde(deserialize_with = "known_format")]
    format: u32,
    provider: Cow<'a, str>,
    member: Option<String>,
    method: Cow<'a, str>,
    path: Cow<'a, str>,
    key: Option<Cow<'a, str>>,
    body_base64: Base64,
    frozen_at_ms: i64,
    in_use_since_ms: i64,
    scope: String,
    attempts: u32,
    #[serde(default)]
    account: Option<String>,
    #[serde(default)]
    account_headers: Option<String>,
    #[serde(default)]
    secrets: Option<String>,
    #[serde(default)]
    headers: Option<String>,
    #[serde(default)]
    key_origin: Option<String>,
    #[serde(default)]
    unanswered_at_ms: Option<i64>,
}

fn known_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        format @ 1..=FORMAT => Ok(format),
        other => Err(D::Error::custom(format!(
            "the operation is in format {other}, and this release reads formats up to {FORMAT}; upgrade onceward"
        ))),
    }
}

impl<'a> From<&'a Operation> for Stored<'a> {
    fn from(operation: &'a Operation) -> Self {
        let millis = |moment: SystemTime| DateTime::<Utc>::from(moment).timestamp_millis();
        let hex = |number: u64| format!("{number:016x}");
        let (request, history) = (operation.request(), operation.history().get());
        let Account { provider, member, name, selector, secrets } = &*request.account;
        let origin = ORIGINS.iter().find(|row| (row.1, row.2) == (history.origin, history.unknown));
        let unanswered_at = history.has_open_attempts().then(SystemTime::now).or(history.unanswered_at);
        Self {
            format: FORMAT,
            provider: Cow::Borrowed(provider),
            member: member.clone(),
            method: request.method.as_str().into(),
            path: Cow::Borrowed(&request.path),
            key: request.key.as_ref().map(|key| key.as_str().into()),
            body_base64: Base64(request.body.clone()),
            frozen_at_ms: millis(request.frozen_at),
            in_use_since_ms: millis(history.earliest_use(request.frozen_at)),
            scope: hex(request.scope_in(&history).0),
            attempts: history.attempts,
            account: name.clone(),
            account_headers: selector.map(hex),
            secrets: Some(secrets.iter().map(|secret| hex(secret.0)).collect::<Vec<_>>().join(" ")),
            headers: Some(request.headers.to_lines()),
            key_origin: Some(origin.map_or("unrecorded", |row| row.0).to_owned()),
            unanswered_at_ms: unanswered_at.map(millis),
        }
    }
}

impl TryFrom<Stored<'static>> for Operation {
    type Error = Invalid;

    fn try_from(stored: Stored<'static>) -> Result<Self, Invalid> {
        let damaged = |field: &str| Invalid::Operation(format!("its `{field}` is damaged"));
        let moment = |millis, field| {
            Timestamp::from(DateTime::from_timestamp_millis(millis).ok_or_else(|| damaged(field))?).read()
        };
        let number = |hex: &str, field| u64::from_str_radix(hex, 16).map_err(|_| damaged(field));
        // What format 1 lacks must not go missing from format 2, or the write could go to any account.
        let since_format_2 = |value: Option<String>, field, before: &str| {
            value.or_else(|| (stored.format == 1).then(|| before.to_owned())).ok_or_else(|| damaged(field))
        };

        let scope = Scope(number(&stored.scope, "scope")?);
        // All that format 1 says of the account is its scope, where that is a secret's.
        let secret = if stored.member.is_none() && scope != Scope::OTHER { &stored.scope } else { "" };
        let secrets = since_format_2(stored.secrets, "secrets", secret)?;
        let account = Account {
            provider: stored.provider,
            member: stored.member,
            name: stored.account,
            selector: stored.account_headers.map(|hex| number(&hex, "account_headers")).transpose()?,
            secrets: secrets
                .split_whitespace()
                .map(|hex| number(hex, "secrets").map(Scope))
                .collect::<Result<_, _>>()?,
        };
        let headers = since_format_2(stored.headers, "headers", "")?;
        let request = Request {
            account: Arc::new(account),
            method: method(&stored.method)?,
            path: Path::new(stored.path).checked()?,
            key: stored.key.map(IdempotencyKey::new).transpose()?,
            headers: Headers::from_lines(&headers).ok_or_else(|| damaged("headers"))?,
            body: stored.body_base64.0,
            frozen_at: moment(stored.frozen_at_ms, "frozen_at_ms")?,
            scope,
            marked: false,
        };

        let origin = since_format_2(stored.key_origin, "key_origin", "unrecorded")?;
        let since = moment(stored.in_use_since_ms, "in_use_since_ms")?.min(request.frozen_at);
        let mut history = History::default().doubted_since(since);
        (_, history.origin, history.unknown) =
            ORIGINS.into_iter().find(|row| row.0 == origin).ok_or_else(|| damaged("key_origin"))?;
        history.attempts = stored.attempts;
        history.unanswered_at =
            stored.unanswered_at_ms.map(|at| moment(at, "unanswered_at_ms")).transpose()?;
        Ok(Self::restored(request, history))
    }
}

impl Serialize for Operation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Stored::from(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Operation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("Stored", FIELDS, AnyFormat)?.try_into().map_err(D::Error::custom)
    }
}

/// Reads [`Stored`] as its derived code would, except that it knows where format 1 ends.
struct AnyFormat;

impl<'de> Visitor<'de> for AnyFormat {
    type Value = Stored<'static>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an operation")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Stored::deserialize(MapAccessDeserializer::new(map))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut values: A) -> Result<Self::Value, A::Error> {
        let format = values.next_element()?.ok_or_else(|| A::Error::missing_field("format"))?;
        let left = if format == 1 { FIELDS_IN_FORMAT_1 } else { FIELDS.len() } - 1;
        Stored::deserialize(SeqAccessDeserializer::new(Unnamed { format: Some(format), left, values }))
    }
}

/// The values of a serde format such as bincode, which neither names fields nor counts them.
struct Unnamed<A> {
    format: Option<u32>,
    left: usize,
    values: A,
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Unnamed<A> {
    type Error = A::Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, A::Error> {
        if let Some(format) = self.format.take() {
            return seed.deserialize(format.into_deserializer()).map(Some);
        }
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        self.values.next_element_seed(seed)
    }
}
