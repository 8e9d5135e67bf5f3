//! One API's idempotency rules, as data.

pub(crate) mod endpoint;
mod envelope;
mod intern;
mod prepare;
mod route;
pub(crate) mod table;
mod template;
pub(crate) mod when;

use std::time::Duration;

use self::endpoint::Endpoint;
use self::intern::intern;
use self::table::{Meaning, Rule};
use self::when::When;

/// One API's idempotency rules. Give it to [`Client::builder`](crate::Client::builder).
///
/// Start from [`generic`](Self::generic) if the API follows the common convention, from [`ietf`](Self::ietf)
/// if it follows the draft standard, or from [`new`](Self::new), which assumes nothing. Places in a body are JSON
/// Pointers, such as `/error/code`, in which `*` stands for any item of an array. Every string may be made at run time.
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
    pub(crate) base_url: Option<String>,
    pub(crate) env: Option<(String, String)>,
    pub(crate) auth: (String, String),
    pub(crate) account_headers: Vec<String>,
    pub(crate) form_bodies: bool,
    endpoints: Vec<Endpoint>,
    resources: Vec<String>,

    pub(crate) key_place: KeyPlace<String>,
    pub(crate) key_field: Option<String>,
    pub(crate) longest_key: usize,
    pub(crate) spaces_in_keys: bool,
    pub(crate) retention: Duration,
    pub(crate) keys_per_secret: bool,
    pub(crate) keys_per_endpoint: bool,
    pub(crate) refusals_free_keys: bool,
    pub(crate) looks_up_keys_first: bool,
    /// The codes of refusals that the API always keeps under the key, even when it first gives them.
    pub(crate) stored_refusals: &'static [&'static str],
    stores_or_rolls_back_errors: bool,

    pub(crate) code_at: String,
    pub(crate) message_at: Option<String>,
    pub(crate) details_at: Option<String>,
    pub(crate) existing_id_at: Option<String>,
    pub(crate) request_id_at: Option<String>,
    pub(crate) request_id_header: String,
    pub(crate) replay_header: Option<String>,
    pub(crate) replay_field: Option<String>,
    pub(crate) should_retry_header: Option<String>,

    pub(crate) in_progress_wait: Duration,

    rules: Vec<Rule>,
    /// What setters such as `key_reused` have added.
    shorthand: Vec<Rule>,
    /// Each holds only until a setter states another answer with its meaning.
    convention: Vec<Rule>,
}

/// Where a request carries its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyPlace<Name = &'static str> {
    /// In this header, as it is.
    Header(Name),
    /// In this header, as a quoted string.
    QuotedHeader(Name),
    /// In this top-level field of the JSON body. A value that the caller put there counts as their key.
    Field(Name),
}

impl Dialect {
    /// An API in which no endpoint honours a key until you list it, and only GET is safe to repeat.
    ///
    /// The name is stored with operations and outbox rows, so keep it for good. Each setter's
    /// documentation gives its default.
    ///
    /// ```
    /// use onceward::{Dialect, Endpoint};
    ///
    /// let dialect = Dialect::new("parcels").endpoint(Endpoint::post("/shipments").keyed());
    /// ```
    pub fn new(name: impl AsRef<str>) -> Self {
        Self {
            name: intern(name.as_ref()),
            base_url: None,
            env: None,
            auth: ("authorization".into(), "Bearer ".into()),
            account_headers: Vec::new(),
            form_bodies: false,
            endpoints: Vec::new(),
            resources: Vec::new(),
            key_place: KeyPlace::Header("idempotency-key".into()),
            key_field: None,
            longest_key: 255,
            spaces_in_keys: true,
            retention: Duration::from_hours(24),
            keys_per_secret: true,
            keys_per_endpoint: false,
            refusals_free_keys: false,
            looks_up_keys_first: false,
            stored_refusals: &[],
            stores_or_rolls_back_errors: false,
            code_at: "/code".into(),
            message_at: None,
            details_at: None,
            existing_id_at: None,
            request_id_at: None,
            request_id_header: "x-request-id".into(),
            replay_header: None,
            replay_field: None,
            should_retry_header: None,
            in_progress_wait: Duration::ZERO,
            rules: Vec::new(),
            shorthand: Vec::new(),
            convention: Vec::new(),
        }
    }

    /// The common convention: `Idempotency-Key` on every POST, kept for 24 hours, 409 while the first
    /// request runs, 422 for a reused key, and `Idempotent-Replayed: true` on a replay.
    ///
    /// A 500 ends a write in doubt, unless the API [stores or rolls back errors](Self::stores_or_rolls_back_errors).
    ///
    /// ```
    /// use onceward::{Client, Dialect};
    ///
    /// let parcels = Client::builder(Dialect::generic("parcels")).base_url("https://parcels.example/v1");
    /// ```
    pub fn generic(name: impl AsRef<str>) -> Self {
        let convention = [(409, Meaning::InProgress), (422, Meaning::KeyReused)];
        let convention = convention.map(|(status, meaning)| Rule::shorthand(When::status(status), meaning));
        Self { convention: convention.into(), ..Self::new(name) }
            .endpoint(Endpoint::post(Endpoint::ANY_PATH).keyed())
            .replay_header("idempotent-replayed")
    }

    /// The IETF's draft for `Idempotency-Key`: a quoted key on every POST, 409 while the first request runs, and
    /// 422 for a reused key. An error's code is the `type` of its problem details, and no replay is marked.
    ///
    /// The draft lets each server choose how long keys last, so give the [`retention`](Self::retention) that
    /// yours publishes.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let dialect = onceward::Dialect::ietf("parcels").retention(Duration::from_hours(6));
    /// ```
    pub fn ietf(name: impl AsRef<str>) -> Self {
        Self { replay_header: None, ..Self::generic(name) }
            .key_in(KeyPlace::QuotedHeader("idempotency-key"))
            .code_at("/type")
    }

    /// The base URL to use unless the client's builder is given one. There is none by default.
    pub fn base_url(self, url: impl AsRef<str>) -> Self {
        Self { base_url: Some(url.as_ref().into()), ..self }
    }

    /// The variables that [`Builder::env`](crate::Builder::env) reads the secret and the base URL from.
    pub fn env_vars(self, secret: impl AsRef<str>, base_url: impl AsRef<str>) -> Self {
        Self { env: Some((secret.as_ref().into(), base_url.as_ref().into())), ..self }
    }

    /// The header that carries the secret, and the text before it. Default: `Authorization`, `"Bearer "`.
    ///
    /// ```
    /// let dialect = onceward::Dialect::generic("parcels").auth_header("X-Api-Key", "");
    /// ```
    pub fn auth_header(self, name: impl AsRef<str>, prefix: impl AsRef<str>) -> Self {
        Self { auth: (name.as_ref().into(), prefix.as_ref().into()), ..self }
    }

    /// A header that selects an account, such as `Stripe-Account`. Two clients that send different values in
    /// it are different accounts, even with one secret.
    pub fn account_header(mut self, name: impl AsRef<str>) -> Self {
        self.account_headers.push(name.as_ref().to_ascii_lowercase());
        self
    }

    /// The API takes forms, so a JSON body is sent as one, with brackets for nesting: `items[0][price]=5`.
    ///
    /// Fields are sorted, and those that are null, `[]` or `{}` are left out. A body that is not JSON, or whose call
    /// states another [content type](crate::Call::content_type), is sent as it is.
    pub fn form_bodies(self) -> Self {
        Self { form_bodies: true, ..self }
    }

    /// Names a resource, such as `/campaigns/{id}`. The outbox keeps in order all writes whose paths start so.
    pub fn resource(mut self, path: impl AsRef<str>) -> Self {
        self.resources.push(path.as_ref().into());
        self
    }

    /// Adds a rule that says what some answers mean. The first rule that matches an answer wins.
    ///
    /// An endpoint's own rules come first, then these in the order given, then those of setters such as
    /// [`key_reused`](Self::key_reused), and last what the status implies.
    ///
    /// ```
    /// use onceward::{Dialect, Meaning, When};
    ///
    /// // An error may be retried only if it says so.
    /// let dialect = Dialect::generic("cards")
    ///     .rule(When::any().and_header("transient-error", "true"), Meaning::TryAgain)
    ///     .rule(When::class(5), Meaning::InDoubt);
    /// ```
    pub fn rule(mut self, when: When, meaning: Meaning) -> Self {
        self.rules.push(Rule { when, meaning });
        self
    }

    /// Adds an endpoint's rules, in place of any earlier ones for the same method and path.
    ///
    /// ```
    /// use onceward::{Dialect, Endpoint, Method};
    ///
    /// let dialect = Dialect::generic("parcels")
    ///     .endpoint(Endpoint::new(Method::DELETE, "*").repeatable())
    ///     .endpoint(Endpoint::post("/labels")); // It ignores keys, so it is never resent in doubt.
    /// ```
    pub fn endpoint(mut self, endpoint: Endpoint) -> Self {
        self.endpoints.retain(|old| (&old.method, old.path) != (&endpoint.method, endpoint.path));
        self.endpoints.push(endpoint);
        self
    }

    /// Where the key goes. Default: the header `Idempotency-Key`.
    ///
    /// ```
    /// use onceward::{Dialect, KeyPlace};
    ///
    /// let dialect = Dialect::generic("parcels").key_in(KeyPlace::Field("request_id"));
    /// ```
    pub fn key_in(self, place: KeyPlace<impl AsRef<str>>) -> Self {
        let (key_place, key_field) = match place {
            KeyPlace::Header(name) => (KeyPlace::Header(name.as_ref().into()), self.key_field),
            KeyPlace::QuotedHeader(name) => (KeyPlace::QuotedHeader(name.as_ref().into()), self.key_field),
            KeyPlace::Field(name) => (KeyPlace::Field(name.as_ref().into()), Some(name.as_ref().into())),
        };
        Self { key_place, key_field, ..self }
    }

    /// The API also reads a key from this top-level body field, so a value there counts as the caller's key.
    pub fn also_reads_key_from(self, field: impl AsRef<str>) -> Self {
        Self { key_field: Some(field.as_ref().into()), ..self }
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

    /// The API gives every refusal a code, and looks the key up before it refuses, except with 401, 403 or 429.
    ///
    /// Such a refusal then shows that no earlier attempt ran, and a 4xx with no code is a gateway's.
    pub fn looks_up_keys_first(self) -> Self {
        Self { looks_up_keys_first: true, ..self }
    }

    /// When a write fails inside the API, it keeps the error under the key or undoes the write, so a 500 is retried.
    ///
    /// Many servers do neither, and run the write again. So by default only a gateway's 502, 503 and 504 are
    /// retried, and any other 5xx ends a keyed write in doubt.
    pub fn stores_or_rolls_back_errors(self) -> Self {
        Self { stores_or_rolls_back_errors: true, ..self }
    }

    /// Where an error's code is. Default: `/code`.
    pub fn code_at(self, pointer: impl AsRef<str>) -> Self {
        Self { code_at: pointer.as_ref().into(), ..self }
    }

    /// Where an error's message is. Default: the first of `/detail`, `/message` and `/title`.
    pub fn message_at(self, pointer: impl AsRef<str>) -> Self {
        Self { message_at: Some(pointer.as_ref().into()), ..self }
    }

    /// Where an error's structured details are. The empty pointer is the whole body.
    pub fn details_at(self, pointer: impl AsRef<str>) -> Self {
        Self { details_at: Some(pointer.as_ref().into()), ..self }
    }

    /// Where a conflict names the object that already exists.
    pub fn existing_id_at(self, pointer: impl AsRef<str>) -> Self {
        Self { existing_id_at: Some(pointer.as_ref().into()), ..self }
    }

    /// The header that holds the request id. Default: `X-Request-Id`.
    pub fn request_id_header(self, name: impl AsRef<str>) -> Self {
        Self { request_id_header: name.as_ref().to_ascii_lowercase(), ..self }
    }

    /// Where an error's body holds the request id.
    pub fn request_id_at(self, pointer: impl AsRef<str>) -> Self {
        Self { request_id_at: Some(pointer.as_ref().into()), ..self }
    }

    /// The header that is `true` on a replay. With no marker, every success reads as `Created`.
    pub fn replay_header(self, name: impl AsRef<str>) -> Self {
        Self { replay_header: Some(name.as_ref().to_ascii_lowercase()), ..self }
    }

    /// The top-level body field that is `true` on a replay.
    pub fn replay_field(self, field: impl AsRef<str>) -> Self {
        Self { replay_field: Some(field.as_ref().into()), ..self }
    }

    /// A header whose `true` or `false` overrules the status on whether to retry an error.
    ///
    /// It never makes the client repeat a write that could run twice.
    pub fn should_retry_header(self, name: impl AsRef<str>) -> Self {
        Self { should_retry_header: Some(name.as_ref().to_ascii_lowercase()), ..self }
    }

    /// Adds an answer that means the first request is still running. The first replaces the generic 409.
    pub fn in_progress(self, answer: When) -> Self {
        self.with_shorthand(answer, Meaning::InProgress)
    }

    /// The least wait after an in-progress answer. Default: none beyond the backoff.
    pub fn in_progress_wait(self, wait: Duration) -> Self {
        Self { in_progress_wait: wait, ..self }
    }

    /// Adds an answer that means the key belongs to another request. The first replaces the generic 422.
    ///
    /// ```
    /// use onceward::{Dialect, When};
    ///
    /// let dialect = Dialect::generic("parcels").key_reused(When::status(422).and_code("key_mismatch"));
    /// ```
    pub fn key_reused(self, answer: When) -> Self {
        self.with_shorthand(answer, Meaning::KeyReused)
    }

    /// Adds an answer that asks for a confirmation, to be sent with the same key.
    pub fn confirmation_required(self, answer: When) -> Self {
        self.with_shorthand(answer, Meaning::NeedsConfirmation)
    }

    fn with_shorthand(mut self, answer: When, meaning: Meaning) -> Self {
        self.shorthand.push(Rule::shorthand(answer, meaning));
        self
    }
}
