//! Closing the records of borrows whose harness died.

use std::{sync::Mutex, time::Duration};

use borrowser_proto::{Borrow, BorrowOutcome, BorrowState, CloseBorrowResponse};
use borrowser_shared::{
    Result,
    clock::{self, Millis},
    error,
    ids::InstanceId,
    sync::lock,
};
use sqlx::Row;
use tokio::time::{Instant, sleep, timeout};

use super::records::Record;
use crate::Harness;

const RECOVERY_INTERVAL_MAX: Duration = Duration::from_secs(2);
const RECORD_RETENTION: Duration = clock::DAY.saturating_mul(30);

/// The first and the last of this harness's latest unbroken row of heartbeats.
#[derive(Default)]
pub struct Heartbeats(Mutex<Option<(Instant, Instant)>>);

impl Heartbeats {
    fn note(&self, gap_max: Duration) {
        let (mut row, now) = (lock(&self.0), Instant::now());
        let first = row.filter(|(_, last)| now - *last <= gap_max).map_or(now, |(first, _)| first);
        *row = Some((first, now));
    }

    fn have_lasted(&self, length: Duration, gap_max: Duration) -> bool {
        lock(&self.0)
            .is_some_and(|(first, last)| last - first >= length && last.elapsed() <= gap_max)
    }
}

impl Harness {
    /// An instance last seen before this is silent or dead. While the database is away nobody is
    /// seen, so only the dead count until others have had time to be heard again.
    pub(crate) fn silent_since(&self) -> Millis {
        let lease = self.settings.harness_lease;
        if self.heartbeats.have_lasted(lease, lease / 2) { clock::before(lease) } else { 1 }
    }

    /// If `sole`, every other instance that the database lists is dead.
    pub(crate) async fn start_recovery(&self, sole: bool) -> Result<()> {
        if sole {
            sqlx::query("UPDATE instances SET seen_at = 0").execute(self.db.write()).await?;
        }
        self.show_life().await?;
        // Once before serving, so that a restarted harness never shows a dead borrow as active.
        self.recover().await;
        // Two tasks, so that a slow recovery never makes this harness look silent.
        let (living, recovering, heartbeat) =
            (self.clone(), self.clone(), self.settings.harness_lease / 6);
        self.tasks.spawn(async move {
            loop {
                sleep(heartbeat).await;
                // A connection that has gone silent would otherwise hold up every later one.
                let shown = timeout(heartbeat * 3, living.show_life()).await;
                if let Err(error) =
                    shown.unwrap_or(Err(error!(Unavailable, "the database is too slow")))
                {
                    tracing::warn!(%error, "cannot record that this harness is alive");
                }
            }
        });
        self.tasks.spawn(async move {
            loop {
                sleep(heartbeat.min(RECOVERY_INTERVAL_MAX)).await;
                recovering.recover().await;
            }
        });
        Ok(())
    }

    async fn show_life(&self) -> Result<()> {
        sqlx::query(
            "INSERT INTO instances VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (id) DO UPDATE SET seen_at = $2",
        )
        .bind(&self.runtime.instance)
        .bind(clock::now())
        .bind(&self.runtime.place)
        .bind(&self.peers.own_grpc_url)
        .bind(&self.peers.own_web_url)
        .execute(self.db.write())
        .await?;
        self.heartbeats.note(self.settings.harness_lease / 2);
        Ok(())
    }

    /// Marks as dead the instances that shared our runtime folder and no longer hold theirs in it.
    pub(crate) async fn find_the_dead(&self) -> Result<()> {
        let query = sqlx::query_scalar(
            "SELECT id FROM instances WHERE runtime = $1 AND seen_at <> 0 AND id <> $2",
        );
        let neighbours: Vec<InstanceId> = query
            .bind(&self.runtime.place)
            .bind(&self.runtime.instance)
            .fetch_all(self.db.read())
            .await?;
        for instance in self.runtime.reap(neighbours).await? {
            self.mark_dead(&instance).await?;
        }
        Ok(())
    }

    /// True unless the instance is known to have gone.
    pub(crate) async fn is_running(&self, instance: &InstanceId) -> bool {
        let query =
            sqlx::query("SELECT id FROM instances WHERE id = $1 AND seen_at <> 0").bind(instance);
        !matches!(query.fetch_optional(self.db.read()).await, Ok(None))
    }

    pub(crate) async fn mark_dead(&self, instance: &InstanceId) -> Result<()> {
        sqlx::query("UPDATE instances SET seen_at = 0 WHERE id = $1")
            .bind(instance)
            .execute(self.db.write())
            .await?;
        Ok(())
    }

    async fn recover(&self) {
        // In this order, since closing the orphans forgets the dead instances.
        let steps =
            [self.find_the_dead().await, self.tidy_runs().await, self.close_orphans().await];
        for error in steps.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "recovery failed, and will be tried again");
        }
    }

    async fn close_orphans(&self) -> Result<()> {
        let silent_since = self.silent_since();
        let orphans = sqlx::query(
            "SELECT borrows.*, seen_at FROM borrows JOIN instances ON instances.id = instance_id
             WHERE ended_at IS NULL AND seen_at < $1",
        );
        for row in orphans.bind(silent_since).fetch_all(self.db.read()).await? {
            let Record { id, mut borrow, .. } = Record::from_row(&row)?;
            // A harness that is only silent may still commit, so its lock is left to expire.
            let known_dead = row.try_get::<i64, _>("seen_at")? == 0;
            let has_ended = borrow.state() == BorrowState::Ended;
            if !has_ended {
                let stored = if known_dead {
                    self.vault.unlock_borrow(&id).await?
                } else {
                    Default::default()
                };
                end_orphan(&mut borrow, stored);
                // A silent owner may have come back and said how it really ended.
                if !self.replace_record(&borrow, Some(row.try_get("record")?)).await? {
                    continue;
                }
            }
            if known_dead || has_ended {
                self.vault.close_borrow(&id).await?;
            }
            self.close_record(&id).await?;
        }
        let forget = sqlx::query(
            "DELETE FROM instances WHERE seen_at < $1 AND NOT EXISTS
             (SELECT 1 FROM borrows WHERE ended_at IS NULL AND instance_id = instances.id)
             AND NOT EXISTS (SELECT 1 FROM cloud_records WHERE instance_id = instances.id)",
        );
        forget.bind(silent_since).execute(self.db.write()).await?;
        let expire = sqlx::query("DELETE FROM borrows WHERE ended_at < $1");
        expire.bind(clock::before(RECORD_RETENTION)).execute(self.db.write()).await?;
        Ok(())
    }
}

fn end_orphan(borrow: &mut Borrow, closed: CloseBorrowResponse) {
    borrow.set_state(BorrowState::Ended);
    borrow.end_time = Some(clock::timestamp(clock::now()));
    borrow.stored_version = closed.stored_version;
    borrow.set_outcome(if closed.set_aside {
        BorrowOutcome::SetAside
    } else {
        BorrowOutcome::Stored
    });
    if closed.stored_version == 0 {
        let name = &borrow.session;
        let lost = error!(
            HarnessLost,
            "the harness died during the borrow; `borrowser versions {name}` shows what is stored"
        );
        borrow.failure = Some(lost.into());
        borrow.set_outcome(BorrowOutcome::Lost);
    }
}
