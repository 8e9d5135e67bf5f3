//! Freezes a request: settles its path, key and body under the dialect's rules.

use std::borrow::Cow;

use bytes::Bytes;
use http::Method;

use super::Client;
use crate::dialect::endpoint::{Endpoint, Protection};
use crate::dialect::{Dialect, KeyPlace};
use crate::fingerprint::Scope;
use crate::invalid::Invalid;
use crate::json;
use crate::key::IdempotencyKey;
use crate::operation::headers::Headers;
use crate::operation::path::{Path, split_query};
use crate::operation::{self, LONGEST_BODY, Operation, Request, body, form};
use crate::text::excerpt;

/// A request that may still be given a key and headers.
pub(crate) struct Draft {
    pub method: Method,
    pub path: Path,
    pub headers: Headers,
    pub body: Bytes,
    pub key: Option<IdempotencyKey>,
}

impl Draft {
    pub fn freeze(mut self, client: &Client) -> Result<(Operation, &Endpoint), Invalid> {
        let (dialect, connection) = (client.dialect(), client.connection());
        let method =
            if self.method == Method::POST { self.method } else { operation::method(self.method.as_str())? };
        if self.body.len() > LONGEST_BODY {
            return Err(Invalid::Body(format!(
                "it is {} bytes long, and the limit is 64 MiB",
                self.body.len()
            )));
        }
        if method.is_safe() && !self.body.is_empty() {
            return Err(Invalid::Body("a GET has no body".into()));
        }
        let (endpoint, path) = route(dialect, connection.base.path(), &method, self.path.checked()?)?;

        // Where a repeat is harmless the field is only data, such as the key of a payment to cancel.
        let in_body = match endpoint.protection {
            Protection::Repeatable => None,
            _ => key_in_body(dialect, &self.body)?,
        };
        let key = match (self.key, &in_body) {
            (Some(given), Some(in_body)) if given != *in_body => {
                return Err(Invalid::Key(format!(
                    "the call has the key {given}, but its body has {in_body}"
                )));
            }
            (given, _) => given.or_else(|| in_body.clone()),
        };
        let is_given = key.is_some();
        let refuse =
            |cause: &str| Invalid::Key(format!("{} {method} {} {cause}", dialect.name, split_query(&path).0));
        let key = match (key, endpoint.protection) {
            (Some(_), Protection::None | Protection::Repeatable) => {
                return Err(refuse("takes no key, so one would not prevent a duplicate"));
            }
            (None, Protection::CallersKey) => return Err(refuse("needs a key of your own")),
            (None, Protection::Key) => Some(IdempotencyKey::generate()),
            (key, _) => key,
        };
        key.as_ref().map_or(Ok(()), |key| dialect.check_key(endpoint, key))?;
        let mut body = match (&dialect.key_place, &key, in_body) {
            (KeyPlace::Field(field), Some(key), None) => {
                body::with_field(if self.body.is_empty() { b"{}" } else { &self.body }, field, key)?
            }
            _ => self.body,
        };

        if let (None, Some(media_type)) =
            (self.headers.get("content-type"), connection.headers.get("content-type"))
        {
            self.headers.set("content-type", media_type).map_err(Invalid::Header)?;
        }
        let stated_type = self.headers.get("content-type");
        if dialect.form_bodies && !body.is_empty() && stated_type.is_none_or(form::is_media_type) {
            body = form::encode(body)?;
            if stated_type.is_none() {
                self.headers.set("content-type", form::MEDIA_TYPE).map_err(Invalid::Header)?;
            }
        }

        let (secret, frozen_at) = (client.keyring().current(), client.now());
        let earlier = key.as_ref().filter(|_| is_given && dialect.keys_per_secret);
        let mark = earlier.and_then(|key| key.is_from(dialect.name, secret.scope));
        let scope = match (earlier, mark) {
            (_, Some(false)) => Scope::OTHER,
            (Some(key), None) => {
                secret.scope_of(&key.history().get(), dialect.retention_at(endpoint), frozen_at)
            }
            _ => secret.scope,
        };
        let (account, headers, marked) = (secret.account.clone(), self.headers, mark.is_some());
        Ok((
            Operation::new(Request { account, method, path, key, headers, body, frozen_at, scope, marked }),
            endpoint,
        ))
    }
}

/// Finds a path's rules, and spells it as they do.
fn route<'a>(
    dialect: &'a Dialect,
    base_path: &str,
    method: &Method,
    path: Cow<'static, str>,
) -> Result<(&'a Endpoint, Cow<'static, str>), Invalid> {
    let (endpoint, spelt) = dialect.route(method, &path);
    if endpoint.template().is_none() {
        // Providers document `/v1/orders`. Taken literally, that would miss the rules of `/orders`.
        let (first, rest) = path.split_at(path[1..].find('/').map_or(path.len(), |slash| slash + 1));
        let is_version =
            first.strip_prefix("/v").or(first.strip_prefix("/V")).is_some_and(|n| n.parse::<u32>().is_ok());
        let ends_base = base_path.trim_end_matches('/').ends_with(first);
        let is_listed = || !rest.is_empty() && dialect.route(method, rest).0.template().is_some();
        if (is_version && ends_base) || ((is_version || ends_base) && is_listed()) {
            return Err(Invalid::Path(format!(
                "{first} belongs at the end of the base URL, and not in the path"
            )));
        }
    }
    let (given, _) = split_query(&path);
    Ok((
        endpoint,
        if spelt == given {
            path
        } else {
            Path::new(format!("{spelt}{}", &path[given.len()..])).checked()?
        },
    ))
}

fn key_in_body(dialect: &Dialect, body: &[u8]) -> Result<Option<IdempotencyKey>, Invalid> {
    let Some((field, fields)) =
        dialect.key_field.as_deref().and_then(|field| Some((field, json::fields(body)?)))
    else {
        return Ok(None);
    };
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(u8::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase())
    }
    // Passed over, a misspelt key would let every repeat go out under a new one.
    if let Some(odd) = fields.keys().find(|name| *name != field && letters(name).eq(letters(field))) {
        return Err(Invalid::Key(format!(
            "the body has `{}`, but the field is spelt `{field}`",
            excerpt(odd)
        )));
    }
    let text: Option<String> = serde_json::from_str(fields.get(field).map_or("null", |value| value.get()))
        .map_err(|_| Invalid::Key(format!("the body's `{field}` is not a string")))?;
    text.map(IdempotencyKey::new).transpose()
}
