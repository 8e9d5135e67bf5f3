//! When a queue needs a person.

use std::time::Duration;

use super::flow::PauseReason;
use super::record::{Hooked, State};
use super::status::Status;

/// Something about a queue that needs a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Alert {
    /// Delivery is paused, and entries are waiting.
    Paused(PauseReason),
    /// An entry is due, and no worker takes any.
    NoWorker,
    /// An entry has ended, and the workers that run do not run its hook.
    HookOwed,
    /// An entry has ended, and its hook fails.
    HookFailed,
    /// An entry keeps failing while others succeed.
    Stuck,
    /// An entry keeps failing, and too little else is sent to tell whether the fault is its own.
    Failing,
    /// An entry may have run, and is not sent again until someone finds out.
    Review,
    /// An entry did not run, and was neither cancelled nor dismissed.
    Rejected,
    /// An entry ran, and its answer has something to look at.
    Flagged,
}

impl Alert {
    /// A fair time to give trouble that may pass by itself.
    pub const GRACE: Duration = Duration::from_mins(5);

    /// Every alert, those about a whole queue first.
    pub const ALL: &[Self] = &[
        Self::Paused(PauseReason::Operator),
        Self::Paused(PauseReason::SecretRefused),
        Self::Paused(PauseReason::NoFunds),
        Self::Paused(PauseReason::Gateway),
        Self::Paused(PauseReason::Throttled),
        Self::Paused(PauseReason::Outage),
        Self::NoWorker,
        Self::HookOwed,
        Self::HookFailed,
        Self::Stuck,
        Self::Failing,
        Self::Review,
        Self::Rejected,
        Self::Flagged,
    ];

    /// Its name in a word, such as `no_funds` or `review`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Paused(PauseReason::Operator) => "paused",
            Self::Paused(PauseReason::SecretRefused) => "secret_refused",
            Self::Paused(PauseReason::NoFunds) => "no_funds",
            Self::Paused(PauseReason::Gateway) => "gateway",
            Self::Paused(PauseReason::Throttled) => "throttled",
            Self::Paused(PauseReason::Outage) => "outage",
            Self::NoWorker => "no_worker",
            Self::HookOwed => "hook_owed",
            Self::HookFailed => "hook_failed",
            Self::Stuck => "stuck",
            Self::Failing => "failing",
            Self::Review => "review",
            Self::Rejected => "rejected",
            Self::Flagged => "flagged",
        }
    }
}

impl Status {
    /// What needs a person. Trouble that may pass by itself counts only once it has lasted for `grace`.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # async fn example(outbox: onceward::outbox::SqliteOutbox) -> Result<(), onceward::outbox::Error> {
    /// use onceward::outbox::Alert;
    ///
    /// for status in outbox.status().await? {
    ///     for alert in status.alerts(Alert::GRACE) {
    ///         println!("{}: {}", status.queue, alert.name());
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn alerts(&self, grace: Duration) -> Vec<Alert> {
        let (summary, has_lasted) = (&self.summary, |span: Option<Duration>| span >= Some(grace));
        // Where no worker runs at all, a hook that is owed is not the thing to look at.
        let lacks_only_hook = summary.required_hook != Hooked::Never
            && summary.worker_seen.is_some_and(|seen| seen < Alert::GRACE);
        let holds = |alert: &Alert| match *alert {
            Alert::Paused(reason) => {
                let will_not_pass = matches!(reason, PauseReason::SecretRefused | PauseReason::NoFunds);
                summary.pause_reason == Some(reason)
                    && summary.pending > 0
                    && (will_not_pass || has_lasted(summary.paused))
            }
            Alert::NoWorker => {
                has_lasted(summary.unserved) || (has_lasted(summary.hook_owed) && !lacks_only_hook)
            }
            Alert::HookOwed => has_lasted(summary.hook_owed) && lacks_only_hook,
            Alert::HookFailed => summary.hook_failed > 0,
            Alert::Stuck => summary.stuck > 0,
            Alert::Failing => has_lasted(summary.failing) && summary.paused.is_none() && summary.stuck == 0,
            Alert::Review => summary.review > 0,
            Alert::Rejected => self
                .troubles
                .iter()
                .any(|trouble| trouble.state == State::Rejected && trouble.result != "cancelled"),
            Alert::Flagged => summary.flagged > summary.hook_failed,
        };
        Alert::ALL.iter().copied().filter(holds).collect()
    }
}
