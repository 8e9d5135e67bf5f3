//! The layer among other `reqwest-middleware` layers.

use std::pin::Pin;
use std::time::Duration;

use onceward::Effect;
use onceward::http::Extensions;
use onceward::middleware::{Outcome, Report};
use onceward::sandbox::Fault;
use reqwest::{Request, Response, redirect, retry};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Next, Result};

use crate::support::{BODY, Kind, Rig, SECRET, brisk, reqwest_client};

type Handling<'a> = Pin<Box<dyn Future<Output = Result<Response>> + Send + 'a>>;

fn builder() -> ClientBuilder {
    ClientBuilder::new(reqwest_client(redirect::Policy::none()))
}

fn post(client: &ClientWithMiddleware, rig: &Rig) -> reqwest_middleware::RequestBuilder {
    client.post(format!("{}/shipments", rig.url)).bearer_auth(SECRET).body(BODY)
}

/// Sends a request again until it succeeds, as an ordinary retry layer does.
fn careless<'a>(request: Request, extensions: &'a mut Extensions, next: Next<'a>) -> Handling<'a> {
    Box::pin(async move {
        loop {
            match next.clone().run(request.try_clone().unwrap(), extensions).await {
                Ok(response) if response.status().is_success() => return Ok(response),
                _ => {}
            }
        }
    })
}

#[tokio::test]
async fn a_response_keeps_what_reqwest_knows_of_it() {
    let rig = Rig::new(Kind::Reqwest, [Fault::raw(200, "done")]);
    let response = post(&builder().with(rig.http.layer.clone()).build(), &rig).send().await.unwrap();
    assert_eq!(
        (response.url().as_str(), response.content_length()),
        (&*format!("{}/shipments", rig.url), Some(4))
    );
    assert_eq!(response.remote_addr().map(|address| address.port()), response.url().port());
}

#[tokio::test]
async fn a_requests_timeout_is_that_of_each_attempt() {
    let rig = Rig::new(Kind::Reqwest, [Fault::delay_answer(Duration::from_millis(100))]);
    let layer =
        crate::support::generic().retry(brisk().attempt_timeout(Duration::from_millis(1))).base_url(&rig.url);
    let client = builder().with(layer.build_layer().unwrap()).build();
    let result = post(&client, &rig).timeout(Duration::from_mins(1)).send().await;
    assert!(matches!(Report::of(&result).unwrap().outcome(), Outcome::Created));
}

#[tokio::test]
async fn an_earlier_layer_that_retries_resumes_the_write() {
    let rig = Rig::new(Kind::Reqwest, [Fault::status(502).after_running(), Fault::status(429)]);
    let client = builder().with(careless).with(rig.http.layer.clone()).build();
    post(&client, &rig).with_extension(brisk().attempts(1)).send().await.unwrap();
    assert_eq!(rig.counts(), (3, 1));
}

#[tokio::test]
async fn the_clients_own_retries_cannot_make_a_write_that_ran_look_refused() {
    let rig = Rig::unpromised(Kind::Reqwest, [Fault::status(502).after_running(), Fault::status(400)]);
    let retries = retry::for_host("127.0.0.1").no_budget().classify_fn(|attempt| match attempt.status() {
        Some(status) if status.is_server_error() => attempt.retryable(),
        _ => attempt.success(),
    });
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).retry(retries).build().unwrap();
    let result = post(&ClientBuilder::new(http).with(rig.http.layer.clone()).build(), &rig).send().await;
    let report = Report::of(&result).unwrap();
    assert_eq!((report.attempts(), report.effect(), rig.counts()), (1, Effect::Unknown, (2, 1)));
}

#[tokio::test]
async fn a_later_layers_error_ends_the_call() {
    fn failing<'a>(_: Request, _: &'a mut Extensions, _: Next<'a>) -> Handling<'a> {
        Box::pin(async { Err(reqwest_middleware::Error::middleware(std::io::Error::other("no cookie jar"))) })
    }
    let rig = Rig::new(Kind::Reqwest, []);
    let result = post(&builder().with(rig.http.layer.clone()).with(failing).build(), &rig).send().await;
    let report = Report::of(&result).unwrap();
    assert_eq!((report.attempts(), report.effect()), (1, Effect::Unknown));
    assert!(result.unwrap_err().to_string().contains("no cookie jar"));
}

#[tokio::test]
async fn a_response_that_a_later_layer_makes_is_not_taken_for_a_redirect() {
    fn answering<'a>(_: Request, _: &'a mut Extensions, _: Next<'a>) -> Handling<'a> {
        Box::pin(async { Ok(onceward::http::Response::new("{}").into()) })
    }
    let rig = Rig::new(Kind::Reqwest, []);
    let result = post(&builder().with(rig.http.layer.clone()).with(answering).build(), &rig).send().await;
    assert_eq!(Report::of(&result).unwrap().effect(), Effect::Applied);
}

#[tokio::test]
async fn a_write_in_doubt_stays_in_the_extensions_until_it_is_settled() {
    let rig = Rig::new(Kind::Reqwest, [Fault::status(500).after_running()]);
    let (client, mut extensions) = (builder().with(rig.http.layer.clone()).build(), Extensions::new());
    let mut send = async |request: reqwest_middleware::RequestBuilder| {
        Report::of(&client.execute_with_extensions(request.build().unwrap(), &mut extensions).await).unwrap()
    };
    send(post(&client, &rig)).await;
    assert_eq!(send(post(&client, &rig).header("idempotency-key", "other")).await.attempts(), 0);
    assert!(matches!(send(post(&client, &rig)).await.outcome(), Outcome::Replayed));
    assert!(matches!(send(post(&client, &rig)).await.outcome(), Outcome::Created));
    assert_eq!(rig.counts(), (3, 2));
}
