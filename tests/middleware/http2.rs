//! Requests that an HTTP/2 server turns away unread.

use h2::Reason;
use http_body_util::Full;
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use onceward::http::{Request, Response};
use onceward::middleware::Report;
use onceward::{Bytes, Effect};
use reqwest::retry;
use reqwest_middleware::ClientBuilder;
use tokio::net::TcpListener;
use tower::{Layer, ServiceExt};

use crate::support::{BODY, Kind, for_both, generic};

/// Resets the first stream for this reason, and answers the others.
async fn serve(reason: Reason) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        // A request that is dropped unread would be reset.
        let mut requests = Vec::new();
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            match requests.len() {
                0 => respond.send_reset(reason),
                _ => drop(respond.send_response(Response::new(()), true)),
            }
            requests.push(request);
        }
    });
    url
}

async fn patch(kind: Kind, reason: Reason) -> Report {
    let url = serve(reason).await;
    let layer = generic().base_url(&url).build_layer().unwrap().client_sends_once();
    let report = match kind {
        Kind::Reqwest => {
            let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).retry(retry::never());
            let client =
                ClientBuilder::new(http.http2_prior_knowledge().build().unwrap()).with(layer).build();
            Report::of(&client.patch(url).body(BODY).send().await)
        }
        Kind::Tower => {
            let hyper = legacy::Client::builder(TokioExecutor::new()).http2_only(true).build_http();
            let request = Request::patch(url).body(Full::<Bytes>::from(BODY)).unwrap();
            Report::of_service(&layer.layer(hyper).oneshot(request).await)
        }
    };
    report.unwrap()
}

for_both! {
    async fn a_write_with_no_key_is_sent_again_only_if_its_stream_was_refused(kind: Kind) {
        let refused = patch(kind, Reason::REFUSED_STREAM).await;
        assert_eq!((refused.effect(), refused.attempts()), (Effect::Applied, 2), "{refused:?}");
        let reset = patch(kind, Reason::INTERNAL_ERROR).await;
        assert_eq!((reset.effect(), reset.attempts()), (Effect::Unknown, 1), "{reset:?}");
    }
}
