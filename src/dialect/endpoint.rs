//! One endpoint's rules.

use std::sync::Arc;
use std::time::Duration;

use http::Method;

use super::intern::intern;
use super::table::{Meaning, Rule};
use super::when::When;
use crate::operation::Operation;

/// The rules of one endpoint. They serve its typed method and raw calls to its path alike.
///
/// A path is written like `/orders/{id}/refunds` or `/jobs/{id}:run`. The path `*` stands for every path that has no rules
/// of its own. A new endpoint takes no key, and is not resent once an attempt leaves doubt.
#[derive(Clone, Debug)]
#[must_use]
pub struct Endpoint {
    pub(crate) method: Method,
    pub(crate) path: &'static str,
    pub(crate) protection: Protection,
    pub(crate) retention: Option<Duration>,
    pub(crate) longest_key: Option<usize>,
    pub(crate) guard: Option<Guard>,
    pub(super) rules: Vec<Rule>,
    /// Every rule for its answers, in order, once the client is built.
    pub(super) table: Arc<[Rule]>,
    /// Whether a rule in that table means `AlreadyDone`.
    pub(super) has_already_done: bool,
    pub(super) group: Option<String>,
    pub(crate) returns_secret: bool,
    pub(crate) queued_needs: Option<String>,
    pub(crate) flag: Option<Flagger>,
}

/// What keeps a repeat from doing harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protection {
    None,
    Repeatable,
    Key,
    CallersKey,
}

#[derive(Clone, Debug)]
pub(crate) struct Guard {
    pub field: String,
    pub answer: When,
}

/// Given a delivered operation and the answer's body, names what a person should look at.
type Flagger = fn(&Operation, &[u8]) -> Option<&'static str>;

impl Endpoint {
    pub(super) const ANY_PATH: &str = "*";

    /// An endpoint with any method.
    ///
    /// ```
    /// use onceward::{Endpoint, Method};
    ///
    /// let every_put = Endpoint::new(Method::PUT, "*").repeatable();
    /// ```
    pub fn new(method: Method, path: impl AsRef<str>) -> Self {
        Self {
            method,
            path: intern(path.as_ref()),
            protection: Protection::None,
            retention: None,
            longest_key: None,
            guard: None,
            rules: Vec::new(),
            table: Arc::default(),
            has_already_done: false,
            group: None,
            returns_secret: false,
            queued_needs: None,
            flag: None,
        }
    }

    /// A POST endpoint.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let refunds = onceward::Endpoint::post("/orders/{id}/refunds").keyed().retention(Duration::from_hours(72));
    /// ```
    pub fn post(path: impl AsRef<str>) -> Self {
        Self::new(Method::POST, path)
    }

    /// It honours a key. One is generated if the caller gives none.
    pub fn keyed(mut self) -> Self {
        self.protection = Protection::Key;
        self
    }

    /// It honours a key, which the caller must give.
    pub fn keyed_by_caller(mut self) -> Self {
        self.protection = Protection::CallersKey;
        self
    }

    /// It takes no key, and repeating it is harmless.
    pub fn repeatable(mut self) -> Self {
        self.protection = Protection::Repeatable;
        self
    }

    /// It keeps keys for this long, whatever the dialect says. `Duration::MAX` is for ever.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = Some(retention);
        self
    }

    /// The longest key that it accepts, whatever the dialect says.
    pub fn longest_key(mut self, characters: usize) -> Self {
        self.longest_key = Some(characters);
        self
    }

    /// Adds a rule for its answers, after its earlier ones and before all of the [dialect's](super::Dialect::rule).
    pub fn rule(mut self, when: When, meaning: Meaning) -> Self {
        self.rules.push(Rule { when, meaning });
        self
    }

    /// The body's `field` is unique for ever, and a repeat gets `answer`, which counts as success.
    ///
    /// A write that has the field is then resent however old its key is, and under any secret.
    ///
    /// ```
    /// use onceward::{Endpoint, When};
    ///
    /// let orders = Endpoint::post("/orders").keyed().guarded_by("order_number", When::code("order_exists"));
    /// ```
    pub fn guarded_by(mut self, field: impl AsRef<str>, answer: When) -> Self {
        self.guard = Some(Guard { field: field.as_ref().into(), answer });
        self
    }

    /// Its answer holds a secret, so it is never printed, and the outbox refuses the endpoint.
    pub fn returns_secret(mut self) -> Self {
        self.returns_secret = true;
        self
    }

    /// The outbox keeps its writes in order, with those of any other endpoint in this group.
    ///
    /// This is for an endpoint that sets state with no id in its path. Where the path has one, name a
    /// [resource](super::Dialect::resource) instead.
    pub fn group(mut self, name: impl AsRef<str>) -> Self {
        self.group = Some(name.as_ref().into());
        self
    }

    /// The outbox accepts it only if the body has this field.
    pub fn queued_only_with(mut self, field: impl AsRef<str>) -> Self {
        self.queued_needs = Some(field.as_ref().into());
        self
    }

    /// Lets the outbox flag a success that a person should look at.
    ///
    /// The function gets the operation and the answer's body as it is delivered, and names the concern.
    ///
    /// ```
    /// let shipments = onceward::Endpoint::post("/shipments").keyed().flag_with(|_, answer| {
    ///     let answer: serde_json::Value = serde_json::from_slice(answer).ok()?;
    ///     (answer["status"] == "held").then_some("held_at_customs")
    /// });
    /// # Ok::<(), onceward::Error>(())
    /// ```
    pub fn flag_with(mut self, flag: fn(&Operation, &[u8]) -> Option<&'static str>) -> Self {
        self.flag = Some(flag);
        self
    }

    pub(crate) fn takes_key(&self) -> bool {
        matches!(self.protection, Protection::Key | Protection::CallersKey)
    }

    /// The path template, if the endpoint is listed by name.
    pub(crate) fn template(&self) -> Option<&'static str> {
        (self.path != Self::ANY_PATH).then_some(self.path)
    }

    /// Whether a write to it can end as "already exists".
    pub(crate) fn can_be_already_done(&self) -> bool {
        self.takes_key() && self.has_already_done
    }
}
