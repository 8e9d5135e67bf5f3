//! What has happened to an entry or a queue.

use std::time::SystemTime;

use bytes::Bytes;

/// A line in the [history](super::Outbox::history) of an entry or a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// When it happened, on the database's clock.
    pub at: SystemTime,
    /// What happened, as a word such as `timeout`, `rejected`, `requeued` or `paused`.
    pub name: String,
    /// The provider's answer in short, or the reason that an operator gave.
    pub detail: Option<String>,
    /// The body that the entry had until [`requeue_with`](super::Queue::requeue_with) replaced it.
    pub earlier_body: Option<Bytes>,
}
