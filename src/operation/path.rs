//! Paths that cannot leave the base URL.

use std::borrow::Cow;
use std::fmt::Display;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::invalid::Invalid;

const LONGEST: usize = 8 * 1024;

/// Everything that could mean more than itself in a URL.
const SPECIAL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What cannot stand in a URL at all.
const ILLEGAL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// A path below the base URL. A string will do where the path holds no outside text.
///
/// ```
/// use onceward::Path;
///
/// let path = Path::new("/members/{id}/activity").param("a/b").query("after", "x&y");
/// ```
///
/// That path is `/members/a%2Fb/activity?after=x%26y`. Mistakes are reported when the call is made.
#[derive(Clone, Debug)]
#[must_use]
pub struct Path(Result<Cow<'static, str>, Invalid>);

impl Path {
    /// A path in which each `{name}` awaits a [`param`](Self::param).
    pub fn new(template: impl Into<String>) -> Self {
        Self(Ok(template.into().into()))
    }

    /// A path from an endpoint table, which need not be copied.
    pub(crate) fn listed(template: &'static str) -> Self {
        Self(Ok(template.into()))
    }

    /// Fills the next `{name}` with a value, encoded as one segment. Empty, `.` and `..` are refused.
    pub fn param(self, value: impl Display) -> Self {
        Self(self.0.and_then(|mut path| {
            let gap = path.find('{').and_then(|open| Some(open..open + path[open..].find('}')? + 1));
            let gap = gap.ok_or_else(|| Invalid::Path("it has more parameters than `{}` to fill".into()))?;
            let value = value.to_string();
            if matches!(value.as_str(), "" | "." | "..") {
                return Err(Invalid::Path(format!("{} cannot be {value:?}", &path[gap])));
            }
            path.to_mut().replace_range(gap, &encoded(&value));
            Ok(path)
        }))
    }

    /// Adds a query parameter, encoded.
    pub fn query(self, name: &str, value: impl Display) -> Self {
        Self(self.0.map(|path| {
            let joint = if path.contains('?') { '&' } else { '?' };
            format!("{path}{joint}{}={}", encoded(name), encoded(&value.to_string())).into()
        }))
    }

    /// The path as it is sent: one leading slash, and nothing that a URL parser would rewrite.
    pub(crate) fn checked(self) -> Result<Cow<'static, str>, Invalid> {
        let given = match self.0? {
            // Only the providers' own fixed paths are borrowed.
            Cow::Borrowed(listed) => return Ok(listed.into()),
            given => given,
        };
        let plain = |pair: &[u8]| {
            pair[1].is_ascii_alphanumeric()
                || matches!(pair, [_, b'_' | b'-'])
                || (pair[1] == b'/' && pair[0] != b'/')
        };
        let sent = if given.starts_with('/') && given.as_bytes().windows(2).all(plain) {
            given
        } else if let Some(cause) = fault(given.trim()) {
            return Err(Invalid::Path(cause.into()));
        } else {
            format!("/{}", utf8_percent_encode(given.trim().trim_start_matches('/'), ILLEGAL)).into()
        };
        // As it is sent and stored, so that whatever is accepted can be opened again.
        if sent.len() > LONGEST {
            Err(Invalid::Path("it is longer than 8 KiB, once encoded".into()))
        } else {
            Ok(sent)
        }
    }
}

impl<T: AsRef<str>> From<T> for Path {
    fn from(path: T) -> Self {
        Self::new(path.as_ref())
    }
}

/// A path's segments, and its query if it has one.
pub(crate) fn split_query(path: &str) -> (&str, Option<&str>) {
    path.bytes().position(|byte| byte == b'?').map_or((path, None), |at| (&path[..at], Some(&path[at + 1..])))
}

/// One spelling for every path that names the same thing, less any `:action` at its end.
pub(crate) fn resource_name(path: &str) -> String {
    let segments = path.split_once(':').map_or(path, |(resource, _)| resource).split('/');
    let segments =
        segments.map(|segment| encoded(&percent_decode_str(segment).decode_utf8_lossy()).into_owned());
    segments.collect::<Vec<_>>().join("/")
}

/// Text that means only itself in a path, a query or a form.
pub(super) fn encoded(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, SPECIAL).into()
}

fn fault(path: &str) -> Option<&'static str> {
    let (segments, _) = split_query(path);
    if path.is_empty() {
        Some("it is empty")
    } else if path.bytes().any(|byte| byte.is_ascii_control() || matches!(byte, b'\\' | b'#')) {
        Some(
            "it holds a control character, `\\` or `#`; pass outside text through `Path::param` or `Path::query`",
        )
    } else if segments.contains("//") {
        Some("it holds `//`; give only the part after the base URL, with no empty segment")
    } else if segments.contains('{') {
        Some("a `{}` in it was not filled with `Path::param`")
    } else if segments.contains(['.', '%']) && segments.split('/').any(is_dots) {
        Some("it has a `.` or `..` segment, which could leave the base URL")
    } else {
        None
    }
}

fn is_dots(segment: &str) -> bool {
    // Some servers drop `;parameters` before they resolve dots.
    let name = segment.split_once(';').map_or(segment, |(name, _)| name);
    matches!(&*Cow::from(percent_decode_str(name)), b"." | b"..")
}
