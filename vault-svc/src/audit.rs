//! The append-only record of reads, changes and denials.

use borrowser_proto::{AuditEvent, ListAuditEventsRequest, ListAuditEventsResponse};
use borrowser_shared::{
    Result,
    auth::{Caller, Report},
    clock,
    db::Write,
    fail,
    ids::{DEFAULT_TENANT, Name, TenantId, Version},
    paging::Page,
};
use sqlx::{AnyExecutor, AssertSqlSafe, Row};

use crate::Vault;

/// Whom an event is laid to.
#[derive(Clone)]
pub struct Actor {
    pub tenant: TenantId,
    pub name: String,
    pub token: String,
}

impl From<&Caller> for Actor {
    fn from(caller: &Caller) -> Self {
        let (name, token) = (caller.name.to_string(), caller.token.to_string());
        Self { tenant: caller.tenant.clone(), name, token }
    }
}

impl Actor {
    /// Somebody who has no token.
    pub fn named(name: &str) -> Result<Self> {
        Ok(Self {
            tenant: TenantId::parse(DEFAULT_TENANT)?,
            name: name.into(),
            token: String::new(),
        })
    }
}

pub struct Event {
    actor: Actor,
    action: String,
    session: String,
    version: Version,
    denied: bool,
    detail: String,
}

impl Event {
    pub fn new(actor: impl Into<Actor>, action: &str) -> Self {
        let (session, detail) = Default::default();
        Self {
            actor: actor.into(),
            action: action.into(),
            session,
            version: Version::NONE,
            denied: false,
            detail,
        }
    }

    pub fn on(self, session: &Name, version: Version) -> Self {
        Self { session: session.to_string(), version, ..self }
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    /// Give a change's own transaction, so that neither commits without the other.
    pub async fn record(self, sql: impl AnyExecutor<'_>) -> Result<()> {
        self.entry().run(sql).await
    }

    pub fn entry(self) -> Write {
        let tidy =
            |text: String| text.chars().filter(|c| !c.is_control()).take(1000).collect::<String>();
        Write::new(
            "INSERT INTO audit (tenant_id, at, actor, token_id, action, session, version, denied, detail)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
        )
        .bind(self.actor.tenant)
        .bind(clock::now())
        .bind(self.actor.name)
        .bind(self.actor.token)
        .bind(tidy(self.action))
        .bind(tidy(self.session))
        .bind(self.version)
        .bind(i64::from(self.denied))
        .bind(tidy(self.detail))
    }
}

impl Vault {
    /// Records what the authentication layer or a harness reports.
    pub(crate) async fn record_reported(&self, report: Report, denied: bool) -> Result<()> {
        let actor = report
            .caller
            .as_ref()
            .map_or_else(|| Actor::named("anonymous"), |caller| Ok(caller.into()))?;
        let event = Event::new(actor, &report.action).detail(report.detail);
        Event { denied, session: report.session, ..event }.record(self.db.write()).await
    }

    pub(crate) async fn list_audit(
        &self,
        caller: &Caller,
        request: ListAuditEventsRequest,
    ) -> Result<ListAuditEventsResponse> {
        let page = Page::<i64>::new(request.page_size, &request.page_token)?;
        let filters =
            [("session", &request.session), ("actor", &request.actor), ("action", &request.action)];
        let filters: Vec<_> = filters.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        if filters.iter().any(|(_, value)| value.contains(char::is_control)) {
            fail!(InvalidArgument, "a filter has a control character; give a plain name");
        }
        // Absent filters are left out of the text, so that the planner can use an index.
        let conditions: String =
            (6..).zip(&filters).map(|(at, (column, _))| format!(" AND {column} = ${at}")).collect();
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT * FROM audit WHERE tenant_id = $1 AND id < $2 AND at >= $3 AND denied >= $4
             {conditions} ORDER BY id DESC LIMIT $5"
        )))
        .bind(&caller.tenant)
        .bind(page.after.unwrap_or(i64::MAX))
        .bind(request.since.map_or(0, clock::from_timestamp))
        .bind(i64::from(request.denied_only))
        .bind(page.limit());
        let query = filters.into_iter().fold(query, |query, (_, value)| query.bind(value));

        let mut rows = query.fetch_all(self.db.read()).await?;
        let next_page_token = page.finish(&mut rows, |row| row.get("id"));
        let events = rows.iter().map(|row| {
            Ok(AuditEvent {
                time: Some(clock::timestamp(row.try_get("at")?)),
                actor: row.try_get("actor")?,
                token_id: row.try_get("token_id")?,
                action: row.try_get("action")?,
                session: row.try_get("session")?,
                version: row.try_get::<Version, _>("version")?.get(),
                denied: row.try_get::<i64, _>("denied")? != 0,
                detail: row.try_get("detail")?,
            })
        });
        Ok(ListAuditEventsResponse { events: events.collect::<Result<_>>()?, next_page_token })
    }

    pub(crate) async fn expire_audit(&self) -> Result<()> {
        let oldest = clock::before(self.settings.audit_retention);
        sqlx::query("DELETE FROM audit WHERE at < $1")
            .bind(oldest)
            .execute(self.db.write())
            .await?;
        Ok(())
    }
}
