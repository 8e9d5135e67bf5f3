//! The layer and `tower`'s own contracts.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use axum::body::Body;
use http_body_util::{BodyExt, Full};
use onceward::Bytes;
use onceward::http::{HeaderMap, Request, Response};
use onceward::middleware::Report;
use onceward::sandbox::Fault;
use reqwest::redirect::Policy;
use tower::{BoxError, Layer, Service, ServiceExt};

use crate::support::{BODY, Kind, Rig, generic, reqwest_client};

/// Answers 503, gets ready only so many times, and panics if it is called when it is not ready.
#[derive(Default)]
struct Strict {
    is_ready: bool,
    readies_left: Arc<Mutex<u32>>,
    /// The extension of each request.
    seen: Arc<Mutex<Vec<Option<u8>>>>,
}

impl Clone for Strict {
    fn clone(&self) -> Self {
        Self { is_ready: false, readies_left: self.readies_left.clone(), seen: self.seen.clone() }
    }
}

impl Service<Request<Body>> for Strict {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = std::future::Ready<Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let mut left = self.readies_left.lock().unwrap();
        (*left, self.is_ready) = (left.checked_sub(1).ok_or("the service has closed")?, true);
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        assert!(std::mem::take(&mut self.is_ready));
        self.seen.lock().unwrap().push(request.extensions().get().copied());
        std::future::ready(Ok(Response::builder().status(503).body(Body::empty()).unwrap()))
    }
}

/// Sends a body to a path with no origin, as to a service that is bound to one server.
async fn send(service: &Strict, body: Body) -> Report {
    let layer = generic().base_url("http://localhost/v1").build_layer().unwrap();
    let request = Request::post("/v1/shipments").extension(7_u8).body(body).unwrap();
    Report::of_service(&layer.layer(service.clone()).oneshot(request).await).unwrap()
}

#[tokio::test]
async fn each_attempt_waits_for_the_service_and_has_the_requests_extensions() {
    let service = Strict { readies_left: Arc::new(3.into()), ..Strict::default() };
    let report = send(&service, BODY.into()).await;
    assert_eq!(*service.seen.lock().unwrap(), [Some(7); 3]);
    assert!(report.error().unwrap().to_string().contains("the service has closed"), "{report:?}");
}

#[tokio::test]
async fn a_body_whose_trailers_would_be_lost_is_refused() {
    let service = Strict { readies_left: Arc::new(1.into()), ..Strict::default() };
    let trailers = HeaderMap::from_iter([("checksum".parse().unwrap(), 1.into())]);
    let body = Full::<Bytes>::from(BODY).with_trailers(std::future::ready(Some(Ok(trailers))));
    let report = send(&service, Body::new(body)).await;
    assert!(report.error().unwrap().to_string().contains("trailers"), "{report:?}");
    assert!(service.seen.lock().unwrap().is_empty());
}

#[tokio::test]
async fn reqwests_error_does_not_show_the_query() {
    let (rig, http) = (Rig::new(Kind::Tower, [Fault::lose_request()]), reqwest_client(Policy::none()));
    let service = tower::service_fn(move |request: Request<reqwest::Body>| {
        let sending = http.execute(request.try_into().unwrap());
        async { sending.await.map(Response::<reqwest::Body>::from) }
    });
    let request = rig.request("PATCH", "/shipments/1?email=ana").body(BODY.into()).unwrap();
    let report = Report::of_service(&rig.http.layer.layer(service).oneshot(request).await).unwrap();
    assert!(report.error().is_some() && !format!("{report:?}").contains("email"), "{report:?}");
}
