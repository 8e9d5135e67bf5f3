//! Measures onceward against its peers. docs/performance.md has the method and the figures.

pub mod body;
mod chart;
pub mod conditions;
pub mod contenders;
pub mod database;
mod instructions;
mod process;
pub mod queues;
pub mod report;
pub mod sections;
pub mod server;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
