//! The headers of one attempt.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::Connection;
use super::custom::TransportError;
use crate::client::credential::Secret;
use crate::client::trace;
use crate::key::IdempotencyKey;
use crate::operation::{JSON, Operation};
use crate::problem::Cause;

/// Lends a key's text to its header, which spares a copy.
struct KeyText(IdempotencyKey);

impl AsRef<[u8]> for KeyText {
    fn as_ref(&self) -> &[u8] {
        self.0.as_str().as_bytes()
    }
}

impl Connection {
    /// Refuses the secret's header and the key's.
    pub fn check_header(&self, name: &str) -> Result<(), String> {
        let mut ours = self.key_header.iter().map(|(name, _)| name).chain([&self.auth_header]);
        (!ours.any(|ours| ours.as_str().eq_ignore_ascii_case(name.trim())))
            .ok_or_else(|| format!("the header {name:?} is set by the client itself"))
    }

    /// The value of the key's header, if the key goes in one.
    pub fn key_value(&self, operation: &Operation) -> Option<HeaderValue> {
        let ((_, quoted), key) = self.key_header.as_ref().zip(operation.key())?;
        let value = match quoted {
            // For printable ASCII, JSON's quoting is that of a structured header.
            true => HeaderValue::try_from(serde_json::Value::from(key.as_str()).to_string()),
            false => HeaderValue::from_maybe_shared(Bytes::from_owner(KeyText(key.clone()))),
        };
        Some(value.expect("a key is printable ASCII"))
    }

    pub(super) fn headers_for(&self, operation: &Operation, secret: &Secret) -> HeaderMap {
        let request = operation.request();
        // With room for those that reqwest and hyper add.
        let mut headers = HeaderMap::with_capacity(self.headers.iter().len() + 8);
        let shared = self.headers.iter().filter(|(name, _)| request.headers.get(name.as_str()).is_none());
        for (name, value) in shared.chain(request.headers.iter()) {
            headers.append(name, value.clone());
        }
        if !request.body.is_empty() && !headers.contains_key(CONTENT_TYPE) {
            headers.insert(CONTENT_TYPE, const { HeaderValue::from_static(JSON) });
        } else if request.body.is_empty() && !request.method.is_safe() {
            // Some gateways refuse a write that does not state its length.
            headers.insert(CONTENT_LENGTH, const { HeaderValue::from_static("0") });
        }
        self.complete(&mut headers, operation, secret, self.key_value(operation));
        headers
    }

    /// Adds what changes with each attempt, and then the secret and the `key`, so that nothing can replace them.
    #[inline]
    pub fn complete(
        &self,
        headers: &mut HeaderMap,
        operation: &Operation,
        secret: &Secret,
        key: Option<HeaderValue>,
    ) {
        trace::inject(headers);
        if !self.before_attempt.is_empty() {
            // A middleware's caller may have set the credential.
            let names = [&self.auth_header, &AUTHORIZATION].map(HeaderName::clone);
            let callers = names.map(|name| headers.get(&name).cloned().map(|value| (name, value)));
            self.before_attempt.iter().for_each(|add| add(operation, headers));
            headers.extend(
                callers.into_iter().flatten().filter(|_| secret.header.is_none()).collect::<HeaderMap>(),
            );
        }
        if let Some((name, value)) = &secret.header {
            headers.insert(name, value.clone());
        }
        if let (Some((name, _)), Some(key)) = (&self.key_header, key) {
            headers.insert(name, key);
        }
    }

    /// The headers of a complete `request`, with those of the secret's signer.
    pub fn sign(&self, secret: &Secret, request: http::Request<Bytes>) -> Result<HeaderMap, TransportError> {
        let unsigned = |why: String| TransportError { cause: Cause::Credential, source: why.into() };
        let signed = secret.signer.as_ref().map_or_else(|| Ok(HeaderMap::new()), |sign| sign(&request));
        let signed = signed.map_err(|why| unsigned(format!("the signer failed: {why}")))?;
        // Any of these would move the write among other keys.
        let named =
            self.key_header.iter().map(|(name, _)| name).chain(secret.header.iter().map(|(name, _)| name));
        let changes = |name: &&HeaderName| {
            signed.contains_key(*name) && signed.get_all(*name) != request.headers().get_all(*name)
        };
        if let Some(name) = named.chain(&self.account_headers).find(changes) {
            return Err(unsigned(format!("the signer may not change the header {name}")));
        }
        let mut headers = request.into_parts().0.headers;
        headers.extend(signed);
        Ok(headers)
    }
}
