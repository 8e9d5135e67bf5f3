//! One module for each section of the report.

pub mod application;
pub mod blocking;
pub mod healthy;
pub mod memory;
pub mod middleware;
pub mod outbox;
pub mod pressure;
pub mod scale;
pub mod shapes;
pub mod strain;
