//! The tasks that send what a worker has claimed. Each takes one entry after another, which costs less than
//! a task for every entry.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, watch};
use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;

use super::flight::{Access, Flight, Landing};
use crate::sync::lock;

/// Dropping it cancels every attempt.
pub(super) struct Crew {
    most_tasks: usize,
    tasks: JoinSet<()>,
    shared: Arc<Shared>,
    landings: mpsc::UnboundedReceiver<Landing>,
}

struct Shared {
    line: Mutex<Line>,
    landings: mpsc::UnboundedSender<Landing>,
    /// When the worker was told to stop.
    stopped: watch::Sender<Option<Instant>>,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Flight>,
    /// The tasks that have yet to find the line empty.
    tasks: usize,
}

impl Crew {
    pub fn new(most_tasks: usize) -> Self {
        let (sender, landings) = mpsc::unbounded_channel();
        let shared = Shared { line: Mutex::default(), landings: sender, stopped: watch::Sender::new(None) };
        Self { most_tasks, tasks: JoinSet::new(), shared: Arc::new(shared), landings }
    }

    pub fn launch(&mut self, flights: Vec<Flight>) {
        if self.stopped().is_some() {
            return self.shared.hand_back(flights);
        }
        let mut line = lock(&self.shared.line);
        let more = flights.len().min(self.most_tasks - line.tasks);
        line.waiting.extend(flights);
        line.tasks += more;
        drop(line);
        for _ in 0..more {
            self.tasks.spawn(self.shared.clone().work());
        }
    }

    /// A result that is ready now. A task's panic is passed on.
    pub fn try_landing(&mut self) -> Option<Landing> {
        self.landings.try_recv().ok().or_else(|| {
            std::iter::from_fn(|| self.tasks.try_join_next()).for_each(pass_on_panic);
            None
        })
    }

    /// Waits for the next result. A task's panic is passed on.
    pub async fn landing(&mut self) -> Landing {
        loop {
            tokio::select! {
                Some(landing) = self.landings.recv() => return landing,
                Some(ended) = self.tasks.join_next() => pass_on_panic(ended),
            }
        }
    }

    /// Waits for `signal`, then hands back every entry whose attempt has not begun.
    pub fn stop_on<S: Future>(&self, signal: S) -> impl Future<Output = ()> + use<S> {
        let shared = self.shared.clone();
        async move {
            signal.await;
            shared.stopped.send_replace(Some(Instant::now()));
            shared.hand_back(lock(&shared.line).waiting.drain(..));
        }
    }

    pub fn stopped(&self) -> Option<Instant> {
        *self.shared.stopped.borrow()
    }
}

impl Shared {
    async fn work(self: Arc<Self>) {
        let (mut stopped, mut refreshes) = (self.stopped.subscribe(), JoinSet::new());
        while let Some(flight) = self.next() {
            let (secret, landing) = (flight.secret.clone(), flight.fly(&mut stopped).await);
            if let Access::Refused { .. } = landing.access {
                // On the side, since the next entries may need no new secret.
                let shared = self.clone();
                refreshes.spawn(async move { shared.land(landing.refresh(secret).await) });
            } else {
                self.land(landing);
            }
        }
        while let Some(ended) = refreshes.join_next().await {
            pass_on_panic(ended);
        }
    }

    fn hand_back(&self, flights: impl IntoIterator<Item = Flight>) {
        flights.into_iter().for_each(|flight| self.land(Landing::unsent(flight.entry)));
    }

    /// If the worker is gone, the claim is left to its lease.
    fn land(&self, landing: Landing) {
        _ = self.landings.send(landing);
    }

    fn next(&self) -> Option<Flight> {
        let mut line = lock(&self.line);
        let flight = line.waiting.pop_front();
        line.tasks -= usize::from(flight.is_none());
        flight
    }
}

impl Drop for Crew {
    /// A task is cancelled only when it next waits, and until then could take another entry.
    fn drop(&mut self) {
        lock(&self.shared.line).waiting.clear();
    }
}

/// Otherwise a task ends badly only by being cancelled, as the runtime shuts down.
fn pass_on_panic(ended: Result<(), JoinError>) {
    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
}
