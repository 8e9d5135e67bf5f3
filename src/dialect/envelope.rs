//! Reads an answer's request id and error envelope.

use bytes::Bytes;

use super::Dialect;
use super::endpoint::Endpoint;
use super::when::Reply;
use crate::answer::{Answer, Envelope, header};
use crate::json;
use crate::text::excerpt;

/// How much of an error's body is kept.
const LONGEST_ERROR: usize = 64 * 1024;

impl Dialect {
    /// An answer that holds the write's result.
    #[inline]
    pub(crate) fn read_success(&self, endpoint: &Endpoint, reply: Reply) -> Answer {
        let Reply { status, headers, body } = reply;
        let request_id = header(&headers, &self.request_id_header).map(str::to_owned);
        Answer { status, headers, request_id, body, secret: endpoint.returns_secret, envelope: None }
    }

    /// An answer that may hold the error envelope.
    pub(crate) fn read_error(&self, endpoint: &Endpoint, reply: Reply) -> Answer {
        let answer = self.read_success(endpoint, reply);
        let body = &answer.body;
        let text =
            |pointer: &str| json::find(body, pointer).into_iter().find_map(json::text).map(String::from);
        let details = |pointer: &str| serde_json::from_str(json::find(body, pointer).first()?.get()).ok();
        let envelope = Envelope {
            code: text(&self.code_at).as_deref().map(excerpt),
            message: match &self.message_at {
                Some(pointer) => text(pointer),
                None => ["/detail", "/message", "/title"].into_iter().find_map(text),
            },
            details: self.details_at.as_deref().and_then(details),
            existing_id: self.existing_id_at.as_deref().and_then(text),
        };
        Answer {
            request_id: self.request_id_at.as_deref().and_then(text).or(answer.request_id),
            body: body.get(..LONGEST_ERROR).map_or_else(|| body.clone(), Bytes::copy_from_slice),
            secret: answer.secret && answer.status.is_success(),
            envelope: Some(Box::new(envelope)),
            ..answer
        }
    }

    /// Whether an error came from the provider itself, and not from a gateway before it.
    pub(crate) fn is_providers(&self, error: &Answer) -> bool {
        // Only some APIs promise a code. From the others, any JSON object will do.
        error.code().is_some()
            || (!self.looks_up_keys_first && error.body.trim_ascii_start().starts_with(b"{"))
    }
}
