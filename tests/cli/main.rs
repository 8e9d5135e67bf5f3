//! The command `onceward`, run as a process.

mod probe;
