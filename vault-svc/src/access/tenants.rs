//! Tenants and their limits.

use borrowser_proto::{CreateTenantRequest, ListTenantsResponse, Tenant, UpdateTenantRequest};
use borrowser_shared::{
    Error, Result,
    auth::Caller,
    db::{Row, Transaction},
    error, fail,
    ids::{DEFAULT_TENANT, Name, TenantId},
    paging::Page,
};
use bytesize::ByteSize;
use sqlx::{AnyExecutor, AssertSqlSafe, Row as _};

use crate::{Vault, audit::Event};

const WITH_USAGE: &str = "SELECT name, max_browsers, max_bytes,
    (SELECT CAST(COALESCE(SUM(stored_bytes), 0) AS BIGINT) FROM sessions WHERE tenant_id = tenants.id)
    AS stored_bytes FROM tenants";

pub(super) fn not_found(name: &str) -> Error {
    error!(NotFound, "there is no tenant '{name}'; `borrowser tenant ls` lists them")
}

impl Vault {
    pub(crate) async fn create_tenant(
        &self,
        caller: &Caller,
        request: CreateTenantRequest,
    ) -> Result<Tenant> {
        let name = Name::parse(&request.name)?;
        let mut tx = self.db.begin().await?;
        let inserted =
            sqlx::query("INSERT INTO tenants VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING")
                .bind(TenantId::generate())
                .bind(&name)
                .bind(i64::from(request.max_browsers))
                .bind(signed(request.max_bytes))
                .execute(&mut *tx)
                .await?;
        if inserted.rows_affected() == 0 {
            fail!(
                AlreadyExists,
                "tenant '{name}' exists; change it with `borrowser tenant set {name}`"
            );
        }
        finish(tx, caller, "tenant.create", &name).await
    }

    pub(crate) async fn update_tenant(
        &self,
        caller: &Caller,
        request: UpdateTenantRequest,
    ) -> Result<Tenant> {
        let name = Name::parse(&request.name)?;
        let mut tx = self.db.begin().await?;
        sqlx::query(
            "UPDATE tenants SET max_browsers = COALESCE($2, max_browsers),
             max_bytes = COALESCE($3, max_bytes) WHERE name = $1",
        )
        .bind(&name)
        .bind(request.max_browsers.map(i64::from))
        .bind(request.max_bytes.map(signed))
        .execute(&mut *tx)
        .await?;
        finish(tx, caller, "tenant.set", &name).await
    }

    pub(crate) async fn list_tenants(&self, page: Page<String>) -> Result<ListTenantsResponse> {
        let mut rows = sqlx::query(AssertSqlSafe(format!(
            "{WITH_USAGE} WHERE name > $1 ORDER BY name LIMIT $2"
        )))
        .bind(page.after.clone().unwrap_or_default())
        .bind(page.limit())
        .fetch_all(self.db.read())
        .await?;
        let next_page_token = page.finish(&mut rows, |row| row.get("name"));
        Ok(ListTenantsResponse {
            tenants: rows.iter().map(from_row).collect::<Result<_>>()?,
            next_page_token,
        })
    }

    pub(crate) async fn delete_tenant(&self, caller: &Caller, name: &Name) -> Result<()> {
        if name.as_str() == DEFAULT_TENANT {
            fail!(
                TenantInUse,
                "the default tenant administers the deployment and cannot be removed"
            );
        }
        let mut tx = self.db.begin().await?;
        match sqlx::query("DELETE FROM tenants WHERE name = $1").bind(name).execute(&mut *tx).await
        {
            Err(sqlx::Error::Database(cause)) if cause.is_foreign_key_violation() => {
                fail!(
                    TenantInUse,
                    "tenant '{name}' still has sessions; remove them with one of its tokens"
                )
            }
            Ok(deleted) if deleted.rows_affected() == 0 => return Err(not_found(name.as_str())),
            deleted => deleted?,
        };
        Event::new(caller, "tenant.remove").detail(name.as_str()).record(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    /// Refuses when `adding` more bytes would put the tenant past its limit.
    pub(crate) async fn check_quota(
        &self,
        sql: impl AnyExecutor<'_>,
        tenant: &TenantId,
        adding: u64,
    ) -> Result<()> {
        let limited =
            sqlx::query(AssertSqlSafe(format!("{WITH_USAGE} WHERE id = $1 AND max_bytes > 0")));
        let Some(row) = limited.bind(tenant).fetch_optional(sql).await? else {
            return Ok(());
        };
        let Tenant { name, max_bytes, stored_bytes, .. } = from_row(&row)?;
        if stored_bytes.saturating_add(adding) > max_bytes {
            let (stored, max) = (ByteSize(stored_bytes), ByteSize(max_bytes));
            fail!(
                QuotaExceeded,
                "tenant '{name}' stores {stored} of its {max} and has no room for this; remove \
                 sessions, lower --keep, or raise it with `borrowser tenant set {name} --max-bytes`"
            );
        }
        Ok(())
    }
}

async fn finish(mut tx: Transaction, caller: &Caller, action: &str, name: &Name) -> Result<Tenant> {
    let query = sqlx::query(AssertSqlSafe(format!("{WITH_USAGE} WHERE name = $1"))).bind(name);
    let tenant =
        from_row(&query.fetch_optional(&mut *tx).await?.ok_or_else(|| not_found(name.as_str()))?)?;
    let detail =
        format!("{name} max_browsers={} max_bytes={}", tenant.max_browsers, tenant.max_bytes);
    Event::new(caller, action).detail(detail).record(&mut *tx).await?;
    tx.commit().await?;
    Ok(tenant)
}

fn from_row(row: &Row) -> Result<Tenant> {
    let number = |column| row.try_get::<i64, _>(column).map(i64::unsigned_abs);
    Ok(Tenant {
        name: row.try_get("name")?,
        max_browsers: number("max_browsers")? as u32,
        max_bytes: number("max_bytes")?,
        stored_bytes: number("stored_bytes")?,
    })
}

fn signed(bytes: u64) -> i64 {
    i64::try_from(bytes).unwrap_or(i64::MAX)
}
