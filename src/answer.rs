//! A provider's answer.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::Value;

use crate::text::excerpt;

/// A provider's answer.
#[derive(Clone, Default)]
pub(crate) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub request_id: Option<String>,
    pub body: Bytes,
    /// The body holds a secret, and must not be shown.
    pub secret: bool,
    /// What the error envelope says, unless the answer is a plain success.
    pub envelope: Option<Box<Envelope>>,
}

#[derive(Clone, Default)]
pub(crate) struct Envelope {
    pub code: Option<String>,
    pub message: Option<String>,
    pub details: Option<Value>,
    pub existing_id: Option<String>,
}

impl Answer {
    pub fn code(&self) -> Option<&str> {
        self.envelope.as_ref()?.code.as_deref()
    }

    pub fn message(&self) -> Option<&str> {
        self.envelope.as_ref()?.message.as_deref()
    }

    pub fn existing_id(&self) -> Option<&str> {
        self.envelope.as_ref()?.existing_id.as_deref()
    }

    /// Whether it is a 401 or 403, which come before the key is looked up, and may call for another secret.
    pub fn denies_access(&self) -> bool {
        matches!(self.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
    }

    /// Drops the bulk, which thousands of waiting calls must not each hold.
    pub fn abridge(&mut self) {
        self.body = Bytes::copy_from_slice(&self.body[..self.body.len().min(512)]);
        // A clone has no spare room.
        self.headers = self.headers.clone();
        // Copied, since each value keeps the connection's whole buffer alive.
        for value in self.headers.values_mut() {
            *value = HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
        }
        if let Some(envelope) = &mut self.envelope {
            envelope.details = None;
            envelope.message = envelope.message.as_deref().map(excerpt);
        }
    }
}

/// The first value of a header with this name, which is in lower case.
pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(header_bytes(headers, name)?).ok().filter(|text| text.is_ascii())
}

/// As [`header`], whatever the value holds.
pub(crate) fn header_bytes<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a [u8]> {
    // An answer has few headers, so looking through them is cheaper than parsing and hashing a name.
    let name = headers.keys().find(|found| found.as_str() == name)?;
    Some(headers.get(name)?.as_bytes().trim_ascii())
}
