//! Keeps a panic in the application's code from ending the worker.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use crate::invalid::BoxError;

pub(super) async fn contain<T>(work: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(|text| &**text).or(panic.downcast_ref::<&str>().copied());
        Err(format!("it panicked: {}", message.unwrap_or("with no message")).into())
    })
}
