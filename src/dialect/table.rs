//! The ordered table that maps any answer to its meaning.

use std::sync::Arc;

use super::Dialect;
use super::endpoint::Endpoint;
use super::when::{ANY_STATUS, Reply, When};

/// What an answer means. See [`Dialect::rule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Meaning {
    /// The write ran now.
    Created,
    /// The write ran earlier under this key, and this is its answer again.
    Replayed,
    /// The write was done earlier, and the answer names what it made. The outcome is `AlreadyExists`.
    AlreadyDone,
    /// The first request with this key is still running. It is tried again.
    InProgress,
    /// The key belongs to a different request.
    KeyReused,
    /// The write did not run, and needs a confirmation under the same key.
    NeedsConfirmation,
    /// The write did not run, and the call ends.
    Refused,
    /// The failure may pass, so it is tried again if that is safe. Only a 4xx shows that the write did not run.
    TryAgain,
    /// The write may have run, and the call ends.
    InDoubt,
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub(super) when: When,
    pub(super) meaning: Meaning,
}

impl Rule {
    /// The rule behind a setter such as `key_reused`, which is about 4xx answers unless it names a status.
    pub(super) fn shorthand(mut when: When, meaning: Meaning) -> Self {
        if when.statuses == ANY_STATUS {
            when.statuses = When::class(4).statuses;
        }
        Self { when, meaning }
    }

    /// Whether it goes by status alone, and so cannot be about a key that is absent.
    pub(super) fn needs_key(&self) -> bool {
        self.when.conditions.is_empty() && matches!(self.meaning, Meaning::InProgress | Meaning::KeyReused)
    }
}

impl Dialect {
    /// What an answer from this endpoint means. A key's `first_use` is one that nobody can have made before.
    pub(crate) fn meaning(&self, endpoint: &Endpoint, reply: &Reply, first_use: bool) -> Meaning {
        let applies = |rule: &&Rule| {
            rule.when.matches(reply, &self.code_at)
                && (!rule.needs_key()
                    || endpoint.takes_key() && !(first_use && rule.meaning == Meaning::KeyReused))
        };
        endpoint.table.iter().find(applies).map_or(Meaning::InDoubt, |rule| rule.meaning)
    }

    /// An endpoint's whole table: its own rules, the dialect's, the setters', and then what HTTP implies.
    pub(super) fn table(&self, endpoint: &Endpoint) -> Arc<[Rule]> {
        use Meaning::{Created, InDoubt, Refused, Replayed, TryAgain};

        let hinted = |when: When, hint| Some(when.and_header(self.should_retry_header.as_ref()?, hint));
        let replayed = |when: When| Some(when.and_header(self.replay_header.as_ref()?, "true"));
        let throttling = [(hinted(When::status(429), "false"), Refused), (Some(When::status(429)), TryAgain)];
        let setters = self.setters_rules(endpoint).into_iter().flat_map(|Rule { when, meaning }| {
            let forbidden = hinted(when.clone(), "false").filter(|_| meaning == Meaning::InProgress);
            [(forbidden, InDoubt), (Some(when), meaning)]
        });
        // A gateway can turn an error's status into 200.
        let envelope = self.code_at.trim_prefix('/').split_once('/').map(|(field, _)| field);
        let replay_field = self.replay_field.as_ref().map(|field| format!("/{field}"));
        // A server that drops the key of a write that failed halfway would run it again.
        let may_drop_key = endpoint.takes_key() && !self.stores_or_rolls_back_errors;
        let usual = [
            (envelope.map(|field| When::class(2).and_only_fields([field]).and_any_code()), InDoubt),
            (Some(When::class(2).and_header("content-type", "application/problem+json")), InDoubt),
            (replayed(When::class(2)), Replayed),
            (replay_field.map(|pointer| When::class(2).and_field(pointer, true)), Replayed),
            (Some(When::class(2)), Created),
            // A stored failure would only be replayed again.
            (replayed(When::class(5)), InDoubt),
            (hinted(When::class(5), "false"), InDoubt),
            (hinted(When::class(5), "true"), TryAgain),
            (Some(When { statuses: 502..=504, ..When::any() }), TryAgain),
            (Some(When::class(5)), if may_drop_key { InDoubt } else { TryAgain }),
            (hinted(When::class(4), "true"), TryAgain),
            (Some(When::status(408)), InDoubt),
            (Some(When::status(409).and_any_code()), Refused),
            (Some(When::status(409)), InDoubt),
            (Some(When::class(4)), Refused),
        ];
        let implied = throttling.into_iter().chain(setters).chain(usual);
        let implied = implied.filter_map(|(when, meaning)| Some(Rule { when: when?, meaning }));
        endpoint.rules.iter().chain(&self.rules).cloned().chain(implied).collect()
    }

    /// The rules of `guarded_by`, `in_progress` and the like. Those that go by status alone come last.
    pub(super) fn setters_rules(&self, endpoint: &Endpoint) -> Vec<Rule> {
        let guard =
            endpoint.guard.iter().map(|guard| Rule::shorthand(guard.answer.clone(), Meaning::AlreadyDone));
        let is_unstated = |rule: &&Rule| self.shorthand.iter().all(|stated| stated.meaning != rule.meaning);
        let convention = self.convention.iter().filter(is_unstated);
        let mut rules: Vec<_> = guard.chain(self.shorthand.iter().chain(convention).cloned()).collect();
        rules.sort_by_key(|rule| rule.when.conditions.is_empty());
        rules
    }
}
