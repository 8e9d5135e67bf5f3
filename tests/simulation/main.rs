//! Real clients against simulated providers, on tokio's paused clock.

mod pressure;
mod support;
mod writes;
