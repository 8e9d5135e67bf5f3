//! Checks that a queue can take a write, and works out its row.

use std::marker::PhantomData;

use uuid::Uuid;

use super::Ticket;
use super::new_entry::{Delivery, IntoOperation, Order};
use crate::client::trace;
use crate::fingerprint::fingerprint;
use crate::invalid::Invalid;
use crate::json;
use crate::key::IdempotencyKey;
use crate::operation::Operation;
use crate::operation::path::split_query;
use crate::outbox::error::Error;
use crate::outbox::identity::{content, slot};
use crate::outbox::queue::Queue;
use crate::outbox::record::EntryId;
use crate::outbox::store::driver::Store;
use crate::outbox::store::parameter::Parameter;
use crate::outbox::store::writes::Given;
use crate::outbox::time::{Millis, from_time};
use crate::outbox::transition::Repeat;
use crate::text::fault_in_name;
use crate::timestamp::Timestamp;

const MOST_TAGS: usize = 32;

/// A write that the queue accepts.
pub(in crate::outbox) struct Admitted {
    pub operation: Operation,
    pub slot: [u8; 16],
    pub digest: [u8; 32],
    headers: Option<String>,
    group: Option<(String, i64)>,
    urgent: bool,
    not_before: Option<Millis>,
    expires_at: Option<Millis>,
    reference: Option<String>,
    tags: Option<String>,
    trace: Option<String>,
}

impl<DB: Store> Queue<DB> {
    pub(in crate::outbox) fn admit<T: IntoOperation>(&self, write: T) -> Result<Admitted, Invalid> {
        let (operation, Delivery { order, urgent, not_before, expires_at, reference, mut tags }) =
            write.into_parts()?;
        self.check(&operation)?;
        let (dialect, endpoint, request) =
            (self.client.dialect(), self.client.endpoint(&operation), operation.request());

        tags.sort_unstable();
        tags.dedup();
        (tags.len() <= MOST_TAGS)
            .ok_or_else(|| Invalid::Setting(format!("an entry can have {MOST_TAGS} tags at most")))?;
        tags.iter().try_for_each(|tag| check_label("a tag", tag))?;
        reference.iter().try_for_each(|reference| check_label("the reference", reference))?;
        let group = match order {
            Order::ByResource => dialect.group_of(endpoint, operation.path()),
            Order::InGroup(name) => check_label("the group's name", &name).map(|()| Some(name))?,
            Order::None => None,
        };
        let read = |time: Option<Timestamp>| time.map(|time| time.read().map(from_time)).transpose();
        let (not_before, expires_at) = (read(not_before)?, read(expires_at)?);
        check_times(not_before, expires_at)?;

        Ok(Admitted {
            slot: slot(self.id, dialect, request, dialect.keys_per_endpoint)
                .unwrap_or_else(|| Uuid::new_v4().into_bytes()),
            digest: content(request),
            headers: Some(request.headers.to_lines()).filter(|lines| !lines.is_empty()),
            group: group
                .map(|name| (fingerprint(&[b"group", &self.id.to_be_bytes()[..], name.as_bytes()]), name))
                .map(|(id, name)| (name, id.cast_signed())),
            tags: (!tags.is_empty()).then(|| serde_json::Value::from(tags).to_string()),
            trace: trace::current(),
            urgent,
            not_before,
            expires_at,
            reference,
            operation,
        })
    }

    fn check(&self, operation: &Operation) -> Result<(), Invalid> {
        let (method, (path, _)) = (operation.method(), split_query(operation.path()));
        let refuse = |cause: &str| {
            Err(Invalid::Operation(format!("{} {method} {path} {cause}", operation.provider())))
        };
        let (endpoint, theirs, ours) =
            (self.client.endpoint(operation), &operation.request().account, self.client.keyring().current());
        let has_our_name = || theirs.name.as_ref() == Some(&self.name.account);
        let named =
            || crate::account::Account { name: Some(self.name.account.clone()), ..(*ours.account).clone() };
        if !(theirs.admits(&ours.account) || (has_our_name() && theirs.admits(&named()))) {
            refuse("was made for another provider, account or member than this queue's")
        } else if method.is_safe() {
            refuse("is a read, and the outbox takes only writes")
        } else if endpoint.returns_secret {
            refuse("returns a secret, which the outbox must not store; send it directly")
        } else if let Some(field) =
            endpoint.queued_needs.as_ref().filter(|field| json::field(operation.body(), field).is_none())
        {
            Err(Invalid::Body(format!("it needs `{field}` to be queued, since it may be sent much later")))
        } else {
            Ok(())
        }
    }

    /// What the caller knows of earlier attempts, with any doubt as an age, since the database's clock is not ours.
    pub(in crate::outbox) fn repeat_of(&self, operation: &Operation, now: Millis) -> Repeat {
        let history = operation.history().get();
        let age = |since| (self.outbox.tables.local_now() - from_time(since)).max(0);
        Repeat {
            doubt_since: history.doubt_since().map(|since| now - age(since)),
            scope: operation.request().scope_in(&history),
            attempted: history.attempts > 0,
            resend_if_refused: self.client.dialect().refusals_free_keys,
            body: None,
        }
    }

    /// The values for [`GIVEN`](crate::outbox::store::writes::GIVEN).
    pub(in crate::outbox) fn given<'a>(&'a self, write: &'a Admitted) -> Given<'a> {
        let (Admitted { operation, group, .. }, tables) = (write, &self.outbox.tables);
        let known = self.repeat_of(operation, 0);
        [
            self.id.into(),
            (*self.name.provider).into(),
            (*self.name.account).into(),
            (&self.name.member).into(),
            Parameter::Text(operation.key().map(IdempotencyKey::as_str)),
            write.slot[..].into(),
            write.digest[..].into(),
            operation.method().as_str().into(),
            operation.path().into(),
            (&write.headers).into(),
            (&write.reference).into(),
            (&write.tags).into(),
            (&write.trace).into(),
            Parameter::Text(group.as_ref().map(|(name, _)| &**name)),
            from_time(operation.frozen_at()).into(),
            group.as_ref().map(|(_, id)| *id).into(),
            write.urgent.into(),
            write.not_before.into(),
            write.expires_at.into(),
            known.scope.0.cast_signed().into(),
            operation.body().into(),
            known.doubt_since.map(|since| -since).into(),
            tables.clock.as_ref().map(|_| tables.local_now()).into(),
            known.attempted.into(),
            known.resend_if_refused.into(),
        ]
    }
}

impl Admitted {
    /// Reads a receipt: an entry's number, and if that entry is not new, the digests that it answers to.
    pub(in crate::outbox) fn ticket<O>(&self, receipt: &str) -> Result<Ticket<O>, Error> {
        let mut words = receipt.split_whitespace().peekable();
        let unreadable =
            || sqlx::Error::Decode("this is not what the statement that enqueues returns".into());
        let id = words.next().and_then(|id| id.parse().ok()).map(EntryId).ok_or_else(unreadable)?;
        let is_new = words.peek().is_none();
        let hex = || self.digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        if is_new || words.any(|digest| digest.eq_ignore_ascii_case(&hex())) {
            Ok(Ticket { id, is_new, outcome: PhantomData })
        } else {
            Err(self.conflict(id))
        }
    }

    pub(super) fn conflict(&self, existing: EntryId) -> Error {
        Error::Conflict { key: self.operation.key().map_or_default(ToString::to_string), existing }
    }
}

fn check_label(what: &str, text: &str) -> Result<(), Invalid> {
    fault_in_name(text).map_or(Ok(()), |cause| Err(Invalid::Setting(format!("{what} {cause}"))))
}

pub(in crate::outbox) fn check_times<T: Ord>(
    not_before: Option<T>,
    expires_at: Option<T>,
) -> Result<(), Invalid> {
    let why = "the entry would expire no later than `not_before`, and so could never be sent";
    expires_at.is_none_or(|end| Some(end) > not_before).ok_or_else(|| Invalid::Time(why.into()))
}
