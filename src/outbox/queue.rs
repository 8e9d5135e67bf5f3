//! One account's part of the outbox.

use std::fmt;
use std::sync::Arc;

use super::store::{self, Cell};
use super::{Outbox, Store, Worker};
use crate::client::Client;
use crate::fingerprint::fingerprint;
use crate::invalid::Invalid;

/// One account's entries in an [`Outbox`], and the client that delivers them. Clones are cheap.
///
/// Every method that reads or writes fails with [`Error::Database`](super::Error::Database) if the database does.
pub struct Queue<DB: Store> {
    pub(super) outbox: Outbox<DB>,
    pub(super) client: Client,
    pub(super) account: Arc<str>,
    /// A fingerprint of the provider, account and member, which keeps the indexes narrow.
    pub(super) id: i64,
}

impl<DB: Store> Queue<DB> {
    pub(super) fn new(outbox: Outbox<DB>, account: &str, client: &Client) -> Result<Self, Invalid> {
        let secret = client.keyring().current();
        secret.check_account_name(account)?;
        let member = &secret.account.member.clone().unwrap_or_default();
        let id = fingerprint(&["queue", client.dialect().name, account, member]).cast_signed();
        Ok(Self { outbox, client: client.clone(), account: account.into(), id })
    }

    /// A worker for this queue. Any number may run at once, in any number of processes.
    pub fn worker(&self) -> Worker<DB> {
        Worker::new(self.clone())
    }

    /// Runs one statement on a connection from the pool.
    pub(super) async fn query(&self, sql: String, cells: &[Cell<'_>]) -> Result<Vec<DB::Row>, sqlx::Error> {
        store::query::<DB>(&mut *self.outbox.pool.acquire().await?, sql, cells).await
    }
}

impl<DB: Store> Clone for Queue<DB> {
    fn clone(&self) -> Self {
        let Self { outbox, client, account, id } = self;
        Self { outbox: outbox.clone(), client: client.clone(), account: account.clone(), id: *id }
    }
}

impl<DB: Store> fmt::Debug for Queue<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("account", &self.account)
            .field("client", &self.client)
            .finish_non_exhaustive()
    }
}
