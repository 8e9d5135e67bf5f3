//! Form bodies, with brackets for nesting: `items[0][price]=5&name=Ana%20B`.
//!
//! A body rebuilt from a row must match the first one exactly, so this format never changes: fields sorted by
//! name, arrays indexed from 0, and every byte of text percent-encoded but letters, digits and `-._~`.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::LONGEST_BODY;
use super::path::encoded;
use crate::invalid::Invalid;
use crate::json;
use crate::text::excerpt;

pub(crate) const MEDIA_TYPE: &str = "application/x-www-form-urlencoded";

/// Each level is parsed again, so this also bounds the work.
const DEEPEST: usize = 32;

pub(crate) fn is_media_type(content_type: &str) -> bool {
    content_type.split(';').next().is_some_and(|name| name.trim().eq_ignore_ascii_case(MEDIA_TYPE))
}

/// The form of a JSON body. Any other body is taken to be a form already.
pub(crate) fn encode(body: Bytes) -> Result<Bytes, Invalid> {
    let Ok(value) = serde_json::from_slice::<&RawValue>(&body) else { return Ok(body) };
    if !value.get().starts_with('{') && value.get() != "null" {
        return Err(Invalid::Body("it must be an object to be sent as a form".into()));
    }
    let mut form = Form::default();
    form.add(value, 0).map_err(|cause| Invalid::Body(format!("`{}` {cause}", excerpt(&form.name))))?;
    Ok(form.text.into())
}

#[derive(Default)]
struct Form {
    text: String,
    /// The name of the value that is being added, such as `items[0][price]`.
    name: String,
}

impl Form {
    fn add(&mut self, value: &RawValue, depth: usize) -> Result<(), &'static str> {
        let (text, outer) = (value.get(), self.name.len());
        match text.as_bytes()[0] {
            _ if depth > DEEPEST => return Err("is nested over 32 levels deep"),
            b'{' => {
                for (name, value) in json::fields(text.as_bytes()).ok_or(NOT_UNICODE)? {
                    let (open, close) = if depth == 0 { ("", "") } else { ("[", "]") };
                    self.name.extend([open, &encoded(&name), close]);
                    // Servers decode a name before they look for brackets, so encoding cannot keep these as text.
                    if name.is_empty() || name.contains(['[', ']']) {
                        return Err(
                            "has a name that is empty or holds a bracket; nest an object or array instead",
                        );
                    }
                    self.add(value, depth + 1)?;
                    self.name.truncate(outer);
                }
            }
            b'[' => {
                for (index, item) in parse::<Vec<&RawValue>>(text)?.into_iter().enumerate() {
                    let before = self.text.len();
                    self.name.push_str(&format!("[{index}]"));
                    self.add(item, depth + 1)?;
                    (self.text.len() > before)
                        .ok_or("is null or empty, which an array in a form cannot hold")?;
                    self.name.truncate(outer);
                }
            }
            b'n' => {}
            b'"' => self.add_text(&parse::<String>(text)?)?,
            // A form's reader takes no exponent.
            b'-' | b'0'..=b'9' if text.contains(['e', 'E']) => {
                let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
                self.add_text(&number.ok_or("is out of range")?.to_string())?;
            }
            _ => self.add_text(text)?,
        }
        Ok(())
    }

    fn add_text(&mut self, text: &str) -> Result<(), &'static str> {
        let joint = if self.text.is_empty() { "" } else { "&" };
        self.text.extend([joint, &self.name, "=", &encoded(text)]);
        (self.text.len() <= LONGEST_BODY).ok_or("takes the form over 64 MiB")
    }
}

/// Half a surrogate pair is all that can be wrong with JSON that has been read once.
const NOT_UNICODE: &str = "holds text that is not valid Unicode";

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, &'static str> {
    serde_json::from_str(json).map_err(|_| NOT_UNICODE)
}
