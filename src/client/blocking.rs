//! Calls from code that has no runtime.

use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Runtime};
use tracing::Instrument;
use tracing::instrument::WithSubscriber;

use super::call::Call;
use super::engine::Sending;
use super::transport::network::RUNS_BLOCKING_CALLS;
use crate::error::Error;
use crate::invalid::Invalid;
use crate::outcome::FromAnswer;
use crate::retry::rules::Rules;

/// Runs all the time, so that it notices when an idle connection closes.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("onceward")
        .on_thread_start(|| RUNS_BLOCKING_CALLS.set(true))
        .enable_all()
        .build()
});

impl<O: FromAnswer> Call<O> {
    /// Sends the call and blocks this thread until it ends. It takes the place of `.await`.
    ///
    /// It is sent by one background thread, which the whole process shares, over connections that
    /// awaited calls do not use.
    ///
    /// ```
    /// # fn example(parcels: onceward::Client) -> Result<(), onceward::Error> {
    /// let shipment = parcels.post("/shipments", &serde_json::json!({ "order": "A-1" })).wait()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The same as when the call is awaited.
    ///
    /// # Panics
    ///
    /// If your observer or credential source does.
    pub fn wait(self) -> Result<O, Error> {
        let runtime =
            RUNTIME.as_ref().map_err(|why| Invalid::Setting(format!("no runtime can be started: {why}")))?;
        // Spawned, since `block_on` panics on a thread that belongs to another runtime.
        let (sender, receiver) = mpsc::sync_channel(1);
        let call = self.send(|ended, sending| Ok((ended, sending.client.clone(), sending.operation.clone())));
        let call = Box::pin(call).in_current_span().with_current_subscriber();
        runtime.spawn(async move { sender.send(call.await).is_ok() });
        let (ended, client, operation) = receiver.recv().expect("the call panicked")?;
        // Decoded here, so that a large answer does not hold up every other thread's calls.
        let rules = Rules {
            dialect: client.dialect(),
            endpoint: client.endpoint(&operation),
            policy: client.policy(),
        };
        ended.decode(&Sending { client: &client, rules, operation: &operation })
    }
}
