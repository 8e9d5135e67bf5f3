//! Connections that fail, and calls that are dropped.

use std::sync::Arc;
use std::time::Duration;

use onceward::sandbox::Fault;
use onceward::{Cause, Effect, Error, NextStep, fomopay, reqwest};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Barrier, watch};
use tokio::time::sleep;

use crate::support::{Rig, brisk};

fn client(port: u16) -> onceward::Builder<fomopay::Client> {
    fomopay::Client::builder().base_url(format!("http://127.0.0.1:{port}/v1")).secret("s").retry(brisk())
}

#[tokio::test]
async fn a_failure_to_connect_leaves_no_doubt_so_even_a_keyless_write_is_retried() {
    // Bound but not listening, so the port is ours and refuses connections.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let client = client(socket.local_addr().unwrap().port()).build().unwrap();
    let error = client.post("/hooks?token=hush", &json!({})).await.unwrap_err();
    assert!(matches!(&error, Error::Exhausted(problem) if problem.cause() == Some(Cause::Connect)));
    assert_eq!((error.effect(), error.attempts()), (Effect::NotApplied, 6));
    assert!(matches!(error.next_step(), NextStep::RetryLater { .. }));
    assert!(
        error.to_string().contains("refused") && !format!("{error} {error:?}").contains("hush"),
        "{error}"
    );
}

#[tokio::test]
async fn a_connection_that_hangs_leaves_no_doubt() {
    struct Hanging;
    impl reqwest::dns::Resolve for Hanging {
        fn resolve(&self, _: reqwest::dns::Name) -> reqwest::dns::Resolving {
            Box::pin(std::future::pending())
        }
    }
    tokio::time::pause();
    let client =
        client(1).base_url("http://localhost:1").http(|http| http.dns_resolver(Hanging)).build().unwrap();
    let error = client.post("/hooks", &json!({})).await.unwrap_err();
    assert_eq!(
        (error.problem().unwrap().cause(), error.effect()),
        (Some(Cause::Connect), Effect::NotApplied)
    );
}

#[tokio::test]
async fn a_kept_alive_connection_that_closes_while_sending_is_retried_and_leaves_doubt() {
    let rig = Rig::new([Fault::none(), Fault::lose_request(), Fault::status(400)]);
    rig.write().await.unwrap();
    let error = rig.write().await.unwrap_err();
    assert_eq!((error.attempts(), error.effect()), (2, Effect::Unknown));
}

#[tokio::test]
async fn an_error_whose_body_is_cut_short_is_retried_and_leaves_doubt() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = client(listener.local_addr().unwrap().port()).build().unwrap();
    tokio::spawn(async move {
        while let Ok((mut connection, _)) = listener.accept().await {
            assert!(connection.read(&mut [0; 4096]).await.unwrap() > 0);
            connection.write_all(b"HTTP/1.1 400 No\r\ncontent-length: 99\r\n\r\n{").await.unwrap();
        }
    });
    let error = client.post("/payments", &json!({})).await.unwrap_err();
    assert_eq!((error.name(), error.effect(), error.attempts()), ("exhausted", Effect::Unknown, 6));
}

#[tokio::test]
async fn dropping_a_call_leaves_nothing_running_and_the_write_in_doubt() {
    let rig = Rig::new([Fault::delay_answer(Duration::from_secs(600)), Fault::status(402)]);
    let operation = rig.write().freeze().unwrap();
    let arrived = async {
        while rig.sandbox.requests().is_empty() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        result = rig.unplug.resume(&operation) => panic!("{result:?}"),
        () = arrived => {}
    }
    let tasks = tokio::runtime::Handle::current().metrics();
    let all_gone = async {
        while tasks.num_alive_tasks() > 0 {
            sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), all_gone).await.expect("a task outlived the call");
    assert_eq!(rig.counts(), (1, 1));
    assert_eq!(rig.unplug.resume(&operation).await.unwrap_err().effect(), Effect::Unknown);
}

#[tokio::test]
async fn a_burst_of_calls_leaves_only_so_many_connections_open() {
    const CALLS: usize = 200;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = client(listener.local_addr().unwrap().port()).build().unwrap();
    let (all_arrived, (closing, mut closed)) = (Arc::new(Barrier::new(CALLS)), watch::channel(0));
    tokio::spawn(async move {
        while let Ok((mut connection, _)) = listener.accept().await {
            let (all_arrived, closing) = (all_arrived.clone(), closing.clone());
            tokio::spawn(async move {
                while connection.read(&mut [0; 4096]).await.is_ok_and(|length| length > 0) {
                    all_arrived.wait().await;
                    connection.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
                }
                closing.send_modify(|closed| *closed += 1);
            });
        }
    });
    futures_util::future::try_join_all((0..CALLS).map(|_| client.get("/a").into_future())).await.unwrap();
    let trimmed = closed.wait_for(|closed| CALLS - closed <= 128);
    tokio::time::timeout(Duration::from_secs(30), trimmed).await.expect("the pool kept them all").unwrap();
}
