//! The command `onceward`.

mod probe;

use std::process::ExitCode;

use clap::Parser;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Tools for writes that must happen exactly once.
#[derive(Parser)]
#[command(name = "onceward", version)]
enum Command {
    Probe(probe::Probe),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Command::parse()).await.unwrap_or_else(|error| {
        eprintln!("onceward: {error}");
        ExitCode::FAILURE
    })
}

async fn run(command: Command) -> Result<ExitCode, Failure> {
    match command {
        Command::Probe(probe) => probe.run().await,
    }
}
