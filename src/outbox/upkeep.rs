//! Changes that fall due without an attempt: ended leases, expiry, and writes that were enqueued again.

use super::record::{Hooked, Record};
use super::store::Transaction;
use super::store::driver::Store;
use super::store::entries::Change;
use super::store::search::Found;
use super::time::Millis;
use super::transition::{Event, Repeat, transition};

/// The most entries of each kind that one transaction attends to.
const PAGE: usize = 1000;

type Result<T> = std::result::Result<T, sqlx::Error>;

impl<DB: Store> Transaction<'_, DB> {
    /// Attends to a page of each kind, and returns whether more are left.
    pub(super) async fn sweep(&mut self) -> Result<bool> {
        self.remove_dead_workers().await?;
        let abandoned = self.lock_abandoned(PAGE).await?;
        let abandoned = self.advance(abandoned, Event::Abandoned).await?.len();
        if abandoned > 0 {
            tracing::warn!(target: "onceward", entries = abandoned, "a worker's lease has ended, and its entries are taken over");
        }
        let more_repeats = self.sweep_repeats().await?;
        let expired = self.lock_expired(PAGE).await?;
        let expired = self.advance(expired, Event::Expired).await?.len();
        Ok(more_repeats || abandoned.max(expired) == PAGE)
    }

    pub(super) async fn sweep_repeats(&mut self) -> Result<bool> {
        let repeated = self.lock_repeated(PAGE).await?;
        // Several notes may be on one entry, so a short page is not known to be the last.
        Ok(!self.hear_repeats(repeated).await?.is_empty())
    }

    /// Saves what an event makes of entries that this transaction has locked, and returns them.
    pub(super) async fn advance(&mut self, entries: Vec<Record>, event: Event<'_>) -> Result<Vec<Record>> {
        let (hooked, now) = (self.hooked(&entries).await?, self.now);
        let change = |entry: Record| {
            let hooked = hooked[&entry.queue];
            Change::new(entry, |entry| transition(entry, event, hooked, now))
        };
        let changes: Vec<_> = entries.into_iter().map(change).collect();
        self.save(&changes).await?;
        Ok(changes.iter().map(Change::saved).collect())
    }

    /// Tells locked entries of each time that they were enqueued again, and returns them. One that is claimed is
    /// told later.
    pub(super) async fn hear_repeats(&mut self, entries: Vec<Record>) -> Result<Vec<Record>> {
        let unclaimed: Vec<_> =
            entries.iter().filter(|entry| entry.worker.is_none()).map(|entry| entry.id.0).collect();
        let repeats = self.take_repeats(&unclaimed).await?;
        let (repeated, mut all): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| repeats.contains_key(&entry.id));
        let (hooked, now) = (self.hooked(&repeated).await?, self.now);
        let mut changes = Vec::new();
        for entry in repeated {
            let (notes, hooked) = (&repeats[&entry.id], hooked[&entry.queue]);
            let change = Change::new(entry, |entry| hear(entry, notes, hooked, now));
            if let Some(body) =
                notes.iter().find_map(|note| note.body.as_deref()).filter(|_| change.restores_body())
            {
                self.set_body(change.after.id, body, None).await?;
            }
            changes.push(change);
        }
        self.save(&changes).await?;
        all.extend(changes.iter().map(Change::saved));
        Ok(all)
    }

    /// Shows entries as they will stand once they have heard of their repeats, and saves nothing.
    pub(super) async fn foresee_repeats(&mut self, found: &mut [Found]) -> Result<()> {
        let repeated =
            found.iter_mut().filter(|found| found.write.is_repeated && found.record.worker.is_none());
        for Found { record, .. } in repeated {
            let hooked = self.hooked(std::slice::from_ref(record)).await?[&record.queue];
            let notes = self.read_repeats(&[record.id.0]).await?.remove(&record.id).unwrap_or_default();
            *record = hear(std::mem::take(record), &notes, hooked, self.now);
        }
        Ok(())
    }
}

fn hear(entry: Record, notes: &[Repeat], hooked: Hooked, now: Millis) -> Record {
    notes.iter().fold(entry, |entry, note| transition(entry, Event::Repeated(note), hooked, now))
}
