//! A queue's row, as a plain value: when each of its lanes has work, and which to take from next.

use std::fmt;

use super::flow::{Flow, PauseReason};
use super::record::{Hooked, Lane};
use super::time::Millis;
use crate::client::Client;
use crate::fingerprint::fingerprint;
use crate::invalid::Invalid;

/// Entries that have failed before get one part in this many of a busy queue's claims.
pub(super) const SUSPECTS_PART: usize = 10;

/// What tells a queue from the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct QueueName {
    /// The dialect's name.
    pub provider: String,
    /// The account's name.
    pub account: String,
    /// The member, for a queue whose client acts for one.
    pub member: Option<String>,
}

impl QueueName {
    /// The name of an account's queue, or of a member's.
    pub fn new(provider: &str, account: &str, member: Option<&str>) -> Self {
        Self { provider: provider.into(), account: account.into(), member: member.map(Into::into) }
    }

    /// The queue that a client serves under an account's name.
    pub(super) fn of(account: &str, client: &Client) -> Result<Self, Invalid> {
        let secret = client.keyring().current();
        secret.check_account_name(account)?;
        if let Some(other) = secret.account.name.as_ref().filter(|name| *name != account) {
            return Err(Invalid::Setting(format!(
                "the client is for the account {other:?}, and not for {account:?}"
            )));
        }
        Ok(Self::new(client.dialect().name, account, secret.account.member.as_deref()))
    }

    /// A fingerprint, which keeps the indexes narrow.
    pub(super) fn id(&self) -> i64 {
        fingerprint(&["queue", &self.provider, &self.account, self.member.as_deref().unwrap_or_default()])
            .cast_signed()
    }
}

/// As `provider/account`, or `provider/account/member`.
impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.account)?;
        self.member.iter().try_for_each(|member| write!(f, "/{member}"))
    }
}

/// A row of `onceward_queues`, where each column is explained.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Schedule {
    pub id: i64,
    pub name: QueueName,
    pub due_at: Option<Millis>,
    /// For each [`Lane`], a time before which none of its entries is due. `None` if it has none.
    pub lanes: [Option<Millis>; 4],
    pub hooked: Hooked,
    pub paused_at: Option<Millis>,
    pub send_gap_us: Option<i64>,
    pub flow: Flow,
    pub seen_at: Option<Millis>,
}

/// Where to claim from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Urgent,
    Retries,
    Oldest,
    Newest,
    Hooks,
}

impl Source {
    /// Those that are sent, in the order in which they are claimed.
    pub const SENT: [Self; 4] = [Self::Urgent, Self::Retries, Self::Oldest, Self::Newest];

    pub fn lane(self) -> Lane {
        match self {
            Self::Urgent => Lane::Urgent,
            Self::Retries => Lane::Retry,
            Self::Oldest | Self::Newest => Lane::Fresh,
            Self::Hooks => Lane::Hook,
        }
    }
}

impl Schedule {
    /// Notes that a lane has an entry that is due `at` some time.
    pub fn wake(&mut self, lane: Lane, at: Millis) {
        let bound = &mut self.lanes[lane as usize];
        *bound = Some(bound.map_or(at, |bound| bound.min(at)));
    }

    pub fn is_due(&self, lane: Lane, now: Millis) -> bool {
        self.lanes[lane as usize].is_some_and(|at| at <= now)
    }

    /// How many entries may be claimed to be sent now.
    pub fn allowance(&self, now: Millis) -> usize {
        if self.paused_at.is_some() { 0 } else { self.flow.allowance(self.gap(), now) }
    }

    pub fn claimed(&mut self, count: usize, now: Millis) {
        self.flow.claimed(count, self.gap(), now);
    }

    /// Whether entries that fail are likely to come from this source, so that it must not crowd out the rest.
    pub fn suspects(&self, source: Source) -> bool {
        source == Source::Retries || (source == Source::Oldest && self.flow.breaker.oldest_are_suspect)
    }

    /// How many of the `left` claims to take from a source, given a `random` number in 0..1.
    pub fn share(&self, source: Source, left: usize, random: f64, now: Millis) -> usize {
        let breaker = &self.flow.breaker;
        let part = (left + (random * SUSPECTS_PART as f64) as usize) / SUSPECTS_PART;
        match (source, breaker.pause) {
            _ if !self.is_due(source.lane(), now) => 0,
            (_, Some(pause)) => {
                let in_turn = [Source::Newest, Source::Urgent, Source::Retries, Source::Oldest];
                let first = if pause.eager {
                    usize::from(self.is_due(Lane::Urgent, now))
                } else {
                    pause.probes as usize % 4
                };
                let next =
                    in_turn.into_iter().cycle().skip(first).find(|source| self.is_due(source.lane(), now));
                if next == Some(source) { left } else { 0 }
            }
            (Source::Retries, _) if self.is_due(Lane::Fresh, now) => part,
            (Source::Oldest, _) if breaker.oldest_are_suspect => part.max(1).min(left),
            (Source::Newest, _) if !breaker.oldest_are_suspect => 0,
            _ => left,
        }
    }

    /// Works out when a worker should next come. A queue that has just been `served` goes to the back of the line.
    pub fn plan(&mut self, served: bool, now: Millis) {
        let work =
            self.lanes[..Lane::Hook as usize].iter().flatten().min().filter(|_| self.paused_at.is_none());
        let place_in_line = match self.due_at {
            Some(waiting_since) if !served => waiting_since.min(now),
            _ => now,
        };
        // An urgent entry does not wait for other accounts' turns either.
        let earliest = if self.is_due(Lane::Urgent, now) && !served { 0 } else { place_in_line };
        let due_at = work.map(|&work| work.max(self.next_at()));
        self.due_at = due_at.map(|due_at| if due_at <= now { earliest } else { due_at });
    }

    /// When its flow lets the next entry go.
    pub fn next_at(&self) -> Millis {
        self.flow.next_at(self.gap())
    }

    /// Whether it stays paused until someone resumes it or replaces its secret.
    pub fn needs_a_person(&self) -> bool {
        self.paused_at.is_some()
            || self.flow.breaker.pause.is_some_and(|pause| pause.reason == PauseReason::SecretRefused)
    }

    /// Whether anything limits its claims, or may soon.
    pub fn is_restricted(&self) -> bool {
        self.paused_at.is_some() || self.send_gap_us.is_some() || self.flow.is_restricted()
    }

    pub fn set_gap(&mut self, gap_us: Option<i64>) {
        if self.send_gap_us != gap_us {
            // A turn that was reckoned at the old rate may be far off.
            (self.send_gap_us, self.flow.limiter) = (gap_us, Default::default());
        }
    }

    fn gap(&self) -> Option<f64> {
        self.send_gap_us.map(|gap| gap as f64 / 1000.0)
    }
}
