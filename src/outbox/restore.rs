//! Turns stored rows back into operations and entries.

use std::sync::Arc;

use super::entry::{Entry, Labels};
use super::identity::slot;
use super::record::Record;
use super::schedule::QueueName;
use super::store::rows::StoredWrite;
use super::store::search::Found;
use super::time::{Millis, to_time};
use crate::account::Account;
use crate::client::Client;
use crate::dialect::Dialect;
use crate::history::History;
use crate::key::IdempotencyKey;
use crate::operation::headers::Headers;
use crate::operation::path::Path;
use crate::operation::{self, Operation, Request};

impl StoredWrite {
    /// As much of the request as can be read, and what is damaged, if anything is.
    pub fn request(
        &self,
        record: &Record,
        account: Arc<Account>,
        dialect: Option<&Dialect>,
    ) -> (Request, Option<&'static str>) {
        let method = operation::method(&self.method);
        let key = self.key.as_ref().map(IdempotencyKey::new).transpose();
        let headers = Headers::from_lines(self.headers.as_deref().unwrap_or_default());
        let faults = [
            (method.is_err(), "its method is damaged"),
            (Path::from(&self.path).checked().is_err(), "its path is damaged"),
            (key.is_err(), "its key is damaged"),
            (headers.is_none(), "its headers are damaged"),
            (self.size.is_none() && !record.pruned, "its body is missing"),
        ];
        let request = Request {
            account,
            method: method.unwrap_or(http::Method::POST),
            path: self.path.clone().into(),
            key: key.unwrap_or_default(),
            headers: headers.unwrap_or_default(),
            body: self.body.clone().unwrap_or_default(),
            frozen_at: to_time(self.frozen_at),
            scope: record.scope(),
            marked: false,
        };
        // Either recipe will do, since a dialect may have been corrected since.
        let has_its_key = |dialect: &Dialect| {
            let fits = |per_endpoint| {
                slot(record.queue, dialect, &request, per_endpoint).is_none_or(|slot| slot == self.slot)
            };
            fits(dialect.keys_per_endpoint) || fits(!dialect.keys_per_endpoint)
        };
        let changed = (!dialect.is_none_or(has_its_key), "its key is not the one that it was enqueued with");
        (request, faults.into_iter().chain([changed]).find_map(|(is_so, fault)| is_so.then_some(fault)))
    }

    pub fn labels(&self) -> Labels {
        Labels {
            enqueued_at: self.enqueued_at,
            reference: self.reference.clone(),
            tags: self.tags.as_deref().and_then(|tags| serde_json::from_str(tags).ok()).unwrap_or_default(),
            group: self.group.clone(),
        }
    }
}

/// The request, with all that its entry knows of it. Our clock is `skew` ahead of the database's.
pub(super) fn operation(request: Request, record: &Record, skew: Millis) -> Operation {
    Operation::restored(Request { scope: record.scope(), ..request }, history(record, skew))
}

fn history(record: &Record, skew: Millis) -> History {
    // An open claim is an attempt that may be under way.
    let open = record.claimed_at.filter(|_| record.is_being_sent());
    let known = Record {
        attempts: record.attempts.saturating_add(open.is_some().into()),
        doubt_since: record.doubt_since.or(open).map(|at| at + skew),
        unanswered_at: record.unanswered_at.map(|at| at + skew),
        ..Record::default()
    };
    known.history()
}

impl Entry {
    pub(super) fn set_record(&mut self, record: Record, skew: Millis) {
        self.operation.history().change(|_| history(&record, skew));
        self.record = record;
    }

    pub(super) fn restore(found: Found, client: Option<&Client>, skew: Millis) -> Self {
        let Found { record, write, queue } = found;
        let account = client.map_or_else(
            || stated_account(&queue, &record),
            |client| client.keyring().current().account.clone(),
        );
        let operation = operation(write.request(&record, account, None).0, &record, skew);
        Self {
            labels: write.labels(),
            client: client.cloned(),
            record,
            operation,
            queue: queue.into(),
            waits_for: write.waits_for,
        }
    }
}

/// The account as the tables state it, which admits only a client of that name or with that secret.
fn stated_account(queue: &QueueName, record: &Record) -> Arc<Account> {
    let QueueName { provider, account, member } = queue.clone();
    Arc::new(Account {
        provider: provider.into(),
        member,
        name: Some(account),
        selector: None,
        secrets: vec![record.scope()],
    })
}
