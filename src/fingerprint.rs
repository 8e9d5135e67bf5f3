//! Hashes that are stored, so their recipes never change.

use sha2::{Digest, Sha256};

/// A fingerprint of the secret or member under which a provider keeps a key. It reveals neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scope(pub u64);

impl Scope {
    /// Some other scope than the one in use, or several. It matches no credential.
    pub const OTHER: Self = Self(0);

    pub fn of_secret(secret: &str) -> Self {
        Self(fingerprint(&["secret", secret]))
    }

    pub fn of_member(member: &str) -> Self {
        Self(fingerprint(&["member", member]))
    }
}

/// Writes a part after its length, so that no two lists of parts give the same bytes.
pub(crate) fn frame(part: &[u8], mut write: impl FnMut(&[u8])) {
    write(&(part.len() as u64).to_be_bytes());
    write(part);
}

pub(crate) fn digest(parts: &[impl AsRef<[u8]>]) -> [u8; 32] {
    let mut hasher = Sha256::new_with_prefix("onceward");
    for part in parts {
        frame(part.as_ref(), |bytes| hasher.update(bytes));
    }
    hasher.finalize().into()
}

pub(crate) fn fingerprint(parts: &[impl AsRef<[u8]>]) -> u64 {
    let digest = digest(parts);
    u64::from_be_bytes(std::array::from_fn(|at| digest[at]))
}
