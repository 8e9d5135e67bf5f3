//! Counts entries. Every query here reads only an index, or a row for each queue.

use std::collections::BTreeMap;

use super::driver::Store;
use super::parameter::Columns;
use super::rows::Reader;
use super::search::{FLAGGED, TROUBLED};
use super::{Result, Transaction};
use crate::outbox::flow::PauseReason;
use crate::outbox::record::{Lane, STUCK, State};
use crate::outbox::schedule::QueueName;
use crate::outbox::status::{Status, Trouble};
use crate::outbox::time::duration;

impl<DB: Store> Transaction<'_, DB> {
    /// How one queue stands, or all that have entries or settings, by their ids.
    pub async fn status(&mut self, only: Option<i64>) -> Result<BTreeMap<i64, Status>> {
        let (now, ours) = (self.now, only.map_or("true".to_owned(), |id| format!("t.queue = {id}")));
        let mut all = BTreeMap::<i64, Status>::new();
        let counts = format!(
            "SELECT c.queue, w.provider, w.account, w.member, c.state, c.entries, w.enqueued_at FROM
                (SELECT queue, state, count(*) AS entries, min(id) AS first FROM onceward_entries t WHERE {ours} GROUP BY queue, state) c
            JOIN onceward_writes w ON w.id = c.first"
        );
        for mut row in self.script(counts).await?.iter().map(|row| Reader(row, 0)) {
            let Status { queue, summary, .. } = all.entry(row.number()?).or_default();
            *queue = row.queue_name();
            let (state, entries) = (row.word().unwrap_or(State::Review), row.number()?.cast_unsigned());
            match state {
                State::Pending => {
                    (summary.pending, summary.blocked) = (entries, entries);
                    summary.oldest_pending = Some(duration(now - row.number()?));
                }
                State::Done => summary.done = entries,
                State::Rejected => summary.rejected = entries,
                State::Review => summary.review = entries,
            }
        }

        let count = |kind: &str, condition: &str| {
            format!(
                "SELECT queue, '{kind}', count(*) FROM onceward_entries t WHERE {ours} AND {condition} GROUP BY queue"
            )
        };
        let claimed = "SELECT queue, 'moving', count(*) FROM (SELECT queue FROM onceward_entries WHERE worker IS NOT NULL ORDER BY worker LIMIT 1000000000) t GROUP BY queue";
        let kinds = [count("moving", "due_at IS NOT NULL"), claimed.into(), count("flagged", FLAGGED)];
        for row in self.script(kinds.join(" UNION ALL ")).await? {
            let Some(Status { summary, .. }) = all.get_mut(&row.number(0)?) else { continue };
            match (row.text(1)?, row.number(2)?.cast_unsigned()) {
                (Some("moving"), entries) => summary.blocked = summary.blocked.saturating_sub(entries),
                (_, entries) => summary.flagged = entries,
            }
        }

        let troubles = format!(
            "SELECT queue, state, result, code, status, count(*), count(*) FILTER (WHERE strikes >= {STUCK})
            FROM onceward_entries t WHERE {ours} AND {TROUBLED} GROUP BY queue, state, result, code, status"
        );
        for mut row in self.script(troubles).await?.iter().map(|row| Reader(row, 0)) {
            let Some(Status { summary, troubles, .. }) = all.get_mut(&row.number()?) else { continue };
            let (state, result, code) =
                (row.word().unwrap_or(State::Review), row.text().unwrap_or_default(), row.text());
            let (status, entries) =
                (row.int()?.and_then(|status| status.try_into().ok()), row.number()?.cast_unsigned());
            match state {
                State::Pending => summary.stuck += row.number()?.cast_unsigned(),
                State::Rejected => summary.undismissed += entries,
                _ => {}
            }
            troubles.push(Trouble { state, result, code, status, entries });
        }

        for queue in self.queues(only.as_ref().map(std::slice::from_ref)).await? {
            let Status { queue: name, summary, .. } = all.entry(queue.id).or_default();
            let probing = queue
                .flow
                .breaker
                .pause
                .filter(|_| summary.pending > 0)
                .map(|pause| (pause.since, pause.reason));
            let pause = queue.paused_at.map(|since| (since, PauseReason::Operator)).or(probing);
            (summary.paused, summary.pause_reason) =
                pause.map(|(since, reason)| (duration(now - since), reason)).unzip();
            summary.hook_owed =
                queue.lanes[Lane::Hook as usize].filter(|&at| at <= now).map(|at| duration(now - at));
            summary.overdue =
                queue.overdue(now).filter(|_| pause.is_none() && summary.pending > 0).map(duration);
            summary.stated_gap =
                queue.send_gap_us.map(|gap| std::time::Duration::from_micros(gap.cast_unsigned()));
            (*name, summary.worker_seen) = (queue.name, queue.seen_at.map(|at| duration(now - at)));
        }
        for row in
            self.script("SELECT queue, max(seen_at) FROM onceward_workers GROUP BY queue".into()).await?
        {
            let (serves, seen) = (row.int(0)?, duration(now - row.number(1)?));
            for (_, Status { summary, .. }) in
                all.range_mut(serves.unwrap_or(i64::MIN)..=serves.unwrap_or(i64::MAX))
            {
                summary.worker_seen = Some(summary.worker_seen.map_or(seen, |served| served.min(seen)));
            }
        }
        all.values_mut()
            .for_each(|status| status.troubles.sort_by_key(|trouble| std::cmp::Reverse(trouble.entries)));
        Ok(all)
    }

    /// The queues that have entries, by hopping from one to the next in the index. Each comes with its name if it
    /// has a pending entry.
    pub async fn queue_ids(&mut self) -> Result<Vec<(i64, Option<QueueName>)>> {
        let sql = "WITH RECURSIVE queues (id) AS (
                SELECT min(queue) FROM onceward_entries UNION ALL
                SELECT (SELECT min(queue) FROM onceward_entries WHERE queue > queues.id) FROM queues WHERE id IS NOT NULL)
            SELECT queues.id, w.provider, w.account, w.member FROM queues LEFT JOIN onceward_writes w ON w.id = (
                SELECT min(id) FROM onceward_entries WHERE queue = queues.id AND state = 'pending' AND pruned = 0)
            WHERE queues.id IS NOT NULL";
        let read = |row: &DB::Row| Ok((row.number(0)?, row.text(1)?.map(|_| Reader(row, 1).queue_name())));
        self.script(sql.into()).await?.iter().map(read).collect()
    }
}
