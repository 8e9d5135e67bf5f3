//! The ways to make one keyed POST. Each serialises the body, makes a key, and decodes the answer.

pub mod blocking;
pub mod middleware;
pub mod ours;
pub mod peers;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use self::ours::{Ours, Way};
use self::peers::{Backon, PlainLoop, ReqwestRetry, Retries, Single, Tuning};
use crate::Result;
use crate::body::Body;

const SECRET: &str = "om_test_0123456789abcdef0123456789abcdef";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Typed,
    Raw,
    Frozen,
    Stored,
    ReqwestRetry,
    ReqwestRetryDefault,
    Backon,
    BackonDefault,
    Plain,
    PlainDefault,
    Tuned,
}

pub trait Sender: Send + Sync {
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result>;
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Typed => "onceward",
            Self::Raw => "onceward, raw call",
            Self::Frozen => "onceward, frozen and resumed",
            Self::Stored => "onceward, frozen, saved as JSON, read and resumed",
            Self::ReqwestRetry => "reqwest-retry",
            Self::ReqwestRetryDefault => "reqwest-retry, default",
            Self::Backon => "backon",
            Self::BackonDefault => "backon, default",
            Self::Plain => "plain loop",
            Self::PlainDefault => "plain loop, default",
            Self::Tuned => "reqwest with no retries",
        }
    }

    /// Onceward is always on its default settings. A peer is tuned unless its name says otherwise.
    pub fn connect(self, url: &str, retries: Retries) -> Result<Arc<dyn Sender>> {
        Ok(match self {
            Self::Typed => Arc::new(Ours::new(url, Way::Typed)?),
            Self::Raw => Arc::new(Ours::new(url, Way::Raw)?),
            Self::Frozen => Arc::new(Ours::new(url, Way::Frozen)?),
            Self::Stored => Arc::new(Ours::new(url, Way::Stored)?),
            Self::ReqwestRetry => Arc::new(ReqwestRetry::new(url, Tuning::Tuned, retries)?),
            Self::ReqwestRetryDefault => Arc::new(ReqwestRetry::new(url, Tuning::Default, retries)?),
            Self::Backon => Arc::new(Backon::new(url, Tuning::Tuned, retries)?),
            Self::BackonDefault => Arc::new(Backon::new(url, Tuning::Default, retries)?),
            Self::Plain => Arc::new(PlainLoop::new(url, Tuning::Tuned, retries)?),
            Self::PlainDefault => Arc::new(PlainLoop::new(url, Tuning::Default, retries)?),
            Self::Tuned => Arc::new(Single::new(url)?),
        })
    }
}

/// Makes `calls` calls, going round the bodies, and returns how many succeeded.
pub async fn drive(sender: Arc<dyn Sender>, bodies: Arc<[Body]>, calls: usize, concurrency: usize) -> usize {
    let next = Arc::new(AtomicUsize::new(0));
    let lane = |_| {
        let (sender, bodies, next) = (sender.clone(), bodies.clone(), next.clone());
        async move {
            let mut finished = 0;
            while let call = next.fetch_add(1, Ordering::Relaxed)
                && call < calls
            {
                finished += usize::from(sender.send(&bodies[call % bodies.len()]).await.is_ok());
            }
            finished
        }
    };
    (0..concurrency).map(lane).collect::<JoinSet<_>>().join_all().await.into_iter().sum()
}
