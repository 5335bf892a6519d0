//! Creating, reading, changing and deleting sessions.

pub mod policy;
mod row;

use borrowser_proto::{CookieSummary, ListSessionsResponse, PolicyChange, SessionStatus};
use borrowser_shared::{
    Reason, Result,
    auth::Caller,
    clock,
    db::{Transaction, Write},
    error, fail,
    ids::{Name, RequestId, SessionId, TenantId, Version},
    paging::Page,
    seal::Key,
};
use prost::Message;
use sqlx::Row as _;

pub use self::row::{Session, removed};
use crate::{
    Vault,
    audit::Event,
    changes::{self, Change},
    janitor, store, versions,
};

/// A session that is not in SQL yet. An import seals chunks under its key first, and inserts it
/// with its first version, so that a failed import leaves nothing behind.
pub struct Draft {
    pub id: SessionId,
    pub tenant: TenantId,
    pub name: Name,
    pub key: Key,
}

impl Draft {
    pub fn new(caller: &Caller, name: Name) -> Self {
        Self {
            id: SessionId::generate(),
            tenant: caller.tenant.clone(),
            name,
            key: Key::generate(),
        }
    }
}

impl Vault {
    /// The caller's session of this name.
    pub(crate) async fn session(&self, caller: &Caller, name: &str) -> Result<Session> {
        let name = caller.session_name(name)?;
        Session::find(self.db.read(), &caller.tenant, &name).await?.ok_or_else(|| {
            error!(
                SessionNotFound,
                "there is no session '{name}'; `borrowser ls` lists them, and \
                 `borrowser create {name} --site URL` makes it"
            )
        })
    }

    pub(crate) async fn create_session(
        &self,
        caller: &Caller,
        name: &str,
        change: &PolicyChange,
        request: &RequestId,
    ) -> Result<Session> {
        let draft = Draft::new(caller, caller.session_name(name)?);

        let mut tx = self.db.begin().await?;
        let Some(mut session) = self.insert_session(&mut tx, &draft, request).await? else {
            let repeat = sqlx::query(
                "SELECT * FROM sessions WHERE tenant_id = $1 AND name = $2 AND request_id = $3",
            )
            .bind(&draft.tenant)
            .bind(&draft.name)
            .bind(request);
            return match repeat.fetch_optional(&mut *tx).await? {
                Some(row) => Session::from_row(&row),
                None => fail!(
                    SessionExists,
                    "session '{name}' exists; change it with `borrowser set {name}`"
                ),
            };
        };
        self.change_policy(&mut tx, &mut session, change).await?;
        changes::entry(&session, Change::State).run(&mut *tx).await?;
        let event = Event::new(caller, "create").on(&session.name, Version::NONE);
        event.detail(policy::describe(&session.policy)).record(&mut *tx).await?;
        tx.commit().await?;
        self.turns.announce_change();
        Ok(session)
    }

    /// `None` if the name is taken.
    pub(crate) async fn insert_session(
        &self,
        tx: &mut Transaction,
        draft: &Draft,
        request: &RequestId,
    ) -> Result<Option<Session>> {
        let wrapped = self.ring.wrap_new(tx, draft).await?;
        let inserted = sqlx::query(
            "INSERT INTO sessions (id, tenant_id, name, request_id, policy, master_key_id, wrapped_key, status, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
             ON CONFLICT (tenant_id, name) DO NOTHING RETURNING *",
        )
        .bind(&draft.id)
        .bind(&draft.tenant)
        .bind(&draft.name)
        .bind(request)
        .bind(policy::initial().encode_to_vec())
        .bind(wrapped.master)
        .bind(wrapped.sealed)
        .bind(SessionStatus::NeedsLogin as i64)
        .bind(clock::now());
        inserted.fetch_optional(&mut **tx).await?.as_ref().map(Session::from_row).transpose()
    }

    /// `None` if there is no version, or it is damaged: its session must still be shown.
    pub(crate) async fn cookie_summary(&self, session: &Session) -> Result<Option<CookieSummary>> {
        match self.open_version(session, session.active).await {
            Ok(opened) => Ok(opened.manifest.cookies),
            Err(error) if matches!(error.reason, Reason::VersionNotFound | Reason::DataDamaged) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// One page of the sessions that the caller covers, and the next page's token.
    pub(crate) async fn page_of_sessions(
        &self,
        caller: &Caller,
        page: Page<String>,
        not_ready_only: bool,
    ) -> Result<(Vec<Session>, String)> {
        // As the partial index spells it.
        let filter = if not_ready_only { "AND status <> 2" } else { "" };
        let (covered, patterns) = caller.covers_in_sql("name", 4);
        let query = sqlx::query(sqlx::AssertSqlSafe(format!(
            "SELECT * FROM sessions WHERE tenant_id = $1 AND name > $2 {filter} {covered} ORDER BY name LIMIT $3"
        )));
        let query = query
            .bind(&caller.tenant)
            .bind(page.after.clone().unwrap_or_default())
            .bind(page.limit());
        let query = patterns.into_iter().fold(query, |query, pattern| query.bind(pattern));
        let mut rows = query.fetch_all(self.db.read()).await?;
        let next = page.finish(&mut rows, |row| row.get("name"));
        Ok((rows.iter().map(Session::from_row).collect::<Result<_>>()?, next))
    }

    pub(crate) async fn list_sessions(
        &self,
        caller: &Caller,
        page: Page<String>,
        not_ready_only: bool,
    ) -> Result<ListSessionsResponse> {
        let (sessions, next_page_token) =
            self.page_of_sessions(caller, page, not_ready_only).await?;
        Ok(ListSessionsResponse {
            sessions: sessions.iter().map(Session::to_proto).collect(),
            next_page_token,
        })
    }

    pub(crate) async fn update_session(
        &self,
        caller: &Caller,
        name: &str,
        change: &PolicyChange,
    ) -> Result<Session> {
        let id = self.session(caller, name).await?.id;
        let mut tx = self.db.begin().await?;
        let mut session = Session::lock(&mut tx, &id).await?;
        self.change_policy(&mut tx, &mut session, change).await?;
        Write::run_all(&mut tx, Vec::from_iter(versions::retirement(&session))).await?;
        changes::entry(&session, Change::Policy).run(&mut *tx).await?;
        let event = Event::new(caller, "set").on(&session.name, Version::NONE);
        event.detail(policy::describe(&session.policy)).record(&mut *tx).await?;
        tx.commit().await?;
        self.turns.announce_change();
        self.prune_soon.notify_one();
        Ok(session)
    }

    pub(crate) async fn delete_session(&self, caller: &Caller, name: &str) -> Result<()> {
        let id = self.session(caller, name).await?.id;
        let mut tx = self.db.begin().await?;
        let session = Session::lock(&mut tx, &id).await?;
        // The data key goes with the row, so the chunks are already unreadable.
        sqlx::query("DELETE FROM sessions WHERE id = $1").bind(&id).execute(&mut *tx).await?;
        store::loosen_all(&mut tx, &id).await?;
        changes::entry(&session, Change::Removal).run(&mut *tx).await?;
        Event::new(caller, "remove").on(&session.name, session.active).record(&mut *tx).await?;
        tx.commit().await?;

        self.turns.announce_change();
        if let Some(holder) = &session.holder_digest {
            // The holder and each waiter in turn now find that the session is gone.
            janitor::report("freeing a lock", self.turns.leave(&id, holder).await);
        }
        janitor::report("deleting chunks", self.sweep_loose_chunks().await);
        janitor::report("reclaiming space", self.db.reclaim().await);
        Ok(())
    }

    /// Changes the policy of a session whose row is locked.
    pub(crate) async fn change_policy(
        &self,
        tx: &mut Transaction,
        session: &mut Session,
        change: &PolicyChange,
    ) -> Result<()> {
        let schedule = session.policy.check_every;
        session.policy = policy::apply(session.policy.clone(), change)?;
        match change.proxy.as_deref() {
            Some("") => session.sealed_proxy = None,
            Some(url) => session.sealed_proxy = Some(self.cipher(session)?.seal_proxy(url)?),
            None => {}
        }
        sqlx::query(
            "UPDATE sessions SET policy = $2, sealed_proxy = $3, standby = $4,
             next_check_at = CASE WHEN $5 = 1 THEN next_check_at ELSE $6 END WHERE id = $1",
        )
        .bind(&session.id)
        .bind(session.policy.encode_to_vec())
        .bind(session.sealed_proxy.clone())
        .bind(i64::from(session.policy.standby))
        .bind(i64::from(schedule == session.policy.check_every))
        .bind(session.next_check())
        .execute(&mut **tx)
        .await?;
        Ok(())
    }
}
