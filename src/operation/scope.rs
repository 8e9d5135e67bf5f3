//! Whose keys an operation is among.

use sha2::{Digest, Sha256};

/// A fingerprint of the secret or member under which a provider keeps a key. It reveals neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scope(pub u64);

impl Scope {
    /// A scope that was left behind before its fingerprint was recorded. It matches no credential.
    pub const FORMER: Self = Self(0);

    pub fn of_secret(secret: &str) -> Self {
        Self(fingerprint(&["secret", secret]))
    }

    pub fn of_member(member: &str) -> Self {
        Self(fingerprint(&["member", member]))
    }
}

/// Stored operations and outbox rows hold these values, so the recipe never changes.
pub(crate) fn digest(parts: &[impl AsRef<[u8]>]) -> [u8; 32] {
    let mut hasher = Sha256::new_with_prefix("onceward");
    for part in parts {
        crate::key::frame(part.as_ref(), |bytes| hasher.update(bytes));
    }
    hasher.finalize().into()
}

pub(crate) fn fingerprint(parts: &[&str]) -> u64 {
    let digest = digest(parts);
    u64::from_be_bytes(std::array::from_fn(|at| digest[at]))
}
