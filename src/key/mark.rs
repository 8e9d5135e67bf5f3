//! Keys that carry a mark of the scope that they were made in. They are stored, so the layout never changes.
//!
//! Of a UUID v4's 122 free bits, 64 are random, 34 say that the key is marked, and 24 are the mark. Both are
//! hashes of the random part, so two keys from one secret have nothing in common.

use uuid::{Builder, Uuid};

use crate::fingerprint::{Scope, digest};

const RANDOM: usize = 8;
/// The last bytes before the mark, which also hold the UUID's variant.
const TAG_END: usize = 13;

/// A random key for `provider`, marked with `scope`.
pub(super) fn generate(provider: &str, scope: Scope) -> Uuid {
    build(rand::random(), provider, scope)
}

/// Whether a key was made in `scope`. `None` if it has no mark of this provider's.
pub(super) fn is_from(key: &str, provider: &str, scope: Scope) -> Option<bool> {
    let key = Uuid::try_parse(key).ok().filter(|key| key.get_version_num() == 4)?.into_bytes();
    let mut random: [u8; RANDOM] = std::array::from_fn(|at| key[at]);
    // The version takes four of the random bits' places, and they stand after the variant instead.
    random[6] = (key[8] << 4) | (key[6] & 0x0f);
    let ours = build(random, provider, scope).into_bytes();
    (ours[..TAG_END] == key[..TAG_END]).then(|| ours == key)
}

fn build(random: [u8; RANDOM], provider: &str, scope: Scope) -> Uuid {
    let tag = digest(&[b"key tag", provider.as_bytes(), &random]);
    let mark = digest(&[&b"key mark"[..], &scope.0.to_be_bytes(), &random]);
    let mut bytes = std::array::from_fn(|at| match at {
        0..RANDOM => random[at],
        RANDOM..TAG_END => tag[at],
        _ => mark[at],
    });
    bytes[8] = (bytes[8] & 0xf0) | (random[6] >> 4);
    Builder::from_random_bytes(bytes).into_uuid()
}
