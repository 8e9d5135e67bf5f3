//! Applies an operator's actions to entries.

use std::collections::HashMap;

use crate::invalid::{BoxError, Invalid};
use crate::outbox::Outbox;
use crate::outbox::enqueue::admit::check_times;
use crate::outbox::enqueue::new_entry::IntoOperation;
use crate::outbox::entry::Entry;
use crate::outbox::error::Error;
use crate::outbox::queue::Queue;
use crate::outbox::record::{EntryId, Record, State};
use crate::outbox::store::Transaction;
use crate::outbox::store::driver::{Purpose, Store};
use crate::outbox::transition::{Action, Event, Resolution};
use crate::timestamp::Timestamp;

/// Small enough that workers never wait long for a lock.
const PAGE: usize = 500;

impl<DB: Store> Outbox<DB> {
    /// Does something to each of these entries that [allows](Entry::allows) it, and records that with any `reason`.
    /// Returns the number and new state of each that it changed.
    ///
    /// A [resolution](Action::Resolve) is applied only to an entry that is still as you read it.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox) -> Result<(), onceward::outbox::Error> {
    /// use onceward::outbox::{Action, Search, State};
    ///
    /// let refused = outbox.list(Search::from(State::Rejected).code("VAULT_SHORT"), None, 1000).await?;
    /// outbox.apply(&refused, &Action::Requeue, Some("topped up")).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails, which may leave some of them changed, or if new times leave no time to send in.
    pub async fn apply(
        &self,
        entries: &[Entry],
        action: &Action,
        reason: Option<&str>,
    ) -> Result<Vec<(EntryId, State)>, Error> {
        if let Action::Reschedule { not_before, expires_at } = action {
            check_times(*not_before, *expires_at)?;
        }
        let (mut session, mut changed) = (self.tables.session().await?, Vec::new());
        for page in entries.chunks(PAGE) {
            let mut transaction = session.begin(Purpose::Write).await?;
            let fitting = lock_fitting(&mut transaction, page, action).await?;
            let saved = transaction.advance(fitting, Event::Operated(action, reason)).await?;
            transaction.commit().await?;
            changed.extend(saved.iter().map(|entry| (entry.id, entry.end())));
        }
        Ok(changed)
    }
}

/// Locks those of the entries to which an action can be applied, as they now stand.
async fn lock_fitting<DB: Store>(
    transaction: &mut Transaction<'_, DB>,
    entries: &[Entry],
    action: &Action,
) -> Result<Vec<Record>, Error> {
    if entries.iter().any(|entry| entry.record.worker.is_some()) {
        // Their worker may be dead, with no other to notice.
        transaction.sweep().await?;
    }
    let read: HashMap<_, _> = entries.iter().map(|entry| (entry.id().0, &entry.record)).collect();
    let locked = transaction.lock_entries(&read.keys().copied().collect::<Vec<_>>()).await?;
    let mut current = transaction.hear_repeats(locked).await?;
    let is_as_read = |entry: &Record| match action {
        Action::Resolve(_) => read[&entry.id.0].version == entry.version,
        // One that has ended since must not lose its hook to a cancellation that was meant to stop it.
        Action::Cancel => read[&entry.id.0].ending == entry.ending,
        _ => true,
    };
    current.retain(|entry| action.fits(entry) && is_as_read(entry));
    Ok(current)
}

impl<DB: Store> Queue<DB> {
    /// Ends an entry's review, on your word.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>, id: onceward::outbox::EntryId)
    /// # -> Result<(), onceward::outbox::Error> {
    /// let found = serde_json::json!({ "id": "pay_81" }); // In the provider's records.
    /// queue.resolve(&queue.entry(id).await?, onceward::outbox::Resolution::Ran(found)).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WrongState`] unless the entry is in review and unchanged since it was read.
    pub async fn resolve(&self, entry: &Entry, resolution: Resolution) -> Result<(), Error> {
        self.apply(entry, &Action::Resolve(resolution)).await.map(drop)
    }

    /// Puts each entry in review to your own check, and returns how many it resolved.
    ///
    /// The check returns `None` where it cannot tell.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>) -> Result<(), onceward::outbox::Error> {
    /// # async fn look_up(_: Option<&str>) -> std::io::Result<Option<serde_json::Value>> { Ok(None) }
    /// use onceward::outbox::Resolution;
    ///
    /// queue.review(async |entry| Ok(look_up(entry.reference()).await?.map(Resolution::Ran))).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Callback`] with the check's first failure, once the other entries have had their turn.
    pub async fn review(
        &self,
        mut check: impl AsyncFnMut(Entry) -> Result<Option<Resolution>, BoxError>,
    ) -> Result<u64, Error> {
        let (mut resolved, mut last, mut failure) = (0, None, None);
        loop {
            let mut page = self.list(State::Review, last.as_ref(), 100).await?;
            for entry in &page {
                match check(entry.clone()).await {
                    Ok(Some(resolution)) => match self.resolve(entry, resolution).await {
                        Ok(()) => resolved += 1,
                        Err(Error::WrongState(..)) => {}
                        Err(error) => return Err(error),
                    },
                    Ok(None) => {}
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
            last = page.pop();
            if last.is_none() {
                return failure.map_or(Ok(resolved), |error| Err(Error::Callback(error)));
            }
        }
    }

    /// Sends a rejected entry, or one in review, again as it is: after a top-up, say.
    ///
    /// Any doubt is kept, so a write that its key no longer guards goes straight back to review, and a provider that
    /// stores refusals gives the same one again.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>) -> Result<(), onceward::outbox::Error> {
    /// use onceward::outbox::{Filter, Search};
    ///
    /// let refused = Search::from(Filter::Undismissed).code("OVER_LIMIT");
    /// for entry in queue.list(refused, None, 100).await? {
    ///     queue.requeue(entry.id()).await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WrongState`] or [`Error::Pruned`]. [`Error::NeedsReview`] if the server's own failure put it in review,
    /// since that server may have forgotten its key.
    pub async fn requeue(&self, id: EntryId) -> Result<(), Error> {
        match self.entry(id).await? {
            entry if matches!(entry.state(), State::Pending | State::Done) => {
                Err(Error::WrongState(id, entry.state()))
            }
            entry if entry.record.pruned => Err(Error::Pruned(id)),
            entry
                if entry.record.failed_midway()
                    && let Some(why) = entry.error() =>
            {
                Err(Error::NeedsReview(why))
            }
            entry => self.apply(&entry, &Action::Requeue).await.map(drop),
        }
    }

    /// As [`requeue`](Self::requeue), with the body of `corrected`, which has the entry's path and key. The earlier
    /// body stays in the entry's [history](Outbox::history).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>, fomopay: onceward::fomopay::Client, id: onceward::outbox::EntryId)
    /// # -> Result<(), onceward::outbox::Error> {
    /// let key = onceward::IdempotencyKey::derive("payout", ["81"]); // The key that the entry has.
    /// let corrected = onceward::fomopay::NewPayment::new("@winner", 5, "USDG");
    /// queue.requeue_with(id, fomopay.payments().create(&corrected).key(key)).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Where a refusal may use up its key: [`Error::KeySpent`], or [`Error::NeedsReview`] if the write may
    /// have run. Also [`Error::WrongState`], and [`Error::Invalid`] if anything but the body differs.
    pub async fn requeue_with(&self, id: EntryId, corrected: impl IntoOperation) -> Result<(), Error> {
        let corrected = self.admit(corrected)?;
        let entry = self.entry(id).await?;
        let (old, new) = (entry.operation.request(), corrected.operation.request());
        if (&old.method, &old.path, &old.key, &old.headers)
            != (&new.method, &new.path, &new.key, &new.headers)
        {
            return Err(Invalid::Operation(format!(
                "it must have the method, path, headers and key of entry {id}"
            ))
            .into());
        }
        let key_is_free = self.client.dialect().refusals_free_keys || entry.key().is_none();
        match (entry.state(), entry.error()) {
            (State::Rejected | State::Review, _) if key_is_free && !entry.record.failed_midway() => {}
            (State::Rejected, _) => return Err(Error::KeySpent(id)),
            (State::Review, Some(why)) => return Err(Error::NeedsReview(why)),
            (state, _) => return Err(Error::WrongState(id, state)),
        }

        let mut session = self.outbox.tables.session().await?;
        let mut transaction = session.begin(Purpose::Write).await?;
        let mut locked = transaction.lock_entries(&[id.0]).await?;
        locked.retain(|current| current.version == entry.record.version);
        if locked.is_empty() {
            transaction.rollback().await?;
            return Err(Error::WrongState(id, entry.state()));
        }
        transaction.log(vec![(self.id, Some(id), "amended", None, Some(&old.body))]).await?;
        transaction.set_body(id, &new.body, Some(&corrected.digest)).await?;
        let known = self.repeat_of(&corrected.operation, transaction.now);
        let requeued = transaction.advance(locked, Event::Operated(&Action::Requeue, None)).await?;
        transaction.advance(requeued, Event::Repeated(&known)).await?;
        Ok(transaction.commit().await?)
    }

    /// Stops a pending entry, and returns how it ends: rejected if it did not run, and in review if it may have.
    /// One that only [awaits its hook](Entry::awaits_hook) ends without it.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(queue: onceward::outbox::Queue<sqlx::Sqlite>, id: onceward::outbox::EntryId)
    /// # -> Result<(), onceward::outbox::Error> {
    /// if queue.cancel(id).await? == onceward::outbox::State::Rejected {
    ///     println!("it did not run");
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WrongState`] if it is not pending, or if a worker has it now.
    pub async fn cancel(&self, id: EntryId) -> Result<State, Error> {
        self.apply(&self.entry(id).await?, &Action::Cancel).await
    }

    /// Gives a pending entry new times, in place of both that it had.
    ///
    /// # Errors
    ///
    /// [`Error::WrongState`] if it is not pending, or if a worker has it now. [`Error::Invalid`] if a time is.
    pub async fn reschedule(
        &self,
        id: EntryId,
        not_before: Option<Timestamp>,
        expires_at: Option<Timestamp>,
    ) -> Result<(), Error> {
        let [not_before, expires_at] =
            [not_before, expires_at].map(|time| time.map(Timestamp::read).transpose());
        let action = Action::Reschedule { not_before: not_before?, expires_at: expires_at? };
        self.apply(&self.entry(id).await?, &action).await.map(drop)
    }

    /// Marks an entry's flag or rejection as dealt with, so that it can be pruned. It leaves any other entry as it is.
    ///
    /// # Errors
    ///
    /// [`Error::NotFound`] if this queue has no such entry.
    pub async fn dismiss_flag(&self, id: EntryId) -> Result<(), Error> {
        self.outbox.apply(&[self.entry(id).await?], &Action::Dismiss, None).await.map(drop)
    }

    async fn apply(&self, entry: &Entry, action: &Action) -> Result<State, Error> {
        (entry.record.queue == self.id).ok_or(Error::NotFound(entry.id()))?;
        match self.outbox.apply(std::slice::from_ref(entry), action, None).await?.pop() {
            Some((_, state)) => Ok(state),
            None => Err(Error::WrongState(entry.id(), self.entry(entry.id()).await?.state())),
        }
    }
}
