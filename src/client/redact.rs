//! Stars out our secret in an answer. Servers echo what they refuse, and answers end up in logs and rows.

use http::{HeaderMap, HeaderValue};

use super::credential::Secret;

/// A shorter secret, as tests use, could be an ordinary word in an answer.
const SHORTEST: usize = 12;

/// Returns whether the secret was there.
pub(super) fn bytes(text: &mut [u8], secret: &Secret) -> bool {
    let (length, mut from) = (secret.text.needle().len(), 0);
    while length >= SHORTEST
        && let Some(found) = secret.text.find(&text[from..])
    {
        text[from + found..][..length].fill(b'*');
        from += found + length;
    }
    from > 0
}

/// Also looks in the headers, and behind JSON's escapes.
pub(super) fn refusal(headers: &mut HeaderMap, body: &mut Vec<u8>, secret: &Secret) {
    for value in headers.values_mut() {
        if bytes(&mut value.as_bytes().to_vec(), secret) {
            *value = HeaderValue::from_static("***");
        }
    }
    bytes(body, secret);
    if body.contains(&b'\\')
        && let Ok(json) = serde_json::from_slice::<serde_json::Value>(body)
    {
        let mut unescaped = json.to_string().into_bytes();
        if bytes(&mut unescaped, secret) {
            *body = unescaped;
        }
    }
}
