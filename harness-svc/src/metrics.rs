//! The harness's instruments. No label names a tenant or a session, so their number is fixed.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use borrowser_proto::RunState;
use borrowser_shared::{
    Result,
    clock::{self, Millis},
    telemetry::{self, Timer, meter},
};
use opentelemetry::KeyValue;
use tracing::Instrument;

use crate::Harness;

const GAUGE_INTERVAL: Duration = Duration::from_secs(1);

static PHASES: LazyLock<Timer> =
    LazyLock::new(|| Timer::new("borrowser.borrow.phase.duration", "Each phase of a borrow"));

/// Runs one phase of a borrow in a span of its own, and records how long it took.
pub async fn timed<T>(phase: &'static str, work: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let result = Box::pin(work).instrument(tracing::info_span!("phase", otel.name = phase)).await;
    PHASES.record(started, &[KeyValue::new("phase", phase)]);
    tracing::debug!(phase, took = ?started.elapsed(), "a phase of a borrow is over");
    result
}

impl Harness {
    pub(crate) async fn read_gauges(self) {
        while telemetry::exports_metrics() {
            if let Err(error) = self.measure().await {
                tracing::debug!(%error, "the gauges are not current");
            }
            tokio::time::sleep(GAUGE_INTERVAL).await;
        }
    }

    async fn measure(&self) -> Result<()> {
        let (depth, browsers) = (
            meter().i64_gauge("borrowser.queue.depth").build(),
            meter().i64_gauge("borrowser.browsers").build(),
        );
        let ((queued, lent), (standbys, spares)) = (self.borrows.count(), self.standbys.count());
        depth.record(queued as i64, &[KeyValue::new("queue", "borrows")]);
        for (count, state) in
            [(lent as i64, "lent"), (standbys.into(), "standby"), (spares.into(), "spare")]
        {
            browsers.record(count, &[KeyValue::new("state", state)]);
        }
        let query = sqlx::query_as(
            "SELECT (SELECT COUNT(*) FROM runs WHERE state = $1), (SELECT COUNT(*) FROM runs WHERE state = $2),
             (SELECT COUNT(*) FROM notices WHERE due_at IS NOT NULL), (SELECT MIN(created_at) FROM cloud_records)",
        );
        let query = query.bind(RunState::Queued as i64).bind(RunState::Parked as i64);
        let (runs, parked, notices, oldest): (i64, i64, i64, Option<Millis>) =
            query.fetch_one(self.db.read()).await?;
        for (count, queue) in [(runs, "runs"), (parked, "parked_runs"), (notices, "notices")] {
            depth.record(count, &[KeyValue::new("queue", queue)]);
        }
        let age = meter().f64_gauge("borrowser.cloud.oldest_record.age").with_unit("s").build();
        age.record(oldest.map_or(0.0, |at| (clock::now() - at) as f64 / 1000.0), &[]);
        Ok(())
    }
}
