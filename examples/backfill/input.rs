//! Turns lines of standard input into operations.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use futures_util::{Stream, stream};
use onceward::{Client, IdempotencyKey, Invalid, Method, Operation, Timestamp};
use serde::ser::Error as _;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::Failure;

const LONGEST_LINE: usize = 64 << 20;
const DEEPEST_BODY: usize = 128;

pub struct Line {
    pub number: u64,
    /// `None` if the line was too long.
    text: Option<Vec<u8>>,
}

/// A misspelt `key` must not be passed over, or the write would go out under a new one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<'a> {
    path: String,
    method: Option<String>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
    key: Option<String>,
    first_sent_at: Option<Moment>,
    group: Option<String>,
    not_before: Option<Moment>,
    expires_at: Option<Moment>,
    urgent: Option<bool>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a time is neither Unix seconds nor text")]
enum Moment {
    Seconds(f64),
    Text(String),
}

impl From<Moment> for Timestamp {
    fn from(moment: Moment) -> Self {
        match moment {
            Moment::Seconds(seconds) => (seconds as i64).into(),
            Moment::Text(text) => text.into(),
        }
    }
}

/// The lines that are not blank, read as they are needed.
pub fn lines() -> impl Stream<Item = io::Result<Line>> {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(64);
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        for number in 1.. {
            let Some(line) = read(&mut input, number).transpose() else { return };
            let failed = line.is_err();
            let blank = line
                .as_ref()
                .is_ok_and(|line| line.text.as_ref().is_some_and(|text| text.trim_ascii().is_empty()));
            if (!blank && sender.blocking_send(line).is_err()) || failed {
                return;
            }
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context))
}

fn read(input: &mut impl BufRead, number: u64) -> io::Result<Option<Line>> {
    let mut text = Vec::new();
    if input.take(LONGEST_LINE as u64).read_until(b'\n', &mut text)? == 0 {
        return Ok(None);
    }
    if text.len() == LONGEST_LINE && !text.ends_with(b"\n") {
        input.skip_until(b'\n')?;
        return Ok(Some(Line { number, text: None }));
    }
    Ok(Some(Line { number, text: Some(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec()) }))
}

impl Line {
    pub fn operation(&self, client: &Client) -> Result<Operation, Failure> {
        let fields = self.fields()?;
        let Fields { group, not_before, expires_at, urgent, .. } = &fields;
        if group.is_some() || not_before.is_some() || expires_at.is_some() || urgent.is_some() {
            return Err("`group`, `not_before`, `expires_at` and `urgent` need --outbox".into());
        }
        fields.operation(client)
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn entry(&self, client: &Client) -> Result<onceward::outbox::NewEntry<Operation>, Failure> {
        let fields = self.fields()?;
        let operation = fields.operation(client)?;
        let named = fields.key.or_else(|| key_in_body(fields.body));
        if named.is_none() || named.as_deref() != operation.key().map(IdempotencyKey::as_str) {
            return Err("with --outbox a line needs a key, or a second run would send it again".into());
        }
        let mut entry = onceward::outbox::NewEntry::new(operation);
        if let Some(name) = fields.group {
            entry = entry.group(name);
        }
        if let Some(time) = fields.not_before {
            entry = entry.not_before(time);
        }
        if let Some(time) = fields.expires_at {
            entry = entry.expires_at(time);
        }
        Ok(if fields.urgent == Some(true) { entry.urgent() } else { entry })
    }

    fn fields(&self) -> Result<Fields<'_>, Failure> {
        let text = self.text.as_deref().ok_or("the line is longer than 64 MiB")?;
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err("the line is not a JSON object in UTF-8".into());
        }
        Ok(serde_json::from_slice(text).map_err(|why| format!("the line cannot be read: {why}"))?)
    }
}

impl Fields<'_> {
    fn operation(&self, client: &Client) -> Result<Operation, Failure> {
        let method: Method = self.method.as_deref().unwrap_or("POST").trim().parse()?;
        let call = match self.body {
            Some(json) => client.request(method, &self.path, &Exact { json, depth: 0 }),
            None => client.request_bytes(method, &self.path, ""),
        };
        let key = match (&self.key, self.first_sent_at.clone()) {
            (Some(key), None) => IdempotencyKey::new(key)?,
            (Some(key), Some(since)) => IdempotencyKey::stored(key, since)?,
            (None, None) => return Ok(call.freeze()?),
            (None, Some(since)) => {
                let keyless = || {
                    Invalid::Operation("it was sent before, so it needs the `key` that it had then".into())
                };
                IdempotencyKey::stored(key_in_body(self.body).ok_or_else(keyless)?, since)?
            }
        };
        Ok(call.key(key).freeze()?)
    }
}

fn key_in_body(body: Option<&RawValue>) -> Option<String> {
    #[derive(Deserialize)]
    struct Keyed {
        idempotency_key: String,
    }
    serde_json::from_str::<Keyed>(body?.get()).ok().map(|body| body.idempotency_key)
}

/// JSON that serialises as a typed call's body would, but with every digit of its numbers kept.
struct Exact<'a> {
    json: &'a RawValue,
    depth: usize,
}

impl Serialize for Exact<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (text, inner) = (self.json.get(), |json| Exact { json, depth: self.depth + 1 });
        match text.as_bytes().first() {
            _ if self.depth > DEEPEST_BODY => Err(S::Error::custom("it is nested over 128 levels deep")),
            Some(b'{') => {
                let fields: BTreeMap<String, &RawValue> =
                    serde_json::from_str(text).map_err(S::Error::custom)?;
                serializer.collect_map(fields.into_iter().map(|(name, json)| (name, inner(json))))
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(S::Error::custom)?;
                serializer.collect_seq(items.into_iter().map(inner))
            }
            Some(b'"') => {
                serde_json::from_str::<String>(text).map_err(S::Error::custom)?.serialize(serializer)
            }
            _ => self.json.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn operation(text: &str) -> Result<Operation, Failure> {
        let client = Client::builder(onceward::fomopay::dialect())
            .base_url("http://127.0.0.1:1/v1")
            .secret("s")
            .build()?;
        read(&mut text.as_bytes(), 1)?.unwrap().operation(&client)
    }

    #[test]
    fn a_line_as_people_save_it_gives_the_typed_calls_bytes() {
        let line = r#"{"method": "post", "path": "Payments/", "key": "k", "body": {"b": "\u00e9", "a": 0.12345678901234567890}}"#;
        let operation = operation(&format!("\u{feff}{line}\r\n")).unwrap();
        assert_eq!((operation.method(), operation.path()), (&Method::POST, "/payments"));
        assert_eq!(operation.body(), r#"{"a":0.12345678901234567890,"b":"é"}"#.as_bytes());
    }

    #[test]
    fn a_line_that_could_go_out_under_a_new_key_is_refused() {
        let cases = [
            (r#"{"path": "/payments", "Key": "k"}"#, "unknown field `Key`"),
            (r#"{"path": "/payments", "first_sent_at": 1767528000}"#, "needs the `key`"),
            (r#"["/payments"]"#, "not a JSON object"),
        ];
        for (line, cause) in cases {
            assert!(operation(line).unwrap_err().to_string().contains(cause), "{line}");
        }
    }
}
