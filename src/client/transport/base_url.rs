//! The URL that paths are added to.

use url::{Host, Url};

use crate::invalid::Invalid;
use crate::operation::path::split_query;

/// No message quotes the URL, which may hold a password.
pub(super) fn parse(what: &str, text: &str, allow_plain_http: bool) -> Result<Url, Invalid> {
    let refuse = |cause: &str| Invalid::Setting(format!("the {what} {cause}"));
    let url =
        Url::parse(text.trim()).map_err(|why| refuse(&format!("is not like https://host/v1: {why}")))?;
    let fault = match url.scheme() {
        "http" if !allow_plain_http && !is_loopback(&url) => {
            "would send the secret unencrypted; use https, or call `allow_plain_http`"
        }
        "http" | "https" if !url.username().is_empty() || url.password().is_some() => {
            "holds a user name or password"
        }
        "http" | "https" if url.query().is_some() || url.fragment().is_some() => "has a query or a fragment",
        "http" | "https" => return Ok(url),
        _ => "does not start with https:// or http://",
    };
    Err(refuse(fault))
}

pub(super) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.trim_end_matches('.') == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

pub(super) fn join(base: &Url, path: &str) -> Url {
    let (segments, query) = split_query(path);
    let mut url = base.clone();
    url.set_path(&[base.path().trim_end_matches('/'), segments].concat());
    url.set_query(query);
    url
}
