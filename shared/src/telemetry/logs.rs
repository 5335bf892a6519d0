//! Log lines on stderr, as text or as JSON.

use std::{fmt, io, time::SystemTime};

use opentelemetry::{Context, trace::TraceContextExt};
use serde_json::{Value, json};
use tracing::{Event, Subscriber, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets, filter_fn},
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

use super::OUR_CRATES;
use crate::{Result, error, fail};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Text,
    Json,
}

impl Format {
    pub fn chosen() -> Result<Self> {
        match std::env::var("BORROWSER_LOG_FORMAT").unwrap_or_default().as_str() {
            "" | "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            other => {
                fail!(InvalidArgument, "BORROWSER_LOG_FORMAT is {other:?}; set it to text or json")
            }
        }
    }
}

/// Libraries stay at warnings whatever `BORROWSER_LOG` says, because their debug output includes
/// headers and payloads.
pub(super) fn layer<S>(format: Format) -> Result<impl Layer<S>>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let level = match std::env::var("BORROWSER_LOG").unwrap_or_default().trim() {
        "" => LevelFilter::INFO,
        given => given.parse().map_err(|_| {
            error!(
                InvalidArgument,
                "BORROWSER_LOG is {given:?}; set it to off, error, warn, info, debug or trace"
            )
        })?,
    };
    let targets = Targets::new()
        .with_default(LevelFilter::WARN)
        // It warns of each slow statement, which under load is most of them.
        .with_target("sqlx", LevelFilter::ERROR)
        .with_targets(OUR_CRATES.map(|name| (name, level)));
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.event_format(JsonLine).boxed(),
    };
    Ok(lines.with_filter(targets.and(filter_fn(|what| !what.is_span()))))
}

/// The library's own JSON format has no place for trace ids.
struct JsonLine;

impl<S, N> FormatEvent<S, N> for JsonLine
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<S, N>, mut writer: Writer, event: &Event) -> fmt::Result {
        let mut line = json!({
            "time": humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            "level": event.metadata().level().as_str().to_lowercase(),
            "target": event.metadata().target(),
        });
        event.record(&mut Fields(&mut line));
        let context = Context::current();
        let span = context.span();
        if span.span_context().is_valid() {
            line["trace_id"] = span.span_context().trace_id().to_string().into();
            line["span_id"] = span.span_context().span_id().to_string().into();
        }
        writeln!(writer, "{line}")
    }
}

pub(super) struct Fields<'a>(pub &'a mut Value);

impl tracing::field::Visit for Fields<'_> {
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0[field.name()] = value.into();
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0[field.name()] = value.into();
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
