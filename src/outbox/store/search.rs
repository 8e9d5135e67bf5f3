//! Finds entries for people.

use super::driver::Store;
use super::parameter::{Columns, Parameter};
use super::rows::{Reader, StoredWrite, record_columns, write_columns};
use super::{Result, Transaction};
use crate::outbox::record::{Record, STUCK, Word};
use crate::outbox::schedule::QueueName;
use crate::outbox::search::{Filter, Search};
use crate::outbox::time::millis;

/// An entry's rows, and its queue.
pub(in crate::outbox) struct Found {
    pub record: Record,
    pub write: StoredWrite,
    pub queue: QueueName,
}

/// As the index `onceward_troubled` has it.
pub(super) const TROUBLED: &str =
    "t.result IS NOT NULL AND t.state <> 'done' AND t.ending IS NULL AND t.dismissed = 0";
/// Nobody has yet to look at it.
pub(super) const PRUNABLE: &str =
    "t.flag IS NULL AND (t.state = 'done' OR t.state = 'rejected' AND t.dismissed = 1)";
pub(super) const FLAGGED: &str = "(t.flag IS NOT NULL OR t.hook_failures > 0)";

impl<DB: Store> Transaction<'_, DB> {
    /// Up to `limit` entries after the number `after`, in the order of their numbers.
    pub async fn search(&mut self, search: &Search, after: i64, limit: u32) -> Result<Vec<Found>> {
        let columns = format!(
            "{}, {}, w.provider, w.account, w.member",
            record_columns(),
            write_columns(i32::MAX as usize)
        );
        let (condition, cells) = condition(search, after, self.now);
        let page = DB::one_of(&format!("SELECT t.id FROM {condition} ORDER BY t.id LIMIT {limit}"));
        let sql = format!(
            "SELECT {columns} FROM onceward_entries t JOIN onceward_writes w ON w.id = t.id WHERE t.id {page} ORDER BY t.id"
        );
        let read = |mut row: Reader<'_, _>| {
            Ok(Found { record: row.record()?, write: row.write()?, queue: row.queue_name() })
        };
        self.query(sql, &cells).await?.iter().map(|row| read(Reader(row, 0))).collect()
    }

    /// As [`search`](Self::search), but only their numbers.
    pub async fn search_ids(&mut self, search: &Search, after: i64, limit: u32) -> Result<Vec<i64>> {
        let (condition, cells) = condition(search, after, self.now);
        let sql = format!("SELECT t.id FROM {condition} ORDER BY t.id LIMIT {limit}");
        self.query(sql, &cells).await?.iter().map(|row| row.number(0)).collect()
    }

    pub async fn count(&mut self, search: &Search) -> Result<u64> {
        let (condition, cells) = condition(search, 0, self.now);
        Ok(self.query(format!("SELECT count(*) FROM {condition}"), &cells).await?[0]
            .number(0)?
            .cast_unsigned())
    }
}

/// The tables and conditions that follow `FROM`, and their values.
fn condition(search: &Search, after: i64, now: i64) -> (String, Vec<Parameter<'_>>) {
    let texts = [
        ("w.provider = ?", &search.provider),
        ("w.account = ?", &search.account),
        ("w.key = ?", &search.key),
        ("w.reference = ?", &search.reference),
        ("w.group_name = ?", &search.group),
        ("t.id IN (SELECT entry FROM onceward_tags WHERE tag = ?)", &search.tag),
        ("t.state <> 'done' AND lower(?) IN (lower(t.code), t.result, CAST(t.status AS text))", &search.code),
    ];
    // One number is bound, so that reading an entry reuses its prepared statement.
    let only_id = search.ids.as_ref().filter(|ids| ids.len() == 1).map(|ids| ids[0]);
    let numbers = [
        ("t.id > ?", Some(after.max(search.after))),
        ("t.id = ?", only_id),
        ("t.queue = ?", search.queue),
        ("w.enqueued_at <= ?", search.older_than.map(|age| now - millis(age))),
        ("w.enqueued_at > ?", search.newer_than.map(|age| now - millis(age))),
        ("t.ended_at <= ?", search.prunable.map(|age| now - millis(age))),
    ];
    let texts = texts.into_iter().filter_map(|(sql, text)| Some((sql, Parameter::from(text.as_deref()?))));
    let numbers = numbers.into_iter().filter_map(|(sql, number)| Some((sql, Parameter::from(number?))));
    let slot = search.slot.as_ref().map(|slot| ("w.slot = ?", Parameter::from(&slot[..])));
    let (bound, cells): (Vec<_>, Vec<_>) = texts.chain(numbers).chain(slot).unzip();

    let bound = bound.iter().zip(1..).map(|(sql, number)| sql.replace('?', &format!("${number}")));
    let filters = search.filters.iter().map(|filter| match filter {
        Filter::State(state) => format!("t.state = '{}' AND t.pruned = 0", state.word()),
        Filter::Flagged => FLAGGED.to_owned(),
        Filter::HookFailed => format!("{FLAGGED} AND t.hook_failures > 0"),
        Filter::Failing => format!("{TROUBLED} AND t.state = 'pending'"),
        Filter::Undismissed => format!("{TROUBLED} AND t.state = 'rejected'"),
        Filter::Stuck => format!("{TROUBLED} AND t.state = 'pending' AND t.strikes >= {STUCK}"),
        Filter::Blocked => {
            "t.state = 'pending' AND t.pruned = 0 AND t.due_at IS NULL AND t.worker IS NULL".to_owned()
        }
        Filter::Expired => format!("{TROUBLED} AND t.state <> 'pending' AND t.result = 'expired'"),
        Filter::NeedsConfirmation => {
            format!("{TROUBLED} AND t.state <> 'pending' AND t.result = 'confirmation_required'")
        }
    });
    let ended = match search.ended_in {
        Some((state, pruned)) => {
            Some(format!("{PRUNABLE} AND t.state = '{}' AND t.pruned = {}", state.word(), u8::from(pruned)))
        }
        None => search.prunable.map(|_| format!("{PRUNABLE} AND t.pruned = 0")),
    };
    let ids = search.ids.as_ref().filter(|_| only_id.is_none()).map(|ids| format!("t.id IN ({})", list(ids)));
    let conditions = bound.chain(filters).chain(ended).chain(ids).collect::<Vec<_>>().join(" AND ");
    let writes = if conditions.contains("w.") { "JOIN onceward_writes w ON w.id = t.id" } else { "" };
    (format!("onceward_entries t {writes} WHERE {conditions}"), cells)
}

/// Numbers for `IN`, which takes no empty list.
fn list(numbers: &[i64]) -> String {
    numbers.iter().map(i64::to_string).reduce(|list, number| list + ", " + &number).unwrap_or("NULL".into())
}
