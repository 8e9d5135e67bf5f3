//! Onceward's outbox.

use std::ops::Range;

use futures_util::future::LocalBoxFuture;
use onceward::omnimessage::Client;
use onceward::outbox::{self, Outbox, State, Store};

use super::{Queue, Trial};
use crate::Result;
use crate::body::Message;
use crate::contenders::ours::client;

struct Ours<DB: Store> {
    client: Client,
    outbox: Outbox<DB>,
    queue: outbox::Queue<DB>,
    concurrency: usize,
}

pub fn open<DB: Store>(trial: &Trial, outbox: Outbox<DB>) -> Result<Box<dyn Queue>> {
    let client = client(&trial.server)?;
    let queue = outbox.queue("bench", &client)?;
    Ok(Box::new(Ours { client, outbox, queue, concurrency: trial.setup.concurrency }))
}

impl<DB: Store> Queue for Ours<DB> {
    fn enqueue(&self, numbers: Range<usize>) -> LocalBoxFuture<'_, Result> {
        Box::pin(async move {
            let call = |number| self.client.messages().send(&Message::numbered(number).typed());
            let mut transaction = self.outbox.begin().await?;
            match numbers.len() {
                1 => _ = self.queue.enqueue(&mut transaction, call(numbers.start)).await?,
                _ => _ = self.queue.enqueue_all(&mut transaction, numbers.map(call)).await?,
            }
            Ok(transaction.commit().await?)
        })
    }

    fn work(&self) -> LocalBoxFuture<'_, Result> {
        let worker = self.queue.worker().concurrency(self.concurrency);
        Box::pin(async { Ok(worker.run_until(std::future::pending::<()>()).await?) })
    }

    fn is_drained(&self) -> LocalBoxFuture<'_, Result<bool>> {
        Box::pin(async { Ok(self.queue.list(State::Pending, None, 1).await?.is_empty()) })
    }
}
