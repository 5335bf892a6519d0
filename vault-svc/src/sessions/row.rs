//! A session as SQL holds it.

use borrowser_proto::{self as proto, Check, Holder, Policy, SessionStatus};
use borrowser_shared::{
    Error, Result,
    clock::{self, Millis},
    db::{Row, Transaction},
    error,
    ids::{Generation, Name, SessionId, TenantId, Version},
};
use prost::Message;
use sqlx::{AnyExecutor, Row as _};

use crate::keys::WrappedKey;

#[derive(Clone)]
pub struct Session {
    pub id: SessionId,
    pub tenant: TenantId,
    pub name: Name,
    pub policy: Policy,
    pub sealed_proxy: Option<Vec<u8>>,
    pub key: WrappedKey,
    pub status: SessionStatus,
    pub active: Version,
    /// The highest number given.
    pub latest: Version,
    pub generation: Generation,
    pub holder_digest: Option<String>,
    pub holder: Option<Holder>,
    pub format: i32,
    last_check: Option<Check>,
    created_at: Millis,
    last_used_at: Option<Millis>,
}

impl Session {
    pub async fn find(
        sql: impl AnyExecutor<'_>,
        tenant: &TenantId,
        name: &Name,
    ) -> Result<Option<Self>> {
        let query = sqlx::query("SELECT * FROM sessions WHERE tenant_id = $1 AND name = $2");
        query
            .bind(tenant)
            .bind(name)
            .fetch_optional(sql)
            .await?
            .as_ref()
            .map(Self::from_row)
            .transpose()
    }

    pub async fn by_id(sql: impl AnyExecutor<'_>, id: &SessionId) -> Result<Self> {
        let query = sqlx::query("SELECT * FROM sessions WHERE id = $1").bind(id);
        Self::still_there(query.fetch_optional(sql).await?)
    }

    /// Reads the row and keeps others from changing it until the transaction ends. A transaction
    /// does this before it touches any of the session's other rows, so two never deadlock.
    pub async fn lock(tx: &mut Transaction, id: &SessionId) -> Result<Self> {
        let query =
            sqlx::query("UPDATE sessions SET status = status WHERE id = $1 RETURNING *").bind(id);
        Self::still_there(query.fetch_optional(&mut **tx).await?)
    }

    /// For a row that was looked up by an id which once existed.
    pub fn still_there(row: Option<Row>) -> Result<Self> {
        Self::from_row(&row.ok_or_else(removed)?)
    }

    pub fn from_row(row: &Row) -> Result<Self> {
        let name: Name = row.try_get("name")?;
        let since = row.try_get::<Option<Millis>, _>("held_since")?.map(clock::timestamp);
        let (active, result): (Version, i64) =
            (row.try_get("active_version")?, row.try_get("check_result")?);
        let last_check = row.try_get::<Option<Millis>, _>("checked_at")?.map(|at| Check {
            result: result as i32,
            detail: String::new(),
            time: Some(clock::timestamp(at)),
        });
        Ok(Self {
            id: row.try_get("id")?,
            tenant: row.try_get("tenant_id")?,
            policy: Policy::decode(&*row.try_get::<Vec<u8>, _>("policy")?).map_err(|_| {
                error!(DataDamaged, "the policy of '{name}' is damaged; restore a backup")
            })?,
            name,
            key: WrappedKey {
                master: row.try_get("master_key_id")?,
                sealed: row.try_get("wrapped_key")?,
            },
            status: SessionStatus::try_from(row.try_get::<i64, _>("status")? as i32)
                .unwrap_or_default(),
            active,
            latest: active.max(row.try_get("last_inactive_version")?),
            last_check,
            sealed_proxy: row.try_get("sealed_proxy")?,
            generation: row.try_get("generation")?,
            holder_digest: row.try_get("holder_digest")?,
            holder: row
                .try_get::<Option<String>, _>("holder")?
                .map(|description| Holder { description, since }),
            format: row.try_get::<i64, _>("format")? as i32,
            created_at: row.try_get("created_at")?,
            last_used_at: row.try_get("last_used_at")?,
        })
    }

    /// When the next scheduled check is due, counted from now.
    pub fn next_check(&self) -> Option<Millis> {
        self.policy.check_every.and_then(|every| every.try_into().ok()).map(clock::after)
    }

    pub fn to_proto(&self) -> proto::Session {
        proto::Session {
            id: self.id.to_string(),
            name: self.name.to_string(),
            status: self.status.into(),
            active_version: self.active.get(),
            format: self.format,
            policy: Some(self.policy.clone()),
            create_time: Some(clock::timestamp(self.created_at)),
            last_used_time: self.last_used_at.map(clock::timestamp),
            holder: self.holder.clone(),
            last_check: self.last_check.clone(),
        }
    }
}

pub fn removed() -> Error {
    error!(SessionNotFound, "the session was removed; create it again if it is still needed")
}
