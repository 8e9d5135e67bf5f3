//! Any request through the layer, and any answer to it: every attempt is the same, and the answer comes back whole.
//!
//! The input is a path, the request's headers, its body, the answer's headers and its body, with `~` between them.
#![no_main]

use std::convert::Infallible;
use std::future::ready;
use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, Full};
use onceward::http::Request;
use onceward::middleware::Report;
use onceward::{Bytes, Client, Dialect, KeyPlace, RetryPolicy};
use onceward_fuzz::{SECRET, answer, check_message, check_storage, run};
use tower::{Layer, ServiceExt, service_fn};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&pick, input)) = input.split_first() else { return };
    let (pick, mut parts) = (usize::from(pick), input.splitn(5, |byte| *byte == b'~'));
    let [path, headers, body, answer_headers, answer_body] =
        [(); 5].map(|()| parts.next().unwrap_or_default());
    let text = String::from_utf8_lossy;

    let head = Request::builder().method(["POST", "PATCH", "GET"][pick % 3]);
    let head = head.uri(format!("http://127.0.0.1:1/v1{}", text(path)));
    let Ok(mut request) = head.body(Full::new(Bytes::copy_from_slice(body))) else { return };
    *request.headers_mut() = answer(200, &text(headers), b"").into_parts().0.headers;
    let given = answer([200, 302, 400, 409, 429, 503][pick / 3 % 6], &text(answer_headers), answer_body);
    let dialect = match pick / 18 % 4 {
        0 => Dialect::generic("fuzz"),
        1 => Dialect::ietf("fuzz"),
        2 => Dialect::stripe(),
        _ => Dialect::generic("fuzz").key_in(KeyPlace::Field("k")),
    };

    let seen = Arc::new(Mutex::new(Vec::new()));
    let (log, reply) = (seen.clone(), given.clone());
    let service = service_fn(move |request: Request<Full<Bytes>>| {
        log.lock().unwrap().push(format!("{request:?}"));
        ready(Ok::<_, Infallible>(reply.clone().map(Full::new)))
    });
    let builder = Client::builder(dialect).base_url("http://127.0.0.1:1/v1").secret(SECRET);
    let layer = builder.retry(RetryPolicy::default().attempts(2)).build_layer().unwrap().client_sends_once();
    run(async {
        let result = layer.layer(service).oneshot(request).await;
        assert!(seen.lock().unwrap().is_sorted_by(|first, next| first == next));
        if let Some(error) = Report::of_service(&result).as_ref().and_then(Report::error) {
            error.operation().iter().for_each(|operation| check_storage(operation));
            // A caller's own credential is starred out in place of the layer's.
            if !input.windows(8).any(|part| SECRET.as_bytes().starts_with(part)) {
                check_message(error);
            }
        }
        let Ok(response) = result else { return };
        assert_eq!((response.status(), response.headers()), (given.status(), given.headers()));
        assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), given.body());
    });
});
