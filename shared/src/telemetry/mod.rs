//! Logs, traces and metrics. Code makes spans with `tracing` and instruments with [`meter`];
//! neither costs anything until the standard `OTEL_*` variables name a collector.
//!
//! Spans and labels hold ids, names and counts. No payload, URL or header goes into one.

mod export;
mod logs;
mod sql;

use std::time::Instant;

use http::HeaderMap;
use opentelemetry::{
    KeyValue, global,
    metrics::{Histogram, Meter},
    propagation::TextMapPropagator,
    trace::{TraceContextExt, TracerProvider},
};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

pub use self::export::{Telemetry, exports_metrics};
use crate::Result;

const OUR_CRATES: [&str; 3] = ["borrowser", "vault_svc", "harness_svc"];
const SECONDS_BUCKETS: [f64; 15] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 15., 60., 300.];

/// A command's stderr is for its user, so only a server logs.
#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Server(&'static str),
    Command,
}

/// Call this once, inside the runtime, before any instrument is made.
pub fn start(program: Program) -> Result<Telemetry> {
    let (name, format) = match program {
        Program::Server(name) => (name, Some(logs::Format::chosen()?)),
        Program::Command => ("borrowser", None),
    };
    let telemetry = Telemetry::start(name, format == Some(logs::Format::Json))?;
    let spans = telemetry.tracer_provider().map(|provider| {
        let ours = filter_fn(|what| {
            what.is_span() && OUR_CRATES.iter().any(|name| what.target().starts_with(name))
        });
        let tracer = provider.tracer("borrowser");
        let layer = tracing_opentelemetry::layer().with_tracer(tracer.clone());
        let layer = layer.with_location(false).with_threads(false).with_tracked_inactivity(false);
        layer.with_target(false).with_filter(ours).and_then(sql::layer(tracer))
    });
    tracing_subscriber::registry().with(spans).with(format.map(logs::layer).transpose()?).init();
    Ok(telemetry)
}

pub fn meter() -> Meter {
    global::meter("borrowser")
}

/// A histogram of seconds.
pub struct Timer(Histogram<f64>);

impl Timer {
    pub fn new(name: &'static str, description: &'static str) -> Self {
        let meter = meter();
        let histogram = meter.f64_histogram(name).with_unit("s").with_description(description);
        Self(histogram.with_boundaries(SECONDS_BUCKETS.into()).build())
    }

    pub fn record(&self, since: Instant, labels: &[KeyValue]) {
        self.0.record(since.elapsed().as_secs_f64(), labels);
    }
}

/// Makes `span`, which has not been entered yet, part of the trace that the headers name.
pub fn join(span: &Span, headers: &HeaderMap) {
    if span.is_disabled() {
        return;
    }
    let context = TraceContextPropagator::new().extract(&HeaderExtractor(headers));
    if context.span().span_context().is_valid() {
        let _ = span.set_parent(context);
    }
}

/// Names the current span in an outgoing call's headers.
pub fn pass_on(headers: &mut HeaderMap) {
    TraceContextPropagator::new().inject(&mut HeaderInjector(headers));
}
