//! JSON bodies whose bytes depend on the value alone.
//!
//! A body rebuilt from a row must match the first one exactly, so this format never changes: no white
//! space, object fields sorted by their escaped names, and floats as the standard library debugs them.

use std::cmp::Ordering;
use std::io::{self, Write};

use bytes::Bytes;
use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};

use crate::invalid::Invalid;
use crate::json::fields;
use crate::text::excerpt;

/// Room for a small body, or for what follows a long string, so that neither has to be moved.
const SLACK: usize = 512;

/// The one serialisation of `value`.
pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<Bytes, Invalid> {
    let mut json = Vec::with_capacity(SLACK);
    let sorter = Sorter { json: &mut json, fields: Vec::with_capacity(16) };
    // The sorter does all the writing. This writer has no room, so anything that passed it by would be an error.
    let writer: &mut [u8] = &mut [];
    value
        .serialize(&mut serde_json::Serializer::with_formatter(writer, sorter))
        .map_err(|error| Invalid::Body(error.to_string()))?;
    // A call may wait a long time, and should hold little more than its body.
    json.shrink_to(json.len() + SLACK);
    Ok(json.into())
}

/// The object with one field set, and the others' bytes as they were.
pub(crate) fn with_field(
    json: &[u8],
    name: &str,
    value: &(impl Serialize + ?Sized),
) -> Result<Bytes, Invalid> {
    let value = encode(value)?;
    let mut fields =
        fields(json).ok_or_else(|| Invalid::Body(format!("it must be a JSON object to hold `{name}`")))?;
    let value = serde_json::from_slice(&value).map_err(|error| Invalid::Body(error.to_string()))?;
    fields.insert(name.to_owned(), value);
    encode(&fields)
}

/// Sorts each object in place as it closes, which spares building a tree of the whole value.
struct Sorter<'a> {
    json: &'a mut Vec<u8>,
    /// The fields of every object that is still open, outermost first.
    fields: Vec<Field>,
}

/// Where `"name":value` stands in the output.
struct Field {
    start: usize,
    colon: usize,
    /// Only worked out if its object has to be sorted.
    end: usize,
    /// The first two bytes of its name, padded with zeros.
    prefix: u16,
    /// Whether it opens its object.
    is_first: bool,
}

impl Field {
    fn name<'a>(&self, json: &'a [u8]) -> &'a [u8] {
        &json[self.start + 1..self.colon - 1]
    }

    /// The prefix nearly always decides, and names differ too early for `memcmp` to pay.
    #[inline(always)]
    fn compare(&self, other: &Self, json: &[u8]) -> Ordering {
        self.prefix.cmp(&other.prefix).then_with(|| self.name(json).iter().cmp(other.name(json)))
    }
}

/// Defines methods of [`Formatter`] that write what serde_json would.
macro_rules! as_usual {
    ($($method:ident($($value:ident: $kind:ty)?),)*) => {$(
        #[inline]
        fn $method<W: Write + ?Sized>(&mut self, _: &mut W $(, $value: $kind)?) -> io::Result<()> {
            CompactFormatter.$method(self.json $(, $value)?)
        }
    )*};
}

impl Formatter for Sorter<'_> {
    as_usual! {
        write_null(), write_bool(value: bool), write_raw_fragment(json: &str),
        write_i8(value: i8), write_i16(value: i16), write_i32(value: i32), write_i64(value: i64),
        write_u8(value: u8), write_u16(value: u16), write_u32(value: u32), write_u64(value: u64),
        write_i128(value: i128), write_u128(value: u128),
        begin_string(), write_char_escape(escape: CharEscape), end_string(),
        begin_array(), begin_array_value(first: bool), end_array(), begin_object(),
    }

    #[inline]
    fn write_string_fragment<W: Write + ?Sized>(&mut self, _: &mut W, text: &str) -> io::Result<()> {
        if text.len() > self.json.capacity() - self.json.len() {
            self.json.reserve(text.len() + SLACK);
        }
        self.json.write_all(text.as_bytes())
    }

    #[inline(always)]
    fn begin_object_key<W: Write + ?Sized>(&mut self, _: &mut W, is_first: bool) -> io::Result<()> {
        if !is_first {
            self.json.push(b',');
        }
        self.fields.push(Field { start: self.json.len(), colon: 0, end: 0, prefix: 0, is_first });
        Ok(())
    }

    #[inline]
    fn begin_object_value<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        if let Some(field) = self.fields.last_mut() {
            field.colon = self.json.len();
            field.prefix = u16::from_be_bytes(match self.json[field.start..] {
                [_, a, b, _, ..] => [a, b],
                [_, a, _] => [a, 0],
                _ => [0, 0],
            });
        }
        self.json.write_all(b":")
    }

    #[inline]
    fn end_object<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        if !self.json.ends_with(b"{") {
            let (mut first, mut is_sorted) = (self.fields.len() - 1, true);
            while let [.., before, field @ Field { is_first: false, .. }] = &self.fields[..=first] {
                is_sorted = is_sorted && before.compare(field, self.json).is_lt();
                first -= 1;
            }
            if !is_sorted {
                sort(self.json, &mut self.fields[first..])?;
            }
            self.fields.truncate(first);
        }
        self.json.write_all(b"}")
    }

    // serde_json has changed how it spells exponents between releases.
    fn write_f32<W: Write + ?Sized>(&mut self, _: &mut W, value: f32) -> io::Result<()> {
        write!(self.json, "{value:?}")
    }

    fn write_f64<W: Write + ?Sized>(&mut self, _: &mut W, value: f64) -> io::Result<()> {
        write!(self.json, "{value:?}")
    }

    // Any crate in a build can turn on serde_json's `arbitrary_precision`, under which a `Value` keeps a number's
    // text. Without it, all but 64-bit integers are floats, and so is `-0`.
    fn write_number_str<W: Write + ?Sized>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        match (text.parse::<u64>(), text.parse::<i64>(), text.parse::<f64>()) {
            (Ok(whole), ..) => self.write_u64(out, whole),
            (_, Ok(whole @ ..0), _) => self.write_i64(out, whole),
            (.., Ok(float)) if float.is_finite() => self.write_f64(out, float),
            _ => Err(io::Error::other(format!("the number {} is out of range", excerpt(text)))),
        }
    }
}

/// Reorders the fields that end `json`.
fn sort(json: &mut Vec<u8>, fields: &mut [Field]) -> io::Result<()> {
    let (start, end) = (fields[0].start, json.len());
    fields.iter_mut().rfold(end, |end, field| {
        field.end = end;
        field.start - 1
    });
    fields.sort_unstable_by(|a, b| a.compare(b, json));
    if let Some([twin, _]) = fields.array_windows().find(|[a, b]| a.compare(b, json).is_eq()) {
        let name = excerpt(&String::from_utf8_lossy(twin.name(json)));
        return Err(io::Error::other(format!("the field `{name}` is set twice")));
    }
    for field in fields {
        json.extend_from_within(field.start..field.end);
        json.push(b',');
    }
    json.pop();
    json.drain(start..end);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::ffi::CString;

    use super::*;

    /// The sorter must take over every method of `Formatter` that writes.
    #[test]
    fn every_kind_of_value_is_written_as_serde_json_writes_it() {
        let signed = (i8::MIN, i16::MIN, i32::MIN, i64::MIN, i128::MIN);
        let unsigned = (u8::MAX, u16::MAX, u32::MAX, u64::MAX, u128::MAX);
        let others = ((), true, 'é', "\"\\\n\u{1}", CString::from(c"bytes"), f64::NAN, Ok::<_, ()>([0; 0]));
        let fields = ["", " ", "a", "a ", "aa", "aaa", "aab"].map(|name| (name, BTreeMap::<u8, u8>::new()));
        let names = (BTreeMap::from([(false, 0), (true, 1)]), BTreeMap::from(fields));
        let value = (signed, unsigned, others, names);
        assert_eq!(encode(&value).unwrap(), serde_json::to_vec(&value).unwrap());
    }
}
