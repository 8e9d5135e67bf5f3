//! What a call costs when nothing goes wrong.

use std::time::Instant;

use tokio::process::Command;

use crate::body::{Body, Message, Size};
use crate::conditions::Conditions;
use crate::contenders::Contender::{self, *};
use crate::contenders::peers::Retries;
use crate::contenders::{drive, ours};
use crate::report::{median, row, table, whole};
use crate::server::Server;
use crate::{Result, process};

/// How many calls are made at once, and how many in the shorter run. The longer makes three times as many.
fn shape(size: Size) -> (usize, usize) {
    match size {
        Size::Small => (64, 1_280),
        // Under callgrind, 64 of these at once would come close to the timeout.
        Size::Large | Size::Batch => (8, 8),
    }
}

pub async fn run() -> Result {
    let mut rows = Vec::new();
    for contender in [Typed, Raw, Frozen, Stored, ReqwestRetry, Backon, Plain, Tuned] {
        let small = per_call(contender, Size::Small).await?;
        let large = per_call(contender, Size::Large).await?;
        let batch = per_call(contender, Size::Batch).await?;
        rows.push((contender, [small, large, batch]));
    }
    let (_, yardstick) =
        rows.iter().find(|(contender, _)| *contender == ReqwestRetry).ok_or("no yardstick")?;
    table(
        "Instructions per call (and as a multiple of reqwest-retry's)",
        1,
        &["Client", "200 B", "1 MB", "1,000 items"],
    );
    for (contender, counts) in &rows {
        let cells = counts
            .iter()
            .zip(yardstick)
            .map(|(count, peer)| format!("{} ({:.2})", whole(*count), count / peer));
        row(&[contender.name().into()].into_iter().chain(cells).collect::<Vec<String>>());
    }
    blocking().await
}

/// Makes healthy calls, which is what callgrind counts.
pub async fn alone(contender: Contender, size: Size, calls: usize) -> Result {
    let server = Server::start(Conditions::Fair)?;
    let sender = contender.connect(&server.url, Retries::Usual)?;
    let finished = drive(sender, [Body::new(size)].into(), calls, shape(size).0).await;
    if finished == calls { Ok(()) } else { Err(format!("only {finished} of {calls} calls finished").into()) }
}

/// Takes the difference between two runs, so that starting up and connecting cancel out.
async fn per_call(contender: Contender, size: Size) -> Result<f64> {
    let (_, few) = shape(size);
    let many = 3 * few;
    let (short, long) =
        tokio::try_join!(instructions(contender, size, few), instructions(contender, size, many))?;
    Ok((long - short) / (many - few) as f64)
}

async fn instructions(contender: Contender, size: Size, calls: usize) -> Result<f64> {
    let profile = tempfile::NamedTempFile::new()?;
    let status = Command::new("valgrind")
        .args(["--tool=callgrind", "--quiet", &format!("--callgrind-out-file={}", profile.path().display())])
        .arg(process::main_program()?)
        .args([
            "calls",
            &serde_json::to_string(&contender)?,
            &serde_json::to_string(&size)?,
            &calls.to_string(),
        ])
        .status()
        .await
        .map_err(|error| format!("cannot run valgrind: {error}"))?;
    if !status.success() {
        return Err(format!("{} failed under callgrind", contender.name()).into());
    }
    let profile = std::fs::read_to_string(profile)?;
    Ok(profile.lines().find_map(|line| line.strip_prefix("summary: ")).ok_or("no summary")?.parse()?)
}

/// Times `.wait()` against `.await`, one call at a time and turn about.
async fn blocking() -> Result {
    let server = Server::start(Conditions::Fair)?;
    // One client each, since a connection belongs to the runtime that opened it.
    let (for_await, for_wait) = (ours::client(&server.url)?, ours::client(&server.url)?);
    let message = Message::numbered(0).typed();
    let (mut awaited, mut waited) = (Vec::new(), Vec::new());
    for _ in 0..5_000 {
        let started = Instant::now();
        for_await.messages().send(&message).await?;
        let between = Instant::now();
        for_wait.messages().send(&message).wait()?;
        waited.push(between.elapsed().as_secs_f64() * 1e6);
        awaited.push((between - started).as_secs_f64() * 1e6);
    }
    table("One call at a time", 1, &["Call", "Median, µs"]);
    row(&["`.await`", &whole(median(&awaited))]);
    row(&["`.wait()`", &whole(median(&waited))]);
    Ok(())
}
