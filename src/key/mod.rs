//! Idempotency keys.

mod mark;
#[cfg(feature = "sqlx")]
mod row;

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use uuid::Uuid;

use crate::fingerprint::{Scope, frame};
use crate::history::shared::SharedHistory;
use crate::history::{History, KeyOrigin};
use crate::invalid::Invalid;
use crate::timestamp::Timestamp;

/// The root of all derived keys. Changing it would change every one of them.
const DERIVED: Uuid = uuid::uuid!("c1f0a3de-6b57-4e0c-9a42-7d1e58b3f9a6");

/// Longer than any API's keys. Each dialect has its own, lower limit.
const LONGEST: usize = 1024;

/// Names one write, so that the provider can recognise a repeat.
///
/// A key also knows its *history*: whether it may have been sent before, and since when. That decides
/// whether an error can promise that nothing happened, and when the key is too old to protect a retry.
/// Clones share one history. A key serialises as its text but does not deserialise, because it must not
/// come back from storage without its age: use [`stored`](Self::stored).
///
/// ```
/// use onceward::IdempotencyKey;
///
/// let fresh = IdempotencyKey::generate();
/// let same_everywhere = IdempotencyKey::derive("prize", ["round-7", "first"]);
/// let from_a_row = IdempotencyKey::stored("order-381", "2026-01-04 12:00:00")?;
/// # Ok::<(), onceward::Invalid>(())
/// ```
#[derive(Clone)]
pub struct IdempotencyKey(Arc<Inner>);

struct Inner {
    text: Box<str>,
    history: SharedHistory,
}

impl IdempotencyKey {
    /// A random key (UUID v4) that nobody has used. For one that you will store, prefer
    /// [`Client::generate_key`](crate::Client::generate_key), which also guards against a change of secret.
    ///
    /// ```
    /// use onceward::IdempotencyKey;
    ///
    /// assert_ne!(IdempotencyKey::generate(), IdempotencyKey::generate());
    /// ```
    pub fn generate() -> Self {
        Self::from_uuid(Uuid::new_v4(), History::default())
    }

    /// Your own key, with an unknown history. State it with [`first_use`](Self::first_use) or
    /// [`in_use_since`](Self::in_use_since) if you know it.
    ///
    /// ```
    /// use onceward::IdempotencyKey;
    ///
    /// assert_eq!(IdempotencyKey::new("round-7-prize")?.as_str(), "round-7-prize");
    /// assert!(IdempotencyKey::new("round-7-prize\n").is_err());
    /// # Ok::<(), onceward::Invalid>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Unless the text is printable ASCII with no space at either end. It is never trimmed or changed.
    /// The provider's own limits, such as 255 characters, are checked when a call is made.
    pub fn new(text: impl fmt::Display) -> Result<Self, Invalid> {
        let text = text.to_string();
        let refuse = |cause: String| Err(Invalid::Key(cause));
        if text.is_empty() {
            return refuse("it is empty".into());
        }
        if text.len() > LONGEST {
            return refuse(format!("it is {} bytes long, which no API accepts", text.len()));
        }
        if let Some((at, odd)) = text.char_indices().find(|(_, c)| !matches!(c, ' '..='~')) {
            return refuse(format!("character {} is {odd:?}, and only printable ASCII is allowed", at + 1));
        }
        if text.starts_with(' ') || text.ends_with(' ') {
            return refuse("it starts or ends with a space, which HTTP would drop".into());
        }
        Ok(Self::from_parts(text.into(), History::unknown()))
    }

    /// The key (UUID v5) that these parts give in every process and every release. Its history is unknown.
    ///
    /// The parts are framed, so `["ab", "c"]` and `["a", "bc"]` give different keys.
    ///
    /// ```
    /// use onceward::IdempotencyKey;
    ///
    /// let prize = |round: u32| IdempotencyKey::derive("prize", [round.to_string()]);
    /// assert_eq!(prize(7), prize(7));
    /// assert_ne!(prize(7), prize(8));
    /// ```
    pub fn derive(namespace: &str, parts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut name = Vec::new();
        let mut add = |part: &str| frame(part.as_bytes(), |bytes| name.extend(bytes));
        add(namespace);
        parts.into_iter().for_each(|part| add(part.as_ref()));
        Self::from_uuid(Uuid::new_v5(&DERIVED, &name), History::unknown())
    }

    /// A key from a database row, which may have been sent at any time from `since` on.
    ///
    /// `text` is a string or a UUID. `since` is usually when the row was created.
    ///
    /// ```
    /// use onceward::IdempotencyKey;
    ///
    /// let with_text = IdempotencyKey::stored("order-381", "2026-01-04 12:00:00")?;
    /// let with_unix_seconds = IdempotencyKey::stored("order-382", 1_767_528_000)?;
    /// # Ok::<(), onceward::Invalid>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new) and [`in_use_since`](Self::in_use_since).
    pub fn stored(text: impl fmt::Display, since: impl Into<Timestamp>) -> Result<Self, Invalid> {
        Self::new(text)?.in_use_since(since)
    }

    /// States that no other process has sent this key. What is already known of it stands.
    #[must_use]
    pub fn first_use(self) -> Self {
        self.history().change(|mut history| {
            history.unknown = false;
            history
        });
        self
    }

    /// States that this key may have been sent at any time from `since` on. What is already known of it stands.
    ///
    /// ```
    /// use onceward::IdempotencyKey;
    ///
    /// let key = IdempotencyKey::derive("prize", ["round-7"]).in_use_since("2026-01-04T12:00:00Z")?;
    /// # Ok::<(), onceward::Invalid>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the time cannot be read or is over an hour ahead, which would hide the key's real age.
    pub fn in_use_since(self, since: impl Into<Timestamp>) -> Result<Self, Invalid> {
        let since = since.into().read_past("the key")?;
        self.history().change(|mut history| {
            if history.origin == KeyOrigin::Undated {
                history.origin = KeyOrigin::Dated;
            }
            history.doubted_since(since)
        });
        Ok(self.first_use())
    }

    /// The key as it is sent.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// A random key that says in which of the provider's scopes it was made.
    pub(crate) fn marked(provider: &str, scope: Scope) -> Self {
        Self::from_uuid(mark::generate(provider, scope), History::default())
    }

    /// Whether it was made in `scope`. `None` if it has no mark of this provider's.
    pub(crate) fn is_from(&self, provider: &str, scope: Scope) -> Option<bool> {
        mark::is_from(self.as_str(), provider, scope)
    }

    pub(crate) fn history(&self) -> &SharedHistory {
        &self.0.history
    }

    fn from_uuid(uuid: Uuid, history: History) -> Self {
        Self::from_parts(Box::from(&*uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())), history)
    }

    fn from_parts(text: Box<str>, history: History) -> Self {
        Self(Arc::new(Inner { text, history: SharedHistory::new(history) }))
    }
}

impl From<&Self> for IdempotencyKey {
    fn from(key: &Self) -> Self {
        key.clone()
    }
}

impl PartialEq for IdempotencyKey {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for IdempotencyKey {}

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IdempotencyKey").field(&self.as_str()).finish()
    }
}

impl Serialize for IdempotencyKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
