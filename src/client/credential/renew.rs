//! Keeps a client's OAuth token alive.

use http::StatusCode;
use tokio::time::{Instant, timeout_at};
use tracing::instrument::WithSubscriber;

use super::oauth::NoToken;
use crate::answer::Answer;
use crate::client::Client;
use crate::error::Failure;
use crate::invalid::BoxError;
use crate::operation::Operation;
use crate::problem::{Cause, Source};
use crate::retry::classify::{AttemptResult, Verdict};

impl Client {
    /// Waits until `limit` for a new token if the current one has expired. One that soon will is replaced in the
    /// background. The error is the result of an attempt that cannot be made.
    pub(crate) async fn renew_token(&self, limit: Instant) -> Result<(), Box<AttemptResult>> {
        let (token, now, began) = (self.keyring().current(), self.now(), Instant::now());
        if token.has_expired(now) {
            let renewed = timeout_at(limit, self.keyring().refresh(&token, began)).await;
            let late = |_| Err(BoxError::from("no token came in time").into());
            renewed.unwrap_or_else(late).map_err(without_token)?;
        } else if token.is_due(now) && self.keyring().may_ask() {
            let client = self.clone();
            let renewal = async move {
                if let Err(error) = client.keyring().refresh(&token, began).await {
                    let provider = client.dialect().name;
                    tracing::warn!(target: "onceward", provider, %error, "the token could not be renewed");
                }
            };
            tokio::spawn(renewal.with_current_subscriber());
        }
        Ok(())
    }

    /// Says what to do about an operation that is in the wrong scope only because tokens are taken to be scopes.
    pub(crate) fn blame_tokens(&self, operation: &Operation) -> Option<Source> {
        let why = "each OAuth token is taken to have keys of its own; if they belong to the account, \
                   add `keys_outlive_secrets` to the dialect";
        let token = self.keyring().current();
        (token.scope_is_a_token() && operation.request().account.admits(&token.account))
            .then(|| BoxError::from(why).into())
    }
}

/// A refusal counts as the 401 that the write would get, which ends a call and makes an outbox wait.
fn without_token(why: Source) -> Box<AttemptResult> {
    let (is_refusal, retry_after) =
        why.downcast_ref().map_or_default(|it: &NoToken| (it.is_refusal, it.retry_after));
    let mut result = AttemptResult { retry_after, ..AttemptResult::unanswered(Cause::Credential, Some(why)) };
    if is_refusal {
        result.verdict = Verdict::Stop(Failure::Rejected);
        result.answer = Some(Answer { status: StatusCode::UNAUTHORIZED, ..Answer::default() });
    }
    Box::new(result)
}
