//! Applies a dialect: finds a request's rules, and reads an error's envelope.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use serde_json::Value;

use super::{Dialect, Endpoint};
use crate::error::excerpt;
use crate::operation::path::split_query;
use crate::problem::{Answer, Envelope};
use crate::{IdempotencyKey, Invalid};

static ANY_READ: Endpoint = Endpoint::new(Method::GET, Endpoint::ANY_PATH).repeatable();
static ANY_WRITE: Endpoint = Endpoint::post(Endpoint::ANY_PATH);

/// How much of an error's body is kept.
const LONGEST_ERROR: usize = 64 * 1024;

impl Dialect {
    pub(crate) fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// The rules for a request, and its path (less the query) as the endpoint table spells it.
    pub(crate) fn route<'a>(&self, method: &Method, path: &'a str) -> (&Endpoint, Cow<'a, str>) {
        let (path, _) = split_query(path);
        let mut listed = self.endpoints.iter().filter(|endpoint| endpoint.method == method);
        let found = listed.find_map(|endpoint| match endpoint.template() {
            Some(_) => Some((endpoint, endpoint.spell(path)?)),
            None => Some((endpoint, path.into())),
        });
        found.unwrap_or((if method.is_safe() { &ANY_READ } else { &ANY_WRITE }, path.into()))
    }

    pub(crate) fn retention_at(&self, endpoint: &Endpoint) -> Duration {
        endpoint.retention.unwrap_or(self.retention)
    }

    pub(crate) fn check_key(&self, key: &IdempotencyKey) -> Result<(), Invalid> {
        let (name, text) = (self.name, key.as_str());
        if text.len() > self.longest_key {
            let (length, longest) = (text.len(), self.longest_key);
            Err(Invalid::Key(format!("it has {length} characters, and {name} allows at most {longest}")))
        } else if !self.spaces_in_keys && text.contains(' ') {
            Err(Invalid::Key(format!("it holds a space, which {name} does not allow")))
        } else {
            Ok(())
        }
    }

    /// Refuses rules that could never apply, which would otherwise fail silently.
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let refuse = |what: String| Err(Invalid::Setting(format!("in the dialect {}, {what}", self.name)));
        let pointers =
            [Some(self.code_at), self.message_at, self.details_at, self.existing_id_at, self.request_id_at];
        if let Some(odd) = pointers.into_iter().flatten().find(|at| !at.is_empty() && !at.starts_with('/')) {
            return refuse(format!("{odd:?} is not a JSON Pointer; write \"/{}\"", odd.replace('.', "/")));
        }
        let headers = [Some(self.request_id_header), self.replay_header, self.should_retry_header];
        if let Some(odd) =
            headers.into_iter().flatten().find(|name| http::HeaderName::try_from(*name).is_err())
        {
            return refuse(format!("{odd:?} is not a header name"));
        }
        for endpoint in &self.endpoints {
            let path = endpoint.path;
            let misspelt = |segment: &str| {
                segment.starts_with([':', '<'])
                    || segment.contains(['*', '?'])
                    || segment.rfind('{') > Some(0)
            };
            if endpoint.template().is_some_and(|path| !path.starts_with('/') || path.split('/').any(misspelt))
            {
                return refuse(format!("{path:?} is not a path like \"/orders/{{id}}/refunds\", or \"*\""));
            }
            if !endpoint.takes_key() && (endpoint.retention.is_some() || endpoint.guard.is_some()) {
                return refuse(format!("{path} has a retention or a guard but takes no key; add `.keyed()`"));
            }
        }
        Ok(())
    }

    pub(crate) fn answer(
        &self,
        endpoint: &Endpoint,
        status: StatusCode,
        request_id: Option<String>,
        body: Bytes,
    ) -> Answer {
        if status.is_success() {
            return Answer { status, request_id, body, secret: endpoint.returns_secret, envelope: None };
        }
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        let text = |pointer: &str| match json.pointer(pointer)? {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        let envelope = Envelope {
            code: text(self.code_at).as_deref().map(excerpt),
            message: match self.message_at {
                Some(pointer) => text(pointer),
                None => ["/detail", "/message", "/title"].into_iter().find_map(text),
            },
            details: self
                .details_at
                .and_then(|at| json.pointer(at))
                .filter(|details| !details.is_null())
                .cloned(),
            existing_id: self.existing_id_at.and_then(text),
        };
        Answer {
            status,
            request_id: self.request_id_at.and_then(text).or(request_id),
            body: if body.len() > LONGEST_ERROR {
                Bytes::copy_from_slice(&body[..LONGEST_ERROR])
            } else {
                body
            },
            secret: false,
            envelope: Some(Box::new(envelope)),
        }
    }
}
