//! Recognises the answers that have a special meaning.

use http::StatusCode;

/// Recognises a 4xx answer by its status, its error code or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct When {
    status: Option<u16>,
    code: Option<&'static str>,
}

impl When {
    /// Answers with this status, whatever their code.
    pub const fn status(status: u16) -> Self {
        Self { status: Some(status), code: None }
    }

    /// Answers with this code.
    pub const fn code(code: &'static str) -> Self {
        Self { status: None, code: Some(code) }
    }

    /// Only those that also have this code.
    pub const fn and_code(mut self, code: &'static str) -> Self {
        self.code = Some(code);
        self
    }

    pub(crate) fn matches(self, status: StatusCode, code: Option<&str>) -> bool {
        self.status.is_none_or(|wanted| status == wanted)
            && self.code.is_none_or(|wanted| code == Some(wanted))
    }

    pub(crate) fn names_a_code(self) -> bool {
        self.code.is_some()
    }
}

/// The answers that share one meaning.
#[derive(Clone, Debug, Default)]
pub(crate) struct Answers {
    stated: Vec<When>,
    /// Holds only while none is stated.
    convention: Option<When>,
}

impl Answers {
    pub(super) fn by_convention(status: u16) -> Self {
        Self { stated: Vec::new(), convention: Some(When::status(status)) }
    }

    pub(super) fn or(mut self, answer: When) -> Self {
        self.stated.push(answer);
        self
    }

    pub fn all(&self) -> &[When] {
        if self.stated.is_empty() { self.convention.as_slice() } else { &self.stated }
    }
}
