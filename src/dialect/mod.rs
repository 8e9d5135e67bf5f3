//! One API's idempotency rules, as data.

mod endpoint;
mod lookup;
mod when;

use std::time::Duration;

pub use self::endpoint::Endpoint;
pub(crate) use self::endpoint::Protection;
use self::when::Answers;
pub use self::when::When;

/// One API's idempotency rules. Give it to [`Client::builder`](crate::Client::builder).
///
/// Start from [`generic`](Self::generic) if the API follows the common convention, or from
/// [`new`](Self::new), which assumes nothing. Places in a body are JSON Pointers, such as `/error/code`.
///
/// ```
/// use onceward::{Dialect, Endpoint, When};
///
/// let dialect = Dialect::new("parcels")
///     .endpoint(Endpoint::post("/shipments").keyed())
///     .code_at("/error/type")
///     .in_progress(When::code("locked"))
///     .key_reused(When::status(409).and_code("mismatch"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Dialect {
    pub(crate) name: &'static str,
    pub(crate) base_url: Option<&'static str>,
    pub(crate) env: Option<(&'static str, &'static str)>,
    pub(crate) auth: (&'static str, &'static str),
    endpoints: Vec<Endpoint>,

    pub(crate) key_place: KeyPlace,
    pub(crate) key_field: Option<&'static str>,
    pub(crate) longest_key: usize,
    pub(crate) spaces_in_keys: bool,
    pub(crate) retention: Duration,
    pub(crate) keys_per_secret: bool,
    pub(crate) keys_per_endpoint: bool,
    pub(crate) refusals_free_keys: bool,

    pub(crate) code_at: &'static str,
    pub(crate) message_at: Option<&'static str>,
    pub(crate) details_at: Option<&'static str>,
    pub(crate) existing_id_at: Option<&'static str>,
    pub(crate) request_id_at: Option<&'static str>,
    pub(crate) request_id_header: &'static str,
    pub(crate) replay_header: Option<&'static str>,
    pub(crate) replay_field: Option<&'static str>,
    pub(crate) should_retry_header: Option<&'static str>,

    pub(crate) in_progress: Answers,
    pub(crate) in_progress_wait: Duration,
    pub(crate) key_reused: Answers,
    pub(crate) confirmation_required: Answers,
}

/// Where a request carries its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyPlace {
    /// In this header, as it is.
    Header(&'static str),
    /// In this header, as a quoted string.
    QuotedHeader(&'static str),
    /// In this top-level field of the JSON body. A value that the caller put there counts as their key.
    Field(&'static str),
}

impl Dialect {
    /// An API in which no endpoint honours a key until you list it, and only GET is safe to repeat.
    ///
    /// The name is stored with operations and outbox rows, so keep it for good. Each setter's
    /// documentation gives its default.
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            base_url: None,
            env: None,
            auth: ("authorization", "Bearer "),
            endpoints: Vec::new(),
            key_place: KeyPlace::Header("idempotency-key"),
            key_field: None,
            longest_key: 255,
            spaces_in_keys: true,
            retention: Duration::from_hours(24),
            keys_per_secret: true,
            keys_per_endpoint: false,
            refusals_free_keys: false,
            code_at: "/code",
            message_at: None,
            details_at: None,
            existing_id_at: None,
            request_id_at: None,
            request_id_header: "x-request-id",
            replay_header: None,
            replay_field: None,
            should_retry_header: None,
            in_progress: Answers::default(),
            in_progress_wait: Duration::ZERO,
            key_reused: Answers::default(),
            confirmation_required: Answers::default(),
        }
    }

    /// The common convention: `Idempotency-Key` on every POST, kept for 24 hours, 409 while the first
    /// request runs, 422 for a reused key, and `Idempotent-Replayed: true` on a replay.
    pub fn generic(name: &'static str) -> Self {
        let (in_progress, key_reused) = (Answers::by_convention(409), Answers::by_convention(422));
        Self { in_progress, key_reused, ..Self::new(name) }
            .endpoint(Endpoint::post(Endpoint::ANY_PATH).keyed())
            .replay_header("idempotent-replayed")
    }

    /// The base URL to use unless the client's builder is given one. There is none by default.
    pub fn base_url(self, url: &'static str) -> Self {
        Self { base_url: Some(url), ..self }
    }

    /// The variables that [`Builder::env`](crate::Builder::env) reads the secret and the base URL from.
    pub fn env_vars(self, secret: &'static str, base_url: &'static str) -> Self {
        Self { env: Some((secret, base_url)), ..self }
    }

    /// The header that carries the secret, and the text before it. Default: `Authorization`, `"Bearer "`.
    pub fn auth_header(self, name: &'static str, prefix: &'static str) -> Self {
        Self { auth: (name, prefix), ..self }
    }

    /// Adds an endpoint's rules, in place of any earlier ones for the same method and path.
    pub fn endpoint(mut self, endpoint: Endpoint) -> Self {
        self.endpoints.retain(|old| (&old.method, old.path) != (&endpoint.method, endpoint.path));
        self.endpoints.push(endpoint);
        // The first match wins, so literal paths go before templates, and `*` goes last.
        self.endpoints
            .sort_by_key(|listed| listed.template().map_or(usize::MAX, |path| path.matches('{').count()));
        self
    }

    /// Where the key goes. Default: the header `Idempotency-Key`.
    pub fn key_in(self, place: KeyPlace) -> Self {
        let key_field = if let KeyPlace::Field(field) = place { Some(field) } else { self.key_field };
        Self { key_place: place, key_field, ..self }
    }

    /// The API also reads a key from this top-level body field, so a value there counts as the caller's key.
    pub fn also_reads_key_from(self, field: &'static str) -> Self {
        Self { key_field: Some(field), ..self }
    }

    /// The longest key that the API accepts. Default: 255 characters.
    pub fn longest_key(self, characters: usize) -> Self {
        Self { longest_key: characters, ..self }
    }

    /// The API accepts no space in a key.
    pub fn no_spaces_in_keys(self) -> Self {
        Self { spaces_in_keys: false, ..self }
    }

    /// How long the API keeps a key. Default: 24 hours. `Duration::MAX` is for ever.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// Keys belong to the account, so a write in doubt may be resent under a new secret.
    ///
    /// By default they are taken to belong to the secret, which is the safe guess.
    pub fn keys_outlive_secrets(self) -> Self {
        Self { keys_per_secret: false, ..self }
    }

    /// One key on two paths names two writes. By default the outbox treats that as a conflict.
    pub fn keys_per_endpoint(self) -> Self {
        Self { keys_per_endpoint: true, ..self }
    }

    /// A refused request leaves its key unused, so the outbox may requeue it under the same key.
    pub fn refusals_free_keys(self) -> Self {
        Self { refusals_free_keys: true, ..self }
    }

    /// Where an error's code is. Default: `/code`.
    pub fn code_at(self, pointer: &'static str) -> Self {
        Self { code_at: pointer, ..self }
    }

    /// Where an error's message is. Default: the first of `/detail`, `/message` and `/title`.
    pub fn message_at(self, pointer: &'static str) -> Self {
        Self { message_at: Some(pointer), ..self }
    }

    /// Where an error's structured details are. The empty pointer is the whole body.
    pub fn details_at(self, pointer: &'static str) -> Self {
        Self { details_at: Some(pointer), ..self }
    }

    /// Where a conflict names the object that already exists.
    pub fn existing_id_at(self, pointer: &'static str) -> Self {
        Self { existing_id_at: Some(pointer), ..self }
    }

    /// The header that holds the request id. Default: `X-Request-Id`.
    pub fn request_id_header(self, name: &'static str) -> Self {
        Self { request_id_header: name, ..self }
    }

    /// Where an error's body holds the request id.
    pub fn request_id_at(self, pointer: &'static str) -> Self {
        Self { request_id_at: Some(pointer), ..self }
    }

    /// The header that is `true` on a replay. With no marker, every success reads as `Created`.
    pub fn replay_header(self, name: &'static str) -> Self {
        Self { replay_header: Some(name), ..self }
    }

    /// The top-level body field that is `true` on a replay.
    pub fn replay_field(self, field: &'static str) -> Self {
        Self { replay_field: Some(field), ..self }
    }

    /// A header whose `true` or `false` overrules the status on whether to retry an error.
    ///
    /// It never makes the client repeat a write that could run twice.
    pub fn should_retry_header(self, name: &'static str) -> Self {
        Self { should_retry_header: Some(name), ..self }
    }

    /// Adds an answer that means the first request is still running. The first replaces the generic 409.
    pub fn in_progress(self, answer: When) -> Self {
        Self { in_progress: self.in_progress.or(answer), ..self }
    }

    /// The least wait after an in-progress answer. Default: none beyond the backoff.
    pub fn in_progress_wait(self, wait: Duration) -> Self {
        Self { in_progress_wait: wait, ..self }
    }

    /// Adds an answer that means the key belongs to another request. The first replaces the generic 422.
    pub fn key_reused(self, answer: When) -> Self {
        Self { key_reused: self.key_reused.or(answer), ..self }
    }

    /// Adds an answer that asks for a confirmation, to be sent with the same key.
    pub fn confirmation_required(self, answer: When) -> Self {
        Self { confirmation_required: self.confirmation_required.or(answer), ..self }
    }
}
