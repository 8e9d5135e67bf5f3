//! What the simulations share.

use std::sync::{Mutex, MutexGuard};

use onceward::Bytes;
use onceward::http::Response;
use tokio::runtime::{Builder, Runtime};

/// Never connected to, since every client here has a transport of its own.
pub const BASE_URL: &str = "http://localhost";

pub fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Response<Bytes> {
    let head = headers
        .iter()
        .fold(Response::builder().status(status), |head, (name, value)| head.header(*name, *value));
    head.body(body.into()).unwrap()
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}
