//! Drives the real retry loop against a simulated provider, on tokio's paused clock.

mod faults;
mod pressure;

use std::sync::Mutex;
use std::time::SystemTime;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use super::credential::{Keyring, Secret};
use super::draft::Draft;
use super::engine::{Engine, World};
use super::gate::Gate;
use super::observe::Telemetry;
use crate::key::lock;
use crate::response::Receipt;
use crate::retry::{Course, Reading, Reply};
use crate::{Dialect, Error, IdempotencyKey, Operation, RetryPolicy};

/// Plays the provider, and the network on the way to it.
trait Server: Sync {
    fn serve(
        &self,
        operation: &Operation,
        secret: &Secret,
    ) -> impl Future<Output = Result<Reply, Reading>> + Send;
}

struct Simulated<S> {
    server: S,
    dice: Mutex<SmallRng>,
    /// One moment on both clocks, so that the wall clock can follow the paused one.
    origin: (Instant, SystemTime),
}

impl<S: Server> World for Simulated<S> {
    fn wall_clock(&self) -> SystemTime {
        self.origin.1 + self.origin.0.elapsed()
    }

    fn random(&self) -> f64 {
        lock(&self.dice).random()
    }

    async fn exchange(&self, course: &Course<'_>, secret: &Secret) -> Result<Reply, Reading> {
        self.server.serve(course.operation, secret).await
    }
}

/// A client whose world is simulated.
struct SimulatedClient<S> {
    engine: Engine<Simulated<S>>,
    dialect: Dialect,
    keyring: Keyring,
}

impl<S: Server> SimulatedClient<S> {
    fn new(dialect: Dialect, server: S, seed: u64) -> Self {
        let dice = Mutex::new(SmallRng::seed_from_u64(seed));
        let world = Simulated { server, dice, origin: (Instant::now(), SystemTime::now()) };
        let keyring = Keyring::new(&dialect, "first".into(), None).unwrap();
        Self {
            engine: Engine { world, gate: Gate::default(), telemetry: Telemetry::default() },
            dialect,
            keyring,
        }
    }

    fn post(&self, path: &str, body: impl Into<Bytes>, key: Option<IdempotencyKey>) -> Operation {
        let draft = Draft { method: Method::POST, path: path.into(), body: body.into(), key };
        draft.freeze(&self.dialect, "", &self.keyring).unwrap().0
    }

    async fn send(&self, operation: &Operation, policy: &RetryPolicy) -> Result<Receipt, Error> {
        let (endpoint, _) = self.dialect.route(operation.method(), operation.path());
        self.engine.run(&Course { dialect: &self.dialect, endpoint, policy, operation }, &self.keyring).await
    }
}

fn reply(status: u16, headers: &[(&'static str, &str)], body: &'static str) -> Reply {
    let headers: HeaderMap =
        headers.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect();
    Reply { status: StatusCode::from_u16(status).unwrap(), headers, body: body.into(), oversize: false }
}
