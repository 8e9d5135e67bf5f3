//! Runs parts of this program in processes of their own.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

/// The path of one of this package's programs.
pub fn program(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

pub fn main_program() -> Result<PathBuf> {
    program(env!("CARGO_PKG_NAME"))
}

/// The main program in one of its roles.
pub fn role(name: &str, argument: &impl Serialize) -> Result<Command> {
    let mut command = Command::new(main_program()?);
    command.arg(name).arg(serde_json::to_string(argument)?).stdout(Stdio::piped());
    Ok(command)
}

/// Runs a [`role`] to its end, and reads what it printed as JSON.
pub async fn output<T: DeserializeOwned>(command: Command) -> Result<T> {
    let mut command = tokio::process::Command::from(command);
    let output = command.kill_on_drop(true).spawn()?.wait_with_output().await?;
    if !output.status.success() {
        return Err(format!("{:?} failed", command.as_std()).into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Hands a value to the parent's [`output`].
pub fn reply(value: &impl Serialize) -> Result {
    println!("{}", serde_json::to_string(value)?);
    Ok(())
}

/// The most memory that this process has had resident, in MiB.
pub fn peak_memory() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(kib.ok_or("the kernel reports no peak memory")?.trim().parse::<f64>()? / 1024.0)
}
