//! The one compare-and-set by which the pointer moves.

use borrowser_proto::{
    self as proto, CheckResult, PolicyChange, Purpose, SessionStatus, VersionSource,
};
use borrowser_shared::{
    Result, clock,
    db::{Transaction, placeholders},
    error, failpoint,
    ids::{BorrowId, RequestId, RunId, SessionId, Version},
};
use sqlx::{AnyExecutor, AssertSqlSafe};

use super::{COLUMNS, check_kept, from_row, retire_old};
use crate::{
    Vault,
    audit::{Actor, Event},
    changes::{self, Change},
    lock::Lease,
    metrics,
    sessions::{self, Draft, Session, policy},
    store::Staged,
    upkeep,
};

const MOVE_POINTER: &str = "UPDATE sessions SET stored_bytes = stored_bytes + $2,
    active_version = $3, format = $4, status = $5 WHERE id = $1 RETURNING *";
const SET_ASIDE: &str = "UPDATE sessions SET stored_bytes = stored_bytes + $2,
    last_inactive_version = $3 WHERE id = $1 RETURNING *";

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
        if let Some(row) = sqlx::query(AssertSqlSafe(earlier))
            .bind(&session.id)
            .bind(&self.request)
            .fetch_optional(sql)
            .await?
        {
            return from_row(&row).map(Some);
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
        let (number, status) = (session.latest.next(), publication.status_after(&session));
        if number != expected {
            sealed = self.seal_manifest(&staged, number).await?;
        }
        let (mut borrow_id, mut run_id, mut copy_of) = (String::new(), "", Version::NONE);
        match &publication.origin {
            Origin::Import(Some(change)) => {
                self.change_policy(&mut tx, &mut session, change).await?
            }
            Origin::Rollback(copied) => {
                check_kept(&mut tx, &session, *copied).await?;
                copy_of = *copied;
            }
            Origin::Holder { borrow: Some((borrow, run)), .. } => {
                let note =
                    sqlx::query("UPDATE pins SET stored_version = $2, version = $3 WHERE id = $1");
                note.bind(borrow)
                    .bind(number)
                    .bind(status.map_or(session.active, |_| number))
                    .execute(&mut *tx)
                    .await?;
                (borrow_id, run_id) = (borrow.to_string(), run.as_ref().map_or("", RunId::as_str));
            }
            Origin::Import(None) | Origin::Holder { borrow: None, .. } => {}
        }
        staged.settle(&mut tx).await?;

        let ((source, action), format) = (publication.source(), staged.manifest.format() as i64);
        let chunk_bytes = staged.added_bytes() as i64;
        let insert = format!(
            "INSERT INTO versions ({COLUMNS}, session_id, request_id, manifest, state)
             VALUES ({}, 'kept') RETURNING {COLUMNS}",
            placeholders(1, 15)
        );
        let inserted = sqlx::query(AssertSqlSafe(insert))
            .bind(number)
            .bind(format)
            .bind(source as i64)
            .bind(&publication.actor.name)
            .bind(clock::now())
            .bind(&borrow_id)
            .bind(run_id)
            .bind(copy_of)
            .bind(staged.manifest.size() as i64)
            .bind(chunk_bytes + sealed.len() as i64)
            .bind(publication.checked() as i64)
            .bind(i64::from(status.is_none()))
            .bind(&session.id)
            .bind(&publication.request)
            .bind(sealed);
        let version = from_row(&inserted.fetch_one(&mut *tx).await?)?;
        let update = |sql| sqlx::query(sql).bind(&session.id).bind(chunk_bytes).bind(number);
        let moved = match status {
            Some(status) => update(MOVE_POINTER).bind(format).bind(status as i64),
            None => update(SET_ASIDE),
        };
        let session = Session::from_row(&moved.fetch_one(&mut *tx).await?)?;
        let retired = retire_old(&mut tx, &session).await?;
        if status.is_some() {
            upkeep::note_check(&mut tx, &session, publication.checked()).await?;
            changes::record(&mut tx, &session, Change::State).await?;
        }
        let detail = match &publication.origin {
            Origin::Import(Some(_)) => policy::describe(&session.policy),
            Origin::Rollback(copied) => format!("copy of version {copied}"),
            _ if publication.checked() == CheckResult::Failed => {
                format!("{borrow_id} failed its check")
            }
            _ => borrow_id,
        };
        let event = Event::new(publication.actor.clone(), action).on(&session.name, number);
        event.detail(detail).record(&mut *tx).await?;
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
