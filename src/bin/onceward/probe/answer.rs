//! One answer, and what can be told from comparing it with others.

use std::collections::BTreeMap;
use std::fmt;

use onceward::StatusCode;
use onceward::http::HeaderMap;
use serde_json::Value;

/// The usual names of the field that says which error this is, the most exact first.
const CODE_NAMES: [&str; 7] = ["code", "errorCode", "error_code", "reason", "type", "name", "error"];

pub struct Answer {
    pub status: StatusCode,
    headers: HeaderMap,
    /// Each plain value in the body by its JSON Pointer. A body that is not JSON is one value.
    fields: BTreeMap<String, String>,
}

/// How a server says that it is giving an earlier answer again.
pub enum Marker {
    Header(String),
    Field(String),
    Status(StatusCode),
}

impl Answer {
    pub fn new(status: StatusCode, headers: &HeaderMap, body: &[u8], key: &str) -> Self {
        let value = serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into());
        let mut fields = BTreeMap::new();
        flatten(String::new(), value, &mut fields);
        // An echo of the key must not pass for an id: it is the same in every repeat, whether or not that ran.
        fields.values_mut().for_each(|value| *value = value.replace(key, "{key}"));
        Self { status, headers: headers.clone(), fields }
    }

    pub fn field(&self, pointer: &str) -> Option<&str> {
        self.fields.get(pointer).map(String::as_str)
    }

    pub fn has_same_body(&self, other: &Self) -> bool {
        self.fields == other.fields
    }

    /// Where it names what its write made, given the answer to another write.
    pub fn id_at(&self, other: &Self) -> Option<&str> {
        let differing =
            self.ids().filter(|(pointer, id)| other.field(pointer).is_some_and(|other| other != *id));
        differing
            .map(|(pointer, _)| pointer)
            .min_by_key(|pointer| (!pointer.ends_with("/id"), pointer.matches('/').count()))
    }

    /// Where it holds one of these ids.
    pub fn names(&self, ids: &[&str], id_at: &str) -> Option<&str> {
        let places = self.fields.iter().filter(|(pointer, _)| *pointer == id_at || is_id(pointer));
        places.filter(|(_, id)| ids.contains(&id.as_str())).map(|(pointer, _)| pointer.as_str()).next()
    }

    /// What it has that the `first` answer under its key lacks.
    pub fn marker(&self, first: &Self) -> Option<Marker> {
        let headers = self.headers.keys().map(|name| Marker::Header(name.to_string()));
        let top_level = self
            .fields
            .keys()
            .filter_map(|pointer| pointer.strip_prefix('/'))
            .filter(|name| !name.contains('/'));
        let fields = top_level
            .filter(|name| name.to_ascii_lowercase().contains("replay"))
            .map(|name| Marker::Field(name.into()));
        headers.chain(fields).find(|marker| self.has(marker) && !first.has(marker))
    }

    pub fn has(&self, marker: &Marker) -> bool {
        match marker {
            Marker::Header(name) => {
                self.headers.get(name).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"true"))
            }
            Marker::Field(name) => self.field(&format!("/{name}")) == Some("true"),
            Marker::Status(status) => self.status == *status,
        }
    }

    /// The place and value of its error code.
    pub fn code(&self) -> Option<(&str, &str)> {
        let is_code = |value: &str| {
            (1..=200).contains(&value.len())
                && !value.contains(char::is_whitespace)
                && value != self.status.as_str()
        };
        CODE_NAMES.iter().find_map(|name| {
            let mut fields = self.fields.iter().map(|(pointer, value)| (pointer.as_str(), value.as_str()));
            fields.find(|(pointer, value)| last_step(pointer) == *name && is_code(value))
        })
    }

    /// The start of its body, made safe to print.
    pub fn excerpt(&self) -> String {
        let values = self.fields.values().flat_map(|value| value.chars().chain([' ']));
        format!("{:?}", values.take(300).collect::<String>().trim())
    }

    fn ids(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields
            .iter()
            .filter(|(pointer, _)| is_id(pointer))
            .map(|(pointer, id)| (pointer.as_str(), id.as_str()))
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.status.as_str())?;
        self.code()
            .filter(|_| !self.status.is_success())
            .map_or(Ok(()), |(_, code)| write!(f, " {}", code.escape_debug()))
    }
}

fn flatten(pointer: String, value: Value, fields: &mut BTreeMap<String, String>) {
    match value {
        Value::Object(object) => object.into_iter().for_each(|(name, value)| {
            flatten(format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")), value, fields)
        }),
        Value::Array(items) => items
            .into_iter()
            .enumerate()
            .for_each(|(index, item)| flatten(format!("{pointer}/{index}"), item, fields)),
        Value::Null => {}
        Value::String(text) => _ = fields.insert(pointer, text),
        other => _ = fields.insert(pointer, other.to_string()),
    }
}

/// Whether a field is named like the id of an object, and not like that of a request.
fn is_id(pointer: &str) -> bool {
    let name = last_step(pointer);
    let is_of_request = ["request", "trace", "correlation", "debug"]
        .iter()
        .any(|word| name.to_ascii_lowercase().contains(word));
    (["id", "uuid"].contains(&name) || ["_id", "Id", "ID"].iter().any(|end| name.ends_with(end)))
        && !is_of_request
}

fn last_step(pointer: &str) -> &str {
    pointer.rsplit('/').next().unwrap_or_default()
}
