//! Finds the rules for a request.

use std::borrow::Cow;
use std::time::Duration;

use http::Method;

use super::endpoint::Endpoint;
use super::{Dialect, template};
use crate::invalid::Invalid;
use crate::key::IdempotencyKey;
use crate::operation::headers::Headers;
use crate::operation::path::{resource_name, split_query};

impl Dialect {
    pub(crate) fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// The rules for a request, and its path (less the query) as the endpoint table spells it.
    pub(crate) fn route<'a>(&self, method: &Method, path: &'a str) -> (&Endpoint, Cow<'a, str>) {
        let (path, _) = split_query(path);
        let listed = || self.endpoints.iter().filter(|endpoint| endpoint.method == method);
        if let Some(endpoint) =
            self.endpoints.iter().find(|listed| listed.path == path && listed.method == method)
        {
            return (endpoint, path.into());
        }
        let found = listed().find_map(|endpoint| match endpoint.template() {
            Some(template) => Some((endpoint, template::spell(template, path)?.into())),
            None => Some((endpoint, path.into())),
        });
        found.expect("a built client has an endpoint for any path of each method")
    }

    /// The group in which the outbox keeps this write in order, if it has one.
    pub(crate) fn group_of(&self, endpoint: &Endpoint, path: &str) -> Option<String> {
        let (path, _) = split_query(path);
        let resource = || self.resources.iter().find_map(|resource| template::spell_start(resource, path));
        let own = || (endpoint.method != Method::POST).then(|| path.trim_end_matches('/').to_owned());
        endpoint.group.clone().or_else(|| resource().or_else(own).map(|path| resource_name(&path)))
    }

    /// The names and values, turn about, of those of these headers that select an account.
    pub(crate) fn account_selector<'a>(&self, headers: &'a Headers) -> Vec<&'a str> {
        let selecting =
            headers.pairs().filter(|(name, _)| self.account_headers.iter().any(|listed| listed == name));
        selecting.flat_map(<[&str; 2]>::from).collect()
    }

    pub(crate) fn retention_at(&self, endpoint: &Endpoint) -> Duration {
        endpoint.retention.unwrap_or(self.retention)
    }

    pub(crate) fn check_key(&self, endpoint: &Endpoint, key: &IdempotencyKey) -> Result<(), Invalid> {
        let (name, text, longest) =
            (self.name, key.as_str(), endpoint.longest_key.unwrap_or(self.longest_key));
        if text.len() > longest {
            Err(Invalid::Key(format!(
                "it has {} characters, and {name} allows at most {longest}",
                text.len()
            )))
        } else if !self.spaces_in_keys && text.contains(' ') {
            Err(Invalid::Key(format!("it holds a space, which {name} does not allow")))
        } else {
            Ok(())
        }
    }
}
