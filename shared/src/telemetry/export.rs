//! OTLP exporters, set up from the standard variables.

use std::time::Duration;

use bytes::Bytes;
use opentelemetry::{KeyValue, global};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{Resource, metrics::SdkMeterProvider, trace::SdkTracerProvider};
use tokio::runtime::Handle;

use crate::{Result, error, web};

const SEND_TIMEOUT: Duration = Duration::from_secs(10);
/// A collector that is down must not hold up a command's exit for long.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// End it with [`Telemetry::flush`].
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
}

macro_rules! exporter {
    ($exporter:ident, $signal:literal) => {{
        let builder = $exporter::builder();
        match setting($signal, "PROTOCOL").as_deref() {
            Some("grpc") => builder.with_tonic().build(),
            None | Some("http/protobuf") => builder.with_http().with_http_client(Sender(Handle::current())).build(),
            Some(other) => crate::fail!(InvalidArgument, "OTEL_EXPORTER_OTLP_PROTOCOL is {other:?}; set it to http/protobuf or grpc"),
        }
        .map_err(|_| error!(InvalidArgument, "the OTEL_EXPORTER_OTLP_* variables are not usable; check the endpoint, and set no compression"))?
    }};
}

impl Telemetry {
    /// With `ids_wanted`, spans get their ids even if nothing exports them.
    pub(super) fn start(service: &'static str, ids_wanted: bool) -> Result<Self> {
        let (mut traces, mut metrics) = (None, None);
        if ids_wanted || is_exported("TRACES") {
            let mut builder = SdkTracerProvider::builder().with_resource(resource(service));
            if is_exported("TRACES") {
                builder = builder.with_batch_exporter(exporter!(SpanExporter, "TRACES"));
            }
            traces = Some(builder.build());
        }
        if exports_metrics() {
            let builder = SdkMeterProvider::builder().with_resource(resource(service));
            let provider =
                builder.with_periodic_exporter(exporter!(MetricExporter, "METRICS")).build();
            global::set_meter_provider(provider.clone());
            metrics = Some(provider);
        }
        Ok(Self { traces, metrics })
    }

    pub(super) fn tracer_provider(&self) -> Option<&SdkTracerProvider> {
        self.traces.as_ref()
    }

    pub async fn flush(self) {
        if self.traces.is_none() && self.metrics.is_none() {
            return;
        }
        let flushing = tokio::task::spawn_blocking(move || {
            let _ = self.traces.map(|provider| provider.shutdown());
            let _ = self.metrics.map(|provider| provider.shutdown());
        });
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, flushing).await;
    }
}

/// Gauges that cost a query are read only if so.
pub fn exports_metrics() -> bool {
    is_exported("METRICS")
}

fn is_exported(signal: &str) -> bool {
    let is = |name: &str, value| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    setting(signal, "ENDPOINT").is_some()
        && !is("OTEL_SDK_DISABLED", "true")
        && !is(&format!("OTEL_{signal}_EXPORTER"), "none")
}

fn setting(signal: &str, name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn resource(service: &'static str) -> Resource {
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    let builder = Resource::builder().with_attribute(version);
    if is_named { builder } else { builder.with_service_name(service) }.build()
}

/// The SDK exports from threads of its own, which have no runtime.
#[derive(Debug)]
struct Sender(Handle);

#[async_trait::async_trait]
impl HttpClient for Sender {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let sent = self.0.spawn(web::send(request, SEND_TIMEOUT)).await?;
        sent.map_err(|failure| failure.to_string().into())
    }
}
