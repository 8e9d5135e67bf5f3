//! What the fuzz targets share: clients whose transport gives whatever answer the fuzzer makes up.

use std::future::ready;

use onceward::http::{HeaderName, HeaderValue, Response};
use onceward::{Builder, Bytes, Client, Dialect, Error, Operation, RetryPolicy};

pub const SECRET: &str = "om_test_0123456789abcdef0123456789abcdef";

/// An answer with those of the `name: value` lines that are headers.
pub fn answer(status: u16, headers: &str, body: &[u8]) -> Response<Bytes> {
    let mut answer = Response::builder().status(status).body(Bytes::copy_from_slice(body)).unwrap();
    answer.headers_mut().extend(headers.lines().filter_map(|line| {
        let (name, value) = line.split_once(':')?;
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value.trim()).ok()?))
    }));
    answer
}

/// Gives each call one attempt, and each attempt this answer. No socket is opened.
pub fn answered<C>(builder: Builder<C>, answer: Response<Bytes>) -> Builder<C> {
    let builder = builder.base_url("http://127.0.0.1:1/gw/v1").secret(SECRET);
    builder.retry(RetryPolicy::default().attempts(1)).transport(move |_| ready(Ok(answer.clone())))
}

/// A client whose calls all succeed.
pub fn client(dialect: Dialect) -> Client {
    answered(Client::builder(dialect), answer(200, "", b"{}")).build().unwrap()
}

/// Runs on simulated time, so waits cost nothing.
pub fn run<T>(work: impl IntoFuture<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(work.into_future())
}

/// An error's message is one short line, without the secret.
pub fn check_message(error: &Error) {
    let message = error.to_string();
    assert!(message.chars().count() < 1200 && !message.contains(char::is_control), "{message}");
    assert!(!format!("{message} {error:?}").contains(SECRET), "{error:?}");
}

/// An operation comes back the same from a format that names its fields, and from one that does not.
pub fn check_storage(operation: &Operation) {
    let json = serde_json::to_string(operation).unwrap();
    let binary = postcard::to_vec(operation).unwrap();
    for copy in [serde_json::from_str::<Operation>(&json).unwrap(), postcard::from_bytes(&binary).unwrap()] {
        assert_eq!(
            (copy.path(), copy.key(), copy.body()),
            (operation.path(), operation.key(), operation.body())
        );
        assert!(copy.headers().eq(operation.headers()));
        assert_eq!(serde_json::to_string(&copy).unwrap(), json);
    }
}
