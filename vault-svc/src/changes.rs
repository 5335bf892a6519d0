//! The log of pointer and status changes that watchers follow.
//!
//! Row ids are taken before a commit and become visible out of order, so a watcher that followed
//! them could miss one. Instead, a change gets its position after it has committed, from whichever
//! watcher sees it first. Writers share no lock for this.

use std::time::Duration;

use borrowser_proto::{Role, SessionChange, WatchSessionsResponse};
use borrowser_shared::{
    Result,
    auth::Caller,
    clock,
    db::{Row, Write},
    fail,
    grpc::{KEEP_ALIVE, Outbox},
    ids::{Name, Version},
};
use sqlx::Row as _;
use tokio::time::Instant;

use crate::{Vault, sessions::Session};

/// Bounds the delay when a wake-up is lost, or the watcher's token is revoked.
const RECHECK_TICKS: u32 = 5;
/// Between looks, so that a burst of commits costs one.
const PAUSE: Duration = Duration::from_millis(25);
const BATCH: i64 = 500;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    /// Of the pointer or the status.
    State,
    Policy,
    Removal,
}

/// Run this with the session's row locked, and call [`crate::lock::Turns::announce_change`] after
/// the commit.
pub fn entry(session: &Session, change: Change) -> Write {
    Write::new(
        "INSERT INTO changes (tenant_id, session_id, name, status, active_version, removed, at, policy_only)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
    )
    .bind(session.tenant.clone())
    .bind(session.id.clone())
    .bind(session.name.clone())
    .bind(session.status as i64)
    .bind(session.active)
    .bind(i64::from(change == Change::Removal))
    .bind(clock::now())
    .bind(i64::from(change == Change::Policy))
}

impl Vault {
    /// Sends changes until the watcher leaves or its token stops being valid.
    pub(crate) async fn watch(
        &self,
        caller: Caller,
        only: Option<Name>,
        after: Option<u64>,
        outbox: Outbox<WatchSessionsResponse>,
    ) -> Result<()> {
        let mut changed = self.turns.changes();
        let latest = self.position_changes().await?;
        let mut position = after.map_or(latest, |after| i64::try_from(after).unwrap_or(i64::MAX));
        let at = |position: i64, change| WatchSessionsResponse {
            position: position.unsigned_abs(),
            change,
        };
        if position > latest {
            fail!(PositionExpired, "this store never gave that position; list and watch afresh");
        }
        outbox.send(at(position, None)).await?;
        let mut spoke = Instant::now();
        loop {
            self.vouched(&caller.voucher).await?;
            let rows = self.changes_after(position).await?;
            for row in &rows {
                position = row.try_get("position")?;
                let change = to_proto(row)?;
                let visible = caller.role == Role::Harness
                    || (change.tenant_id == caller.tenant.as_str()
                        && row.try_get::<i64, _>("policy_only")? == 0
                        && caller.covers(&change.name));
                if visible && only.as_ref().is_none_or(|name| name.as_str() == change.name) {
                    outbox.send(at(position, Some(change))).await?;
                }
            }
            if rows.len() < BATCH as usize {
                tokio::time::sleep(PAUSE).await;
                for _ in 0..RECHECK_TICKS {
                    tokio::select! {
                        biased;
                        () = tokio::time::sleep_until(spoke + KEEP_ALIVE) => {}
                        _ = changed.changed() => break,
                        _ = outbox.closed() => return Ok(()),
                    }
                    outbox.send(at(position, None)).await?;
                    spoke = Instant::now();
                }
                self.position_changes().await?;
            }
        }
    }

    async fn changes_after(&self, position: i64) -> Result<Vec<Row>> {
        let rows =
            sqlx::query("SELECT * FROM changes WHERE position > $1 ORDER BY position LIMIT $2")
                .bind(position)
                .bind(BATCH)
                .fetch_all(self.db.read())
                .await?;
        // Read second, so that rows which were deleted meanwhile are noticed.
        let forgotten: i64 = sqlx::query_scalar("SELECT forgotten FROM change_positions")
            .fetch_one(self.db.read())
            .await?;
        if position < forgotten {
            fail!(PositionExpired, "changes that old are no longer kept; list and watch afresh");
        }
        Ok(rows)
    }

    /// Gives a position to each committed change that has none, and returns the latest.
    async fn position_changes(&self) -> Result<i64> {
        const PENDING: &str = "SELECT latest, (SELECT MIN(id) FROM changes WHERE position IS NULL),
            (SELECT MAX(id) FROM changes WHERE position IS NULL) FROM change_positions";
        type Pending = (i64, Option<i64>, Option<i64>);

        if let (latest, None, _) =
            sqlx::query_as::<_, Pending>(PENDING).fetch_one(self.db.read()).await?
        {
            return Ok(latest);
        }
        let mut tx = self.db.begin().await?;
        sqlx::query("UPDATE change_positions SET latest = latest").execute(&mut *tx).await?;
        let (latest, first, last): Pending = sqlx::query_as(PENDING).fetch_one(&mut *tx).await?;
        let Some((first, last)) = first.zip(last) else { return Ok(latest) };
        // One session's changes take their ids in order, so none above `last` precedes these.
        let offset = latest + 1 - first;
        sqlx::query(
            "UPDATE changes SET position = id + $1 WHERE position IS NULL AND id BETWEEN $2 AND $3",
        )
        .bind(offset)
        .bind(first)
        .bind(last)
        .execute(&mut *tx)
        .await?;
        sqlx::query("UPDATE change_positions SET latest = $1")
            .bind(last + offset)
            .execute(&mut *tx)
            .await?;
        tx.commit().await?;
        Ok(last + offset)
    }

    pub(crate) async fn expire_changes(&self) -> Result<()> {
        self.position_changes().await?;
        let last_old: Option<i64> =
            sqlx::query_scalar("SELECT MAX(position) FROM changes WHERE at < $1")
                .bind(clock::before(clock::DAY))
                .fetch_one(self.db.read())
                .await?;
        let Some(last_old) = last_old else { return Ok(()) };
        for sql in [
            "UPDATE change_positions SET forgotten = $1 WHERE forgotten < $1",
            "DELETE FROM changes WHERE position <= $1",
        ] {
            sqlx::query(sql).bind(last_old).execute(self.db.write()).await?;
        }
        Ok(())
    }
}

fn to_proto(row: &Row) -> Result<SessionChange> {
    Ok(SessionChange {
        session_id: row.try_get("session_id")?,
        name: row.try_get("name")?,
        tenant_id: row.try_get("tenant_id")?,
        status: row.try_get::<i64, _>("status")? as i32,
        active_version: row.try_get::<Version, _>("active_version")?.get(),
        removed: row.try_get::<i64, _>("removed")? != 0,
        time: Some(clock::timestamp(row.try_get("at")?)),
    })
}
