//! Looks into JSON without building a tree of it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// The top-level fields of a JSON object, unparsed. `None` if the bytes are anything else.
pub(crate) fn fields(json: &[u8]) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_slice(json).ok()
}

/// One top-level field, unparsed. A null counts as absent.
pub(crate) fn field<'a>(json: &'a [u8], name: &str) -> Option<&'a str> {
    fields(json)?.remove(name).map(RawValue::get).filter(|value| *value != "null")
}

/// The values at a JSON Pointer, in which `*` stands for every item of an array. Nulls are left out.
pub(crate) fn find<'a>(json: &'a [u8], pointer: &str) -> Vec<&'a RawValue> {
    let mut steps = pointer.split('/').skip(1);
    let mut found = match steps.next() {
        Some(first) => children(json, first),
        None => serde_json::from_slice(json).into_iter().collect(),
    };
    for step in steps {
        found = found.iter().flat_map(|parent| children(parent.get().as_bytes(), step)).collect();
    }
    found.retain(|value| value.get() != "null");
    found
}

/// The field's name that one step of a JSON Pointer spells.
pub(crate) fn name_in(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}

fn children<'a>(json: &'a [u8], step: &str) -> Vec<&'a RawValue> {
    if !json.trim_ascii_start().starts_with(b"[") {
        return fields(json).and_then(|mut fields| fields.remove(&name_in(step))).into_iter().collect();
    }
    let items: Vec<_> = serde_json::from_slice(json).unwrap_or_default();
    match step.parse::<usize>() {
        Ok(index) => items.get(index).copied().into_iter().collect(),
        Err(_) if step == "*" => items,
        Err(_) => Vec::new(),
    }
}

/// A string's content, or a number or boolean as it is written. `None` for anything else, or if it is empty.
pub(crate) fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get() {
        quoted if quoted.starts_with('"') => {
            serde_json::from_str(quoted).ok().filter(|text: &String| !text.is_empty()).map(Cow::Owned)
        }
        nested if nested.starts_with(['{', '[']) => None,
        literal => Some(literal.into()),
    }
}

/// Whether the bytes are an object with at least one field, and with none but these.
pub(crate) fn has_only(json: &[u8], names: &[String]) -> bool {
    // The first name rules out nearly every answer, without reading the rest.
    let first = json
        .trim_ascii_start()
        .strip_prefix(b"{")
        .and_then(|rest| rest.trim_ascii_start().strip_prefix(b"\""));
    first.is_some_and(|first| names.iter().any(|name| first.starts_with(name.as_bytes())))
        && fields(json).is_some_and(|fields| fields.keys().all(|name| names.contains(name)))
}
