//! Mistakes in what the caller gave.

/// An error from your own code.
pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What is wrong with a value, in words that name the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Invalid {
    /// An idempotency key is malformed, missing or out of place.
    #[error("invalid idempotency key: {0}")]
    Key(String),
    /// A time cannot be read, or cannot be right.
    #[error("invalid time: {0}")]
    Time(String),
    /// The HTTP method is not one that an operation can have.
    #[error("invalid method: it must be GET, POST, PUT, PATCH or DELETE")]
    Method,
    /// A path or one of its parameters is unusable.
    #[error("invalid path: {0}")]
    Path(String),
    /// A body cannot be serialised, is too large or lacks something.
    #[error("invalid body: {0}")]
    Body(String),
    /// A call's own header is malformed, or is one that the client sets.
    #[error("invalid header: {0}")]
    Header(String),
    /// An operation is damaged, or unfit for what was asked of it.
    #[error("invalid operation: {0}")]
    Operation(String),
    /// A secret, URL or other setting is missing or unusable.
    #[error("invalid setting: {0}")]
    Setting(String),
}
