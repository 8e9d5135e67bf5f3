//! W3C trace context. Without the feature `opentelemetry` there is none, and these functions do nothing.

use http::HeaderMap;
use tracing::Span;

/// The current span's context as a `traceparent`, to store with work that is done later.
#[cfg(feature = "sqlx")]
pub(crate) fn current() -> Option<String> {
    cfg_select! {
        feature = "opentelemetry" => { otel::current().as_ref().map(otel::traceparent) }
        _ => { None }
    }
}

/// Links `span` to the one that was [`current`] when the text was `stored`. Damaged text links to nothing.
#[cfg(feature = "sqlx")]
#[cfg_attr(not(feature = "opentelemetry"), expect(unused_variables))]
pub(crate) fn link(span: &Span, stored: &str) {
    #[cfg(feature = "opentelemetry")]
    if let Some(context) = otel::parse(stored) {
        tracing_opentelemetry::OpenTelemetrySpanExt::add_link(span, context);
    }
}

/// Adds the current span's context to an attempt's headers, unless the caller has set one.
#[cfg_attr(not(feature = "opentelemetry"), expect(unused_variables))]
pub(super) fn inject(headers: &mut HeaderMap) {
    #[cfg(feature = "opentelemetry")]
    if let Some(context) = otel::current()
        && !headers.contains_key("traceparent")
    {
        let fields =
            [("traceparent", otel::traceparent(&context)), ("tracestate", context.trace_state().header())];
        for (name, text) in fields.into_iter().filter(|(_, text)| !text.is_empty()) {
            if let Ok(value) = text.try_into() {
                headers.insert(name, value);
            }
        }
    }
}

#[cfg(feature = "opentelemetry")]
mod otel {
    use opentelemetry::Context;
    use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
    use tracing::Span;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    /// That of `tracing`'s span, or else of OpenTelemetry's own, as when a filter keeps ours from it.
    pub fn current() -> Option<SpanContext> {
        let of =
            |context: &Context| Some(context.span().span_context().clone()).filter(SpanContext::is_valid);
        of(&Span::current().context()).or_else(|| of(&Context::current()))
    }

    pub fn traceparent(context: &SpanContext) -> String {
        format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), u8::from(context.is_sampled()))
    }

    pub fn parse(traceparent: &str) -> Option<SpanContext> {
        let ["00", trace, span, flags] = traceparent.split('-').collect::<Vec<_>>()[..] else { return None };
        let (trace, span) = (TraceId::from_hex(trace).ok()?, SpanId::from_hex(span).ok()?);
        let flags = TraceFlags::new(u8::from_str_radix(flags, 16).ok()?);
        Some(SpanContext::new(trace, span, flags, true, TraceState::NONE))
    }

    #[test]
    fn stored_text_reads_back_and_damaged_text_does_not() {
        let text = "00-000102030405060708090a0b0c0d0e0f-00000000000000ff-01";
        assert_eq!(parse(text).as_ref().map(traceparent).as_deref(), Some(text));
        for damaged in ["", "00-1-2", "01-1-2-01", "00-x-2-01", "00-1-2-100"] {
            assert_eq!(parse(damaged), None, "{damaged}");
        }
    }
}
