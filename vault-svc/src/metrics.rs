//! The vault's instruments. No label names a tenant or a session, so their number is fixed.

use std::{sync::LazyLock, time::Duration};

use borrowser_proto::SessionStatus;
use borrowser_shared::{
    Result,
    telemetry::{self, Timer, meter},
};
use opentelemetry::{KeyValue, metrics::Counter};

use crate::{Vault, janitor};

const GAUGE_INTERVAL: Duration = Duration::from_secs(10);

pub static LOCK_WAIT: LazyLock<Timer> = LazyLock::new(|| {
    Timer::new("borrowser.lock.wait", "From asking for a writer lock to the answer")
});
pub static LOCK_LOSSES: LazyLock<Counter<u64>> = LazyLock::new(|| {
    counter("borrowser.lock.losses", "Renewals and commits of holders that were fenced")
});
pub static CONFLICTS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    counter("borrowser.version.conflicts", "Commits whose base was no longer active")
});

/// It starts at zero, so that the first event shows as a rise.
fn counter(name: &'static str, description: &'static str) -> Counter<u64> {
    let counter = meter().u64_counter(name).with_description(description).build();
    counter.add(0, &[]);
    counter
}

impl Vault {
    pub(crate) async fn read_gauges(self) {
        if !telemetry::exports_metrics() {
            return;
        }
        let _ = (&*LOCK_LOSSES, &*CONFLICTS);
        let mut changes = self.turns.changes();
        loop {
            let started = tokio::time::Instant::now();
            janitor::report("reading gauges", self.measure().await);
            // The query reads every session, so a large store is measured less often.
            tokio::time::sleep((started.elapsed() * 100).max(GAUGE_INTERVAL / 20)).await;
            let _ = tokio::time::timeout(GAUGE_INTERVAL, changes.changed()).await;
        }
    }

    async fn measure(&self) -> Result<()> {
        let rows: Vec<(i64, i64, i64)> = sqlx::query_as(
            "SELECT status, COUNT(*), CAST(SUM(stored_bytes) AS BIGINT) FROM sessions GROUP BY status",
        )
        .fetch_all(self.db.read())
        .await?;
        let sessions = meter().i64_gauge("borrowser.sessions").build();
        for (status, label) in [
            (SessionStatus::NeedsLogin, "needs_login"),
            (SessionStatus::Ready, "ready"),
            (SessionStatus::Stale, "stale"),
        ] {
            let count = rows.iter().find(|row| row.0 == status as i64).map_or(0, |row| row.1);
            sessions.record(count, &[KeyValue::new("status", label)]);
        }
        let stored = meter().i64_gauge("borrowser.stored").with_unit("By").build();
        stored.record(rows.iter().map(|row| row.2).sum(), &[]);
        Ok(())
    }
}
