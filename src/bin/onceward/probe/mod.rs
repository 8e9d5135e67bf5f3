//! `onceward probe`: finds out what a server does with idempotency keys.

mod answer;
mod report;
mod request;
mod trials;

use std::io::{self, Write};
use std::process::ExitCode;

use self::request::{Options, Request};
use crate::Failure;

/// Repeats a write at a test server, changes it and races it, and prints the dialect that fits.
#[derive(clap::Args)]
pub struct Probe {
    #[command(flatten)]
    request: Options,
    /// Where an answer names what the write made, such as /payment/id. Found by comparing two answers if left out.
    #[arg(long, value_name = "POINTER")]
    id_at: Option<String>,
    /// Confirms that real writes will be made, without being asked.
    #[arg(long)]
    yes: bool,
}

impl Probe {
    /// Succeeds only if the server ran no write twice, and every trial that decides that was clear.
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let request = Request::new(self.request)?;
        if self.id_at.as_ref().is_some_and(|pointer| !pointer.starts_with('/')) {
            return Err("--id-at takes a JSON Pointer, such as /payment/id".into());
        }
        eprintln!(
            "This sends up to {} requests, and each may be a real write.\n\n{request}",
            trials::MOST_REQUESTS
        );
        if !self.yes && !confirm()? {
            return Err("nothing was sent; type yes, or pass --yes".into());
        }
        let report = trials::run(&request, self.id_at).await?;
        write!(io::stdout(), "{report}")?;
        Ok(if report.is_safe() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn confirm() -> io::Result<bool> {
    eprint!("Type yes if this is a test server: ");
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(line.trim().eq_ignore_ascii_case("yes"))
}
