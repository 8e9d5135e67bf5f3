//! Spans, events and the observer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceward::Step;
use onceward::sandbox::{Fault, Provider, Sandbox};
use onceward::unplug::{self, PointsAdjustment};
use tracing::field::{Field, Visit};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{FmtSpan, Writer};

use crate::support::{Rig, brisk, in_process_with, key};

#[tokio::test]
async fn the_observer_sees_each_attempt_wait_and_outcome() {
    let rig =
        Rig::new([Fault::throttle(Duration::ZERO), Fault::lose_answer(), Fault::none(), Fault::status(402)]);
    let (seen, steps) = std::sync::mpsc::channel();
    let builder = unplug::Client::builder().retry(brisk()).observe(move |event| {
        assert_eq!(event.route, "/members/{id}/points_adjustments");
        let step = match event.step {
            Step::Attempt { number, status, .. } => {
                format!("{number}:{}", status.map_or(0, |status| status.as_u16()))
            }
            Step::Held { .. } => return,
            Step::Wait { cause, .. } => cause.name().to_owned(),
            Step::Finished { outcome, error, .. } => format!("{outcome}:{}", error.is_some()),
            _ => unreachable!(),
        };
        seen.send(step).unwrap();
    });
    let client = rig.sandbox.client(builder, Provider::Unplug);
    let adjust = || client.members().adjust_points("m_1", &PointsAdjustment::new(1, "goodwill"));
    assert!(adjust().await.is_ok() && adjust().await.is_err());
    assert_eq!(
        steps.try_iter().collect::<Vec<_>>().join(" "),
        "1:429 throttled 2:0 dropped 3:201 replayed:false 1:402 rejected:true"
    );
}

/// In a process of its own, since tracing remembers for all threads which events nobody wants.
#[tokio::test]
async fn traces_use_opentelemetry_names_and_hold_no_secret_body_or_id() {
    if !in_process_with(&[]) {
        return;
    }
    let log = Arc::new(tempfile::NamedTempFile::new().unwrap());
    let writer = Mutex::new(log.reopen().unwrap());
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(writer)
        .init();

    let rig = Rig::new([Fault::status(503), Fault::status(402)]);
    let adjustment = PointsAdjustment::new(1, "private-reason");
    rig.unplug.members().adjust_points("private-member", &adjustment).key(key("k-1")).await.unwrap_err();

    let log = std::fs::read_to_string(log.path()).unwrap();
    let expected = [
        r#"otel.name="POST /members/{id}/points_adjustments" otel.kind="client" http.request.method="POST""#,
        r#"server.address="127.0.0.1""#,
        r#"onceward.key="k-1""#,
        r#"attempt http.request.resend_count=0 http.response.status_code=503 error.type="unavailable""#,
        "attempt http.request.resend_count=1 http.response.status_code=402",
        r#"http.response.status_code=402 error.type="rejected" otel.status_code="ERROR""#,
    ];
    for part in expected {
        assert!(log.contains(part), "{part} is not in {log}");
    }
    assert!(!log.contains("private") && !log.contains(Sandbox::SECRET), "{log}");
}

/// OpenTelemetry would export any other kind of number as a string.
#[tokio::test]
async fn statuses_ports_and_counts_are_traced_as_signed_integers() {
    #[derive(Clone, Default)]
    struct Integers(Arc<Mutex<Vec<&'static str>>>);
    impl Visit for Integers {
        fn record_i64(&mut self, field: &Field, _: i64) {
            self.0.lock().unwrap().push(field.name());
        }
        fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
    }
    impl FormatFields<'_> for Integers {
        fn format_fields<R: RecordFields>(&self, _: Writer<'_>, fields: R) -> std::fmt::Result {
            fields.record(&mut self.clone());
            Ok(())
        }
    }
    if !in_process_with(&[]) {
        return;
    }
    let integers = Integers::default();
    tracing_subscriber::fmt().fmt_fields(integers.clone()).with_writer(std::io::sink).init();
    Rig::new([Fault::status(503)]).write().await.unwrap();
    let status = "http.response.status_code";
    assert_eq!(*integers.0.lock().unwrap(), ["server.port", "http.request.resend_count", status, status]);
}

#[cfg(feature = "opentelemetry")]
#[tokio::test]
async fn each_attempt_carries_the_trace_context_and_no_operation_stores_it() {
    use opentelemetry::trace::{
        SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TracerProvider as _,
    };
    use tracing::Instrument;
    use tracing_opentelemetry::OpenTelemetrySpanExt;
    use tracing_subscriber::prelude::*;

    if !in_process_with(&[]) {
        return;
    }
    let rig = Rig::new([Fault::none(), Fault::lose_answer()]);
    rig.write().await.unwrap();

    let provider = opentelemetry_sdk::trace::SdkTracerProvider::builder().build();
    tracing_subscriber::registry()
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("test")))
        .init();
    let state = "shop=4".parse().unwrap();
    let remote = SpanContext::new(TraceId::from(0xabc), SpanId::from(7), TraceFlags::SAMPLED, true, state);
    let span = tracing::info_span!("checkout");
    span.set_parent(opentelemetry::Context::new().with_remote_span_context(remote)).unwrap();
    let outcome = rig.write().into_future().instrument(span.clone()).await.unwrap();
    rig.write().header("traceparent", "mine").into_future().instrument(span.clone()).await.unwrap();

    let requests = rig.sandbox.requests();
    let [untraced, first, second, own] = &requests[..] else { panic!("{requests:?}") };
    assert_eq!((untraced.header("traceparent"), own.header("traceparent")), (None, Some("mine")));
    for attempt in [first, second] {
        let parts: Vec<_> = attempt.header("traceparent").unwrap().split('-').collect();
        assert_eq!([parts[0], parts[1], parts[3]], ["00", &format!("{:032x}", 0xabc), "01"]);
        // The parent is the call's own span.
        assert_ne!(parts[2], span.context().span().span_context().span_id().to_string());
        assert_eq!((parts[2].len(), attempt.header("tracestate")), (16, Some("shop=4")));
    }
    assert_eq!(outcome.operation().headers().count(), 0);
}

#[cfg(all(feature = "opentelemetry", feature = "sqlite"))]
#[tokio::test]
async fn each_of_an_outboxs_attempts_is_linked_to_the_span_that_enqueued_it() {
    use std::sync::mpsc::{Sender, channel};

    use opentelemetry::trace::{TraceContextExt, TracerProvider as _};
    use opentelemetry_sdk::error::OTelSdkResult;
    use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
    use tracing::Instrument;
    use tracing_opentelemetry::OpenTelemetrySpanExt;
    use tracing_subscriber::prelude::*;

    #[derive(Debug)]
    struct Exporter(Sender<Vec<SpanData>>);

    impl SpanExporter for Exporter {
        async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
            drop(self.0.send(spans));
            Ok(())
        }
    }

    if !in_process_with(&[]) {
        return;
    }
    let (sender, exported) = channel();
    let provider = SdkTracerProvider::builder().with_simple_exporter(Exporter(sender)).build();
    tracing_subscriber::registry()
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("test")))
        .init();

    let (rig, folder) = (Rig::new([Fault::lose_answer()]), tempfile::tempdir().unwrap());
    let url = format!("sqlite://{}/shop.db", folder.path().display());
    let outbox = onceward::outbox::SqliteOutbox::connect(&url).await.unwrap();
    let (queue, span) = (outbox.queue("shop", &rig.unplug).unwrap(), tracing::info_span!("checkout"));
    let mut transaction = outbox.begin().await.unwrap();
    queue.enqueue(&mut transaction, rig.write()).instrument(span.clone()).await.unwrap();
    transaction.commit().await.unwrap();
    queue.worker().drain().await.unwrap();

    let (spans, enqueuer) = (exported.try_iter().flatten().collect::<Vec<_>>(), span.context());
    assert_eq!(rig.counts(), (2, 1));
    for request in rig.sandbox.requests() {
        let sent = request.header("traceparent").unwrap();
        let attempt =
            spans.iter().find(|span| sent.contains(&span.span_context.span_id().to_string())).unwrap();
        let links: Vec<_> = attempt.links.iter().map(|link| link.span_context.span_id()).collect();
        assert_eq!(links, [enqueuer.span().span_context().span_id()]);
    }
}
