//! How many entries a worker can send in the next moment.

use std::time::Duration;

use tokio::time::Instant;

/// A worker claims this far ahead, so that sending goes on while the database commits. Not further, since
/// a crash leaves every claim in doubt.
const MOMENT: Duration = Duration::from_millis(100);

/// Counts what was delivered in this moment and the last.
pub(super) struct Tempo {
    began: Instant,
    current: usize,
    previous: usize,
}

impl Tempo {
    pub fn new() -> Self {
        Self { began: Instant::now(), current: 0, previous: 0 }
    }

    pub fn delivered(&mut self) {
        let age = self.began.elapsed();
        if age >= MOMENT {
            let previous = if age < 2 * MOMENT { self.current } else { 0 };
            *self = Self { previous, ..Self::new() };
        }
        self.current += 1;
    }

    pub fn per_moment(&self) -> usize {
        if self.began.elapsed() < 2 * MOMENT { self.current.max(self.previous) } else { 0 }
    }
}
