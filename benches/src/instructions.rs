//! Counts instructions with callgrind.

use std::process::Command;

use serde::Serialize;

use crate::body::Size;
use crate::report::{row, table, whole};
use crate::{Result, process};

/// Prints what one call costs each contender, and as a multiple of what it costs the cheapest of `peers`.
///
/// The main program makes the calls when it is given `command`.
pub fn compare<C: Copy + PartialEq + Serialize>(
    title: &str,
    command: &str,
    contenders: &[C],
    peers: &[C],
    name: fn(C) -> &'static str,
) -> Result {
    let mut rows = Vec::new();
    for &contender in contenders {
        let counts = Size::ALL.into_iter().map(|size| per_call(command, &contender, size));
        rows.push((contender, counts.collect::<Result<Vec<_>>>()?));
    }
    let best = |column: usize| {
        let peers = rows.iter().filter(|(contender, _)| peers.contains(contender));
        peers.map(|(_, counts)| counts[column]).fold(f64::INFINITY, f64::min)
    };
    let title = format!("{title} (and as a multiple of the best peer's)");
    table(&title, 1, &[&["Client"][..], &Size::ALL.map(Size::name)].concat());
    for (contender, counts) in &rows {
        let cell = |(column, count): (_, &f64)| format!("{} ({:.2})", whole(*count), count / best(column));
        let cells = counts.iter().enumerate().map(cell);
        row(&[name(*contender).into()].into_iter().chain(cells).collect::<Vec<String>>());
    }
    Ok(())
}

/// Takes the difference between two runs, so that starting up and connecting cancel out.
fn per_call(command: &str, contender: &impl Serialize, size: Size) -> Result<f64> {
    let few = if matches!(size, Size::Small) { 1_280 } else { 8 };
    let arguments = [command, &serde_json::to_string(contender)?, &serde_json::to_string(&size)?];
    Ok((count(arguments, 3 * few)? - count(arguments, few)?) / (2 * few) as f64)
}

fn count(arguments: [&str; 3], calls: usize) -> Result<f64> {
    let profile = tempfile::NamedTempFile::new()?;
    let status = Command::new("valgrind")
        .args(["--tool=callgrind", "--quiet", &format!("--callgrind-out-file={}", profile.path().display())])
        .arg(process::main_program()?)
        .args(arguments)
        .arg(calls.to_string())
        .status()
        .map_err(|error| format!("cannot run valgrind: {error}"))?;
    if !status.success() {
        return Err(format!("{arguments:?} failed under callgrind").into());
    }
    let profile = std::fs::read_to_string(profile)?;
    Ok(profile.lines().find_map(|line| line.strip_prefix("summary: ")).ok_or("no summary")?.parse()?)
}
