//! The gauges, beside what the command says.
#![cfg(feature = "metrics")]

use std::collections::BTreeMap;

use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};

use crate::support::{Rig, TestStore};

/// Each gauge, as its name and the values of its labels.
fn read(recorded: &Snapshotter) -> BTreeMap<String, f64> {
    let gauges = recorded.snapshot().into_vec().into_iter().map(|(key, _, _, value)| {
        let DebugValue::Gauge(value) = value else { panic!("{key:?} is not a gauge") };
        let name = key.key().name().strip_prefix("onceward_outbox_").unwrap();
        let labels = key.key().labels().map(|label| label.value()).filter(|value| !value.is_empty());
        ([name].into_iter().chain(labels).collect::<Vec<_>>().join(" "), value.0)
    });
    gauges.collect()
}

pub async fn gauges_match_status_and_fall_back_to_zero<DB: TestStore>() {
    let (rig, recorder) = (Rig::<DB>::troubled().await, DebuggingRecorder::new());
    let (recorded, _installed) = (recorder.snapshotter(), metrics::set_default_local_recorder(&recorder));
    let mut gauges = rig.outbox.gauges();
    gauges.refresh().await.unwrap();
    let before = read(&recorded);
    for status in rig.json("status").await {
        let queue = status["queue"].as_str().unwrap().replace('/', " ");
        for (name, value) in status.as_object().unwrap().iter().filter(|(_, value)| value.is_number()) {
            let (name, slack) =
                if value.is_u64() { (format!("{name}_entries"), 0.0) } else { (name.clone(), 600.0) };
            assert!(
                (before[&format!("{name} {queue}")] - value.as_f64().unwrap()).abs() <= slack,
                "{name} {queue}"
            );
        }
        for alert in status["alerts"].as_array().unwrap() {
            assert_eq!(before[&format!("alert {queue} {}", alert.as_str().unwrap())], 1.0);
        }
    }
    let error = "errors unplug funds pending rejected 402 VAULT_SHORT";
    assert_eq!((before[error] >= 16.0, before["alert unplug healthy review"]), (true, 0.0));
    rig.outbox.gauges().by_provider().refresh().await.unwrap();
    let summed = read(&recorded);
    assert_eq!((summed["alert unplug review"], summed["undismissed_entries unplug"]), (2.0, 4.0));

    // A snapshot may reset what it reads, so they are set once more before the trouble ends.
    gauges.refresh().await.unwrap();
    rig.mend().await;
    rig.outbox.forget(onceward::outbox::Search::new(), std::time::Duration::ZERO).await.unwrap();
    gauges.refresh().await.unwrap();
    let after = read(&recorded);
    for name in
        before.keys().filter(|name| !name.starts_with("refreshed") && !name.starts_with("worker_seen"))
    {
        assert_eq!(after[name], 0.0, "{name}");
    }
    assert!(after["refreshed_timestamp_seconds"] > before["refreshed_timestamp_seconds"]);
}
