//! A run's ordered log.

use std::time::Duration;

use borrowser_proto::{RunEvent, WatchRunRequest, WatchRunResponse};
use borrowser_shared::{Result, auth::Caller, db::Transaction, grpc::Outbox, ids::RunId};
use prost::Message;
use tokio::{sync::broadcast, time::Instant};

use crate::Harness;

/// A change on another replica sends no wake-up here.
const RECHECK: Duration = Duration::from_millis(500);
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const BATCH: i64 = 32;

/// Where this replica says which runs it has changed.
pub struct Changed(broadcast::Sender<RunId>);

/// Says when one run may have changed.
pub struct Changes(RunId, broadcast::Receiver<RunId>);

impl Default for Changed {
    fn default() -> Self {
        Self(broadcast::channel(256).0)
    }
}

impl Changed {
    pub fn announce(&self, id: &RunId) {
        let _ = self.0.send(id.clone());
    }

    pub fn of(&self, id: &RunId) -> Changes {
        Changes(id.clone(), self.0.subscribe())
    }
}

impl Changes {
    pub async fn next(&mut self) {
        let ours = async { while self.1.recv().await.is_ok_and(|id| id != self.0) {} };
        let _ = tokio::time::timeout(RECHECK, ours).await;
        // The look that follows covers whatever else is queued.
        self.1 = self.1.resubscribe();
    }
}

impl Harness {
    /// Returns the last sequence number used.
    pub(super) async fn append_events(
        &self,
        tx: &mut Transaction,
        id: &RunId,
        mut last: i64,
        events: Vec<RunEvent>,
    ) -> Result<i64> {
        for event in events {
            last += 1;
            let event = RunEvent { sequence: last.unsigned_abs(), ..event }.encode_to_vec();
            let sealed = self.seal_for_run(id, &format!("event {last}"), event)?;
            sqlx::query("INSERT INTO run_events VALUES ($1, $2, $3)")
                .bind(id)
                .bind(last)
                .bind(sealed)
                .execute(&mut **tx)
                .await?;
        }
        Ok(last)
    }

    pub(crate) async fn watch_run(
        &self,
        caller: Caller,
        request: WatchRunRequest,
        outbox: Outbox<WatchRunResponse>,
    ) -> Result<()> {
        let (mut changes, mut checked) =
            (self.scheduler.changed.of(&RunId::parse(&request.id)?), Instant::now());
        let mut after = i64::try_from(request.after_sequence).unwrap_or(i64::MAX);
        loop {
            // Read first: a run's last event is there once it shows as ended.
            let stored = self.visible_run(&caller, &request.id).await?;
            let query = sqlx::query_as(
                "SELECT sequence, sealed FROM run_events WHERE run_id = $1 AND sequence > $2 ORDER BY sequence LIMIT $3",
            );
            let rows: Vec<(i64, Vec<u8>)> =
                query.bind(&stored.id).bind(after).bind(BATCH).fetch_all(self.db.read()).await?;
            let caught_up = rows.len() < BATCH as usize;
            for (sequence, sealed) in rows {
                let event = self.open_message(&stored.id, &format!("event {sequence}"), sealed)?;
                outbox.send(WatchRunResponse { event: Some(event) }).await?;
                after = sequence;
            }
            if caught_up && (stored.progress.has_ended() || !request.follow) {
                return Ok(());
            }
            if checked.elapsed() > KEEP_ALIVE {
                self.vault.check_voucher(&caller).await?;
                outbox.send(WatchRunResponse::default()).await?;
                checked = Instant::now();
            }
            if caught_up {
                changes.next().await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_watcher_is_woken_by_its_own_run_alone() {
        let (changed, ours) = (Changed::default(), RunId::generate());
        let mut changes = changed.of(&ours);
        for (announced, wait) in [(RunId::generate(), RECHECK), (ours, Duration::ZERO)] {
            let since = Instant::now();
            changed.announce(&announced);
            changes.next().await;
            assert_eq!(since.elapsed(), wait);
        }
    }
}
