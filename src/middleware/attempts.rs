//! Drives the client's engine, with attempts that go through the wrapped client.

use std::mem::{replace, take};
use std::pin::pin;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Response};
use hyper::body::Body as HttpBody;
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::IdempotencyLayer;
use super::body::Body;
use super::report::Report;
use super::request::{Frozen, Request};
use crate::account::Account;
use crate::advice::NextStep;
use crate::client::credential::Secret;
use crate::client::engine::{Sender, Sending};
use crate::client::transport::BYTE_ORDER_MARK;
use crate::client::transport::custom::{self, TransportError};
use crate::client::transport::unsent::Progress;
use crate::dialect::when::Reply;
use crate::error::{Error, Failure};
use crate::history::Evidence;
use crate::invalid::BoxError;
use crate::operation::{self, Operation};
use crate::problem::{Cause, Details};
use crate::retry::classify::{AttemptResult, Verdict, classify};
use crate::retry::rules::Rules;

/// The most bytes of an error's body that are read before it is handed back.
const LONGEST_ERROR: usize = 1 << 20;

/// The wrapped client, holding all of one request but its headers and any body that is in memory.
pub(super) trait Wrapped: Send {
    type Body: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + Unpin;

    /// The method and the URL, as they are sent.
    fn target(&self) -> (Method, String);

    /// Sends the request once. If there is no `body`, it sends the stream that it holds.
    fn send(
        &mut self,
        headers: HeaderMap,
        body: Option<Bytes>,
    ) -> impl Future<Output = Result<Response<Self::Body>, Unanswered>> + Send;

    /// Whether the last response came from another URL than the request's.
    fn was_redirected(&self) -> bool;

    /// Learns that this write may have run, and that the call has not settled it.
    fn left_in_doubt(&mut self, _operation: &Operation) {}
}

/// Why the wrapped client gave no response.
pub(super) enum Unanswered {
    /// A later attempt may fare better.
    Passing(TransportError),
    /// It is not known to be the network's doing, so the call ends.
    Final(BoxError),
}

impl IdempotencyLayer {
    /// Sends a request until it is settled, and returns the last response with its report.
    pub(super) async fn run<W: Wrapped>(
        &self,
        wrapped: &mut W,
        request: &mut Request,
    ) -> Result<(Response<Body<W::Body>>, Report), Error> {
        let client = &*self.accounts.client_for(&request.headers)?;
        let policy = &request.policy(client)?;
        let Frozen { operation, endpoint, key_value } = request.freeze(client)?;
        let rules = Rules { dialect: client.dialect(), endpoint, policy };
        let sending = &Sending { client, rules, operation: &operation };
        let (sends_once, response, in_doubt) = (self.sends_once, None, false);
        let mut attempts = Attempts { sending, wrapped, request, key_value, sends_once, response, in_doubt };

        let (span, started) = (sending.span(), Instant::now());
        let result = {
            // Pinned first, so that wrapping it does not copy it.
            let running = pin!(sending.run_with(&mut attempts, started));
            running.instrument(span.clone()).await
        };
        let success = result.as_ref().ok().map(|receipt| (receipt.success, receipt.answer.status));
        sending.finish(&span, success, result.as_ref().err(), started);

        if result.is_err() && attempts.in_doubt {
            attempts.wrapped.left_in_doubt(&operation);
        }
        match (attempts.response, result) {
            (Some(mut response), Ok(receipt)) => {
                let report = Report::of_success(&receipt);
                if response.headers().is_empty() {
                    *response.headers_mut() = receipt.answer.headers;
                }
                Ok((response, report))
            }
            (Some(response), Err(error)) => Ok((response, error.into())),
            (None, result) => Err(result.err().expect("a success has its response")),
        }
    }
}

/// One call's attempts.
struct Attempts<'a, W: Wrapped> {
    sending: &'a Sending<'a>,
    wrapped: &'a mut W,
    request: &'a mut Request,
    key_value: Option<HeaderValue>,
    sends_once: bool,
    /// The last attempt's, unless it would mislead. A plain success lends its headers to the attempt's result.
    response: Option<Response<Body<W::Body>>>,
    /// Whether an attempt was seen to leave doubt.
    in_doubt: bool,
}

impl<W: Wrapped> Sender for &mut Attempts<'_, W> {
    async fn attempt(&mut self, secret: &Secret, limit: Instant, sent_at: SystemTime) -> AttemptResult {
        let headers = match self.headers(secret) {
            Ok(headers) => headers,
            Err(error) => return error.into(),
        };
        let exchanged = {
            let exchange = pin!(self.exchange(headers));
            timeout_at(limit, exchange).await
        };
        let mut result = match exchanged {
            Ok(Ok(response)) => self.classify(response, secret, sent_at),
            Ok(Err(Unanswered::Passing(error))) => error.into(),
            Ok(Err(Unanswered::Final(why))) => AttemptResult {
                verdict: Verdict::Stop(Failure::Exhausted),
                ..AttemptResult::unanswered(Cause::Dropped, Some(why.into()))
            },
            Err(_) => AttemptResult::unanswered(Cause::Timeout, None),
        };
        match result.evidence {
            Evidence::MayHaveRun | Evidence::Unanswered => self.in_doubt = true,
            // The refusal, or the failure to connect, may be that of a request that followed one that ran.
            Evidence::NotRun | Evidence::KeyIsFree if !self.sends_once && self.is_write() => {
                result.evidence = Evidence::MayHaveRun;
                let why = "the wrapped client may have sent it before, unless you state `client_sends_once`";
                result.source.get_or_insert_with(|| BoxError::from(why).into());
            }
            _ => {}
        }
        result
    }

    fn discard_answer(&mut self) {
        self.response = None;
    }

    /// A stream's operation lacks its body, so it is given to an account that no client has, and cannot be resumed.
    fn amend(&self, details: &mut Details) {
        if self.request.is_streamed() {
            let (request, history) = (details.operation.request(), details.operation.history().get());
            let account = Arc::new(Account { selector: Some(0), ..Account::clone(&request.account) });
            details.operation =
                Operation::restored(operation::Request { account, ..request.clone() }, history);
            if let NextStep::ResumeLater { .. } = details.advice.next_step {
                details.advice.next_step = NextStep::Reconcile;
            }
        }
    }
}

impl<W: Wrapped> Attempts<'_, W> {
    fn is_write(&self) -> bool {
        self.request.method != Method::GET
    }

    fn headers(&mut self, secret: &Secret) -> Result<HeaderMap, TransportError> {
        // The copy is the one that stays, since it has no room for more headers.
        let (connection, copy) = (self.sending.client.connection(), self.request.headers.clone());
        let mut headers = replace(&mut self.request.headers, copy);
        connection.complete(&mut headers, self.sending.operation, secret, self.key_value.clone());
        if secret.signer.is_none() {
            return Ok(headers);
        }
        let ((method, url), body) = (self.wrapped.target(), self.request.body.clone().unwrap_or_default());
        connection.sign(secret, custom::request(method, &url, headers, body)?)
    }

    /// Sends the request, and reads as much of the response as says what became of it.
    async fn exchange(&mut self, headers: HeaderMap) -> Result<Response<Body<W::Body>>, Unanswered> {
        let sent = self.wrapped.send(headers, self.request.body.clone()).await;
        let mut response = sent.map_err(|unanswered| self.detect_unsent(unanswered))?.map(Body::unread);
        if let Some(limit) = self.to_read(&response) {
            let broken =
                |error: <W::Body as HttpBody>::Error| Unanswered::Passing(TransportError::dropped(error));
            response.body_mut().read(limit).await.map_err(broken)?;
        }
        Ok(response)
    }

    /// Takes the doubt from a request that the connection turned away unread.
    fn detect_unsent(&self, mut unanswered: Unanswered) -> Unanswered {
        let progress =
            Progress::unwatched(&self.request.method, self.request.body.as_ref().map_or(0, Bytes::len));
        if let Unanswered::Passing(error @ TransportError { cause: Cause::Dropped, .. }) = &mut unanswered
            && progress.shows_unsent(&*error.source)
        {
            error.cause = Cause::NotSent;
        }
        unanswered
    }

    /// A write's answer is read, so that one which breaks off is retried under its key. A download or a stream of
    /// events is the caller's to read.
    fn to_read(&self, response: &Response<Body<W::Body>>) -> Option<usize> {
        let limit = self.sending.client.connection().answer_limit;
        let is_json = || {
            let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
            let name = media_type.and_then(|text| text.split(';').next()).unwrap_or_default();
            let name = name.trim().to_ascii_lowercase();
            name == operation::JSON || name.ends_with("+json")
        };
        let is_bounded =
            || response.body().size_hint().exact().map_or_else(is_json, |length| length <= limit as u64);
        match response.status().as_u16() {
            300.. => Some(LONGEST_ERROR),
            200.. if self.is_write() && limit > 0 && is_bounded() => Some(limit),
            _ => None,
        }
    }

    /// Says what a response means, and keeps it to hand back.
    fn classify(
        &mut self,
        mut response: Response<Body<W::Body>>,
        secret: &Secret,
        sent_at: SystemTime,
    ) -> AttemptResult {
        let Sending { client, rules, operation } = self.sending;
        let (status, redirected) = (response.status(), self.is_write() && self.wrapped.was_redirected());
        if status.is_success() && !redirected {
            let body = &response.body().start;
            let body = body.slice_ref(body.trim_prefix(BYTE_ORDER_MARK));
            let result = classify(
                rules,
                Reply { status, headers: take(response.headers_mut()), body },
                false,
                sent_at,
            );
            if let Verdict::Done(_) = result.verdict {
                self.response = Some(response);
                return result;
            }
            *response.headers_mut() = result.answer.map_or_default(|answer| answer.headers);
        }

        // Errors are printed, so they get a copy in which the secret is starred out.
        let mut copy = Response::new(response.body().start.to_vec());
        (*copy.status_mut(), *copy.headers_mut()) = (status, response.headers().clone());
        let reply = client.connection().reply(copy, secret, rules.endpoint.returns_secret);
        let mut result = classify(rules, reply, operation.history().get().is_first_use(), sent_at);
        if redirected {
            let why = BoxError::from(
                "that answer came from another URL, as the wrapped client followed a redirect",
            );
            (result.verdict, result.evidence) = (Verdict::Stop(Failure::Rejected), Evidence::MayHaveRun);
            return AttemptResult { retry_after: None, source: Some(why.into()), ..result };
        }
        // A body that is still compressed may hide the code that says that the key has been used.
        if result.evidence == Evidence::NotRun && response.headers().contains_key(CONTENT_ENCODING) {
            result.evidence = Evidence::MayHaveRun;
        }
        // A caller who looks only at the status must not take a failed write for a success.
        let misleads = status.is_success() && self.is_write() && !matches!(result.verdict, Verdict::Done(_));
        self.response = (!misleads).then_some(response);
        result
    }
}
