//! What an HTTP/2 server says of the streams that it drops, and connections that go silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use h2::Reason;
use h2::server::SendResponse;
use onceward::{Bytes, Call, Cause, Client, Dialect, Effect, Error, GuardedOutcome, Method, http};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::support::brisk;

/// A body that a server must read, one that it need not, and none.
const BODIES: [&str; 3] = [r#"{"points":5}"#, "{}", ""];

/// A server behind a relay, whose streams the test answers one by one. Its client sends no keys.
struct Server {
    client: Client,
    streams: mpsc::UnboundedReceiver<Stream>,
}

struct Stream {
    respond: SendResponse<Bytes>,
    connection: Arc<Connection>,
}

#[derive(Default)]
struct Connection {
    /// The relay drops what the client sends, and says so.
    deaf: AtomicBool,
    dropped: Notify,
    go_away: Notify,
}

type Sent = JoinHandle<Result<GuardedOutcome, Error>>;

impl Server {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (arrivals, streams) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, arrivals.clone()));
            }
        });
        let builder = Client::builder(Dialect::new("any")).base_url(url).secret("s").retry(brisk());
        Self { client: builder.http(|http| http.http2_prior_knowledge()).build().unwrap(), streams }
    }

    fn call(&self, body: &'static str) -> Call<GuardedOutcome> {
        self.client.request_bytes(Method::POST, "/a", body)
    }

    fn send(&self, body: &'static str) -> Sent {
        tokio::spawn(self.call(body).into_future())
    }

    async fn next(&mut self) -> Stream {
        let next = tokio::time::timeout(Duration::from_secs(30), self.streams.recv());
        next.await.expect("no request came").unwrap()
    }

    /// Answers the next stream, checks that this completes the call, and returns how many attempts that took.
    async fn complete(&mut self, sent: Sent) -> (u32, Arc<Connection>) {
        let mut stream = self.next().await;
        stream.respond.send_response(http::Response::new(()), true).unwrap();
        (sent.await.unwrap().unwrap().attempts(), stream.connection)
    }
}

async fn serve(socket: TcpStream, arrivals: mpsc::UnboundedSender<Stream>) {
    let connection = Arc::new(Connection::default());
    let (near, far) = tokio::io::duplex(1 << 16);
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (socket.into_split(), tokio::io::split(near));
    tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
    let relayed = connection.clone();
    tokio::spawn(async move {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
            if relayed.deaf.load(SeqCst) {
                relayed.dropped.notify_one();
            } else if to_server.write_all(&buffer[..length]).await.is_err() {
                break;
            }
        }
    });

    let mut server = h2::server::handshake(far).await.unwrap();
    loop {
        tokio::select! {
            () = connection.go_away.notified() => server.abrupt_shutdown(Reason::NO_ERROR),
            next = server.accept() => {
                let Some(Ok((request, respond))) = next else { break };
                let (mut body, arrivals) = (request.into_body(), arrivals.clone());
                let stream = Stream { respond, connection: connection.clone() };
                tokio::spawn(async move {
                    while let Some(Ok(_)) = body.data().await {}
                    arrivals.send(stream).unwrap();
                });
            }
        }
    }
}

async fn assert_in_doubt(sent: Sent) {
    let error = sent.await.unwrap().unwrap_err();
    let cause = error.problem().unwrap().cause();
    assert_eq!((cause, error.effect(), error.attempts()), (Some(Cause::Dropped), Effect::Unknown, 1));
}

#[tokio::test]
async fn a_refused_stream_leaves_no_doubt_so_even_a_keyless_write_is_retried() {
    let mut server = Server::start().await;
    for body in BODIES {
        let sent = server.send(body);
        for _ in 0..6 {
            server.next().await.respond.send_reset(Reason::REFUSED_STREAM);
        }
        let error = sent.await.unwrap().unwrap_err();
        assert_eq!(
            (error.problem().unwrap().cause(), error.effect()),
            (Some(Cause::NotSent), Effect::NotApplied)
        );
    }
}

#[tokio::test]
async fn any_other_reset_leaves_doubt() {
    let mut server = Server::start().await;
    for reason in [Reason::NO_ERROR, Reason::CANCEL, Reason::INTERNAL_ERROR] {
        let sent = server.send(BODIES[0]);
        server.next().await.respond.send_reset(reason);
        assert_in_doubt(sent).await;
    }
}

#[tokio::test]
async fn a_refusal_after_the_answers_head_leaves_doubt() {
    let mut server = Server::start().await;
    let sent = server.send(BODIES[0]);
    let mut answer = server.next().await.respond.send_response(http::Response::new(()), false).unwrap();
    // A whole later exchange, by which time the head has left.
    let later = server.send(BODIES[0]);
    server.complete(later).await;
    answer.send_reset(Reason::REFUSED_STREAM);
    assert_in_doubt(sent).await;
}

#[tokio::test]
async fn only_the_streams_above_a_goaways_last_id_are_sent_again() {
    for body in BODIES {
        let mut server = Server::start().await;
        let below = server.send(body);
        let running = server.next().await;
        // Lets the settings be acknowledged, so that what the relay drops next is the request.
        let settling = server.send(body);
        server.complete(settling).await;

        running.connection.deaf.store(true, SeqCst);
        let above = server.send(body);
        running.connection.dropped.notified().await;
        running.connection.go_away.notify_one();

        assert_eq!(server.complete(above).await.0, 2);
        assert_in_doubt(below).await;
    }
}

#[tokio::test]
async fn a_silent_connection_is_given_up_within_ten_seconds() {
    let mut server = Server::start().await;
    let first = server.send(BODIES[0]);
    let (_, silent) = server.complete(first).await;
    silent.deaf.store(true, SeqCst);

    tokio::time::pause();
    let (started, patient) = (Instant::now(), brisk().attempt_timeout(Duration::from_mins(1)));
    let error = server.call(BODIES[0]).retry(patient).await.unwrap_err();
    assert!(started.elapsed() < Duration::from_secs(10), "{error}");
    assert_eq!(error.effect(), Effect::Unknown);
    tokio::time::resume();

    let next = server.send(BODIES[0]);
    assert!(!Arc::ptr_eq(&server.complete(next).await.1, &silent));
}
