//! Which entries to list.

use std::time::Duration;

use super::record::{EntryId, State};
use super::schedule::QueueName;

/// A kind of entry. A [`State`] converts into one, and one converts into a [`Search`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// Those in a state, less the pruned.
    State(State),
    /// Those that have a [flag](super::Entry::flag).
    Flagged,
    /// Those that have ended, but stay pending because their hook fails.
    HookFailed,
    /// Pending entries that have failed before.
    Failing,
    /// Pending entries that keep failing while others succeed.
    Stuck,
    /// Pending entries that [wait for](super::Entry::waits_for) another of their group.
    Blocked,
    /// Rejected entries that nobody has dismissed.
    Undismissed,
    /// Those that expired, and are not yet dismissed or resolved.
    Expired,
    /// Those that the provider will run only with a confirmation, whether they are rejected or in review.
    NeedsConfirmation,
}

impl From<State> for Filter {
    fn from(state: State) -> Self {
        Self::State(state)
    }
}

/// Conditions that entries must all meet. With none, it finds every entry.
///
/// ```
/// use onceward::outbox::{Search, State};
///
/// let short_of_funds = Search::from(State::Rejected).account("main-brand").code("VAULT_SHORT");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Search {
    pub(super) filters: Vec<Filter>,
    pub(super) provider: Option<String>,
    pub(super) account: Option<String>,
    pub(super) key: Option<String>,
    pub(super) reference: Option<String>,
    pub(super) group: Option<String>,
    pub(super) tag: Option<String>,
    pub(super) code: Option<String>,
    pub(super) ids: Option<Vec<i64>>,
    pub(super) after: i64,
    pub(super) queue: Option<i64>,
    pub(super) older_than: Option<Duration>,
    pub(super) newer_than: Option<Duration>,
    pub(super) prunable: Option<Duration>,
    pub(super) slot: Option<[u8; 16]>,
    /// A state, and whether they are pruned.
    pub(super) ended_in: Option<(State, bool)>,
}

impl Search {
    /// Finds every entry, until conditions are added.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only entries of this kind, or in this state.
    pub fn filter(mut self, filter: impl Into<Filter>) -> Self {
        self.filters.push(filter.into());
        self
    }

    /// Only entries with one of these numbers.
    pub fn ids(self, ids: impl IntoIterator<Item = EntryId>) -> Self {
        Self { ids: Some(ids.into_iter().map(i64::from).collect()), ..self }
    }

    /// Only entries with a higher number than this.
    pub fn after(self, id: EntryId) -> Self {
        Self { after: id.into(), ..self }
    }

    /// Only entries for the dialect of this name.
    pub fn provider(self, name: impl Into<String>) -> Self {
        Self { provider: Some(name.into()), ..self }
    }

    /// Only entries of the account of this name, and of its members.
    pub fn account(self, name: impl Into<String>) -> Self {
        Self { account: Some(name.into()), ..self }
    }

    /// Only entries of this queue.
    pub fn queue(self, name: &QueueName) -> Self {
        Self { queue: Some(name.id()), ..self }
    }

    /// Only entries with this idempotency key.
    pub fn key(self, key: impl ToString) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }

    /// Only entries with this [reference](super::NewEntry::reference).
    pub fn reference(self, reference: impl ToString) -> Self {
        Self { reference: Some(reference.to_string()), ..self }
    }

    /// Only entries in the [group](super::Entry::group) of this name.
    pub fn group(self, name: impl Into<String>) -> Self {
        Self { group: Some(name.into()), ..self }
    }

    /// Only entries with this [tag](super::NewEntry::tag).
    pub fn tag(self, tag: impl Into<String>) -> Self {
        Self { tag: Some(tag.into()), ..self }
    }

    /// Only entries that are not done, and last failed with this error code, HTTP status or
    /// [result](super::Entry::result). Letter case does not matter.
    pub fn code(self, code: impl Into<String>) -> Self {
        Self { code: Some(code.into()), ..self }
    }

    /// Only entries that were enqueued at least this long ago.
    pub fn older_than(self, age: Duration) -> Self {
        Self { older_than: Some(age), ..self }
    }

    /// Only entries that were enqueued less than this long ago.
    pub fn newer_than(self, age: Duration) -> Self {
        Self { newer_than: Some(age), ..self }
    }

    /// Only entries that [`prune`](super::Outbox::prune) would prune, given this age.
    pub fn prunable(self, age: Duration) -> Self {
        Self { prunable: Some(age), ..self }
    }
}

impl<F: Into<Filter>> From<F> for Search {
    fn from(filter: F) -> Self {
        Self::new().filter(filter)
    }
}
