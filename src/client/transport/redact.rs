//! Stars out our secret in an answer. Servers echo what they are sent, and answers end up in logs and rows.

use http::{HeaderMap, HeaderValue};
use memchr::memchr2;
use memchr::memmem::Finder;

/// A shorter secret, as tests use, could be an ordinary word in an answer.
const SHORTEST: usize = 12;

pub(super) fn headers(headers: &mut HeaderMap, secret: &Finder<'_>) {
    for value in headers.values_mut().filter(|value| value.len() >= secret.needle().len()) {
        let mut text = value.as_bytes().to_vec();
        if bytes(&mut text, secret) {
            *value = HeaderValue::from_bytes(&text).unwrap_or(HeaderValue::from_static("***"));
        }
    }
}

/// Also finds it behind JSON's escapes and percent-encoding. Returns whether it was there.
pub(super) fn bytes(text: &mut [u8], secret: &Finder<'_>) -> bool {
    let needle = secret.needle();
    if needle.len() < SHORTEST {
        return false;
    }
    let (mut from, mut found) = (0, false);
    while let Some(at) = secret.find(&text[from..]) {
        text[from + at..][..needle.len()].fill(b'*');
        (from, found) = (from + at + needle.len(), true);
    }
    // Any other spelling has a first escape, and is plain before it.
    from = 0;
    while let Some(escape) = memchr2(b'\\', b'%', &text[from..]).map(|at| from + at) {
        let Some((byte, _)) = unescape(&text[escape..]) else {
            from = escape + 1;
            continue;
        };
        let spans =
            memchr::memchr_iter(byte, needle).filter(|&before| text[..escape].ends_with(&needle[..before]));
        let span = spans
            .filter_map(|before| {
                Some(escape - before..escape + spelt_length(&text[escape..], &needle[before..])?)
            })
            .next_back();
        from = span.as_ref().map_or(escape + 1, |span| span.end);
        if let Some(span) = span {
            text[span].fill(b'*');
            found = true;
        }
    }
    found
}

/// How many bytes at the start of `text` spell `wanted`, with or without escapes.
fn spelt_length(text: &[u8], wanted: &[u8]) -> Option<usize> {
    wanted.iter().try_fold(0, |at, byte| match unescape(&text[at..]) {
        Some((unescaped, length)) if unescaped == *byte => Some(at + length),
        _ => (text.get(at) == Some(byte)).then_some(at + 1),
    })
}

/// The ASCII character that an escape at the start of `text` stands for, and the escape's length.
fn unescape(text: &[u8]) -> Option<(u8, usize)> {
    let hex = |digits: [u8; 2]| u8::from_str_radix(str::from_utf8(&digits).ok()?, 16).ok();
    match *text {
        [b'%', high, low, ..] => Some((hex([high, low])?, 3)),
        [b'\\', b'u', b'0', b'0', high, low, ..] => Some((hex([high, low])?, 6)),
        [b'\\', byte @ (b'/' | b'\\' | b'"'), ..] => Some((byte, 2)),
        _ => None,
    }
}
