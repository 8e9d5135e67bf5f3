//! The ways to make one keyed POST from a thread that has no runtime.

use backon::{BlockingRetryable, ExponentialBuilder};
use reqwest::blocking::Client;
use reqwest::{redirect, retry};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ours;
use super::peers::{TIMEOUT, Target, Tuning, is_transient, new_key, request};
use crate::Result;
use crate::body::{Body, Plain};

pub type Sender = Box<dyn Fn(&Body) -> Result + Sync>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Typed,
    Backon,
    BackonDefault,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Typed => "onceward, `.wait()`",
            Self::Backon => "backon over blocking reqwest",
            Self::BackonDefault => "backon over blocking reqwest, default",
        }
    }

    pub fn connect(self, url: &str) -> Result<Sender> {
        match self {
            Self::Typed => typed(url),
            Self::Backon => backon(url, Tuning::Tuned),
            Self::BackonDefault => backon(url, Tuning::Default),
        }
    }
}

fn typed(url: &str) -> Result<Sender> {
    let client = ours::client(url)?;
    Ok(Box::new(move |body| {
        match body.plain {
            Plain::One(_) => drop(client.messages().send(&body.typed[0]).wait()?),
            _ => drop(client.messages().send_batch(&body.typed).wait()?),
        }
        Ok(())
    }))
}

fn backon(url: &str, tuning: Tuning) -> Result<Sender> {
    let mut builder = Client::builder().timeout(TIMEOUT).no_proxy();
    if tuning == Tuning::Tuned {
        builder = builder.retry(retry::never()).redirect(redirect::Policy::none());
    }
    let (http, target) = (builder.build()?, Target::new(url, tuning)?);
    Ok(Box::new(move |body| {
        let key = new_key();
        let attempt = || {
            request!(http, target, body.path, &key, &body.plain).send()?.error_for_status()?.json::<Value>()
        };
        attempt.retry(ExponentialBuilder::default()).when(is_transient).call()?;
        Ok(())
    }))
}
