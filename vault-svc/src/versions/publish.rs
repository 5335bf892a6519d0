//! The one compare-and-set by which the pointer moves.

use borrowser_proto::{
    self as proto, CheckResult, PolicyChange, Purpose, SessionStatus, VersionSource,
};
use borrowser_shared::{
    Result, clock,
    db::{Transaction, Write, placeholders},
    error, failpoint,
    ids::{BorrowId, RequestId, RunId, SessionId, Version},
};
use sqlx::{AnyExecutor, AssertSqlSafe};

use super::{COLUMNS, check_kept, from_row, retirement};
use crate::{
    Vault,
    audit::{Actor, Event},
    changes::{self, Change},
    lock::Lease,
    metrics,
    sessions::{self, Draft, Session, policy},
    store::{Manifest, Staged},
    upkeep,
};

pub enum Target {
    Existing(SessionId),
    New(Draft),
}

pub enum Origin {
    Import(Option<PolicyChange>),
    Rollback(Version),
    Holder {
        lease: Lease,
        borrow: Option<(BorrowId, Option<RunId>)>,
        purpose: Purpose,
        check: CheckResult,
    },
}

/// All that a new version needs besides its content.
pub struct Publication {
    pub target: Target,
    pub base: Version,
    pub request: RequestId,
    pub actor: Actor,
    pub origin: Origin,
    /// It is refused if it would put the tenant past its limit.
    pub needs_room: bool,
}

impl Publication {
    /// Fails unless the pointer may move. Returns the first result if this is a repeat.
    pub async fn check(
        &self,
        sql: impl AnyExecutor<'_>,
        session: &Session,
    ) -> Result<Option<proto::Version>> {
        let earlier =
            format!("SELECT {COLUMNS} FROM versions WHERE session_id = $1 AND request_id = $2");
        let earlier = sqlx::query(AssertSqlSafe(earlier)).bind(&session.id).bind(&self.request);
        if let Some(first) = earlier.fetch_optional(sql).await? {
            return from_row(&first).map(Some);
        }
        if let Origin::Holder { lease, .. } = &self.origin
            && !failpoint::is_set("sabotage.no_generation_check")
        {
            lease.check(session)?;
        }
        if session.active != self.base && !failpoint::is_set("sabotage.no_base_check") {
            metrics::CONFLICTS.add(1, &[]);
            let (name, base, active) = (&session.name, self.base, session.active);
            return Err(error!(
                VersionConflict,
                "'{name}' moved from version {base} to {active} meanwhile, so this state was \
                 not stored and version {active} stays active; start again from it"
            )
            .with("base_version", base)
            .with("active_version", active));
        }
        Ok(None)
    }

    fn checked(&self) -> CheckResult {
        match self.origin {
            Origin::Holder { check, .. } => check,
            _ => CheckResult::Unspecified,
        }
    }

    /// The session's status with this version active, or `None` if it is to stay inactive.
    fn status_after(&self, session: &Session) -> Option<SessionStatus> {
        match (self.checked(), &self.origin) {
            // The older token is spent, and must never be tried again.
            (CheckResult::Failed, _) => session.policy.exclusive.then_some(SessionStatus::Stale),
            (CheckResult::Passed, _) => Some(SessionStatus::Ready),
            (_, Origin::Holder { purpose: Purpose::Check, .. }) => Some(session.status),
            _ => Some(SessionStatus::Ready),
        }
    }

    fn source(&self) -> (VersionSource, &'static str) {
        match self.origin {
            Origin::Import(_) => (VersionSource::Import, "import"),
            Origin::Rollback(_) => (VersionSource::Rollback, "rollback"),
            Origin::Holder { purpose: Purpose::Check, .. } => (VersionSource::Check, "check"),
            Origin::Holder { purpose: Purpose::Login, .. } => (VersionSource::Login, "login"),
            Origin::Holder { .. } => (VersionSource::WriteBack, "write_back"),
        }
    }

    /// What is known of the version before it has a number.
    fn describe(&self, manifest: &Manifest) -> proto::Version {
        let mut version = proto::Version {
            format: manifest.format().into(),
            source: self.source().0.into(),
            created_by: self.actor.name.clone(),
            create_time: Some(clock::timestamp(clock::now())),
            size_bytes: manifest.size(),
            check: self.checked().into(),
            ..proto::Version::default()
        };
        match &self.origin {
            Origin::Rollback(copied) => version.copy_of = copied.get(),
            Origin::Holder { borrow: Some((borrow, run)), .. } => {
                version.borrow_id = borrow.to_string();
                version.run_id = run.as_ref().map(RunId::to_string).unwrap_or_default();
            }
            Origin::Import(_) | Origin::Holder { borrow: None, .. } => {}
        }
        version
    }

    fn event(&self, session: &Session, version: &proto::Version) -> Event {
        let detail = match &self.origin {
            Origin::Import(Some(_)) => policy::describe(&session.policy),
            Origin::Rollback(copied) => format!("copy of version {copied}"),
            _ if self.checked() == CheckResult::Failed => {
                format!("{} failed its check", version.borrow_id)
            }
            _ => version.borrow_id.clone(),
        };
        Event::new(self.actor.clone(), self.source().1)
            .on(&session.name, session.latest)
            .detail(detail)
    }
}

impl Vault {
    /// Stores the version, and unless it failed its check, moves the pointer and makes the
    /// session ready, in one transaction.
    pub(crate) async fn publish(
        &self,
        publication: &Publication,
        mut staged: Staged,
    ) -> Result<(Session, proto::Version)> {
        let expected = publication.base.next();
        let mut sealed = self.seal_manifest(&staged, expected).await?;
        failpoint::reached("publish.before_transaction");

        let mut tx = self.db.begin().await?;
        let mut session = self.lock_target(&mut tx, publication).await?;
        if let Some(first) = publication.check(&mut *tx, &session).await? {
            return Ok((session, first));
        }
        // Only now, since a repeat's first try may be what took the room.
        if publication.needs_room {
            self.check_quota(&mut *tx, &session.tenant, staged.added_bytes()).await?;
        }
        let (number, status) = (session.latest.next(), publication.status_after(&session));
        if number != expected {
            sealed = self.seal_manifest(&staged, number).await?;
        }
        let mut writes = Vec::from_iter(staged.settle(&mut tx).await?);
        match &publication.origin {
            Origin::Import(Some(change)) => {
                self.change_policy(&mut tx, &mut session, change).await?
            }
            Origin::Rollback(copied) => check_kept(&mut tx, &session, *copied).await?,
            Origin::Holder { borrow: Some((borrow, _)), .. } => {
                let note =
                    Write::new("UPDATE pins SET stored_version = $2, version = $3 WHERE id = $1");
                writes.push(
                    note.bind(borrow.clone())
                        .bind(number)
                        .bind(status.map_or(session.active, |_| number)),
                );
            }
            Origin::Import(None) | Origin::Holder { borrow: None, .. } => {}
        }
        let version = proto::Version {
            number: number.get(),
            set_aside: status.is_none(),
            added_bytes: staged.added_bytes() + sealed.len() as u64,
            ..publication.describe(&staged.manifest)
        };
        session.latest = number;
        if let Some(status) = status {
            (session.active, session.format, session.status) = (number, version.format, status);
            upkeep::note_check(&mut tx, &session, publication.checked()).await?;
            writes.push(changes::entry(&session, Change::State));
        }
        let retirement = retirement(&session);
        let retired = retirement.is_some();
        writes.extend(retirement);
        writes.extend([
            insert(&session, &version, &publication.request, sealed),
            save_pointer(&session, staged.added_bytes()),
            publication.event(&session, &version).entry(),
        ]);
        Write::run_all(&mut tx, writes).await?;
        failpoint::reached("publish.before_commit");
        tx.commit().await?;
        failpoint::reached("publish.after_commit");

        self.turns.announce_change();
        if retired {
            self.prune_soon.notify_one();
        }
        Ok((session, version))
    }

    async fn seal_manifest(&self, staged: &Staged, number: Version) -> Result<Vec<u8>> {
        let (cipher, manifest) = (staged.cipher.clone(), staged.manifest.clone());
        let bytes = prost::Message::encoded_len(&manifest) * 2;
        self.budget.run(bytes, move || cipher.seal_manifest(number, &manifest)).await
    }

    async fn lock_target(
        &self,
        tx: &mut Transaction,
        publication: &Publication,
    ) -> Result<Session> {
        let draft = match &publication.target {
            Target::Existing(id) => return Session::lock(tx, id).await,
            Target::New(draft) => draft,
        };
        if let Some(session) = self.insert_session(tx, draft, &publication.request).await? {
            return Ok(session);
        }
        // The chunks are sealed under the draft's key, so the other session cannot take them.
        let other = Session::find(&mut **tx, &draft.tenant, &draft.name)
            .await?
            .ok_or_else(sessions::removed)?;
        match publication.check(&mut **tx, &other).await? {
            Some(_) => Ok(other),
            None => Err(error!(
                SessionExists,
                "'{}' was created during the import; import it again", draft.name
            )),
        }
    }
}

fn insert(
    session: &Session,
    version: &proto::Version,
    request: &RequestId,
    manifest: Vec<u8>,
) -> Write {
    Write::new(format!(
        "INSERT INTO versions ({COLUMNS}, session_id, request_id, manifest, state) VALUES ({}, 'kept')",
        placeholders(1, 15)
    ))
    .bind(Version::from(version.number))
    .bind(i64::from(version.format))
    .bind(i64::from(version.source))
    .bind(version.created_by.clone())
    .bind(version.create_time.map_or(0, clock::from_timestamp))
    .bind(version.borrow_id.clone())
    .bind(version.run_id.clone())
    .bind(Version::from(version.copy_of))
    .bind(version.size_bytes as i64)
    .bind(version.added_bytes as i64)
    .bind(i64::from(version.check))
    .bind(i64::from(version.set_aside))
    .bind(session.id.clone())
    .bind(request.clone())
    .bind(manifest)
}

fn save_pointer(session: &Session, added_bytes: u64) -> Write {
    Write::new(
        "UPDATE sessions SET stored_bytes = stored_bytes + $2, active_version = $3, format = $4, status = $5,
         last_inactive_version = CASE WHEN $6 = $3 THEN last_inactive_version ELSE $6 END WHERE id = $1",
    )
    .bind(session.id.clone())
    .bind(added_bytes as i64)
    .bind(session.active)
    .bind(i64::from(session.format))
    .bind(session.status as i64)
    .bind(session.latest)
}
