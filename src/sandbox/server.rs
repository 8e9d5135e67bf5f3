//! The thread and the sockets, and the carrying out of faults on them.

use std::error::Error;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, oneshot};

use super::answer::Answer;
use super::fault::{Delivery, Faults, Substitute};
use super::providers::{Admission, Providers};
use super::{Fault, Request};
use crate::sync::lock;

const BACKLOG: u32 = 4096;
const MAX_REQUEST_BYTES: usize = 64 << 20;

/// Makes hyper close the connection.
type HangUp = Box<dyn Error + Send + Sync>;

/// What the server's thread shares with the test's.
#[derive(Default)]
pub(super) struct State {
    pub providers: Mutex<Providers>,
    pub faults: Faults,
    finished: Notify,
}

pub(super) struct Server {
    pub address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    pub fn start(state: Arc<State>) -> io::Result<Self> {
        let (report, started) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        // The runtime never leaves this thread: dropping one in a caller's async context would panic.
        let thread =
            thread::Builder::new().name("onceward-sandbox".into()).spawn(move || match listen(state) {
                Ok((runtime, address)) => {
                    _ = report.send(Ok(address));
                    _ = runtime.block_on(stopped);
                }
                Err(error) => _ = report.send(Err(error)),
            })?;
        let address = started.recv().map_err(io::Error::other)??;
        Ok(Self { address, running: Some((stop, thread)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.running.take() else { return };
        drop(stop);
        // Waiting means that the port is closed on return. A fault's closure may be the last owner, though.
        if thread.thread().id() != thread::current().id() {
            _ = thread.join();
        }
    }
}

fn listen(state: Arc<State>) -> io::Result<(Runtime, SocketAddr)> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let _context = runtime.enter();
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let address = socket.local_addr()?;
    runtime.spawn(accept(socket.listen(BACKLOG)?, state));
    Ok((runtime, address))
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely out of file descriptors, which spinning would not cure.
            pause(Duration::from_millis(10)).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        let state = Arc::clone(&state);
        let service = service_fn(move |request| serve(Arc::clone(&state), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn serve(state: Arc<State>, request: http::Request<Incoming>) -> Result<Response<Payload>, HangUp> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await?.to_bytes();
    let Some(request) = Request::new(&head, &body) else {
        let body = Bytes::from_static(b"No provider has this path. Start from Sandbox::url.");
        return Ok(raw(StatusCode::NOT_FOUND, body).map(Payload::whole));
    };
    let provider = request.provider;
    lock(&state.providers).requests.push(request.clone());
    let fault = state.faults.next(&request).unwrap_or_else(Fault::none);

    let answer = match fault.run {
        // In a task of its own, because hyper drops this future when the client hangs up.
        Some(time) => Some(tokio::spawn(run(Arc::clone(&state), request, time)).await?),
        None => None,
    };
    let render = |answer| lock(&state.providers).render(provider, answer);
    let mut response = match fault.substitute {
        Some(Substitute::ApiError(problem)) => render(problem.into()),
        Some(Substitute::Raw(status, body)) => raw(status, body),
        None => render(answer.ok_or("request lost")?),
    };
    response.headers_mut().extend(fault.headers);

    match fault.delivery {
        Delivery::After(delay) => {
            pause(delay).await;
            Ok(with_length(response).map(Payload::whole))
        }
        Delivery::Cut if !response.body().is_empty() => Ok(with_length(response).map(Payload::half)),
        Delivery::Cut | Delivery::Lost => Err("answer lost".into()),
    }
}

async fn run(state: Arc<State>, request: Request, time: Duration) -> Answer {
    let claim = loop {
        // Made before the check, so that no finish is missed.
        let finished = state.finished.notified();
        let admission = lock(&state.providers).admit(&request);
        match admission {
            Admission::Run(claim) => break claim,
            Admission::Answer(answer) => return answer,
            Admission::Wait => finished.await,
        }
    };
    pause(time).await;
    let answer = lock(&state.providers).run(&request, claim);
    state.finished.notify_waiters();
    answer
}

/// Even a sleep of zero would wait for the timer's next millisecond.
async fn pause(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

fn raw(status: StatusCode, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
}

/// Promises the whole body, so that a client can tell when it is cut.
fn with_length(mut response: Response<Bytes>) -> Response<Bytes> {
    let length = response.body().len();
    response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
    response
}

/// A body that hides its length from hyper, which would not send less than `Content-Length` otherwise.
struct Payload {
    data: Option<Bytes>,
    cut: bool,
}

impl Payload {
    fn whole(body: Bytes) -> Self {
        Self { data: Some(body).filter(|body| !body.is_empty()), cut: false }
    }

    fn half(body: Bytes) -> Self {
        Self { data: Some(body.slice(..body.len() / 2)), cut: true }
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = HangUp;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HangUp>>> {
        if self.data.is_none() && std::mem::take(&mut self.cut) {
            // Lets hyper flush the first half before it finds the body short and closes the connection.
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(self.data.take().map(|data| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_none() && !self.cut
    }
}
