//! What the layer hands back.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::Router;
use axum::response::Redirect;
use axum::routing::{any, get, post};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use onceward::Effect::{Applied, Unknown};
use onceward::http::{Request, StatusCode};
use onceward::middleware::Outcome;
use onceward::sandbox::{Fault, Provider};
use onceward::unplug;

use crate::support::{BODY, Http, Kind, Rig, SECRET, for_both, generic, serve};

for_both! {
    async fn a_response_comes_back_whole(kind: Kind) {
        let long = "x".repeat(3 << 20);
        for (status, limit) in [(200, 16 << 20), (200, 1000), (400, 1000)] {
            let fault = Fault::raw(status, &long).header("x-note", "kept");
            let ending = Rig::with(kind, generic().answer_limit(limit), Provider::Generic, [fault]).write().await;
            assert!(ending.status() == Some(status) && ending.text() == long);
            assert_eq!(ending.response.unwrap().headers()["x-note"], "kept");
        }
    }

    async fn the_last_answer_is_handed_back_when_attempts_run_out(kind: Kind) {
        let rig = Rig::new(kind, (1..=6).map(|number| Fault::raw(503, format!("busy {number}"))));
        let ending = rig.write().await;
        assert_eq!((ending.summary(), ending.text()), ((Some(503), Unknown, "resume"), "busy 6"));
    }

    async fn an_earlier_answer_is_not_handed_back_for_a_later_attempt(kind: Kind) {
        let rig = Rig::new(kind, [vec![Fault::status(429); 5], vec![Fault::lose_answer()]].concat());
        assert_eq!(rig.write().await.summary(), (None, Unknown, "resume"));
    }

    async fn a_failure_that_calls_itself_a_success_is_an_error(kind: Kind) {
        let fault = Fault::raw(200, r#"{"title":"no"}"#).header("content-type", "application/problem+json");
        assert_eq!(Rig::new(kind, [fault]).write().await.summary(), (None, Unknown, "reconcile"));
    }

    async fn a_conflict_that_means_already_done_is_reported_as_that(kind: Kind) {
        let rig = Rig::with(kind, unplug::Client::builder(), Provider::Unplug, []);
        let order = async || rig.http.send(rig.request("POST", "/orders"), r#"{"external_order_id":"A-1"}"#).await;
        let (first, second) = (order().await, order().await);
        assert_eq!(second.summary(), (Some(409), Applied, "none"));
        assert!(matches!(second.report().outcome(), Outcome::AlreadyExists { id: Some(id) } if first.text().contains(id)));
    }

    async fn an_echoed_secret_stays_in_the_response_and_out_of_the_report(kind: Kind) {
        let rig = Rig::new(kind, [Fault::raw(401, format!(r#"{{"detail":"bad key {SECRET}"}}"#))]);
        let ending = rig.write().await;
        let shown = format!("{} {:?} {:?}", ending.error(), ending.report(), rig.http.layer);
        assert!(ending.text().contains(SECRET) && shown.contains("bad key") && !shown.contains(SECRET), "{shown}");
    }

    async fn a_stream_of_events_is_handed_back_as_it_comes(kind: Kind) {
        let events = async || {
            let endless = stream::iter([Ok::<_, Infallible>("data: 1\n\n")]).chain(stream::pending());
            ([("content-type", "text/event-stream")], axum::body::Body::from_stream(endless))
        };
        let url = serve(Router::new().route("/", any(events))).await;
        let http = Http { kind, layer: generic().base_url(&url).build_layer().unwrap(), follows_redirects: false };
        for request in [Request::get(&url), Request::post(&url)] {
            let (response, _) = http.start(request.body("".into()).unwrap()).await;
            let frame = response.unwrap().frame().await.unwrap().unwrap();
            assert_eq!(frame.into_data().unwrap(), "data: 1\n\n");
        }
    }

    async fn what_a_client_finds_after_a_redirect_says_nothing_of_the_write(kind: Kind) {
        let posts = Arc::new(AtomicU32::new(0));
        let redirect = |to: &'static str| {
            let posts = posts.clone();
            post(async move || {
                posts.fetch_add(1, Ordering::SeqCst);
                Redirect::to(to)
            })
        };
        let app = Router::new()
            .route("/to-page", redirect("/page").get(async || Redirect::to("/page")))
            .route("/to-nothing", redirect("/nothing"))
            .route("/to-itself", redirect("/to-itself").get(async || StatusCode::FORBIDDEN))
            .route("/page", get(async || "a page"));
        let url = serve(app).await;
        let http = Http { kind, layer: generic().base_url(&url).build_layer().unwrap(), follows_redirects: true };
        for (path, status) in [("to-page", None), ("to-nothing", None), ("to-itself", Some(403))] {
            let ending = http.send(Request::post(format!("{url}/{path}")), BODY).await;
            assert_eq!(ending.summary(), (status, Unknown, "reconcile"), "{path}");
        }
        assert_eq!(posts.load(Ordering::SeqCst), 3);
        assert_eq!(http.send(Request::get(format!("{url}/to-page")), "").await.text(), "a page");

        // A redirect that is not followed is handed back.
        let http = Http { follows_redirects: false, layer: http.layer.client_sends_once(), kind };
        let ending = http.send(Request::post(format!("{url}/to-page")), BODY).await;
        assert_eq!(ending.summary(), (Some(303), Unknown, "reconcile"));
    }
}
