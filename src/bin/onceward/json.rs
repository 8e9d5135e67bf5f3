//! The records that `--json` prints. Scripts rely on these names.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use onceward::outbox::{Alert, Entry, Event, QueueName, Status, Trouble};
use serde_json::{Map, Value, json};

use crate::describe::{self, timestamp};

/// A record about a queue, with these other fields.
pub fn of_queue(queue: &QueueName, mut record: Value) -> Value {
    record["queue"] = queue.to_string().into();
    record["provider"] = queue.provider.as_str().into();
    record["account"] = queue.account.as_str().into();
    record["member"] = queue.member.as_deref().into();
    record
}

pub fn status(status: &Status, grace: Duration) -> Value {
    let Status { queue, summary, troubles, pause_note, .. } = status;
    let error = |Trouble { state, result, status, code, entries, .. }: &Trouble| json!({ "state": state.to_string(), "result": result, "status": status, "code": code, "entries": entries });
    let mut record = json!({
        "alerts": status.alerts(grace).into_iter().map(Alert::name).collect::<Value>(),
        "pause_reason": summary.pause_reason,
        "pause_note": pause_note,
        "required_hook": describe::hook(summary.required_hook),
        "errors": troubles.iter().map(error).collect::<Value>(),
    });
    for (name, count) in summary.counts() {
        record[name] = count.into();
    }
    for (name, span) in summary.durations() {
        record[format!("{name}_seconds")] = span.map(|span| span.as_secs_f64()).into();
    }
    of_queue(queue, record)
}

pub fn entry(entry: &Entry) -> Value {
    let (operation, error) = (entry.operation(), entry.error());
    let problem = error.as_ref().and_then(|error| error.problem());
    let record = json!({
        "id": i64::from(entry.id()),
        "state": entry.state().to_string(),
        "cause": describe::cause(entry),
        "method": operation.method().as_str(),
        "path": operation.path(),
        "key": entry.key().map(ToString::to_string),
        "reference": entry.reference(),
        "tags": entry.tags(),
        "group": entry.group(),
        "waits_for": entry.waits_for().map(i64::from),
        "awaits_hook": entry.awaits_hook().map(|end| end.to_string()),
        "attempts": operation.attempts(),
        "result": entry.result(),
        "status": entry.last_answer().map(|(status, _)| status.as_u16()),
        "code": problem.and_then(|problem| problem.code()),
        "message": problem.and_then(|problem| problem.message()),
        "request_id": entry.request_id(),
        "flag": entry.flag(),
        "note": entry.note(),
        "urgent": entry.is_urgent(),
        "stuck": entry.is_stuck(),
        "dismissed": entry.is_dismissed(),
        "pruned": entry.is_pruned(),
        "enqueued_at": timestamp(entry.enqueued_at()),
        "due_at": entry.due_at().map(timestamp),
        "not_before": entry.not_before().map(timestamp),
        "expires_at": entry.expires_at().map(timestamp),
        "in_doubt_since": entry.in_doubt_since().map(timestamp),
    });
    of_queue(entry.queue(), record)
}

/// An entry with its request and its last answer.
pub fn whole_entry(whole: &Entry) -> Value {
    let (mut record, operation) = (entry(whole), whole.operation());
    record["headers"] =
        operation.headers().map(|(name, value)| (name.into(), value.into())).collect::<Map<_, _>>().into();
    record["body"] = body(operation.body());
    record["answer"] = whole.last_answer().map(|(_, answer)| body(answer)).into();
    record
}

pub fn history(events: &[Event]) -> Value {
    let event = |Event { at, name, detail, earlier_body, .. }: &Event| json!({ "at": timestamp(*at), "event": name, "detail": detail, "earlier_body": earlier_body.as_deref().map(body) });
    events.iter().map(event).collect()
}

/// It stays text, so that no amount in it is rounded.
fn body(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| json!({ "base64": BASE64_STANDARD.encode(bytes) }), Value::from)
}
