//! What can go wrong in the outbox.

use super::record::{EntryId, State};
use crate::advice::Effect;
use crate::invalid::Invalid;

/// What can go wrong in the outbox.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request cannot be enqueued as it is. Your transaction is still usable.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The key is already in the outbox with another request. Your transaction is still usable.
    #[error("the key {key} already belongs to entry {existing}, which holds a different request")]
    #[non_exhaustive]
    Conflict {
        /// The key.
        key: String,
        /// The entry that has it.
        existing: EntryId,
    },
    /// The write was refused, and did not run.
    #[error("the entry was rejected: {0}")]
    Rejected(crate::error::Error),
    /// The write may have run, and will not be resent until the review is resolved.
    #[error("the entry needs review: {0}")]
    NeedsReview(crate::error::Error),
    /// The entry was cancelled. Its state says whether it may have run first.
    #[error("entry {0} was cancelled")]
    Cancelled(EntryId),
    /// The entry's time ran out. The effect says whether it may have run first.
    #[error("entry {0} expired, and {ran}", ran = if *.1 == Effect::NotApplied { "did not run" } else { "may have run" })]
    Expired(EntryId, Effect),
    /// The entry's row cannot be read, so it is in review. Mend the row and requeue it, or resolve it.
    #[error("entry {0} is damaged: {1}")]
    Damaged(EntryId, String),
    /// The write is stored, and has not ended yet. A worker will finish it, so do not send it another way.
    #[error("entry {0} is stored and still pending; a worker will deliver it")]
    Pending(EntryId),
    /// The write is done, but its answer is not of the type asked for.
    #[error("the entry is done, but {0}")]
    Unreadable(crate::error::Error),
    /// Delivery is paused, because the provider refuses the secret or an operator paused the queue. Every entry is kept.
    #[error(
        "delivery is paused, as the provider refuses the secret or an operator paused the queue; no entry is lost"
    )]
    Paused,
    /// The queue has no such entry.
    #[error("the queue has no entry {0}; its transaction may not have committed")]
    NotFound(EntryId),
    /// The entry's request and answer were pruned.
    #[error("entry {0} was pruned, so its request and answer are gone")]
    Pruned(EntryId),
    /// The entry's state does not allow this, or has changed since it was read.
    #[error("entry {0} is {1}, or has changed since it was read; read it again")]
    WrongState(EntryId, State),
    /// The write did not run, but the provider may have stored its refusal under the key.
    #[error("entry {0} did not run, but the provider may hold its key; enqueue the new body under a new key")]
    KeySpent(EntryId),
    /// Your review check failed, or your function that finds a queue's client.
    #[error("your callback failed: {0}")]
    Callback(crate::invalid::BoxError),
    /// The tables were made by a later release.
    #[error("the outbox's tables are in format {0}, which this release does not know; upgrade onceward")]
    NewerFormat(i64),
    /// The tables are missing (format 0) or out of date, and the outbox was opened only to verify them.
    #[error("{}", match .0 {
        0 => "the database has no outbox tables; check the URL and the schema, or run the migrations".into(),
        format => format!("the outbox's tables are in format {format}, which is out of date; run the migrations"),
    })]
    OlderFormat(i64),
    /// The database failed.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}
