//! Tells when a request that failed on an open connection cannot have run.
//!
//! A server promises that it has not processed a stream that it refuses, or one above the last id in its GOAWAY
//! (RFC 9113, section 8.7), and hyper cancels the requests that are still queued when a connection ends.
//!
//! hyper reports the same GOAWAY or cancellation for a stream whose head left just before the connection ended,
//! if it had not yet begun on the body. That is harmless unless the head alone is enough to run the write.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use crate::operation::Request;

/// A body this short, such as `{}` or `null`, says nothing, so a server may act without waiting for it.
const SAYS_NOTHING: usize = 4;

/// What is known of how far a request got.
pub(crate) enum Progress {
    /// Its head alone can change nothing.
    HeadIsHarmless,
    /// Set once hyper has begun on its body.
    BodyBegun(Arc<AtomicBool>),
}

/// Says whether a request may still leave.
pub(crate) type Permit = Arc<dyn Fn() -> bool + Send + Sync>;

tokio::task_local! {
    /// Asked as a request's body is about to be written, which may be long after its attempt began.
    pub(crate) static PERMIT: Permit;
}

#[derive(Debug, thiserror::Error)]
#[error("it was too late to send it")]
struct TooLate;

impl Progress {
    /// The body to send, and its progress.
    pub fn watch(request: &Request) -> (Option<reqwest::Body>, Self) {
        let (rest, permit) = (request.body.clone(), PERMIT.try_get().ok());
        let says_something = rest.len() > SAYS_NOTHING;
        if says_something && permit.is_none() {
            (Some(rest.into()), Self::HeadIsHarmless)
        } else if !says_something && request.method.is_safe() {
            (None, Self::HeadIsHarmless)
        } else {
            let begun = Arc::default();
            let body = reqwest::Body::wrap(Watched { rest, permit, begun: Arc::clone(&begun) });
            (Some(body), if says_something { Self::HeadIsHarmless } else { Self::BodyBegun(begun) })
        }
    }

    /// For a request that another client sends, with a body of this length.
    #[cfg(any(feature = "reqwest-middleware", feature = "tower"))]
    pub fn unwatched(method: &http::Method, length: usize) -> Self {
        if length > SAYS_NOTHING || method.is_safe() {
            Self::HeadIsHarmless
        } else {
            Self::BodyBegun(Arc::default())
        }
    }

    /// Only for an error that came in place of the answer's head.
    pub fn shows_unsent(&self, error: &(dyn Error + 'static)) -> bool {
        let (canceled_is_proof, go_away_is_proof) = match self {
            Self::HeadIsHarmless => (true, true),
            Self::BodyBegun(begun) => (false, begun.load(Ordering::Acquire)),
        };
        std::iter::successors(Some(error), |&cause| cause.source()).any(|cause| {
            match cause.downcast_ref::<h2::Error>().filter(|error| error.is_remote()) {
                Some(error) if error.is_go_away() => go_away_is_proof,
                Some(error) => error.reason() == Some(h2::Reason::REFUSED_STREAM),
                None => {
                    canceled_is_proof
                        && (cause.is::<TooLate>()
                            || cause.downcast_ref().is_some_and(hyper::Error::is_canceled))
                }
            }
        })
    }
}

struct Watched {
    rest: Bytes,
    permit: Option<Permit>,
    begun: Arc<AtomicBool>,
}

impl Body for Watched {
    type Data = Bytes;
    type Error = TooLate;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, TooLate>>> {
        if self.permit.take().is_some_and(|may_leave| !may_leave()) {
            return Poll::Ready(Some(Err(TooLate)));
        }
        self.begun.store(true, Ordering::Release);
        let rest = std::mem::take(&mut self.rest);
        Poll::Ready((!rest.is_empty()).then(|| Ok(Frame::data(rest))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.begun.load(Ordering::Acquire)
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.rest.len() as u64)
    }
}
