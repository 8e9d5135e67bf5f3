//! The provider that every contender writes to, in a process of its own on loopback.

mod ledger;
mod service;

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

pub use self::ledger::Tally;
pub use self::service::{BROKEN_PATH, serve};
use crate::conditions::Conditions;
use crate::{Result, process};

/// A running server, which ends when this is dropped.
pub struct Server {
    pub url: String,
    process: Child,
}

impl Server {
    pub fn start(conditions: Conditions) -> Result<Self> {
        let mut process = process::role("server", &conditions)?.stdin(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(process.stdout.take().ok_or("no pipe")?).lines();
        Ok(Self { url: lines.next().ok_or("the server did not start")??, process })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its input first, which ends it.
        drop(self.process.wait());
    }
}

/// Reads a server's counts.
pub struct Meter {
    http: reqwest::Client,
    url: String,
}

impl Meter {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self { http: reqwest::Client::builder().no_proxy().build()?, url: url.into() })
    }

    pub async fn now(&self) -> Result<Tally> {
        self.after(0).await
    }

    /// Whether a write with this body has run.
    pub async fn has_run(&self, body: &[u8]) -> Result<bool> {
        Ok(self.http.put(&self.url).body(body.to_vec()).send().await?.json().await?)
    }

    /// Waits until this many writes have run.
    pub async fn after(&self, writes: usize) -> Result<Tally> {
        Ok(self.http.get(format!("{}/{writes}", self.url)).send().await?.json().await?)
    }
}
