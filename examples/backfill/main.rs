//! Sends a file of operations, as someone catching up after an incident would.
//!
//! ```text
//! API_KEY=… backfill --provider unplug --base-url https://host/v1 < operations.jsonl
//! ```
//!
//! docs/backfill.md describes the input and the output.

mod input;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod outbox;
mod report;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use futures_util::StreamExt;
use onceward::{Client, Dialect, RetryPolicy, fomopay, omnimessage, unplug};

use crate::report::{Printer, Report};

type Failure = Box<dyn std::error::Error>;

/// Sends each JSON line of standard input exactly once, with the secret in API_KEY.
#[derive(Parser)]
struct Options {
    #[arg(long, ignore_case = true)]
    provider: Provider,
    /// Includes the version, such as /v1.
    #[arg(long)]
    base_url: String,
    /// Calls under way at once.
    #[arg(long, default_value = "16")]
    concurrency: NonZeroUsize,
    /// The time for one attempt.
    #[arg(long)]
    timeout_ms: Option<u64>,
    /// The time for a whole call.
    #[arg(long)]
    deadline_ms: Option<u64>,
    /// Stores the input in this SQLite or PostgreSQL database first, and delivers from there.
    #[arg(long, value_name = "URL")]
    outbox: Option<String>,
    /// How long a dead run's entries wait for the next.
    #[arg(long, requires = "outbox")]
    lease_ms: Option<u64>,
    /// Keeps this account's entries apart from others' in the same outbox.
    #[arg(long, default_value = "backfill", requires = "outbox")]
    account: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Provider {
    Unplug,
    Omnimessage,
    Fomopay,
    Stripe,
    Generic,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(&Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("backfill: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: &Options) -> Result<(), Failure> {
    let client = client(options)?;
    match &options.outbox {
        None => send_directly(&client, options).await,
        #[cfg(any(feature = "sqlite", feature = "postgres"))]
        Some(url) => outbox::deliver(url.trim(), &client, options).await,
        #[cfg(not(any(feature = "sqlite", feature = "postgres")))]
        Some(_) => Err("--outbox needs a build with the feature `sqlite` or `postgres`".into()),
    }
}

fn client(options: &Options) -> Result<Client, Failure> {
    let dialect = match options.provider {
        Provider::Unplug => unplug::dialect(),
        Provider::Omnimessage => omnimessage::dialect(),
        Provider::Fomopay => fomopay::dialect(),
        Provider::Stripe => Dialect::stripe(),
        Provider::Generic => Dialect::generic("generic"),
    };
    let mut policy = RetryPolicy::default();
    policy = options.timeout_ms.map_or(policy, |ms| policy.attempt_timeout(Duration::from_millis(ms)));
    policy = options.deadline_ms.map_or(policy, |ms| policy.deadline(Duration::from_millis(ms)));
    let secret = std::env::var("API_KEY").map_err(|_| "set API_KEY to the provider's secret")?;
    Ok(Client::builder(dialect).base_url(&options.base_url).secret(secret).retry(policy).build()?)
}

async fn send_directly(client: &Client, options: &Options) -> Result<(), Failure> {
    let send = |line: std::io::Result<input::Line>| async move {
        let line = line?;
        let report = match line.operation(client) {
            Ok(operation) => Report::of_call(client, &client.resume(&operation).returning().await),
            Err(why) => Report::unusable(why),
        };
        Ok::<_, std::io::Error>((line.number, report))
    };
    let mut reports = std::pin::pin!(input::lines().map(send).buffer_unordered(options.concurrency.get()));
    let (mut printer, mut unread) = (Printer::default(), Ok(()));
    while let Some(report) = reports.next().await {
        match report {
            Ok((line, report)) => printer.print(line, &report)?,
            // The calls under way still get their results.
            Err(error) => unread = Err(error),
        }
    }
    Ok(unread?)
}
