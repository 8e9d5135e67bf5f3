//! Feeds the `metrics` crate: attempts, waits and outcomes, and the outbox's gauges.

use std::time::Duration;

use metrics::{counter, histogram};
use metrics_util::debugging::DebuggingRecorder;
use onceward::omnimessage::{self, Message};
use onceward::outbox::SqliteOutbox;
use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::{Event, Step};

fn record(event: &Event<'_>) {
    let labels = |name, value: &str| {
        [("provider", event.operation.provider()), ("route", event.route), (name, value)]
            .map(|(name, value)| metrics::Label::new(name, value.to_owned()))
            .to_vec()
    };
    match event.step {
        Step::Attempt { cause, duration, .. } => {
            let result = cause.map_or("answered", |cause| cause.name());
            histogram!("onceward_attempt_seconds", labels("result", result)).record(duration);
        }
        Step::Wait { cause, duration, .. } => {
            histogram!("onceward_wait_seconds", labels("cause", cause.name())).record(duration);
        }
        Step::Held { duration, .. } => {
            histogram!("onceward_wait_seconds", labels("cause", "held")).record(duration)
        }
        Step::Finished { outcome, .. } => {
            counter!("onceward_calls_total", labels("outcome", outcome)).increment(1)
        }
        _ => {}
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // In production, install an exporter instead.
    let recorder = DebuggingRecorder::new();
    let recorded = recorder.snapshotter();
    recorder.install()?;

    let (sandbox, folder) = (Sandbox::start()?, tempfile::tempdir()?);
    let omni = sandbox.client(omnimessage::Client::builder().observe(record), Provider::OmniMessage);
    let message = Message::text("ch_1", "+15555550100", "Your parcel is on its way");
    sandbox.script([Fault::throttle(Duration::from_millis(100)), Fault::lose_answer()]);
    omni.messages().send(&message).await?;

    let outbox = SqliteOutbox::connect(&format!("sqlite://{}/outbox.db", folder.path().display())).await?;
    let queue = outbox.queue("main", &omni)?;
    let mut transaction = outbox.begin().await?;
    queue.enqueue(&mut transaction, omni.messages().send(&message)).await?;
    transaction.commit().await?;
    // In production: tokio::spawn(outbox.gauges().run(Duration::from_secs(30)));
    outbox.gauges().refresh().await?;

    for (key, _, _, value) in recorded.snapshot().into_vec() {
        let labels: Vec<_> =
            key.key().labels().map(|label| format!("{}={}", label.key(), label.value())).collect();
        println!("{}{{{}}} {value:?}", key.key().name(), labels.join(","));
    }
    Ok(())
}
