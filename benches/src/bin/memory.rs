//! The memory section, under an allocator that counts.

use std::alloc::System;

use onceward_benches::Result;
use onceward_benches::sections::memory;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

// On one thread, every call starts before the first answer is read.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    memory::measure(|| {
        let stats = HEAP.stats();
        stats.bytes_allocated - stats.bytes_deallocated
    })
    .await
}
