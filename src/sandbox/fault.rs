//! What can go wrong with a request, and which request it happens to.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::Request;
use super::answer::ApiError;
use crate::sync::lock;

/// What goes wrong with one request. Give it to [`script`](super::Sandbox::script), or return it from
/// [`fault_with`](super::Sandbox::fault_with).
///
/// A request that "runs" is handled as it would be without the fault, so it may be a replay or a refusal.
#[derive(Clone, Debug)]
#[must_use = "a fault does nothing until it is given to a sandbox"]
pub struct Fault {
    /// How long the request takes to run, or `None` if it does not run.
    pub(super) run: Option<Duration>,
    /// What is sent in place of the provider's answer.
    pub(super) substitute: Option<Substitute>,
    pub(super) headers: HeaderMap,
    pub(super) delivery: Delivery,
}

#[derive(Clone, Debug)]
pub(super) enum Substitute {
    ApiError(ApiError),
    Raw(StatusCode, Bytes),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Delivery {
    After(Duration),
    Cut,
    Lost,
}

impl Fault {
    /// Nothing goes wrong. It lets a request pass in the middle of a script.
    pub fn none() -> Self {
        Self {
            run: Some(Duration::ZERO),
            substitute: None,
            headers: HeaderMap::new(),
            delivery: Delivery::After(Duration::ZERO),
        }
    }

    /// Nothing runs, and the connection is closed.
    pub fn lose_request() -> Self {
        Self { run: None, ..Self::lose_answer() }
    }

    /// The request runs, and the connection is closed with no answer.
    pub fn lose_answer() -> Self {
        Self { delivery: Delivery::Lost, ..Self::none() }
    }

    /// The request runs, and the connection is closed after the answer's head and half of its body. An answer
    /// that has no body to cut is lost.
    pub fn cut_answer() -> Self {
        Self { delivery: Delivery::Cut, ..Self::none() }
    }

    /// The request runs and its answer is stored at once, but the answer is sent `by` later.
    pub fn delay_answer(by: Duration) -> Self {
        Self { delivery: Delivery::After(by), ..Self::none() }
    }

    /// The key is in progress for `time`, and then the request runs, even if its client has hung up.
    ///
    /// Meanwhile a repeat gets the provider's 409. FomoPay documents none, so there a repeat waits for the
    /// first request to finish. A request that has nothing to run, such as a replay, is not slowed.
    pub fn run_slowly(time: Duration) -> Self {
        Self { run: Some(time), ..Self::none() }
    }

    /// Nothing runs, and the answer is 429 with this `Retry-After` in seconds, fractional if need be.
    pub fn throttle(retry_after: Duration) -> Self {
        Self::status(429).header("retry-after", retry_after.as_secs_f64().to_string())
    }

    /// Nothing runs, and the answer is this status with the provider's error envelope and a request id. The
    /// code is the status's name, such as `bad_gateway` (`BAD_GATEWAY` at FomoPay).
    ///
    /// # Panics
    ///
    /// If `status` does not have three digits.
    #[track_caller]
    pub fn status(status: u16) -> Self {
        Self::instead(Substitute::ApiError(injected(status)))
    }

    /// Like [`status`](Self::status), with this error code.
    ///
    /// # Panics
    ///
    /// If `status` does not have three digits.
    #[track_caller]
    pub fn problem(status: u16, code: impl Into<String>) -> Self {
        Self::instead(Substitute::ApiError(injected(status).with_code(code)))
    }

    /// Nothing runs, and the answer is this status and exactly this body, with none of the provider's
    /// headers, as if from a proxy.
    ///
    /// # Panics
    ///
    /// If `status` does not have three digits.
    #[track_caller]
    pub fn raw(status: u16, body: impl AsRef<[u8]>) -> Self {
        Self::instead(Substitute::Raw(status_code(status), Bytes::copy_from_slice(body.as_ref())))
    }

    /// Sets a header of the answer, in place of any other of that name.
    ///
    /// # Panics
    ///
    /// If HTTP does not allow the name or the value.
    #[track_caller]
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let name = HeaderName::try_from(name.as_ref()).expect("a fault's header needs a valid name");
        let value = HeaderValue::try_from(value.as_ref()).expect("a fault's header needs a valid value");
        self.headers.insert(name, value);
        self
    }

    /// Lets the request run first. Its real answer is stored for replays, and this one is sent instead.
    pub fn after_running(mut self) -> Self {
        self.run.get_or_insert(Duration::ZERO);
        self
    }

    fn instead(substitute: Substitute) -> Self {
        Self { run: None, substitute: Some(substitute), ..Self::none() }
    }
}

#[track_caller]
fn status_code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).expect("a fault's status needs three digits")
}

#[track_caller]
fn injected(status: u16) -> ApiError {
    ApiError::new(status_code(status), "The sandbox injected this fault.")
}

type Chooser = Arc<Mutex<dyn FnMut(&Request) -> Option<Fault> + Send>>;

/// The faults to come.
#[derive(Default)]
pub(super) struct Faults {
    script: Mutex<VecDeque<Fault>>,
    chooser: Mutex<Option<Chooser>>,
}

impl Faults {
    pub fn script(&self, faults: Vec<Fault>) {
        lock(&self.script).extend(faults);
    }

    pub fn choose_with(&self, chooser: Chooser) {
        *lock(&self.chooser) = Some(chooser);
    }

    pub fn next(&self, request: &Request) -> Option<Fault> {
        if let Some(fault) = lock(&self.script).pop_front() {
            return Some(fault);
        }
        // Only the closure's own lock is held while it runs, so it may call the sandbox.
        let chooser = lock(&self.chooser).clone()?;
        lock(&chooser)(request)
    }
}
