//! A span for each SQL statement, made from the event that sqlx emits at its end. The event has
//! the statement's text and none of its parameters.

use std::time::{Duration, SystemTime};

use opentelemetry::{
    Context, KeyValue,
    trace::{Span, SpanKind, TraceContextExt, Tracer},
};
use opentelemetry_sdk::trace::SdkTracer;
use serde_json::Value;
use tracing::{Event, Subscriber};
use tracing_subscriber::{Layer, filter::filter_fn, layer, registry::LookupSpan};

use super::logs::Fields;

pub(super) fn layer<S>(tracer: SdkTracer) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    Statements(tracer).with_filter(filter_fn(|what| what.target() == "sqlx::query"))
}

struct Statements(SdkTracer);

impl<S: Subscriber> Layer<S> for Statements {
    fn on_event(&self, event: &Event, _: layer::Context<S>) {
        // Background upkeep would otherwise make a trace of each statement.
        let parent = Context::current();
        if !parent.span().span_context().is_sampled() {
            return;
        }
        let mut fields = Value::Null;
        event.record(&mut Fields(&mut fields));
        let text = |name| fields[name].as_str().filter(|text| !text.is_empty());
        let words: Vec<_> =
            text("db.statement").or(text("summary")).unwrap_or("SQL").split_whitespace().collect();
        let took = Duration::try_from_secs_f64(fields["elapsed_secs"].as_f64().unwrap_or(0.0));
        self.0
            .span_builder(words.first().copied().unwrap_or("SQL").to_owned())
            .with_kind(SpanKind::Client)
            .with_start_time(SystemTime::now() - took.unwrap_or_default())
            .with_attributes([
                KeyValue::new("db.system.name", "other_sql"),
                KeyValue::new("db.query.text", words.join(" ")),
            ])
            .start_with_context(&self.0, &parent)
            .end();
    }
}
