//! A body whose start has been read.

use std::fmt;
use std::future::poll_fn;
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::{Body as HttpBody, Frame, SizeHint};

/// The body of a response that the layer hands back. It yields what the layer has read, and then the rest.
pub struct Body<B> {
    pub(super) start: Bytes,
    trailers: Option<Box<HeaderMap>>,
    rest: Option<B>,
}

impl<B: HttpBody<Data = Bytes> + Unpin> Body<B> {
    pub(super) fn unread(body: B) -> Self {
        Self { start: Bytes::new(), trailers: None, rest: Some(body) }
    }

    /// Reads until the body ends, or is found to be longer than `limit`.
    pub(super) fn read(&mut self, limit: usize) -> impl Future<Output = Result<(), B::Error>> {
        // Most bodies come in one piece, which is not copied.
        let mut joined = Vec::new();
        poll_fn(move |context| {
            while let Some(rest) = &mut self.rest
                && self.start.len() + joined.len() <= limit
            {
                let frame = match rest.is_end_stream() {
                    true => None,
                    false => ready!(Pin::new(rest).poll_frame(context)).transpose()?,
                };
                match frame.map(Frame::into_data) {
                    Some(Ok(data)) if self.start.is_empty() && joined.is_empty() => self.start = data,
                    Some(Ok(data)) => {
                        joined.extend_from_slice(&take(&mut self.start));
                        joined.extend_from_slice(&data);
                    }
                    Some(Err(other)) => self.trailers = other.into_trailers().ok().map(Box::new),
                    None => self.rest = None,
                }
            }
            if !joined.is_empty() {
                self.start = take(&mut joined).into();
            }
            Poll::Ready(Ok(()))
        })
    }

    /// Whether its start is all there is to it.
    pub(super) fn is_plain(&self) -> bool {
        self.rest.is_none() && self.trailers.is_none()
    }
}

impl<B: HttpBody<Data = Bytes> + Unpin> HttpBody for Body<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if !self.start.is_empty() {
            Poll::Ready(Some(Ok(Frame::data(take(&mut self.start)))))
        } else if let Some(rest) = &mut self.rest {
            Pin::new(rest).poll_frame(context)
        } else {
            Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(*trailers))))
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.trailers.is_none() && self.rest.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.start.len() as u64)
            + self.rest.as_ref().map_or(SizeHint::with_exact(0), B::size_hint)
    }
}

/// Shows none of the body, which may be personal.
impl<B> fmt::Debug for Body<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
