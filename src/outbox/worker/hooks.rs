//! Runs the user's `on_done` hook, and keeps one that fails from holding up the others.

use std::collections::HashSet;
use std::time::Duration;

use super::flight::Landing;
use super::round::Round;
use crate::outbox::store::query;
use crate::outbox::{EntryId, Error, HOOK_FAILED, State, Store};
use crate::text::excerpt;

/// A failing hook is tried again after this long for each try so far, up to a minute.
const RETRY: Duration = Duration::from_millis(250);

impl<DB: Store> Round<'_, DB> {
    /// Runs the hook for each entry that this transaction has `stored` as done.
    pub(super) async fn run_hooks(
        &self,
        connection: &mut DB::Connection,
        stored: &HashSet<EntryId>,
    ) -> Result<(), Error> {
        let Some(hook) = &self.worker.hook else { return Ok(()) };
        let mut done = self.done();
        done.retain(|landing| stored.contains(&landing.entry.id));
        if done.is_empty() {
            return Ok(());
        }
        if let Some(script) = DB::BEFORE_HOOKS {
            DB::run(connection, script.into(), None).await?;
        }
        for landing in done {
            hook(connection, &landing.entry).await.map_err(Error::Callback)?;
        }
        // If a hook swallowed a failed statement, PostgreSQL would answer `COMMIT` by quietly rolling back.
        query::<DB>(connection, "SELECT 1".into(), &[]).await?;
        Ok(())
    }

    /// Stores each entry that is done under a commit of its own, since a hook can fail as late as the commit.
    pub(super) async fn isolate_hooks(&self) -> Result<(), Error> {
        for landing in self.done() {
            let Err(error) = self.only(landing).commit().await else { continue };
            let mut entry = landing.entry.clone();
            let wait = RETRY.saturating_mul(entry.operation.attempts()).min(Duration::from_mins(1));
            (entry.state, entry.flag) = (State::Pending, Some(HOOK_FAILED.into()));
            entry.note = Some(excerpt(&error.to_string()));
            // If it is the database that fails, this fails too.
            self.only(&Landing { entry, wait, ..*landing }).commit().await?;
            tracing::error!(target: "onceward", entry = landing.entry.id.0, %error, "the on_done hook failed, and will be retried");
        }
        Ok(())
    }

    pub(super) fn done(&self) -> Vec<&Landing> {
        self.landed.iter().filter(|landing| landing.entry.state == State::Done).collect()
    }

    fn only<'a>(&'a self, landing: &'a Landing) -> Round<'a, DB> {
        Round { landed: std::slice::from_ref(landing), claim: 0, paused: None, ..*self }
    }
}
