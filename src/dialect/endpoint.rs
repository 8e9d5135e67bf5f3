//! One endpoint's rules.

use std::borrow::Cow;
use std::time::Duration;

use http::Method;
use percent_encoding::percent_decode_str;

use super::When;
use crate::Operation;

/// The rules of one endpoint. They serve its typed method and raw calls to its path alike.
///
/// A path is written like `/orders/{id}/refunds`. The path `*` stands for every path that has no rules
/// of its own. A new endpoint takes no key, and is not resent once an attempt leaves doubt.
#[derive(Clone, Debug)]
#[must_use]
pub struct Endpoint {
    pub(crate) method: Method,
    pub(crate) path: &'static str,
    pub(crate) protection: Protection,
    pub(crate) retention: Option<Duration>,
    pub(crate) guard: Option<Guard>,
    pub(crate) returns_secret: bool,
    pub(crate) queued_needs: Option<&'static str>,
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Guard {
    pub field: &'static str,
    pub answer: When,
}

/// Given a delivered operation and the answer's body, names what a person should look at.
type Flagger = fn(&Operation, &[u8]) -> Option<&'static str>;

impl Endpoint {
    pub(super) const ANY_PATH: &str = "*";

    /// An endpoint with any method.
    pub const fn new(method: Method, path: &'static str) -> Self {
        Self {
            method,
            path,
            protection: Protection::None,
            retention: None,
            guard: None,
            returns_secret: false,
            queued_needs: None,
            flag: None,
        }
    }

    /// A POST endpoint.
    pub const fn post(path: &'static str) -> Self {
        Self::new(Method::POST, path)
    }

    /// It honours a key. One is generated if the caller gives none.
    pub const fn keyed(mut self) -> Self {
        self.protection = Protection::Key;
        self
    }

    /// It honours a key, which the caller must give.
    pub const fn keyed_by_caller(mut self) -> Self {
        self.protection = Protection::CallersKey;
        self
    }

    /// It takes no key, and repeating it is harmless.
    pub const fn repeatable(mut self) -> Self {
        self.protection = Protection::Repeatable;
        self
    }

    /// It keeps keys for this long, whatever the dialect says. `Duration::MAX` is for ever.
    pub const fn retention(mut self, retention: Duration) -> Self {
        self.retention = Some(retention);
        self
    }

    /// The body's `field` is unique for ever, and a repeat gets `answer`, which counts as success.
    ///
    /// A write that has the field is then resent however old its key is, and under any secret.
    pub const fn guarded_by(mut self, field: &'static str, answer: When) -> Self {
        self.guard = Some(Guard { field, answer });
        self
    }

    /// Its answer holds a secret, so it is never printed, and the outbox refuses the endpoint.
    pub const fn returns_secret(mut self) -> Self {
        self.returns_secret = true;
        self
    }

    /// The outbox accepts it only if the body has this field.
    pub const fn queued_only_with(mut self, field: &'static str) -> Self {
        self.queued_needs = Some(field);
        self
    }

    /// Lets the outbox flag a success that a person should look at.
    ///
    /// The function gets the operation and the answer's body as it is delivered, and names the concern.
    pub const fn flag_with(mut self, flag: fn(&Operation, &[u8]) -> Option<&'static str>) -> Self {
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

    /// If `path` names this endpoint, give or take letter case, escapes and a last slash, spells it as listed.
    ///
    /// The provider might route the other spellings here too, or keep their keys apart, or both.
    pub(super) fn spell<'a>(&self, path: &'a str) -> Option<Cow<'a, str>> {
        if path == self.path {
            return Some(path.into());
        }
        let (listed, given) = (segments(self.path), segments(path));
        let fits = |(listed, given): (&str, &str)| {
            let decoded = percent_decode_str(given).map(|byte| byte.to_ascii_lowercase());
            listed.starts_with('{') || decoded.eq(listed.bytes().map(|byte| byte.to_ascii_lowercase()))
        };
        if !listed.clone().zip(given.clone()).all(fits) || listed.clone().count() != given.clone().count() {
            return None;
        }
        let mut spelt = String::with_capacity(path.len() + 1);
        for (listed, given) in listed.zip(given) {
            spelt.extend(["/", if listed.starts_with('{') { given } else { listed }]);
        }
        spelt.extend(self.path.ends_with('/').then_some('/'));
        Some(spelt.into())
    }
}

fn segments(path: &str) -> impl Iterator<Item = &str> + Clone {
    path.split('/').filter(|segment| !segment.is_empty())
}
