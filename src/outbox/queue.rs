//! One account's part of the outbox.

use std::fmt;
use std::sync::Arc;

use super::Outbox;
use super::schedule::QueueName;
use super::store::driver::Store;
use crate::client::Client;
use crate::invalid::Invalid;

/// One account's entries in an [`Outbox`], and the client that delivers them. Clones are cheap.
///
/// Every method that reads or writes fails with [`Error::Database`](super::Error::Database) if the database does.
pub struct Queue<DB: Store> {
    pub(super) outbox: Outbox<DB>,
    pub(super) client: Client,
    pub(super) name: Arc<QueueName>,
    pub(super) id: i64,
}

impl<DB: Store> Queue<DB> {
    pub(super) fn new(outbox: Outbox<DB>, account: &str, client: &Client) -> Result<Self, Invalid> {
        let name = QueueName::of(account, client)?;
        Ok(Self { outbox, client: client.clone(), id: name.id(), name: name.into() })
    }

    /// Its provider, account and member.
    pub fn name(&self) -> &QueueName {
        &self.name
    }
}

impl<DB: Store> Clone for Queue<DB> {
    fn clone(&self) -> Self {
        let Self { outbox, client, name, id } = self;
        Self { outbox: outbox.clone(), client: client.clone(), name: name.clone(), id: *id }
    }
}

impl<DB: Store> fmt::Debug for Queue<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("account", &self.name.account)
            .field("client", &self.client)
            .finish_non_exhaustive()
    }
}
