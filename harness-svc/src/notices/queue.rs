//! The durable queue of notices, which any replica works through.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, SystemTime},
};

use borrowser_shared::{
    Result,
    clock::{self, Millis},
    error,
    ids::TenantId,
    seal::Place,
    secret::Secret,
    shares::Shares,
};
use serde_json::{Value, json};
use sqlx::AnyExecutor;
use tokio::{sync::Notify, task::JoinSet};

use super::{Notice, webhook::SEND_TIMEOUT};
use crate::Harness;

/// A notice that another replica queued sends no wake-up here.
const RECHECK: Duration = Duration::from_secs(1);
const AT_ONCE_MAX: usize = 16;
/// So that one slow receiver does not hold up the notices of other tenants.
const EACH_TENANT_MAX: usize = 4;
const BACKOFF_MAX: Duration = Duration::from_secs(10 * 60);
const GIVE_UP_AFTER: Duration = clock::DAY.saturating_mul(3);
const RETENTION: Duration = clock::DAY.saturating_mul(30);

#[derive(Default)]
pub struct Notices {
    queued: Notify,
    is_empty: AtomicBool,
}

/// A notice's id, tenant, sealed payload, creation, due time and tries so far.
type Row = (String, TenantId, Vec<u8>, Millis, Millis, i64);

impl Notices {
    pub fn wake(&self) {
        self.is_empty.store(false, Ordering::Relaxed);
        self.queued.notify_one();
    }

    pub fn is_idle(&self) -> bool {
        self.is_empty.load(Ordering::Relaxed)
    }
}

impl Notice {
    pub(super) fn id(&self) -> String {
        format!("msg_{}", &Secret::from(self.subject.clone()).digest()[..32])
    }

    pub(super) fn payload(&self) -> Value {
        let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        json!({"type": self.kind, "timestamp": now, "data": self.data})
    }
}

impl Harness {
    /// Does nothing for a tenant that has no webhook.
    pub(crate) async fn queue_notice(
        &self,
        sql: impl AnyExecutor<'_>,
        tenant: &TenantId,
        notice: Notice,
    ) -> Result<()> {
        let id = notice.id();
        let sealed = self.key.seal(&place(tenant, &id), notice.payload().to_string().into())?;
        let insert = sqlx::query(
            "INSERT INTO notices (id, tenant_id, sealed, created_at, due_at)
             SELECT $1, tenant_id, $3, $4, $4 FROM webhooks WHERE tenant_id = $2 ON CONFLICT DO NOTHING",
        );
        insert.bind(id).bind(tenant).bind(sealed).bind(clock::now()).execute(sql).await?;
        Ok(())
    }

    pub(crate) async fn send_notices(self) {
        let (mut sending, shares) = (JoinSet::new(), Shares::new(EACH_TENANT_MAX));
        let mut sweeps = tokio::time::interval(clock::DAY / 24);
        loop {
            while sending.try_join_next().is_some() {}
            if let Err(error) = self.start_those_due(&mut sending, &shares).await {
                tracing::warn!(%error, "cannot read the queue of notices");
            }
            tokio::select! {
                _ = tokio::time::timeout(RECHECK, self.notices.queued.notified()) => {}
                Some(_) = sending.join_next() => {}
                _ = sweeps.tick() => if let Err(error) = self.expire_notices().await {
                    tracing::warn!(%error, "cannot delete old notices");
                },
            }
        }
    }

    async fn expire_notices(&self) -> Result<()> {
        let expire = sqlx::query("DELETE FROM notices WHERE created_at < $1");
        Ok(expire.bind(clock::before(RETENTION)).execute(self.db.write()).await.map(drop)?)
    }

    async fn start_those_due(&self, sending: &mut JoinSet<()>, shares: &Shares) -> Result<()> {
        let query = sqlx::query_as(
            "SELECT id, tenant_id, sealed, created_at, due_at, tries FROM
             (SELECT *, ROW_NUMBER() OVER (PARTITION BY tenant_id ORDER BY due_at) AS turn
              FROM notices WHERE due_at IS NOT NULL) AS queued
             WHERE turn <= $2 ORDER BY due_at LIMIT $1",
        );
        let query = query.bind(AT_ONCE_MAX as i64).bind(EACH_TENANT_MAX as i64);
        let rows: Vec<Row> = query.fetch_all(self.db.read()).await?;
        self.notices.is_empty.store(rows.is_empty(), Ordering::Relaxed);
        let room = AT_ONCE_MAX - sending.len();
        for row in rows.into_iter().filter(|row| row.4 <= clock::now()).take(room) {
            let Some(place) = shares.try_take(row.1.as_str()) else { continue };
            // If this replica dies while it sends, the notice falls due again.
            let claim = sqlx::query("UPDATE notices SET due_at = $3 WHERE id = $1 AND due_at = $2");
            let claim =
                claim.bind(&row.0).bind(row.4).bind(clock::after(SEND_TIMEOUT + RECHECK * 5));
            if claim.execute(self.db.write()).await?.rows_affected() == 1 {
                let harness = self.clone();
                sending.spawn(async move {
                    let _place = place;
                    if let Err(error) = harness.try_notice(row).await {
                        tracing::warn!(%error, "a notice may be sent twice");
                    }
                });
            }
        }
        Ok(())
    }

    async fn try_notice(&self, (id, tenant, sealed, created_at, _, tries): Row) -> Result<()> {
        let payload = self
            .key
            .open(&place(&tenant, &id), sealed)
            .and_then(|json| serde_json::from_slice(&json).ok());
        let sent = match payload {
            Some(payload) => self.post_notice(&tenant, &id, payload).await,
            None => Err(error!(DataDamaged, "the notice is damaged")),
        };
        let backoff = (RECHECK * 2u32.pow(tries.clamp(0, 10) as u32)).min(BACKOFF_MAX);
        let again = sent.is_err() && created_at > clock::before(GIVE_UP_AFTER);
        if let Err(error) = &sent {
            tracing::warn!(notice = id, %error, again, "a notice was not taken");
        }
        sqlx::query(
            "UPDATE notices SET due_at = $2, tries = tries + 1, last_error = $3 WHERE id = $1",
        )
        .bind(&id)
        .bind(again.then(|| clock::after(backoff)))
        .bind(sent.err().map(|error| error.message).unwrap_or_default())
        .execute(self.db.write())
        .await?;
        Ok(())
    }
}

fn place(tenant: &TenantId, id: &str) -> Place {
    Place::new(&["borrowser 1 notice", tenant.as_str(), id])
}
