//! The tasks that send what a worker has claimed. Each takes one entry after another, which costs less than
//! a task for every entry.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, watch};
use tokio::task::{JoinError, JoinSet};

use super::flight::{Flight, Landing};
use crate::key::lock;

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
    stopping: watch::Sender<bool>,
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
        let shared = Shared { line: Mutex::default(), landings: sender, stopping: watch::Sender::new(false) };
        Self { most_tasks, tasks: JoinSet::new(), shared: Arc::new(shared), landings }
    }

    pub fn launch(&mut self, flights: Vec<Flight>) {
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

    /// Hands back, unsent, every entry whose attempt has not begun.
    pub fn stop(&self) {
        self.shared.stopping.send_replace(true);
        for flight in lock(&self.shared.line).waiting.drain(..) {
            _ = self.shared.landings.send(Landing::unsent(flight.entry));
        }
    }

    pub fn is_stopping(&self) -> bool {
        *self.shared.stopping.borrow()
    }
}

impl Shared {
    async fn work(self: Arc<Self>) {
        let mut stopping = self.stopping.subscribe();
        while let Some(flight) = self.next() {
            if self.landings.send(flight.fly(&mut stopping).await).is_err() {
                return;
            }
        }
    }

    fn next(&self) -> Option<Flight> {
        let mut line = lock(&self.line);
        let flight = line.waiting.pop_front();
        line.tasks -= usize::from(flight.is_none());
        flight
    }
}

/// Otherwise a task ends badly only by being cancelled, as the runtime shuts down.
fn pass_on_panic(ended: Result<(), JoinError>) {
    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
}
