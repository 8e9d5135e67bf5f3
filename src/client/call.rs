//! A call that is ready to be sent.

use std::fmt;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::time::Duration;

use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::Client;
use super::draft::Draft;
use super::engine::Sending;
use crate::dialect::endpoint::Endpoint;
use crate::error::Error;
use crate::invalid::Invalid;
use crate::key::IdempotencyKey;
use crate::operation::Operation;
use crate::outcome::FromAnswer;
use crate::response::Receipt;
use crate::retry::policy::RetryPolicy;
use crate::retry::rules::Rules;

/// A call that is sent when you await it. Mistakes in building it are reported then.
///
/// `O` is what it returns on success. Dropping the future stops the call, and leaves the write in doubt if
/// an attempt was under way: keep the key or the [operation](Self::freeze) if you may do that.
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<O> {
    client: Client,
    request: Result<Stage, Invalid>,
    /// Its own, in place of the client's.
    pub(crate) policy: Option<RetryPolicy>,
    outcome: PhantomData<fn() -> O>,
}

pub(crate) enum Stage {
    Draft(Draft),
    Frozen(Operation),
}

impl<O> Call<O> {
    pub(crate) fn new(client: &Client, request: Result<Stage, Invalid>) -> Self {
        Self { client: client.clone(), request, policy: None, outcome: PhantomData }
    }

    /// Sends it with this key, in place of a generated one.
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client, order: serde_json::Value) -> Result<(), onceward::Error> {
    /// let key = onceward::IdempotencyKey::derive("shipment", ["A-1"]);
    /// parcels.post("/shipments", &order).key(key).await?;
    /// # Ok(()) }
    /// ```
    pub fn key(mut self, key: impl Into<IdempotencyKey>) -> Self {
        let key = key.into();
        match &mut self.request {
            Ok(Stage::Draft(draft)) => draft.key = Some(key),
            Ok(Stage::Frozen(operation)) if operation.key() != Some(&key) => {
                self.request = Err(frozen("key"))
            }
            Ok(Stage::Frozen(operation)) if let Some(since) = key.history().get().doubt_since() => {
                operation.history().change(|history| history.doubted_since(since));
            }
            _ => {}
        }
        self
    }

    /// Sets a header on every attempt, in place of any that the client sends under that name.
    ///
    /// It is stored with the operation, so it must hold no secret. For one that changes with each attempt, use
    /// [`Builder::before_attempt`](crate::Builder::before_attempt).
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client, order: serde_json::Value) -> Result<(), onceward::Error> {
    /// parcels.post("/shipments", &order).header("Prefer", "return=minimal").await?;
    /// # Ok(()) }
    /// ```
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let (name, connection) = (name.as_ref(), self.client.connection());
        let set = match &mut self.request {
            Ok(Stage::Draft(draft)) => connection
                .check_header(name)
                .and_then(|()| draft.headers.set(name, value.as_ref()))
                .map_err(Invalid::Header),
            Ok(Stage::Frozen(_)) => Err(frozen("headers")),
            Err(_) => Ok(()),
        };
        self.request = set.and(self.request);
        self
    }

    /// States the type of a body that is not JSON.
    ///
    /// ```
    /// # fn example(client: onceward::Client) {
    /// let call = client.request_bytes(onceward::Method::POST, "/imports", "name,points\n").content_type("text/csv");
    /// # }
    /// ```
    pub fn content_type(self, media_type: impl AsRef<str>) -> Self {
        self.header("content-type", media_type)
    }

    /// Replaces the client's retry policy for this call. An operation holds no policy.
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client) -> Result<(), onceward::Error> {
    /// parcels.get("/shipments/7").retry(onceward::RetryPolicy::default().attempts(2)).await?;
    /// # Ok(()) }
    /// ```
    pub fn retry(self, policy: RetryPolicy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// The time for this whole call, waits included.
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client) -> Result<(), onceward::Error> {
    /// parcels.get("/shipments/7").deadline(std::time::Duration::from_secs(5)).await?;
    /// # Ok(()) }
    /// ```
    pub fn deadline(self, deadline: Duration) -> Self {
        let policy = self.policy.unwrap_or(*self.client.policy());
        self.retry(policy.deadline(deadline))
    }

    /// Decodes the answer as another type, such as `Outcome<MyReceipt>`.
    ///
    /// An endpoint with a second guard, such as creating an order, needs a `GuardedOutcome`.
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client, order: serde_json::Value) -> Result<(), onceward::Error> {
    /// #[derive(serde::Deserialize)]
    /// struct Shipment {
    ///     id: String,
    /// }
    ///
    /// let shipment = parcels.post("/shipments", &order).returning::<onceward::Outcome<Shipment>>().await?;
    /// println!("{}", shipment.id);
    /// # Ok(()) }
    /// ```
    pub fn returning<Other: FromAnswer>(self) -> Call<Other> {
        Call { client: self.client, request: self.request, policy: self.policy, outcome: PhantomData }
    }

    /// Settles the key and the bytes without sending anything.
    ///
    /// Read the key from the operation, store it or queue it, and send it with [`Client::resume`].
    ///
    /// ```
    /// # async fn example(parcels: onceward::Client, order: serde_json::Value)
    /// # -> Result<(), Box<dyn std::error::Error>> {
    /// let operation = parcels.post("/shipments", &order).freeze()?;
    /// let job = serde_json::to_string(&operation)?;
    ///
    /// // Later, in any process:
    /// parcels.resume(&serde_json::from_str(&job)?).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the request can never be sent.
    pub fn freeze(self) -> Result<Operation, Invalid> {
        Ok(self.request?.freeze(&self.client)?.0)
    }
}

fn frozen(part: &str) -> Invalid {
    Invalid::Operation(format!("it is frozen, and keeps its own {part}"))
}

impl Stage {
    #[inline]
    fn freeze(self, client: &Client) -> Result<(Operation, &Endpoint), Invalid> {
        match self {
            Self::Draft(draft) => draft.freeze(client),
            Self::Frozen(operation) => {
                let endpoint = client.endpoint(&operation);
                Ok((operation, endpoint))
            }
        }
    }
}

/// A call that has ended, but for decoding its answer.
pub(super) struct Ended {
    result: Result<Receipt, Error>,
    span: Span,
    started: Instant,
}

impl Ended {
    /// Decodes the answer, and reports how the call went.
    pub fn decode<O: FromAnswer>(self, sending: &Sending<'_>) -> Result<O, Error> {
        let success = self.result.as_ref().ok().map(|receipt| (receipt.success, receipt.answer.status));
        let result = self.result.and_then(O::from_receipt);
        sending.finish(&self.span, success, result.as_ref().err(), self.started);
        result
    }
}

impl<O: FromAnswer> Call<O> {
    /// Sends the call, and `then` does the rest.
    pub(super) fn send<T>(
        self,
        then: impl FnOnce(Ended, &Sending<'_>) -> Result<T, Error>,
    ) -> impl Future<Output = Result<T, Error>> {
        let Self { client, request, policy, .. } = self;
        async move {
            policy.as_ref().map_or(Ok(()), RetryPolicy::check)?;
            let (operation, endpoint) = request?.freeze(&client)?;
            check_outcome::<O>(endpoint)?;
            let rules = Rules {
                dialect: client.dialect(),
                endpoint,
                policy: policy.as_ref().unwrap_or(client.policy()),
            };
            let sending = Sending { client: &client, rules, operation: &operation };
            let (span, started) = (sending.span(), Instant::now());
            let result = {
                // Pinned first, so that wrapping it does not copy it.
                let running = pin!(sending.run(started));
                running.instrument(span.clone()).await
            };
            then(Ended { result, span, started }, &sending)
        }
    }
}

impl<O: FromAnswer> IntoFuture for Call<O> {
    type Output = Result<O, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.send(Ended::decode))
    }
}

/// Refuses a type that could not hold one of the endpoint's successes.
pub(crate) fn check_outcome<O: FromAnswer>(endpoint: &Endpoint) -> Result<(), Invalid> {
    let why = "this endpoint can answer \"already exists\", so the call must return a `GuardedOutcome`";
    (O::GUARDED || !endpoint.can_be_already_done()).ok_or_else(|| Invalid::Setting(why.into()))
}

impl<O> fmt::Debug for Call<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("client", &self.client)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}
