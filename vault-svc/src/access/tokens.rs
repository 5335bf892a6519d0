//! Making, listing and revoking tokens.

use borrowser_proto::{CreateTokenRequest, CreateTokenResponse, ListTokensResponse, Role, Token};
use borrowser_shared::{
    Result,
    auth::{Caller, role_name},
    clock::{self, Millis},
    db::{Db, Row},
    error, fail,
    ids::{DEFAULT_TENANT, Name, TenantId, TokenId},
    paging::Page,
    secret::Secret,
};
use sqlx::Row as _;

use super::tenants;
use crate::{
    Vault,
    audit::{Actor, Event},
};

const PATTERNS_MAX: usize = 64;
const LIFETIME_MAX: std::time::Duration = clock::DAY.saturating_mul(100 * 365);

pub(super) fn new_secret() -> Secret {
    Secret::generate("brw_")
}

/// Makes a fleet's first tokens, or a new one when all are lost. Access to the database is the
/// authority for it.
pub async fn bootstrap_token(db: &Db, role: Role) -> Result<Secret> {
    crate::migrate(db).await?;
    let request =
        CreateTokenRequest { name: role_name(role), role: role.into(), ..Default::default() };
    let actor = Actor::named("bootstrap")?;
    Ok(create(db, actor.clone(), (actor.tenant, DEFAULT_TENANT.into()), request)
        .await?
        .secret
        .into())
}

impl Vault {
    pub(crate) async fn create_token(
        &self,
        caller: &Caller,
        request: CreateTokenRequest,
    ) -> Result<CreateTokenResponse> {
        let tenant = self.administered_tenant(caller, &request.tenant).await?;
        if request.role() == Role::Harness && tenant.0.as_str() != DEFAULT_TENANT {
            fail!(
                PermissionDenied,
                "a harness serves every tenant, so its token belongs to 'default'"
            );
        }
        create(&self.db, caller.into(), tenant, request).await
    }

    pub(crate) async fn list_tokens(
        &self,
        caller: &Caller,
        tenant: &str,
        page: Page<String>,
    ) -> Result<ListTokensResponse> {
        let (id, name) = self.administered_tenant(caller, tenant).await?;
        let mut rows = sqlx::query(
            "SELECT * FROM tokens WHERE tenant_id = $1 AND id > $2 ORDER BY id LIMIT $3",
        )
        .bind(id)
        .bind(page.after.clone().unwrap_or_default())
        .bind(page.limit())
        .fetch_all(self.db.read())
        .await?;
        let next_page_token = page.finish(&mut rows, |row| row.get("id"));
        let tokens = rows.iter().map(|row| from_row(row, name.clone())).collect::<Result<_>>()?;
        Ok(ListTokensResponse { tokens, next_page_token })
    }

    pub(crate) async fn revoke_token(&self, caller: &Caller, id: &TokenId) -> Result<()> {
        let mut tx = self.db.begin().await?;
        let revoked: Option<(TenantId, String)> = sqlx::query_as(
            "UPDATE tokens SET revoked_at = COALESCE(revoked_at, $2)
             WHERE id = $1 AND (tenant_id = $3 OR $4 = 1) RETURNING tenant_id, name",
        )
        .bind(id)
        .bind(clock::now())
        .bind(&caller.tenant)
        .bind(i64::from(caller.administers_deployment()))
        .fetch_optional(&mut *tx)
        .await?;
        let (tenant, name) = revoked.ok_or_else(|| {
            error!(NotFound, "there is no token {id}; `borrowser token ls` lists them")
        })?;
        let event = Event::new(Actor { tenant, ..caller.into() }, "token.revoke");
        event.detail(format!("{name} ({id})")).record(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    /// The id and name of the tenant that a call names, or of the caller's own.
    async fn administered_tenant(&self, caller: &Caller, name: &str) -> Result<(TenantId, String)> {
        let query = match Name::parse_optional(name)? {
            Some(name) => sqlx::query_as("SELECT id, name FROM tenants WHERE name = $1").bind(name),
            None => {
                sqlx::query_as("SELECT id, name FROM tenants WHERE id = $1").bind(&caller.tenant)
            }
        };
        let found: Option<(TenantId, String)> = query.fetch_optional(self.db.read()).await?;
        found
            .filter(|(id, _)| *id == caller.tenant || caller.administers_deployment())
            .ok_or_else(|| tenants::not_found(name))
    }
}

async fn create(
    db: &Db,
    actor: Actor,
    (tenant, tenant_name): (TenantId, String),
    request: CreateTokenRequest,
) -> Result<CreateTokenResponse> {
    let (name, role) = (Name::parse(&request.name)?, request.role());
    check_scope(role, &request.session_patterns)?;
    let lifetime = clock::from_proto("a token's lifetime", request.lifetime, LIFETIME_MAX)?;
    let (id, secret, patterns) =
        (TokenId::generate(), new_secret(), request.session_patterns.join(" "));

    let mut tx = db.begin().await?;
    let row = sqlx::query(
        "INSERT INTO tokens (id, digest, tenant_id, name, role, patterns, created_at, expires_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8) RETURNING *",
    )
    .bind(&id)
    .bind(secret.digest())
    .bind(&tenant)
    .bind(&name)
    .bind(role as i64)
    .bind(&patterns)
    .bind(clock::now())
    .bind(lifetime.map(clock::after))
    .fetch_one(&mut *tx)
    .await?;
    let detail = format!("{name} ({id}) role={} sessions={patterns}", role_name(role));
    Event::new(Actor { tenant, ..actor }, "token.create").detail(detail).record(&mut *tx).await?;
    tx.commit().await?;
    Ok(CreateTokenResponse {
        token: Some(from_row(&row, tenant_name)?),
        secret: secret.expose().into(),
    })
}

fn check_scope(role: Role, patterns: &[String]) -> Result<()> {
    if role == Role::Unspecified {
        fail!(InvalidArgument, "a token needs a role: borrower, operator or admin");
    }
    // An admin could make itself a wider token, so a pattern would only look like a limit.
    if matches!(role, Role::Admin | Role::Harness) && !patterns.is_empty() {
        fail!(
            InvalidArgument,
            "the {} role covers every session; drop the patterns",
            role_name(role)
        );
    }
    if patterns.len() > PATTERNS_MAX {
        fail!(InvalidArgument, "a token has at most {PATTERNS_MAX} patterns; use '*' in them");
    }
    match patterns.iter().find(|pattern| Name::parse(&pattern.replace(['*', '?'], "x")).is_err()) {
        Some(bad) => {
            fail!(InvalidArgument, "{bad:?} is not a pattern; give a session name with * and ?")
        }
        None => Ok(()),
    }
}

pub(super) fn from_row(row: &Row, tenant: String) -> Result<Token> {
    let time = |column| row.try_get::<Option<Millis>, _>(column).map(|at| at.map(clock::timestamp));
    Ok(Token {
        id: row.try_get("id")?,
        name: row.try_get("name")?,
        tenant,
        role: row.try_get::<i64, _>("role")? as i32,
        session_patterns: row
            .try_get::<String, _>("patterns")?
            .split_whitespace()
            .map(Into::into)
            .collect(),
        create_time: time("created_at")?,
        expire_time: time("expires_at")?,
        revoke_time: time("revoked_at")?,
    })
}
