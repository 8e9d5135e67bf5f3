//! A worker that does only what a test tells it to.

use std::fmt;

use super::Worker;
use super::dispatcher::{Dispatcher, rethrow};
use crate::outbox::error::Error;
use crate::outbox::store::driver::Store;
use crate::sync::lock;

/// A worker that a test steps by hand. To stall it, stop stepping it; to crash it, drop it.
///
/// With a [test's clock](crate::outbox::Options::clock), days pass in no time.
pub struct SteppedWorker<DB: Store>(Dispatcher<DB>);

impl<DB: Store> Worker<DB> {
    /// Turns it into a worker that a test steps by hand.
    ///
    /// # Errors
    ///
    /// If a setting is out of range.
    pub fn stepped(self) -> Result<SteppedWorker<DB>, Error> {
        self.settings.check()?;
        let mut dispatcher = Dispatcher::new(self);
        dispatcher.sending = None;
        Ok(SteppedWorker(dispatcher))
    }
}

impl<DB: Store> SteppedWorker<DB> {
    /// Saves its results and claims what is due. Returns whether that got anywhere. Cancelling it is like a crash.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn commit(&mut self) -> Result<bool, Error> {
        self.0.collect();
        self.0.swept_at = None;
        let got_anywhere = self.0.commit().await? || !self.0.clients.asking.is_empty();
        while let Some(resolved) = self.0.clients.asking.join_next().await {
            rethrow(resolved).into_iter().for_each(|resolved| self.0.clients.take_in(resolved));
        }
        Ok(got_anywhere)
    }

    /// Makes the attempt for its next claim, and keeps the result for a commit. Returns whether it had a claim.
    pub async fn send(&mut self) -> bool {
        let Some((line, claim)) = lock(&self.0.senders.lines).start() else { return false };
        let report = claim.send().await;
        lock(&self.0.senders.lines).finish(line, report);
        true
    }

    /// Runs the hooks that it owes. Returns whether there were any.
    pub async fn run_hooks(&mut self) -> bool {
        let had_any = !self.0.hooks.is_idle();
        self.0.hooks.start();
        while let Some(ran) = self.0.hooks.running.join_next().await {
            self.0.take_in_hooks(ran);
            self.0.hooks.start();
        }
        had_any
    }
}

impl<DB: Store> fmt::Debug for SteppedWorker<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SteppedWorker").finish_non_exhaustive()
    }
}
