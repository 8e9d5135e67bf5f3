//! The queues' figures, as gauges for the `metrics` crate.

use std::collections::HashMap;
use std::fmt;
use std::ops::Add;
use std::time::Duration;

use metrics::Label;

use super::Outbox;
use super::alert::Alert;
use super::error::Error;
use super::status::Status;
use super::store::driver::Store;
use super::store::too_late;

/// After this long, the connection is taken to have gone silent.
const REFRESH_TIMEOUT: Duration = Duration::from_mins(1);

/// Sets a gauge for each figure of each queue's [`Status`]. Their names start with `onceward_outbox_`.
///
/// A gauge that no longer applies goes back to zero. The runbook lists them all.
#[must_use = "gauges are set only when they are run or refreshed"]
pub struct Gauges<DB: Store> {
    outbox: Outbox<DB>,
    grace: Duration,
    by_provider: bool,
    last: Values,
}

/// Each gauge's value, by its name and labels.
#[derive(Default)]
struct Values(HashMap<(String, Vec<Label>), f64>);

impl<DB: Store> Outbox<DB> {
    /// Gauges for the `metrics` crate. One process is enough to run them, since they cover every queue.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # fn example(outbox: onceward::outbox::SqliteOutbox) {
    /// tokio::spawn(outbox.gauges().run(std::time::Duration::from_secs(30)));
    /// # }
    /// ```
    pub fn gauges(&self) -> Gauges<DB> {
        Gauges { outbox: self.clone(), grace: Alert::GRACE, by_provider: false, last: Values::default() }
    }
}

impl<DB: Store> Gauges<DB> {
    /// How long trouble that may pass must last before it is an [alert](Status::alerts). Default: five minutes.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Leaves out the labels `account` and `member`, for an outbox with too many queues to label each. Counts are then
    /// added up, and a span of time is the longest.
    pub fn by_provider(self) -> Self {
        Self { by_provider: true, ..self }
    }

    /// Refreshes them for as long as the future is polled, with this pause in between. A failure is logged.
    pub async fn run(mut self, pause: Duration) {
        loop {
            let refreshed = tokio::time::timeout(REFRESH_TIMEOUT, self.refresh()).await;
            if let Err(error) = refreshed.unwrap_or_else(|_| Err(too_late().into())) {
                tracing::warn!(target: "onceward", %error, "the outbox's gauges could not be refreshed");
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Sets them once. Keep this value for the next time, since it knows which gauges to set back to zero.
    ///
    /// # Errors
    ///
    /// If the database fails. The gauges then keep their values, so `onceward_outbox_refreshed_timestamp_seconds` ages.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        let mut values = Values::default();
        self.outbox.status().await?.iter().for_each(|status| self.measure(status, &mut values));
        let now = self.outbox.tables.local_now() as f64 / 1000.0;
        values.add("refreshed_timestamp_seconds".into(), Vec::new(), now, f64::max);

        let ended = self.last.0.keys().filter(|gauge| !values.0.contains_key(gauge));
        for ((name, labels), value) in ended.map(|gauge| (gauge, &0.0)).chain(&values.0) {
            metrics::gauge!(format!("onceward_outbox_{name}"), labels.clone()).set(*value);
        }
        self.last = values;
        Ok(())
    }

    fn measure(&self, status: &Status, values: &mut Values) {
        let Status { queue, summary, troubles, .. } = status;
        let member = queue.member.as_deref().unwrap_or_default();
        let names = [("provider", &*queue.provider), ("account", &queue.account), ("member", member)];
        let labels = |more: &[(&'static str, &str)]| {
            let all = names[..if self.by_provider { 1 } else { names.len() }].iter().chain(more);
            all.map(|&(name, value)| Label::new(name, value.to_owned())).collect()
        };
        for (name, count) in summary.counts() {
            values.add(format!("{name}_entries"), labels(&[]), count as f64, f64::add);
        }
        for (name, span) in summary.durations() {
            // A worker that was never seen must not look like one that was seen just now.
            let span = if name == "worker_seen" { span.or(summary.oldest_pending) } else { span };
            values.add(
                format!("{name}_seconds"),
                labels(&[]),
                span.unwrap_or_default().as_secs_f64(),
                f64::max,
            );
        }
        let alerts = status.alerts(self.grace);
        for alert in Alert::ALL {
            values.add(
                "alert".into(),
                labels(&[("alert", alert.name())]),
                alerts.contains(alert).into(),
                f64::add,
            );
        }
        for trouble in troubles {
            let (state, status) =
                (trouble.state.to_string(), trouble.status.map_or_default(|n| n.to_string()));
            let code = trouble.code.as_deref().map_or_default(crate::text::excerpt);
            let cause =
                [("state", &*state), ("result", &trouble.result), ("status", &status), ("code", &code)];
            values.add("errors".into(), labels(&cause), trouble.entries as f64, f64::add);
        }
    }
}

impl Values {
    fn add(&mut self, name: String, labels: Vec<Label>, value: f64, combine: fn(f64, f64) -> f64) {
        let total = self.0.entry((name, labels)).or_default();
        *total = combine(*total, value);
    }
}

impl<DB: Store> fmt::Debug for Gauges<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { grace, by_provider, .. } = self;
        f.debug_struct("Gauges")
            .field("grace", grace)
            .field("by_provider", by_provider)
            .finish_non_exhaustive()
    }
}
