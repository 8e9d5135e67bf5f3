//! Drives [`decide`] for a direct call: takes turns, sends, sleeps and refreshes as it is told.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep, timeout_at};

use super::Client;
use super::credential::Secret;
use super::gate::Pass;
use super::observe::Step;
use crate::advice::Advice;
use crate::dialect::endpoint::Endpoint;
use crate::error::{Error, Failure};
use crate::invalid::BoxError;
use crate::operation::Operation;
use crate::operation::path::split_query;
use crate::pace::Signal;
use crate::problem::{Cause, Details};
use crate::response::Receipt;
use crate::retry::classify::{AttemptResult, Verdict, classify};
use crate::retry::decide::{Action, Budget, Event, decide};
use crate::retry::requested_wait::quota_left;
use crate::retry::rules::{Rules, is_told_when};

/// An operation on its way through a client.
#[derive(Clone, Copy)]
pub(crate) struct Sending<'a> {
    pub client: &'a Client,
    pub rules: Rules<'a>,
    pub operation: &'a Operation,
}

/// Makes a call's attempts.
pub(crate) trait Sender: Send {
    /// Makes the attempt that [`Action::Send`] asked for, and gives it up at `limit`.
    fn attempt(
        &mut self,
        secret: &Secret,
        limit: Instant,
        sent_at: SystemTime,
    ) -> impl Future<Output = AttemptResult> + Send;

    /// The last attempt's answer is no longer needed whole.
    fn discard_answer(&mut self) {}

    /// Corrects what an error says, where the sender knows better.
    fn amend(&self, _details: &mut Details) {}
}

/// Sends over the client's own connection.
impl Sender for &Sending<'_> {
    fn attempt(
        &mut self,
        secret: &Secret,
        limit: Instant,
        sent_at: SystemTime,
    ) -> impl Future<Output = AttemptResult> + Send {
        self.exchange(secret, limit, sent_at)
    }
}

impl Sending<'_> {
    /// Sends the operation until it succeeds, is refused, or runs out of attempts or time.
    pub fn run(&self, started: Instant) -> impl Future<Output = Result<Receipt, Error>> {
        self.run_with(self, started)
    }

    pub async fn run_with(&self, mut sender: impl Sender, started: Instant) -> Result<Receipt, Error> {
        let Self { client, rules: Rules { policy, .. }, operation } = *self;
        let deadline = started + policy.deadline;
        let (mut now, mut attempts, mut last, mut refreshed) = (started, 0, None, false);
        let mut token_in_doubt = None::<Arc<Secret>>;

        let ending = loop {
            // Before the turn is taken, since turns that waited for a token would all be used at once.
            let mut no_token = None;
            if token_in_doubt.is_none() && client.keyring().needs_token() {
                // Boxed, so that this rare step adds nothing to the size of every call.
                no_token = Box::pin(client.renew_token(deadline)).await.err();
                now = Instant::now();
            }
            let pass = client.gate().enter(self.route(), operation.attempts(), started..deadline, now).await;
            let mut sent = Instant::now();
            if sent >= now + Duration::from_millis(1) {
                self.report(Step::Held { duration: sent - now });
            }

            // After the wait, during which the key aged and the secret may have changed or expired.
            let (mut secret, mut sent_at) = (client.keyring().current(), client.now());
            if let Some(token) = token_in_doubt.take().filter(|token| !token.has_expired(sent_at)) {
                secret = token;
            } else if !secret.has_expired(sent_at) {
                no_token = None;
            } else if no_token.is_none() && pass.is_ok() {
                no_token = Box::pin(client.renew_token(deadline)).await.err();
                (secret, sent, sent_at) = (client.keyring().current(), Instant::now(), client.now());
            }
            let pass = match pass {
                Ok(pass) if sent < deadline => pass,
                late => {
                    // A 401 that a new secret has answered is no longer why the call fails.
                    let failed =
                        no_token.map(|result| *result).or(last.take()).filter(AttemptResult::may_pass);
                    let last = last.insert(failed.unwrap_or(AttemptResult::unanswered(Cause::Held, None)));
                    last.retry_after = last.retry_after.max(late.err().flatten());
                    break self.decide(Event::Stopped { last, attempts }, client.now());
                }
            };
            match self.decide(Event::Ready { account: &secret.account, scope: secret.scope }, sent_at) {
                Action::Send => attempts += 1,
                ending => break ending,
            }
            let limit = deadline.min(sent + policy.attempt_timeout);
            // A token endpoint that has just refused is not asked again.
            refreshed |= no_token.as_ref().is_some_and(|result| !result.may_pass());
            let result = match no_token {
                None => last.insert(sender.attempt(&secret, limit, sent_at).await),
                Some(result) => last.insert(*result),
            };
            now = Instant::now();
            // Calls that were told when to come back keep their order only if the jitter does not grow.
            let in_turn = is_told_when(result.cause(), result.retry_after);
            // The call's own deadline says nothing about the provider.
            if now < deadline {
                self.finish_turn(pass, result, sent_at, now);
            } else {
                drop(pass);
            }

            let spare = attempts < policy.attempts;
            let budget = Budget {
                attempts: if in_turn { 1 } else { attempts },
                time_left: if spare { deadline - now } else { Duration::ZERO },
                may_refresh: spare && !refreshed,
                random: result.cause().map_or(0.0, |_| client.random()),
            };
            let took = now - sent;
            let action = self.decide(Event::Attempted { result, budget }, sent_at + took);
            self.report_attempt(result, took);
            match action {
                Action::Wait(duration) => {
                    result.answer.iter_mut().for_each(|answer| answer.abridge());
                    sender.discard_answer();
                    // The next token may not know the key, so the write stays with this one while it lasts.
                    let stays = secret.scope_is_a_token() && self.rules.dialect.keys_per_secret;
                    token_in_doubt = (stays && operation.history().get().is_in_doubt()).then_some(secret);
                    self.report(Step::Wait { duration, cause: result.cause().unwrap_or(Cause::Held) });
                    sleep(duration).await;
                }
                Action::RefreshSecret => {
                    refreshed = true;
                    let replaced =
                        Box::pin(timeout_at(deadline, client.keyring().refresh(&secret, sent))).await;
                    if !matches!(replaced, Ok(Ok(true))) {
                        result.source = replaced.ok().and_then(Result::err);
                        break self.decide(Event::Stopped { last: result, attempts }, client.now());
                    }
                    sender.discard_answer();
                }
                ending => break ending,
            }
            now = Instant::now();
        };
        match (ending, last) {
            (Action::Succeed(success), Some(AttemptResult { answer: Some(answer), .. })) => {
                Ok(Receipt { success, operation: operation.clone(), attempts, answer })
            }
            (Action::Fail(failure, advice), last) => {
                let mut details = self.details(advice, last, attempts, started.elapsed());
                if failure == Failure::WrongScope {
                    details.source = client.blame_tokens(operation).or(details.source);
                }
                sender.amend(&mut details);
                Err(failure.with(details))
            }
            _ => unreachable!("a call ends in a failure, or in a success with its answer"),
        }
    }

    fn decide(&self, event: Event<'_>, now: SystemTime) -> Action {
        let request = self.operation.request();
        self.operation.history().update(|history| decide(&self.rules, request, history, event, now))
    }

    /// Makes the attempt that [`Action::Send`] asked for, and gives it up at `limit`. For a driver other than `run`.
    ///
    /// Under a token that has expired it fetches the next and sends nothing, as the driver must decide again.
    pub async fn attempt(&self, secret: &Secret, limit: Instant, sent_at: SystemTime) -> AttemptResult {
        if secret.is_due(sent_at) {
            match Box::pin(self.client.renew_token(limit)).await {
                Err(result) => return *result,
                Ok(()) if secret.has_expired(sent_at) => {
                    let why = BoxError::from("its token had expired");
                    return AttemptResult::unanswered(Cause::NotSent, Some(why.into()));
                }
                Ok(()) => {}
            }
        }
        self.exchange(secret, limit, sent_at).await
    }

    async fn exchange(&self, secret: &Secret, limit: Instant, sent_at: SystemTime) -> AttemptResult {
        let connection = self.client.connection();
        let exchange = pin!(connection.exchange(self.operation, secret, self.rules.endpoint.returns_secret));
        let mut reply = match timeout_at(limit, exchange).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) => return error.into(),
            Err(_) => return AttemptResult::unanswered(Cause::Timeout, None),
        };
        let oversize = reply.body.len() > connection.answer_limit;
        reply.body.truncate(connection.answer_limit);
        let first_use = !reply.status.is_success() && self.operation.history().get().is_first_use();
        let result = classify(&self.rules, reply, first_use, sent_at);
        match result.verdict {
            Verdict::Done(_) if oversize => result.unreadable("it is longer than the client's answer limit"),
            _ => result,
        }
    }

    fn details(
        &self,
        advice: Advice,
        last: Option<AttemptResult>,
        attempts: u32,
        elapsed: Duration,
    ) -> Details {
        let operation = self.operation.known_as(&self.client.keyring().current().account);
        let cause = last.as_ref().and_then(AttemptResult::cause);
        let (answer, retry_after, source) =
            last.map_or_default(|last| (last.answer, last.retry_after, last.source));
        Details { elapsed, answer, cause, retry_after, source, ..Details::new(operation, attempts, advice) }
    }

    /// Tells the gate what an attempt showed about the provider, if it showed anything.
    #[inline]
    pub fn finish_turn(&self, pass: Pass<'_>, result: &AttemptResult, sent_at: SystemTime, now: Instant) {
        let signal = match (result.cause(), result.status()) {
            (Some(Cause::NotSent), _) => return,
            (Some(Cause::Throttled), _) => Signal::Throttled { told: result.retry_after.is_some() },
            (Some(_), status) if status.is_none_or(|status| status.is_server_error()) => Signal::Failed,
            _ => Signal::Served,
        };
        let left = result.answer.as_ref().and_then(|answer| quota_left(&answer.headers, sent_at));
        // A reset that no call could wait for is left to the 429, which ends a call at once and says when.
        pass.report(signal, left.filter(|(_, reset)| *reset < self.client.policy().deadline), now);
    }

    /// Names the endpoint for the gate. In a path that has no template, segments with digits count as ids.
    pub fn route(&self) -> u64 {
        let endpoint = std::ptr::from_ref::<Endpoint>(self.rules.endpoint).addr() as u64;
        if self.rules.endpoint.template().is_some() {
            return endpoint;
        }
        let mut hasher = DefaultHasher::new();
        let segments = split_query(self.operation.path()).0.split('/');
        segments
            .filter(|segment| !segment.contains(|c: char| c.is_ascii_digit()))
            .for_each(|name| name.hash(&mut hasher));
        hasher.finish() ^ endpoint
    }
}
