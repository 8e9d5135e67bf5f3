//! Finds the client for each queue that a worker serves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::contain::contain;
use crate::client::Client;
use crate::invalid::BoxError;
use crate::outbox::schedule::QueueName;

/// The application is asked again after this long, so that a new secret or a new account is picked up.
const KEEP_CLIENT: Duration = Duration::from_mins(5);
const KEEP_NONE: Duration = Duration::from_secs(30);
/// After a failure, it is asked again this much later for each failure in a row, up to [`KEEP_NONE`].
const KEEP_FAILURE: Duration = Duration::from_millis(250);
/// How many answers may be awaited at once, and for how long.
const ASKING: (usize, Duration) = (1024, Duration::from_secs(30));
/// A drain gives up on a queue after so many failures in a row.
const DRAIN_TRIES: u32 = 5;

pub(super) type Resolver =
    Arc<dyn Fn(QueueName) -> BoxFuture<'static, Result<Option<Client>, BoxError>> + Send + Sync>;

/// Where a worker's clients come from.
#[derive(Clone)]
pub(super) enum ClientSource {
    /// It serves the queue with this id and name alone.
    One(i64, Arc<QueueName>, Client),
    Resolver(Resolver),
}

/// Why a queue is not served for now.
enum Lack {
    Asked,
    NotOurs,
    Failed(String),
}

type Resolved = (i64, Result<Option<Client>, String>);

pub(super) struct Clients {
    source: ClientSource,
    /// Each until some time.
    known: HashMap<i64, (Client, Instant)>,
    lacking: HashMap<i64, (Lack, Instant)>,
    failures: HashMap<i64, u32>,
    pub asking: JoinSet<Resolved>,
}

impl Clients {
    pub fn new(source: ClientSource) -> Self {
        let (known, lacking, failures, asking) = Default::default();
        Self { source, known, lacking, failures, asking }
    }

    pub fn get(&self, queue: i64) -> Option<&Client> {
        match &self.source {
            ClientSource::One(id, _, client) => (*id == queue).then_some(client),
            ClientSource::Resolver(_) => self.known.get(&queue).map(|(client, _)| client),
        }
    }

    /// Asks the application for a queue's client, in a task of its own so that nothing else waits for it.
    pub fn ask(&mut self, id: i64, name: &QueueName) {
        let ClientSource::Resolver(resolver) = &self.source else { return };
        if self.asking.len() >= ASKING.0 || self.lacking.contains_key(&id) {
            return;
        }
        self.lacking.insert(id, (Lack::Asked, Instant::now() + ASKING.1));
        let (resolver, name) = (resolver.clone(), name.clone());
        self.asking.spawn(async move {
            let answer = timeout(ASKING.1, contain(async { resolver(name.clone()).await })).await;
            let answer = answer.unwrap_or_else(|late| Err(late.into())).and_then(|client| check(client, &name));
            let log = |error: &String| tracing::error!(target: "onceward", queue = %name, error, "no client could be found for a queue");
            (id, answer.map_err(|error| error.to_string()).inspect_err(log))
        });
    }

    pub fn take_in(&mut self, (id, answer): Resolved) {
        let (now, failures) = (Instant::now(), self.failures.remove(&id).unwrap_or(0) + 1);
        self.lacking.remove(&id);
        match answer {
            Ok(Some(client)) => drop(self.known.insert(id, (client, now + KEEP_CLIENT))),
            Ok(None) => drop(self.lacking.insert(id, (Lack::NotOurs, now + KEEP_NONE))),
            Err(why) => {
                self.failures.insert(id, failures);
                self.lacking.insert(
                    id,
                    (Lack::Failed(why), now + KEEP_FAILURE.saturating_mul(failures).min(KEEP_NONE)),
                );
            }
        }
    }

    /// The queues that cannot be served just now.
    pub fn lacking(&mut self) -> Vec<i64> {
        let now = Instant::now();
        self.lacking.retain(|_, (_, until)| now < *until);
        self.lacking.keys().copied().collect()
    }

    /// The queues that a drain does not wait for, with the error for each whose client cannot be found.
    pub fn given_up(&self) -> impl Iterator<Item = (i64, Option<&str>)> {
        self.lacking.iter().filter_map(|(id, (lack, _))| match lack {
            Lack::NotOurs => Some((*id, None)),
            Lack::Failed(why) if self.failures.get(id) >= Some(&DRAIN_TRIES) => Some((*id, Some(&**why))),
            _ => None,
        })
    }

    pub fn forget(&mut self, queue: i64) {
        self.known.remove(&queue);
    }

    pub fn forget_old(&mut self) {
        let now = Instant::now();
        self.known.retain(|_, (_, until)| now < *until);
    }
}

/// A client for someone else would pay from the wrong account.
fn check(client: Option<Client>, queue: &QueueName) -> Result<Option<Client>, BoxError> {
    client.iter().try_for_each(|client| match QueueName::of(&queue.account, client)? {
        name if name == *queue => Ok::<_, BoxError>(()),
        name => Err(format!("the client is for {name}").into()),
    })?;
    Ok(client)
}
