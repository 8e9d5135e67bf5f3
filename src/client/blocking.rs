//! Calls from code that has no runtime.

use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Runtime};
use tracing::Instrument;
use tracing::instrument::WithSubscriber;

use super::call::Call;
use super::transport::network::RUNS_BLOCKING_CALLS;
use crate::error::Error;
use crate::invalid::Invalid;
use crate::outcome::FromAnswer;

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
    /// The work is done on one background thread, which the whole process shares, over connections that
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
        let call = self.into_future().in_current_span().with_current_subscriber();
        runtime.spawn(async move { sender.send(call.await).is_ok() });
        receiver.recv().expect("the call panicked")
    }
}
