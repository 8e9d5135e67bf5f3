//! A provider that fails at random, and the promises that the outbox must keep against it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use onceward::outbox::{Action, Entry, NewEntry, Outbox, Resolution, Search, State};
use onceward::sandbox::{Fault, Provider, Request, Sandbox};
use onceward::{Call, Client, GuardedOutcome, IdempotencyKey};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::{TestStore, refusal};

/// Write `number`, in a group or in none. Every seventh that goes to FomoPay has no key.
pub fn numbered(
    client: &Client,
    provider: Provider,
    number: u64,
    group: Option<u64>,
) -> NewEntry<Call<GuardedOutcome>> {
    let body = json!({ "amount": "1", "number": number, "group": group });
    let call = match has_key(provider, number) {
        true => client.post("/payments", &body).key(IdempotencyKey::new(number.to_string()).unwrap()),
        false => client.post("/keyless", &body),
    };
    let entry = NewEntry::new(call).reference(number);
    if let Some(group) = group { entry.group(group) } else { entry }
}

pub fn has_key(provider: Provider, number: u64) -> bool {
    provider != Provider::FomoPay || !number.is_multiple_of(7)
}

/// The provider never accepts this one.
pub fn is_bad(number: u64) -> bool {
    number % 13 == 5
}

pub fn number_in(request: &Request) -> u64 {
    request.json()["number"].as_u64().unwrap()
}

pub fn number_of(entry: &Entry) -> u64 {
    entry.reference().unwrap().parse().unwrap()
}

/// Spoils so large a `share` of answers, but never says of a write that ran that it did not.
pub fn faults(seed: u64, share: Arc<Mutex<f64>>) -> impl FnMut(&Request) -> Option<Fault> + Send {
    let (mut dice, mut ran) = (SmallRng::seed_from_u64(seed), HashSet::new());
    move |request| {
        let number = number_in(request);
        let kind = if dice.random_bool(*share.lock().unwrap()) { dice.random_range(0..10) } else { 10 };
        let fault = match kind {
            0 => Fault::lose_request(),
            1 => Fault::status(500),
            2 => Fault::status(503),
            3 => Fault::status(429).header("retry-after", "0.2"),
            4 => Fault::raw(404, "no route"),
            5 => Fault::status(401),
            6 if !ran.contains(&number) => Fault::status(402),
            _ if is_bad(number) => refusal(),
            _ => {
                ran.insert(number);
                [
                    (7, Fault::lose_answer()),
                    (8, Fault::status(502).after_running()),
                    (9, Fault::status(302).after_running()),
                ]
                .into_iter()
                .find_map(|(listed, fault)| (listed == kind).then_some(fault))?
            }
        };
        Some(fault)
    }
}

/// Does what an operator does: asks the provider, and says what it finds.
pub async fn review<DB: TestStore>(outbox: &Outbox<DB>, sandbox: &Sandbox, entry: Entry) {
    let ran = sandbox.ledger().iter().any(|write| number_in(write) == number_of(&entry));
    let found = if ran { Resolution::Ran(json!({})) } else { Resolution::Resend };
    outbox.apply(&[entry], &Action::Resolve(found), None).await.unwrap();
}

pub async fn all_entries<DB: TestStore>(outbox: &Outbox<DB>) -> Vec<Entry> {
    outbox.list(Search::new(), None, u32::MAX).await.unwrap()
}

/// Nothing has run twice, and each entry that has ended says truly whether it ran.
pub fn check_once(sandbox: &Sandbox, entries: &[Entry]) {
    let mut ran = HashSet::new();
    for number in sandbox.ledger().iter().map(number_in) {
        assert!(ran.insert(number), "write {number} ran twice");
    }
    for entry in entries.iter().filter(|entry| matches!(entry.state(), State::Done | State::Rejected)) {
        assert_eq!(
            entry.state() == State::Done,
            ran.contains(&number_of(entry)),
            "this is untrue: {entry:?}"
        );
    }
}

/// In each group, no request came after one for a later write. Those that were sent again by hand are `excused`.
pub fn check_order(requests: &[Request], excused: &HashSet<u64>) {
    let mut latest = HashMap::new();
    for request in requests.iter().filter(|request| !excused.contains(&number_in(request))) {
        if let Some(group) = request.json()["group"].as_u64() {
            let (number, before) =
                (number_in(request), latest.insert((request.provider, group), number_in(request)));
            assert!(before <= Some(number), "write {number} came after {before:?}");
        }
    }
}

/// Every entry that can go has gone.
pub fn check_finished(entries: &[Entry]) {
    for entry in entries {
        let was_stopped = matches!(entry.result(), Some("cancelled" | "expired"));
        let must_end = if was_stopped || is_bad(number_of(entry)) { State::Rejected } else { State::Done };
        assert_eq!(entry.state(), must_end, "this is lost: {entry:?}");
    }
}
