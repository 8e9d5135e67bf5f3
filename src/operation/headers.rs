//! Headers that the caller sets, on a client or on one call.

use http::{HeaderName, HeaderValue};

use crate::text::excerpt;

/// The most bytes that they may take together.
const LONGEST: usize = 32 * 1024;

/// In the order of their names, so that the same headers are always stored the same way.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Headers(Vec<(HeaderName, HeaderValue)>);

impl Headers {
    /// Adds a header, after any others of that name. The error never quotes the value, which may be private.
    pub fn add(&mut self, name: &str, value: &str) -> Result<(), String> {
        let refuse = |cause: &str| format!("the header {:?} {cause}", excerpt(name));
        let name = HeaderName::try_from(name.trim()).map_err(|_| refuse("is not a header name"))?;
        if matches!(name.as_str(), "content-length" | "transfer-encoding") {
            return Err(refuse("is set by the client itself"));
        }
        let mut value =
            HeaderValue::try_from(value.trim()).map_err(|_| refuse("holds a control character"))?;
        value.set_sensitive(true);
        let at = self.0.partition_point(|(other, _)| other.as_str() <= name.as_str());
        self.0.insert(at, (name, value));
        let length: usize = self.pairs().map(|(name, value)| name.len() + value.len()).sum();
        (length <= LONGEST).ok_or_else(|| refuse("takes the headers over 32 KiB"))
    }

    /// Sets a header, in place of any others of that name.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        self.0.retain(|(other, _)| !other.as_str().eq_ignore_ascii_case(name.trim()));
        self.add(name, value)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &(HeaderName, HeaderValue)> {
        self.0.iter()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        // Every value was made from text.
        self.iter().map(|(name, value)| (name.as_str(), str::from_utf8(value.as_bytes()).unwrap_or_default()))
    }

    /// As they are stored: a line for each, as in HTTP.
    pub fn to_lines(&self) -> String {
        self.pairs().flat_map(|(name, value)| [name, ": ", value, "\n"]).collect()
    }

    pub fn from_lines(lines: &str) -> Option<Self> {
        let mut headers = Self::default();
        for line in lines.lines() {
            let (name, value) = line.split_once(':')?;
            headers.add(name, value).ok()?;
        }
        Some(headers)
    }
}
