//! Many calls at once, through mixed faults.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use onceward::Effect;
use onceward::sandbox::Fault;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::Rig;

#[tokio::test]
async fn ten_thousand_calls_with_30_percent_faults_give_no_duplicate_and_no_wrong_effect() {
    let (rig, mut dice) = (Rig::new([]), SmallRng::seed_from_u64(7));
    let faults = [
        Fault::lose_request(),
        Fault::lose_answer(),
        Fault::cut_answer(),
        Fault::delay_answer(Duration::from_millis(20)),
        Fault::run_slowly(Duration::from_millis(20)),
        Fault::throttle(Duration::from_millis(5)),
        Fault::status(503),
        Fault::status(500).after_running(),
        Fault::status(408).after_running(),
        Fault::status(402),
    ];
    let mut seen = HashSet::new();
    rig.sandbox.fault_with(move |request| {
        // A provider replays a key that it knows, so only a first request can get its 402.
        let possible = &faults[..faults.len() - usize::from(!seen.insert(request.body.clone()))];
        dice.random_bool(0.3).then(|| possible.choose(&mut dice).unwrap().clone())
    });

    let targets = [
        (&*rig.unplug, "/orders"),
        (&*rig.unplug, "/redemptions"),
        (&*rig.omni, "/messages"),
        (&*rig.fomopay, "/payments"),
        (&*rig.fomopay, "/keyless"),
    ];
    let calls = (0..10_000).map(async |number: usize| {
        let (client, path) = targets[number % targets.len()];
        let body = json!({ "number": number, "external_order_id": number.to_string(), "amount": "1" });
        (number, client.post(path, &body).await.map(drop).map_err(|error| error.effect()))
    });
    let results: Vec<_> = stream::iter(calls).buffer_unordered(64).collect().await;

    let mut runs = HashMap::<u64, u32>::new();
    for write in rig.sandbox.ledger() {
        *runs.entry(write.json()["number"].as_u64().unwrap()).or_default() += 1;
    }
    for (number, result) in &results {
        let allowed = match result {
            Ok(()) | Err(Effect::Applied) => 1..=1,
            Err(Effect::NotApplied) => 0..=0,
            Err(Effect::Unknown) => 0..=1,
        };
        assert!(allowed.contains(runs.get(&(*number as u64)).unwrap_or(&0)), "call {number}: {result:?}");
    }
    let count = |wanted| results.iter().filter(|(_, result)| *result == wanted).count();
    assert!(
        count(Ok(())) > 8500 && count(Err(Effect::NotApplied)) > 100 && count(Err(Effect::Unknown)) > 100
    );
}
