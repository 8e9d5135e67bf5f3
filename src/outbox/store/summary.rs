//! Counts entries. No query here reads the row of a healthy entry that is waiting or done, but for a few in each queue.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::driver::Store;
use super::parameter::Columns;
use super::rows::Reader;
use super::search::{FLAGGED, TROUBLED};
use super::{Result, Transaction};
use crate::outbox::flow::PauseReason;
use crate::outbox::record::{STUCK, State};
use crate::outbox::schedule::QueueName;
use crate::outbox::status::{Status, Trouble};
use crate::outbox::time::duration;

/// The table `queues` of the queues that have entries, made by hopping from one to the next in the index.
const QUEUES: &str = "WITH RECURSIVE queues (id) AS (
    SELECT min(queue) FROM onceward_entries UNION ALL
    SELECT (SELECT min(queue) FROM onceward_entries WHERE queue > queues.id) FROM queues WHERE id IS NOT NULL)";

type ById = BTreeMap<i64, Status>;

impl<DB: Store> Transaction<'_, DB> {
    /// How one queue stands, or all that have entries or settings, by their ids.
    pub async fn status(&mut self, only: Option<i64>) -> Result<ById> {
        let ours = only.map_or("true".to_owned(), |id| format!("t.queue = {id}"));
        let mut all = self.count_states(&ours).await?;
        self.count_moving(&ours, &mut all).await?;
        self.count_flags(&ours, &mut all).await?;
        self.count_troubles(&ours, &mut all).await?;
        self.add_settings(only, &mut all).await?;
        self.add_pause_notes(&ours, &mut all).await?;
        self.add_workers(&mut all).await?;
        Ok(all)
    }

    /// It yields one row for each queue, since with thousands of queues the rows cost more than the counting.
    async fn count_states(&mut self, ours: &str) -> Result<ById> {
        let counts = ["pending", "done", "rejected", "review"]
            .map(|state| format!("max(entries) FILTER (WHERE state = '{state}') AS {state}"))
            .join(", ");
        let sql = format!(
            "SELECT c.queue, w.provider, w.account, w.member, pending, done, rejected, review, w.enqueued_at FROM
                (SELECT queue, {counts}, coalesce(min(first) FILTER (WHERE state = 'pending'), min(first)) AS first FROM
                    (SELECT queue, state, count(*) AS entries, min(id) AS first FROM onceward_entries t WHERE {ours} GROUP BY queue, state) s
                GROUP BY queue) c
            JOIN onceward_writes w ON w.id = c.first"
        );
        let mut all = ById::new();
        for mut row in self.script(sql).await?.iter().map(|row| Reader(row, 0)) {
            let Status { queue, summary, .. } = all.entry(row.number()?).or_default();
            *queue = row.queue_name();
            for count in [&mut summary.pending, &mut summary.done, &mut summary.rejected, &mut summary.review]
            {
                *count = row.number()?.cast_unsigned();
            }
            summary.blocked = summary.pending;
            summary.oldest_pending =
                row.time()?.filter(|_| summary.pending > 0).map(|at| duration(self.now - at));
        }
        Ok(all)
    }

    /// Takes the entries that are due or claimed off the blocked, and finds how long they have waited. A queue's own
    /// row cannot tell, since only workers keep it up to date. A claim is due again when its lease ends.
    async fn count_moving(&mut self, ours: &str, all: &mut ById) -> Result<()> {
        let sql = format!(
            "SELECT queue, CAST(sum(entries) AS bigint), min(at) FILTER (WHERE lane <> 'hook'), min(at) FILTER (WHERE lane = 'hook') FROM (
                SELECT queue, lane, count(*) AS entries, min(due_at) AS at FROM onceward_entries t
                    WHERE {ours} AND due_at IS NOT NULL GROUP BY queue, lane
                UNION ALL SELECT t.queue, lane, 1, coalesce(lease_until, claimed_at) FROM
                    (SELECT queue, lane, worker, claimed_at FROM onceward_entries WHERE worker IS NOT NULL ORDER BY worker LIMIT 1000000000) t
                    LEFT JOIN onceward_workers ON id = worker
            ) m GROUP BY queue"
        );
        let waited = |due_at: Option<i64>, now| due_at.filter(|&at| at <= now).map(|at| duration(now - at));
        for mut row in self.script(sql).await?.iter().map(|row| Reader(row, 0)) {
            let Some(Status { summary, .. }) = all.get_mut(&row.number()?) else { continue };
            summary.blocked = summary.blocked.saturating_sub(row.number()?.cast_unsigned());
            (summary.overdue, summary.hook_owed) =
                (waited(row.time()?, self.now), waited(row.time()?, self.now));
        }
        Ok(())
    }

    async fn count_flags(&mut self, ours: &str, all: &mut ById) -> Result<()> {
        let sql = format!(
            "SELECT queue, count(*), count(*) FILTER (WHERE hook_failures > 0)
            FROM onceward_entries t WHERE {ours} AND {FLAGGED} GROUP BY queue"
        );
        for row in self.script(sql).await? {
            let Some(Status { summary, .. }) = all.get_mut(&row.number(0)?) else { continue };
            (summary.flagged, summary.hook_failed) =
                (row.number(1)?.cast_unsigned(), row.number(2)?.cast_unsigned());
        }
        Ok(())
    }

    async fn count_troubles(&mut self, ours: &str, all: &mut ById) -> Result<()> {
        // An entry has been failing since the first line of its history, or since it was last given a new start.
        let sql = format!(
            "SELECT queue, state, result, code, status, entries, stuck, CASE WHEN state = 'pending' THEN
                (SELECT coalesce(max(at) FILTER (WHERE event IN ('requeued', 'resolved_resend', 'enqueued_again', 'rescheduled')), min(at))
                FROM onceward_events WHERE entry = first) END
            FROM (SELECT queue, state, result, code, status, count(*) AS entries, min(id) AS first,
                    count(*) FILTER (WHERE strikes >= {STUCK}) AS stuck
                FROM onceward_entries t WHERE {ours} AND {TROUBLED} GROUP BY queue, state, result, code, status) c"
        );
        for mut row in self.script(sql).await?.iter().map(|row| Reader(row, 0)) {
            let Some(Status { summary, troubles, .. }) = all.get_mut(&row.number()?) else { continue };
            let (state, result, code) =
                (row.word().unwrap_or(State::Review), row.text().unwrap_or_default(), row.text());
            let (status, entries) =
                (row.int()?.and_then(|status| status.try_into().ok()), row.number()?.cast_unsigned());
            match state {
                State::Pending => {
                    summary.stuck += row.number()?.cast_unsigned();
                    let failing = row.time()?.map(|since| duration(self.now - since));
                    summary.failing = summary.failing.max(failing.or(summary.oldest_pending));
                }
                State::Rejected => summary.undismissed += entries,
                _ => {}
            }
            troubles.push(Trouble { state, result, code, status, entries });
        }
        all.values_mut().for_each(|status| status.troubles.sort_by_key(|trouble| Reverse(trouble.entries)));
        Ok(())
    }

    async fn add_settings(&mut self, only: Option<i64>, all: &mut ById) -> Result<()> {
        // What holds for a queue that has no row yet.
        let usual_hook = self.hooked_in(&[0]).await?[&0];
        for Status { summary, .. } in all.values_mut() {
            (summary.required_hook, summary.unserved) = (usual_hook, summary.overdue);
        }
        let now = self.now;
        for queue in self.queues(only.as_ref().map(std::slice::from_ref)).await? {
            let Status { queue: name, summary, .. } = all.entry(queue.id).or_default();
            let probing = queue.flow.breaker.pause.filter(|_| summary.pending > 0);
            let pause = queue.paused_at.map(|since| (since, PauseReason::Operator));
            let pause = pause.or(probing.map(|pause| (pause.since, pause.reason)));
            (summary.paused, summary.pause_reason) =
                pause.map(|(since, reason)| (duration(now - since), reason)).unzip();

            let could_send_since = queue.next_at().max(queue.seen_at.unwrap_or(0));
            let could_send = queue.paused_at.is_none() && could_send_since <= now;
            summary.unserved = summary.overdue.min(could_send.then(|| duration(now - could_send_since)));
            summary.overdue = summary.overdue.filter(|_| pause.is_none());
            summary.stated_gap = queue.send_gap_us.map(|gap| Duration::from_micros(gap.cast_unsigned()));
            summary.worker_seen = queue.seen_at.map(|at| duration(now - at));
            (*name, summary.required_hook) = (queue.name, queue.hooked);
        }
        Ok(())
    }

    async fn add_pause_notes(&mut self, ours: &str, all: &mut ById) -> Result<()> {
        let sql = format!(
            "SELECT t.queue, t.detail FROM onceward_events t JOIN onceward_queues q ON q.id = t.queue
            WHERE {ours} AND t.entry IS NULL AND t.event = 'paused' AND t.at >= q.paused_at ORDER BY t.id + 0"
        );
        for row in self.script(sql).await? {
            let Some(status) = all.get_mut(&row.number(0)?) else { continue };
            status.pause_note = row.string(1)?.or(status.pause_note.take());
        }
        Ok(())
    }

    async fn add_workers(&mut self, all: &mut ById) -> Result<()> {
        for row in
            self.script("SELECT queue, max(seen_at) FROM onceward_workers GROUP BY queue".into()).await?
        {
            let (serves, seen) = (row.int(0)?, duration(self.now - row.number(1)?));
            for (_, Status { summary, .. }) in
                all.range_mut(serves.unwrap_or(i64::MIN)..=serves.unwrap_or(i64::MAX))
            {
                summary.worker_seen = Some(summary.worker_seen.map_or(seen, |served| served.min(seen)));
            }
        }
        Ok(())
    }

    /// The queues that have entries or settings.
    pub async fn queue_names(&mut self) -> Result<Vec<QueueName>> {
        let sql = format!(
            "{QUEUES} SELECT w.provider, w.account, w.member FROM queues CROSS JOIN onceward_writes w
            WHERE NOT EXISTS (SELECT 1 FROM onceward_queues WHERE id = queues.id)
                AND w.id = (SELECT id FROM onceward_entries WHERE queue = queues.id ORDER BY queue, state, pruned LIMIT 1)
            UNION ALL SELECT provider, account, member FROM onceward_queues"
        );
        Ok(self.script(sql).await?.iter().map(|row| Reader(row, 0).queue_name()).collect())
    }

    /// The queues that have entries. Each comes with its name if it has a pending entry.
    pub async fn queue_ids(&mut self) -> Result<Vec<(i64, Option<QueueName>)>> {
        let sql = format!(
            "{QUEUES} SELECT queues.id, w.provider, w.account, w.member FROM queues LEFT JOIN onceward_writes w ON w.id = (
                SELECT min(id) FROM onceward_entries WHERE queue = queues.id AND state = 'pending' AND pruned = 0)
            WHERE queues.id IS NOT NULL"
        );
        let read = |row: &DB::Row| Ok((row.number(0)?, row.text(1)?.map(|_| Reader(row, 1).queue_name())));
        self.script(sql).await?.iter().map(read).collect()
    }
}
