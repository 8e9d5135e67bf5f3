//! The tasks that make attempts, which go on while the worker is busy with the database.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tracing::Instrument;
use tracing::instrument::WithSubscriber;

use super::claim::Claim;
use super::lines::{LineName, Lines};
use crate::sync::lock;

pub(super) struct Senders {
    pub lines: Mutex<Lines>,
    /// There is a first report to save, or nothing more to send.
    pub news: Notify,
}

impl Senders {
    pub fn new(lines: Lines) -> Self {
        Self { lines: Mutex::new(lines), news: Notify::new() }
    }

    /// Starts a task for each claim that may have a slot.
    pub fn start(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        while let Some(first) = { lock(&self.lines).start() } {
            tasks.spawn(self.clone().send_from(first).in_current_span().with_current_subscriber());
        }
    }

    /// Keeps its slot for as long as a claim may have it.
    async fn send_from(self: Arc<Self>, first: (LineName, Box<Claim>)) {
        let mut next = Some(first);
        while let Some((line, claim)) = next {
            let report = claim.send().await;
            next = {
                let mut lines = lock(&self.lines);
                let is_first = lines.reports.is_empty();
                lines.finish(line, report);
                if is_first || lines.is_idle() {
                    self.news.notify_one();
                }
                lines.start()
            };
            // A transport that answers at once would otherwise never let another task run.
            tokio::task::consume_budget().await;
        }
    }

    pub fn close(&self) {
        lock(&self.lines).close();
        self.news.notify_one();
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.lines).is_idle()
    }
}
