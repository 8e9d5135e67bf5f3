//! Recognises answers.

use std::fmt::Display;
use std::ops::RangeInclusive;

use http::{HeaderMap, StatusCode};

use crate::answer::header_bytes;
use crate::json;

pub(super) const ANY_STATUS: RangeInclusive<u16> = 100..=999;

/// Recognises answers by their status, their headers and the fields of their body. Every condition must hold.
///
/// A field is named by a JSON Pointer, in which `*` stands for any item of an array.
///
/// ```
/// use onceward::When;
///
/// let locked = When::status(409).and_code("locked");
/// let passing = When::class(5).and_header("transient-error", "true");
/// let repeated = When::class(4).and_field("/errors/*/reason", "already_created");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct When {
    pub(super) statuses: RangeInclusive<u16>,
    pub(super) conditions: Vec<Condition>,
}

/// Where a value is `None`, any will do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Code(Option<String>),
    Header { name: String, value: Option<String> },
    Field { pointer: String, value: Option<String> },
    OnlyFields(Vec<String>),
}

/// An answer as it came off the wire.
pub(crate) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: bytes::Bytes,
}

impl When {
    /// Every answer.
    pub const fn any() -> Self {
        Self { statuses: ANY_STATUS, conditions: Vec::new() }
    }

    /// Answers with this status.
    pub const fn status(status: u16) -> Self {
        Self { statuses: status..=status, conditions: Vec::new() }
    }

    /// Answers whose status starts with this digit, such as 5 for a server's errors.
    pub const fn class(digit: u8) -> Self {
        let first = digit as u16 * 100;
        Self { statuses: first..=first + 99, conditions: Vec::new() }
    }

    /// Answers with this error code, at the place that [`code_at`](crate::Dialect::code_at) names.
    pub fn code(code: impl AsRef<str>) -> Self {
        Self::any().and_code(code)
    }

    /// Only those that also have this error code.
    pub fn and_code(self, code: impl AsRef<str>) -> Self {
        self.and(Condition::Code(Some(code.as_ref().into())))
    }

    /// Only those whose header has this value, in any letter case and with any `;` parameters.
    pub fn and_header(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let value = Some(value.as_ref().to_ascii_lowercase());
        self.and(Condition::Header { name: name.as_ref().to_ascii_lowercase(), value })
    }

    /// Only those that have this header.
    pub fn and_has_header(self, name: impl AsRef<str>) -> Self {
        self.and(Condition::Header { name: name.as_ref().to_ascii_lowercase(), value: None })
    }

    /// Only those whose field has this value. `704` and `"704"` are the same, as are `true` and `"true"`.
    pub fn and_field(self, pointer: impl AsRef<str>, value: impl Display) -> Self {
        self.and(Condition::Field { pointer: pointer.as_ref().into(), value: Some(value.to_string()) })
    }

    /// Only those that have this field, and not as null.
    pub fn and_has_field(self, pointer: impl AsRef<str>) -> Self {
        self.and(Condition::Field { pointer: pointer.as_ref().into(), value: None })
    }

    /// Only those whose body is an object with no top-level field but these.
    pub fn and_only_fields(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.and(Condition::OnlyFields(names.into_iter().map(|name| name.as_ref().into()).collect()))
    }

    pub(super) fn and_any_code(self) -> Self {
        self.and(Condition::Code(None))
    }

    fn and(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    #[inline]
    pub(super) fn matches(&self, reply: &Reply, code_at: &str) -> bool {
        self.statuses.contains(&reply.status.as_u16())
            && self.conditions.iter().all(|condition| condition.holds(reply, code_at))
    }

    /// Whether it matches every answer that `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.statuses.contains(other.statuses.start())
            && self.statuses.contains(other.statuses.end())
            && self.conditions.iter().all(|ours| other.conditions.iter().any(|theirs| theirs.implies(ours)))
    }
}

impl Condition {
    // Out of line, so that passing over a rule for another status costs next to nothing.
    #[inline(never)]
    fn holds(&self, reply: &Reply, code_at: &str) -> bool {
        let texts = |pointer| json::find(&reply.body, pointer).into_iter().filter_map(json::text);
        match self {
            Self::Code(code) => texts(code_at).any(|found| code.as_ref().is_none_or(|code| found == *code)),
            Self::Header { name, value } => header_bytes(&reply.headers, name).is_some_and(|found| {
                value.as_ref().is_none_or(|value| {
                    found.split_at_checked(value.len()).is_some_and(|(start, rest)| {
                        start.eq_ignore_ascii_case(value.as_bytes())
                            && (rest.is_empty() || rest.trim_ascii_start().starts_with(b";"))
                    })
                })
            }),
            Self::Field { pointer, value: Some(value) } => texts(pointer).any(|found| found == *value),
            Self::Field { pointer, value: None } => !json::find(&reply.body, pointer).is_empty(),
            Self::OnlyFields(names) => json::has_only(&reply.body, names),
        }
    }

    fn implies(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Code(_), Self::Code(None)) => true,
            (Self::Header { name: a, .. }, Self::Header { name: b, value: None })
            | (Self::Field { pointer: a, .. }, Self::Field { pointer: b, value: None }) => a == b,
            _ => self == other,
        }
    }

    /// Whether no answer can meet both. An array can hold many values at one pointer.
    pub fn contradicts(&self, other: &Self, code_at: &str) -> bool {
        match (self, other, self.field(code_at), other.field(code_at)) {
            (Self::Header { name: x, value: Some(a) }, Self::Header { name: y, value: Some(b) }, ..) => {
                x == y && a != b
            }
            (.., Some((x, Some(a))), Some((y, Some(b)))) => x == y && a != b && !x.contains('*'),
            (Self::OnlyFields(names), .., Some((pointer, _))) => {
                pointer.split('/').nth(1).is_some_and(|step| !names.contains(&json::name_in(step)))
            }
            _ => false,
        }
    }

    /// The place in the body that it looks at, and the value that it wants there.
    fn field<'a>(&'a self, code_at: &'a str) -> Option<(&'a str, Option<&'a str>)> {
        match self {
            Self::Code(code) => Some((code_at, code.as_deref())),
            Self::Field { pointer, value } => Some((pointer, value.as_deref())),
            _ => None,
        }
    }
}
