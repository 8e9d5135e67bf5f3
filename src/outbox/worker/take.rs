//! Takes due entries from the queues whose turn it is.

use std::collections::HashMap;
use std::sync::Arc;

use super::claim::{Claim, Terms};
use super::lines::{Kind, LEAST_TURN, Room};
use crate::outbox::record::{Lane, Record};
use crate::outbox::schedule::{Schedule, Source};
use crate::outbox::store::Transaction;
use crate::outbox::store::driver::Store;
use crate::outbox::store::rows::StoredWrite;
use crate::outbox::transition::Turn;

/// A queue that this transaction has locked, and may claim from.
pub(super) struct Served<'a> {
    pub queue: &'a mut Schedule,
    pub terms: Arc<Terms>,
    /// How many more entries it may take in this turn.
    left: usize,
    /// How many it has changed.
    pub taken: usize,
}

impl<'a> Served<'a> {
    pub fn new(queue: &'a mut Schedule, terms: Terms) -> Self {
        Self { queue, terms: terms.into(), left: 0, taken: 0 }
    }
}

/// One transaction's claims.
pub(super) struct Taking {
    room: Room,
    hook_room: usize,
    pub claims: Vec<(Kind, Box<Claim>)>,
    /// An entry was left, because it has yet to hear that it was enqueued again.
    pub met_repeat: bool,
    /// An entry changed between being read and being saved, so the transaction must not commit.
    pub lost_race: bool,
    /// The lanes that may have nothing more that is due.
    emptied: Vec<(usize, Lane)>,
}

impl Taking {
    pub fn new(room: Room, hook_room: usize) -> Self {
        Self { room, hook_room, claims: Vec::new(), met_repeat: false, lost_race: false, emptied: Vec::new() }
    }

    pub fn has_room(&self) -> bool {
        self.room.total > 0
    }

    pub async fn take<DB: Store>(
        &mut self,
        transaction: &mut Transaction<'_, DB>,
        queues: &mut [Served<'_>],
    ) -> Result<(), sqlx::Error> {
        let (now, count) = (transaction.now, queues.len().max(1));
        for served in queues.iter_mut() {
            served.left = (self.room.total / count).max(LEAST_TURN).min(served.queue.allowance(now));
        }
        for source in Source::SENT.into_iter().chain([Source::Hooks]) {
            let wanted = |Served { queue, terms, left, .. }: &Served<'_>| match source {
                Source::Hooks if terms.runs_hooks && queue.is_due(Lane::Hook, now) => {
                    self.hook_room.div_ceil(count)
                }
                Source::Hooks => 0,
                _ => queue
                    .share(source, *left, terms.client.random(), now)
                    .min(self.room.in_line((queue.id, kind(queue, source)))),
            };
            let wanted: Vec<_> =
                queues.iter().map(wanted).enumerate().filter(|(_, wanted)| *wanted > 0).collect();
            if !wanted.is_empty() {
                self.take_from(transaction, source, queues, &wanted).await?;
            }
        }

        self.emptied.sort_unstable();
        self.emptied.dedup();
        let bound = |&(at, lane): &(usize, Lane)| {
            (queues[at].queue.id, lane, queues[at].queue.lanes[lane as usize].unwrap_or(0))
        };
        let lanes: Vec<_> = self.emptied.iter().map(bound).collect();
        let next: HashMap<_, _> = transaction
            .next_due(&lanes)
            .await?
            .into_iter()
            .map(|(id, lane, at)| ((id, lane as usize), at))
            .collect();
        for &(at, lane) in &self.emptied {
            let queue = &mut queues[at].queue;
            queue.lanes[lane as usize] = next[&(queue.id, lane as usize)];
        }
        Ok(())
    }

    /// `wanted` gives the index of each queue to take from, and how many entries to take.
    async fn take_from<DB: Store>(
        &mut self,
        transaction: &mut Transaction<'_, DB>,
        source: Source,
        queues: &mut [Served<'_>],
        wanted: &[(usize, usize)],
    ) -> Result<(), sqlx::Error> {
        let (lane, now) = (source.lane(), transaction.now);
        let bounds: Vec<_> = wanted
            .iter()
            .map(|&(at, _)| (queues[at].queue.id, queues[at].queue.lanes[lane as usize].unwrap_or(0)))
            .collect();
        let limit = wanted.iter().map(|(_, count)| *count).max().unwrap_or(0);
        let mut found = HashMap::<_, Vec<_>>::new();
        for entry in transaction.due_entries(source, &bounds, limit).await? {
            found.entry(entry.0.queue).or_default().push(entry);
        }

        let mut chosen = Vec::new();
        for &(at, count) in wanted {
            let queue = &mut queues[at].queue;
            let mut due = found.remove(&queue.id).unwrap_or_default();
            if due.len() < limit {
                self.emptied.push((at, lane));
            } else if source != Source::Newest {
                queue.lanes[lane as usize] = due[0].0.due_at;
            }
            if source == Source::Newest {
                due.reverse();
            }
            chosen.extend(
                due.into_iter()
                    .take(count)
                    .filter(|(_, write)| self.admit(source, write))
                    .map(|(entry, write)| (at, entry, write)),
            );
        }
        let unread = |(_, entry, write): &(_, Record, StoredWrite)| {
            (write.body.is_none() && write.size.is_some()).then_some(entry.id.0)
        };
        let mut bodies = transaction.bodies(&chosen.iter().filter_map(unread).collect::<Vec<_>>()).await?;
        let entries: Vec<_> = chosen.iter().map(|(_, entry, write)| (entry, write)).collect();
        let turns = transaction.turns(&entries).await?;

        let mut changes = Vec::with_capacity(chosen.len());
        for (at, entry, mut write) in chosen {
            let (served, turn) = (&mut queues[at], turns.get(&entry.id).copied().unwrap_or(Turn::First));
            write.body = write.body.or_else(|| bodies.remove(&entry.id));
            let (change, claim) = served.terms.claim(entry, write, turn, now);
            served.taken += 1;
            changes.push(change);
            let Some(mut claim) = claim else { continue };
            if source != Source::Hooks {
                served.left -= 1;
                served.queue.claimed(1, now);
            }
            claim.was_oldest = source == Source::Oldest;
            self.claims.push((kind(served.queue, source), claim));
        }
        self.lost_race |= transaction.save(&changes).await? < changes.len();
        Ok(())
    }

    /// Takes room for an entry, if there is any.
    fn admit(&mut self, source: Source, write: &StoredWrite) -> bool {
        let (size, Room { total, bytes, holds_none, .. }) = (write.size.unwrap_or(0), &mut self.room);
        let count = if source == Source::Hooks { &mut self.hook_room } else { total };
        self.met_repeat |= write.is_repeated;
        let fits = !write.is_repeated && *count > 0 && (size <= *bytes || *holds_none);
        if fits {
            (*count, *bytes, *holds_none) = (*count - 1, bytes.saturating_sub(size), false);
        }
        fits
    }
}

fn kind(queue: &Schedule, source: Source) -> Kind {
    match source {
        Source::Urgent => Kind::Urgent,
        _ if queue.suspects(source) => Kind::Suspect,
        _ => Kind::Usual,
    }
}
