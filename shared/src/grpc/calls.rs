//! What happens around each call that a service takes: load is shed, the caller's trace and
//! deadline are taken over, and its time is recorded.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::Response,
};
use http::{HeaderMap, HeaderValue};
use opentelemetry::KeyValue;
use tokio::sync::Semaphore;
use tonic::{Code, Status};
use tracing::Instrument;

use crate::{
    auth::{self, rules},
    shares::{Shares, TenantPlaces, overloaded},
    telemetry::{self, Timer},
};

const TIMEOUT_HEADER: &str = "grpc-timeout";
/// Shedding these would lose a lock or a write-back, and so make more work.
const NEVER_SHED: [&str; 4] = ["HoldLock", "CommitVersion", "CloseBorrow", "ReportSignedOut"];

static DURATION: LazyLock<Timer> =
    LazyLock::new(|| Timer::new("rpc.server.call.duration", "Until a call's response begins"));

tokio::task_local! {
    static DEADLINE: Option<Instant>;
}

/// How many calls a service works on at once.
#[derive(clap::Args, Clone)]
pub struct Load {
    /// How many calls may await their answers at once, half of them from one token
    #[arg(long, env = "BORROWSER_MAX_CALLS", default_value_t = 4096, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_calls: u32,
}

impl Load {
    /// The outermost layer of a router, which gets places of its own.
    pub fn govern(&self, router: Router) -> Router {
        let max = self.max_calls as usize;
        let places = Places {
            all: Semaphore::new(max),
            tokens: Shares::new(max.div_ceil(2)),
            tenants: TenantPlaces(Arc::new(Shares::new(max - max / 4))),
        };
        router.layer(middleware::from_fn_with_state(Arc::new(places), around))
    }
}

struct Places {
    all: Semaphore,
    tokens: Shares,
    tenants: TenantPlaces,
}

async fn around(State(places): State<Arc<Places>>, mut request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if rules::is_public(path) {
        return next.run(request).await;
    }
    // Callers choose the path, and a label must be bounded.
    let method = rules::known_method(path).unwrap_or("other").to_owned();
    let place = (!NEVER_SHED.contains(&&*method)).then(|| {
        request.extensions_mut().insert(places.tenants.clone());
        let token = auth::bearer(request.headers()).map(|token| token.digest()).unwrap_or_default();
        places.tokens.try_take(&token).zip(places.all.try_acquire().ok())
    });
    let span = tracing::info_span!(
        parent: None,
        "call",
        otel.name = method,
        otel.kind = "server",
        otel.status_code = tracing::field::Empty,
        rpc.system.name = "grpc",
        rpc.method = method,
    );
    telemetry::join(&span, request.headers());
    let started = Instant::now();
    let response = match place {
        Some(None) => Status::from(overloaded()).into_http(),
        _ => {
            let deadline = timeout_in(request.headers()).and_then(|left| started.checked_add(left));
            DEADLINE.scope(deadline, next.run(request)).instrument(span.clone()).await
        }
    };
    let code = response
        .headers()
        .get(Status::GRPC_STATUS)
        .map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
    if code != Code::Ok {
        span.record("otel.status_code", "error");
    }
    DURATION.record(
        started,
        &[KeyValue::new("rpc.method", method), KeyValue::new("rpc.grpc.status_code", code as i64)],
    );
    response
}

/// Gives an outgoing call what is left of the deadline of the call that it serves.
pub(super) fn pass_deadline_on(headers: &mut HeaderMap) {
    const DIGITS_MAX: u128 = 99_999_999;
    if let Ok(Some(deadline)) = DEADLINE.try_with(|deadline| *deadline) {
        let left = deadline.saturating_duration_since(Instant::now());
        let text = match left.as_millis() {
            millis @ ..DIGITS_MAX => format!("{}m", millis + 1),
            _ => format!("{}S", u128::from(left.as_secs()).min(DIGITS_MAX)),
        };
        if let Ok(value) = HeaderValue::try_from(text) {
            headers.insert(TIMEOUT_HEADER, value);
        }
    }
}

/// tonic enforces this header, but keeps its parser to itself.
fn timeout_in(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(TIMEOUT_HEADER)?.to_str().ok()?;
    let (amount, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(amount.parse().ok()?)
}
