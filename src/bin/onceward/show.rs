//! `onceward show`.

use std::time::SystemTime;

use onceward::outbox::{Alert, Entry, EntryId, Event, Filter, Outbox, Search, State, Store};
use serde_json::json;

use crate::describe::{self, number, relative, timestamp};
use crate::select::{self, Queues};
use crate::terminal::{Output, wrap};
use crate::{Failure, advice, json, status};

/// A longer body is cut, and left to `--json`.
const LONGEST_BODY: usize = 4000;

#[derive(clap::Args)]
pub struct Show {
    /// An entry's id, or a queue's name such as unplug/main-brand.
    #[arg(value_name = "ID|QUEUE")]
    what: String,
}

impl Show {
    pub async fn run(self, outbox: &Outbox<impl Store>, output: Output) -> Result<(), Failure> {
        match select::id(&self.what) {
            Ok(id) => entry(outbox, id, output).await,
            Err(_) if self.what.contains('/') => queue(outbox, self.what, output).await,
            Err(_) => {
                Err("give an entry's id or a queue's name; to find an entry by its key, use `list --key`"
                    .into())
            }
        }
    }
}

async fn queue(outbox: &Outbox<impl Store>, name: String, output: Output) -> Result<(), Failure> {
    let chosen = Queues { queue: Some(name), ..Queues::default() };
    let status = &chosen.among(outbox.status().await?, |status| &status.queue)?[0];
    let events = outbox.queue_history(&status.queue).await?;
    if output.json {
        let mut record = json::status(status, Alert::GRACE);
        record["history"] = json::history(&events);
        return Ok(output.records([record])?);
    }
    let hook = wrap(&status::label("required hook"), describe::hook(status.summary.required_hook));
    let (figures, details) =
        (status::figures(&[status], Alert::GRACE), status::details(status, Alert::GRACE, 100));
    Ok(output.lines(
        [figures, vec![String::new()], details, hook, section("History", history(&events))].concat(),
    )?)
}

async fn entry(outbox: &Outbox<impl Store>, id: EntryId, output: Output) -> Result<(), Failure> {
    let entry = &select::named(outbox, &[id]).await?[0];
    let events = outbox.history(id).await?;
    let is_first = matches!(entry.state(), State::Pending | State::Review) && entry.waits_for().is_none();
    let behind = match entry.group().filter(|_| is_first) {
        Some(group) => outbox.count(Search::from(Filter::Blocked).queue(entry.queue()).group(group)).await?,
        None => 0,
    };
    let queues = if entry.state() == State::Pending { outbox.status().await? } else { Vec::new() };
    let advice =
        advice::for_entry(entry, queues.iter().find(|status| status.queue == *entry.queue()), behind);

    if output.json {
        let mut record = json::whole_entry(entry);
        record["history"] = json::history(&events);
        record["advice"] =
            advice.iter().map(|step| json!({ "text": step.text, "commands": step.commands })).collect();
        return Ok(output.records([record])?);
    }
    let operation = entry.operation();
    let headers = operation.headers().map(|(name, value)| format!("{name}: {value}"));
    let request = [describe::request(entry)].into_iter().chain(headers).flat_map(|line| wrap("  ", &line));
    let request_body =
        if entry.is_pruned() { wrap("  ", "Its body was pruned.") } else { body(operation.body()) };
    let answer = entry
        .last_answer()
        .map_or_default(|(status, answer)| [wrap("  ", &status.to_string()), body(answer)].concat());
    let sections = [
        wrap("", &format!("Entry {id} of {}", entry.queue())),
        facts(entry),
        section("Request", request.chain(request_body).collect()),
        section("Last answer", answer),
        section("History", history(&events)),
        section("What to do", advice.iter().flat_map(|step| step.lines("  ")).collect()),
    ];
    Ok(output.lines(sections.concat())?)
}

fn section(heading: &str, lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() { lines } else { [vec![String::new(), heading.into()], lines].concat() }
}

fn facts(entry: &Entry) -> Vec<String> {
    let time =
        |time: Option<SystemTime>| time.map(|time| format!("{} ({})", timestamp(time), relative(time)));
    let cause = describe::cause(entry);
    let facts = [
        ("state", Some(entry.state().to_string())),
        ("cause", Some(cause.clone())),
        ("note", entry.note().filter(|note| !cause.contains(note)).map(Into::into)),
        ("key", entry.key().map(ToString::to_string)),
        ("reference", entry.reference().map(Into::into)),
        ("tags", Some(entry.tags().join(", "))),
        ("group", entry.group().map(Into::into)),
        ("urgent", entry.is_urgent().then(|| "yes".into())),
        ("attempts", Some(entry.operation().attempts().to_string())),
        ("request id", entry.request_id().map(Into::into)),
        ("enqueued", time(Some(entry.enqueued_at()))),
        ("not before", time(entry.not_before())),
        ("expires", time(entry.expires_at())),
        ("in doubt since", time(entry.in_doubt_since())),
        ("due", time(entry.due_at())),
    ];
    let stated =
        facts.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?)));
    stated.flat_map(|(name, value)| wrap(&status::label(name), &value)).collect()
}

/// As it is stored, since printing it afresh could round an amount.
fn body(bytes: &[u8]) -> Vec<String> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_BODY)]);
    let rest = (bytes.len() > LONGEST_BODY)
        .then(|| format!("… --json has all {} bytes.", number(bytes.len() as u64)));
    start.lines().chain(rest.as_deref()).flat_map(|line| wrap("  ", line)).collect()
}

fn history(events: &[Event]) -> Vec<String> {
    let line = |event: &Event| {
        let detail = event.detail.as_ref().map_or_default(|detail| format!(": {detail}"));
        wrap(&format!("  {}  ", timestamp(event.at)), &format!("{}{detail}", event.name))
    };
    events.iter().flat_map(line).collect()
}
