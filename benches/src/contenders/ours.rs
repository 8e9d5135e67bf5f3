//! Onceward's ways to send.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use onceward::omnimessage::Client;

use super::{SECRET, Sender};
use crate::Result;
use crate::body::{Body, Plain};

pub fn client(url: &str) -> Result<Client> {
    Ok(Client::builder().base_url(url).secret(SECRET).build()?)
}

pub(super) enum Way {
    Typed,
    Raw,
    Frozen,
    Stored,
}

pub(super) struct Ours {
    client: Client,
    way: Way,
}

impl Ours {
    pub fn new(url: &str, way: Way) -> Result<Self> {
        Ok(Self { client: client(url)?, way })
    }
}

impl Sender for Ours {
    fn send<'a>(&'a self, body: &'a Body) -> BoxFuture<'a, Result> {
        let Self { client, way } = self;
        let raw = || client.post(body.path, &body.plain);
        async move {
            match (way, &body.plain) {
                (Way::Typed, Plain::One(_)) => drop(client.messages().send(&body.typed[0]).await?),
                (Way::Typed, _) => drop(client.messages().send_batch(&body.typed).await?),
                (Way::Raw, _) => drop(raw().await?),
                (Way::Frozen, _) => drop(client.resume(&raw().freeze()?).await?),
                (Way::Stored, _) => {
                    let operation = serde_json::from_str(&serde_json::to_string(&raw().freeze()?)?)?;
                    client.resume(&operation).await?;
                }
            }
            Ok(())
        }
        .boxed()
    }
}
