//! What a call costs when nothing goes wrong.

use std::sync::Arc;

use crate::body::{Body, Size};
use crate::conditions::Conditions;
use crate::contenders::Contender::{self, *};
use crate::contenders::peers::Retries;
use crate::contenders::{Sender, drive};
use crate::server::Server;
use crate::{Result, instructions};

pub fn run() -> Result {
    let peers = [ReqwestRetry, ReqwestRetryDefault, Backon, BackonDefault, Plain, PlainDefault];
    let all = [&[Typed, Raw, Frozen, Stored][..], &peers, &[Tuned]].concat();
    instructions::compare("Instructions per call", "calls", &all, &peers, Contender::name)
}

pub async fn alone(contender: Contender, size: Size, calls: usize) -> Result {
    make_calls(|url| contender.connect(url, Retries::Usual), size, calls).await
}

/// Makes healthy calls, which is what callgrind counts.
pub(super) async fn make_calls(
    connect: impl Fn(&str) -> Result<Arc<dyn Sender>>,
    size: Size,
    calls: usize,
) -> Result {
    let server = Server::start(Conditions::Fair)?;
    let sender = connect(&server.url)?;
    // Under callgrind, 64 large calls at once would come close to the timeout.
    let concurrency = if matches!(size, Size::Small) { 64 } else { 8 };
    let finished = drive(sender, [Body::new(size)].into(), calls, concurrency).await;
    if finished == calls { Ok(()) } else { Err(format!("only {finished} of {calls} calls finished").into()) }
}
