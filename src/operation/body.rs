//! JSON bodies whose bytes depend on the value alone.
//!
//! A body rebuilt from a row must match the first one exactly, so this format never changes: no white
//! space, object fields sorted by their escaped names, and floats as the standard library debugs them.

use std::cell::RefCell;
use std::io::{self, Write};
use std::ops::Range;

use bytes::Bytes;
use serde::Serialize;
use serde_json::ser::Formatter;
use smallvec::SmallVec;

use crate::invalid::Invalid;
use crate::json::fields;
use crate::text::excerpt;

/// Room for a small body, or for what follows a long string, so that neither has to be moved.
const SLACK: usize = 512;

/// The one serialisation of `value`.
pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<Bytes, Invalid> {
    let json = RefCell::new(Vec::with_capacity(SLACK));
    let sorter = Sorter { json: &json, fields: SmallVec::new(), depth: 0 };
    let mut serializer = serde_json::Serializer::with_formatter(Sink(&json), sorter);
    value.serialize(&mut serializer).map_err(|error| Invalid::Body(error.to_string()))?;
    let mut json = json.take();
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

struct Sink<'a>(&'a RefCell<Vec<u8>>);

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut json = self.0.borrow_mut();
        if bytes.len() > SLACK {
            json.reserve(bytes.len() + SLACK);
        }
        json.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sorts each object in place as it closes, which spares building a tree of the whole value.
struct Sorter<'a> {
    json: &'a RefCell<Vec<u8>>,
    /// The fields of every object that is still open, outermost first.
    fields: SmallVec<Field, 8>,
    depth: usize,
}

struct Field {
    depth: usize,
    /// Where `"name":value` stands in the output.
    span: Range<usize>,
    name_end: usize,
}

impl Field {
    fn name<'a>(&self, json: &'a [u8]) -> &'a [u8] {
        &json[self.span.start + 1..self.name_end - 1]
    }
}

impl Sorter<'_> {
    fn mark(&mut self, set: impl FnOnce(&mut Field, usize)) -> io::Result<()> {
        if let Some(field) = self.fields.last_mut() {
            set(field, self.json.borrow().len());
        }
        Ok(())
    }
}

impl Formatter for Sorter<'_> {
    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        out.write_all(b"{")
    }

    #[inline]
    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        if !first {
            out.write_all(b",")?;
        }
        let at = self.json.borrow().len();
        self.fields.push(Field { depth: self.depth, span: at..at, name_end: at });
        Ok(())
    }

    fn end_object_key<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.mark(|field, at| field.name_end = at)
    }

    fn end_object_value<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.mark(|field, at| field.span.end = at)
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        let outer = self.fields.iter().rposition(|field| field.depth < self.depth).map_or(0, |last| last + 1);
        sort(&mut self.json.borrow_mut(), &mut self.fields[outer..])?;
        self.fields.truncate(outer);
        self.depth -= 1;
        out.write_all(b"}")
    }

    // serde_json has changed how it spells exponents between releases.
    fn write_f32<W: Write + ?Sized>(&mut self, out: &mut W, value: f32) -> io::Result<()> {
        write!(out, "{value:?}")
    }

    fn write_f64<W: Write + ?Sized>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        write!(out, "{value:?}")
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
    // Byte by byte, since names differ too early for `memcmp` to pay.
    if fields.is_sorted_by(|a, b| a.name(json).iter().lt(b.name(json))) {
        return Ok(());
    }
    let (start, end) = (fields[0].span.start, json.len());
    fields.sort_unstable_by(|a, b| a.name(json).cmp(b.name(json)));
    if let Some(twins) = fields.windows(2).find(|pair| pair[0].name(json) == pair[1].name(json)) {
        let name = excerpt(&String::from_utf8_lossy(twins[0].name(json)));
        return Err(io::Error::other(format!("the field `{name}` is set twice")));
    }
    for field in fields {
        json.extend_from_within(field.span.clone());
        json.push(b',');
    }
    json.pop();
    json.drain(start..end);
    Ok(())
}
