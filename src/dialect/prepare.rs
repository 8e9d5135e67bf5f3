//! Makes a dialect ready for a client, and refuses rules that could never apply, which would fail silently.

use http::{HeaderName, Method};

use super::endpoint::Endpoint;
use super::table::{Meaning, Rule};
use super::when::Condition;
use super::{Dialect, KeyPlace, template};
use crate::invalid::Invalid;
use crate::operation;

impl Dialect {
    /// Gives every request an endpoint, and every endpoint its table.
    pub(crate) fn prepared(mut self) -> Result<Self, Invalid> {
        self.check().map_err(|what| Invalid::Setting(format!("in the dialect {}, {what}", self.name)))?;
        let mut endpoints = std::mem::take(&mut self.endpoints);
        // The first match wins, so `*` goes last, and the dialect's own before these.
        endpoints.sort_by_key(|listed| listed.template().map_or((usize::MAX, 0), template::breadth));
        let any = |method| Endpoint::new(method, Endpoint::ANY_PATH);
        endpoints.push(any(Method::GET).repeatable());
        endpoints.extend([Method::POST, Method::PUT, Method::PATCH, Method::DELETE].map(any));

        let (keyless, keyed) = (self.table(&any(Method::POST)), self.table(&any(Method::POST).keyed()));
        for endpoint in &mut endpoints {
            let has_own = !endpoint.rules.is_empty() || endpoint.guard.is_some();
            let usual = if endpoint.takes_key() { &keyed } else { &keyless };
            endpoint.table = if has_own { self.table(endpoint) } else { usual.clone() };
            endpoint.has_already_done =
                endpoint.table.iter().any(|rule| rule.meaning == Meaning::AlreadyDone);
        }
        Ok(Self { endpoints, ..self })
    }

    fn check(&self) -> Result<(), String> {
        let pointers = [&self.message_at, &self.details_at, &self.existing_id_at, &self.request_id_at];
        pointers
            .into_iter()
            .flatten()
            .chain([&self.code_at])
            .try_for_each(|pointer| check_pointer(pointer))?;
        let headers = [&self.replay_header, &self.should_retry_header].into_iter().flatten();
        let mut headers = headers.chain([&self.request_id_header, &self.auth.0]).chain(&self.account_headers);
        headers.try_for_each(|name| check_header(name))?;
        if let KeyPlace::Header(name) | KeyPlace::QuotedHeader(name) = &self.key_place {
            check_header(name)?;
        }
        self.resources.iter().try_for_each(|resource| check_template(resource))?;
        self.check_rules(&self.rules, &self.setters_rules(&Endpoint::post(Endpoint::ANY_PATH)))?;
        self.endpoints.iter().try_for_each(|endpoint| self.check_endpoint(endpoint))
    }

    fn check_endpoint(&self, endpoint: &Endpoint) -> Result<(), String> {
        let Endpoint { method, path, rules, guard, .. } = endpoint;
        endpoint.template().map_or(Ok(()), check_template)?;
        operation::method(method.as_str())
            .map_err(|_| format!("{path} has the method {method}, which is never sent"))?;
        let about_keys = endpoint.retention.is_some() || endpoint.longest_key.is_some() || guard.is_some();
        if !endpoint.takes_key() && (about_keys || rules.iter().any(Rule::needs_key)) {
            return Err(format!("{path} has a rule about keys but takes no key; add `.keyed()`"));
        }
        if self.form_bodies && (guard.is_some() || endpoint.queued_needs.is_some()) {
            return Err(format!("{path} has a rule about a field of a JSON body, but bodies are forms"));
        }
        let guard = guard.as_ref().map(|guard| Rule::shorthand(guard.answer.clone(), Meaning::AlreadyDone));
        // The dialect's rules also come before a guard, though the endpoint's own may hide them.
        [rules, &self.rules]
            .into_iter()
            .try_for_each(|stated| self.check_rules(stated, guard.as_slice()))
            .map_err(|what| format!("at {path}, {what}"))
    }

    /// A setter may repeat what an earlier rule says, since one dialect is often built on another.
    fn check_rules(&self, stated: &[Rule], setters: &[Rule]) -> Result<(), String> {
        let rules: Vec<_> = stated.iter().chain(setters).collect();
        for (at, Rule { when, meaning }) in rules.iter().copied().enumerate() {
            let never = |why: &str| Err(format!("a rule for {meaning:?} can never apply: {why}"));
            if *when.statuses.end() < 200 || *when.statuses.start() > 599 {
                return never("no answer has its status");
            }
            if at >= stated.len() && when.statuses == (429..=429) {
                return never("only `rule` can change what a 429 means");
            }
            for condition in &when.conditions {
                match condition {
                    Condition::Header { name, .. } => check_header(name)?,
                    Condition::Field { value: Some(value), .. } if value.is_empty() => {
                        return never("its value is empty");
                    }
                    Condition::Field { pointer, .. } => check_pointer(pointer)?,
                    Condition::Code(code) if code.as_deref() == Some("") => {
                        return never("its code is empty");
                    }
                    Condition::OnlyFields(names) if names.is_empty() => return never("it allows no field"),
                    _ => {}
                }
                if when.conditions.iter().any(|other| other.contradicts(condition, &self.code_at)) {
                    return never("two of its conditions exclude each other");
                }
            }
            let is_convention = at >= stated.len() && self.convention.iter().any(|rule| rule.when == *when);
            let shadows = |earlier: &&&Rule| {
                // A rule that needs a key leaves the answers to other requests.
                earlier.when.covers(when) && (!earlier.needs_key() || earlier.meaning == *meaning)
            };
            if let Some(earlier) = rules[..at].iter().find(shadows)
                && (at < stated.len() || earlier.meaning != *meaning && !is_convention)
            {
                return never(&format!("an earlier rule for {:?} takes all its answers", earlier.meaning));
            }
        }
        Ok(())
    }
}

fn check_pointer(pointer: &str) -> Result<(), String> {
    (pointer.is_empty() || pointer.starts_with('/'))
        .ok_or_else(|| format!("{pointer:?} is not a JSON Pointer; write \"/{}\"", pointer.replace('.', "/")))
}

fn check_header(name: &str) -> Result<(), String> {
    HeaderName::try_from(name).is_ok().ok_or_else(|| format!("{name:?} is not a header name"))
}

fn check_template(path: &str) -> Result<(), String> {
    template::is_valid(path)
        .ok_or_else(|| format!("{path:?} is not a path like \"/orders/{{id}}/refunds\", or \"*\""))
}
