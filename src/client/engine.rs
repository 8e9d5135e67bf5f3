//! The retry loop: pace, send, classify, decide.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime};

use http::StatusCode;
use tokio::time::{Instant, sleep, timeout_at};

use super::credential::{Keyring, Secret};
use super::gate::{Caller, Gate};
use super::observe::{Step, Telemetry};
use crate::operation::path::split_query;
use crate::response::Receipt;
use crate::retry::{Course, Reading, Reply, Stop, Verdict, classify, is_told_when};
use crate::{Cause, Error};

/// All that the loop needs from outside, apart from tokio's clock, so that tests can simulate it.
pub(crate) trait World: Sync {
    fn wall_clock(&self) -> SystemTime;

    /// A number in 0..1.
    fn random(&self) -> f64;

    /// Makes one attempt. The error is an attempt that got no whole answer.
    fn exchange(
        &self,
        course: &Course<'_>,
        secret: &Secret,
    ) -> impl Future<Output = Result<Reply, Reading>> + Send;
}

/// What a client and its clones share.
pub(crate) struct Engine<W> {
    pub world: W,
    pub gate: Gate,
    pub telemetry: Telemetry,
}

impl<W: World> Engine<W> {
    /// Sends an operation until it succeeds, is refused, or runs out of attempts or time.
    pub async fn run(&self, course: &Course<'_>, keyring: &Keyring) -> Result<Receipt, Error> {
        let Course { dialect, policy, operation, .. } = *course;
        let started = Instant::now();
        let deadline = started + policy.deadline;
        let (mut now, mut attempts, mut last, mut refreshed) = (started, 0, None, false);

        let stop = loop {
            if operation.provider() != dialect.name || operation.request().member != keyring.member {
                break Stop::WrongScope;
            }
            let caller = Caller { lane: lane(course), started, now, attempts: operation.attempts() };
            let pass = self.gate.enter(caller, deadline).await;
            let sent = Instant::now();
            if sent - now >= Duration::from_millis(1) {
                self.telemetry.report(course, Step::Held { duration: sent - now });
            }
            let Some(pass) = pass.filter(|_| sent < deadline) else {
                last.get_or_insert(Reading::unanswered(Cause::Held, None));
                break Stop::Exhausted;
            };

            // After the wait, during which the key aged and the secret may have changed.
            let (secret, wall_clock) = (keyring.current(), self.world.wall_clock());
            if let Err(stop) = course.begin_attempt(secret.scope, wall_clock) {
                break stop;
            }
            attempts += 1;
            let limit = deadline.min(sent + policy.attempt_timeout);
            let exchanged = timeout_at(limit, self.world.exchange(course, &secret)).await;
            let cut_short = exchanged.is_err() && limit == deadline;
            let reading = match exchanged {
                Ok(Ok(reply)) => classify(course, reply, wall_clock),
                Ok(Err(unanswered)) => unanswered,
                Err(_) => Reading::unanswered(Cause::Timeout, None),
            };
            now = Instant::now();
            course.end_attempt(&reading);
            let in_turn = is_told_when(reading.cause(), reading.retry_after) && pass.has_rivals();
            if cut_short {
                // The call's own deadline says nothing about the provider.
                drop(pass);
            } else {
                pass.report(reading.signal(), now);
            }
            let (number, status, cause) = (operation.attempts(), reading.status(), reading.cause());
            self.telemetry.report(course, Step::Attempt { number, status, cause, duration: now - sent });

            let reading = match reading {
                Reading { verdict: Verdict::Done(success), answer: Some(answer), .. } => {
                    return Ok(Receipt { success, operation: operation.clone(), attempts, answer });
                }
                unfinished => last.insert(unfinished),
            };
            let spent = attempts >= policy.attempts;
            if let Verdict::Stop(stop) = reading.verdict {
                if spent || refreshed || status != Some(StatusCode::UNAUTHORIZED) {
                    break stop;
                }
                refreshed = true;
                // Boxed, so that this rare step adds nothing to the size of every call.
                match Box::pin(timeout_at(deadline, keyring.refresh(&secret, sent))).await {
                    Ok(Ok(true)) => {}
                    other => {
                        reading.source = other.ok().and_then(Result::err);
                        break stop;
                    }
                }
            } else {
                // Rivals keep their order only if the jitter does not grow. Else the most refused wakes last.
                let rung = if in_turn { 1 } else { attempts };
                let wait = course.wait(rung, cause, reading.retry_after, self.world.random());
                let unrepeatable = course.may_repeat(wall_clock) == Err(Stop::Unrepeatable);
                if spent || unrepeatable || wait >= deadline - now {
                    break Stop::Exhausted;
                }
                reading.answer.iter_mut().for_each(|answer| answer.abridge());
                self.telemetry
                    .report(course, Step::Wait { duration: wait, cause: cause.unwrap_or(Cause::Held) });
                sleep(wait).await;
            }
            now = Instant::now();
        };
        Err(course.error(stop, last, attempts, started.elapsed(), self.world.wall_clock()))
    }
}

/// Names the endpoint for the gate. In a path that has no template, segments with digits count as ids.
fn lane(course: &Course<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    course.operation.method().hash(&mut hasher);
    match course.endpoint.template() {
        Some(template) => template.hash(&mut hasher),
        None => split_query(course.operation.path())
            .0
            .split('/')
            .filter(|segment| !segment.contains(|c: char| c.is_ascii_digit()))
            .for_each(|segment| segment.hash(&mut hasher)),
    }
    hasher.finish()
}
