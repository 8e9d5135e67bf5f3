//! A call that is ready to be sent.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::Client;
use super::draft::Draft;
use crate::retry::Course;
use crate::{Endpoint, Error, FromAnswer, IdempotencyKey, Invalid, Operation, RetryPolicy};

/// A call that is sent when you await it. Mistakes in building it are reported then.
///
/// `O` is what it returns on success. Dropping the future stops the call, and leaves the write in doubt if
/// an attempt was under way: keep the key or the [operation](Self::freeze) if you may do that.
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<O> {
    client: Client,
    request: Result<Stage, Invalid>,
    policy: RetryPolicy,
    outcome: PhantomData<fn() -> O>,
}

pub(crate) enum Stage {
    Draft(Draft),
    Frozen(Operation),
}

impl<O> Call<O> {
    pub(crate) fn new(client: &Client, request: Result<Stage, Invalid>) -> Self {
        Self { client: client.clone(), request, policy: client.shared.policy, outcome: PhantomData }
    }

    /// Sends it with this key, in place of a generated one.
    pub fn key(mut self, key: impl Into<IdempotencyKey>) -> Self {
        match &mut self.request {
            Ok(Stage::Draft(draft)) => draft.key = Some(key.into()),
            Ok(Stage::Frozen(operation)) => {
                let key = key.into();
                let since = key.history().doubt_since();
                if operation.key() != Some(&key) {
                    self.request = Err(Invalid::Operation("it is frozen, and keeps its own key".into()));
                } else if let Some(since) = since {
                    operation.history().open_attempt(since);
                }
            }
            Err(_) => {}
        }
        self
    }

    /// Replaces the client's retry policy for this call.
    pub fn retry(self, policy: RetryPolicy) -> Self {
        Self { policy, ..self }
    }

    /// The time for this whole call, waits included.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { policy: self.policy.deadline(deadline), ..self }
    }

    /// Decodes the answer as another type, such as `Outcome<MyReceipt>`.
    ///
    /// An endpoint with a second guard, such as creating an order, needs a `GuardedOutcome`.
    pub fn returning<Other: FromAnswer>(self) -> Call<Other> {
        Call { client: self.client, request: self.request, policy: self.policy, outcome: PhantomData }
    }

    /// Settles the key and the bytes without sending anything.
    ///
    /// Read the key from the operation, store it or queue it, and send it with [`Client::resume`].
    ///
    /// # Errors
    ///
    /// If the request can never be sent.
    pub fn freeze(self) -> Result<Operation, Invalid> {
        Ok(self.request?.freeze(&self.client)?.0)
    }
}

impl Stage {
    fn freeze(self, client: &Client) -> Result<(Operation, &Endpoint), Invalid> {
        match self {
            Self::Draft(draft) => {
                draft.freeze(client.dialect(), client.engine().world.base.path(), &client.keyring)
            }
            Self::Frozen(operation) => {
                let endpoint = client.endpoint(&operation);
                Ok((operation, endpoint))
            }
        }
    }
}

impl<O: FromAnswer> IntoFuture for Call<O> {
    type Output = Result<O, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { client, request, policy, .. } = self;
        Box::pin(async move {
            policy.check()?;
            let (operation, endpoint) = request?.freeze(&client)?;
            if endpoint.guard.is_some() && !O::GUARDED {
                let why =
                    "this endpoint can answer \"already exists\", so the call must return a `GuardedOutcome`";
                return Err(Invalid::Setting(why.into()).into());
            }
            let course =
                Course { dialect: client.dialect(), endpoint, policy: &policy, operation: &operation };
            let engine = client.engine();
            let (span, started) = (engine.telemetry.span(&course), Instant::now());
            let result =
                engine.run(&course, &client.keyring).instrument(span.clone()).await.and_then(|receipt| {
                    let summary = (receipt.success.name(), receipt.answer.status);
                    Ok((O::from_receipt(receipt)?, summary))
                });
            engine.telemetry.finish(
                &course,
                &span,
                result.as_ref().map(|(_, summary)| *summary),
                started.elapsed(),
            );
            result.map(|(outcome, _)| outcome)
        })
    }
}

impl<O> fmt::Debug for Call<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("client", &self.client)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}
