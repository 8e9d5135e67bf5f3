//! What a layer costs a client that already exists.

use super::healthy::make_calls;
use crate::body::Size;
use crate::contenders::middleware::Contender::{self, *};
use crate::{Result, instructions};

pub fn run() -> Result {
    let (title, all) =
        ("Instructions per call over reqwest", [Layer, LayerTimedTwice, ReqwestRetrySameWork, ReqwestRetry]);
    instructions::compare(title, "layered", &all, &[ReqwestRetrySameWork], Contender::name)?;
    let title = "Instructions per call over hyper";
    instructions::compare(title, "layered", &[Tower, TowerRetry], &[TowerRetry], Contender::name)
}

pub async fn alone(contender: Contender, size: Size, calls: usize) -> Result {
    make_calls(|url| contender.connect(url), size, calls).await
}
