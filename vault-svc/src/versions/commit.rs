//! New versions from a lock's holder, and from the history itself.

use borrowser_proto::{self as proto, CommitHeader, Purpose, Role, RollbackVersionRequest};
use borrowser_shared::{
    Result,
    auth::Caller,
    fail,
    ids::{RequestId, Version},
    snapshot::Part,
};
use futures::{Stream, TryStreamExt};
use sqlx::Row;

use super::{Origin, Publication, Target};
use crate::{
    Vault,
    lock::Lease,
    sessions::{self, Session},
    store::{Manifest, Staged, Upload},
};

/// One statement, so that the active version cannot be replaced and pruned in between.
const WITH_BASE: &str = "SELECT *,
    (SELECT manifest FROM versions WHERE session_id = $1 AND number = active_version) AS manifest,
    (SELECT max_bytes FROM tenants WHERE tenants.id = tenant_id) AS max_bytes
    FROM sessions WHERE id = $1";

impl Vault {
    pub(crate) async fn commit(
        &self,
        caller: &Caller,
        header: CommitHeader,
        parts: impl Stream<Item = Result<Part>>,
    ) -> Result<proto::Version> {
        let chromium_major = header.chromium_major;
        let lease = Lease::parse(header.lease.clone().unwrap_or_default())?;
        let row =
            sqlx::query(WITH_BASE).bind(&lease.session).fetch_optional(self.db.read()).await?;
        let row = row.ok_or_else(sessions::removed)?;
        let (session, has_quota) =
            (Session::from_row(&row)?, row.try_get::<i64, _>("max_bytes")? > 0);
        let is_current = lease.holds(&session) && session.active == header.base_version.into();
        let publication = self.authorise_commit(caller, &session, has_quota, lease, header).await?;
        // Checked again in the transaction; this saves an upload that is doomed or a repeat.
        if (!is_current || session.latest != session.active)
            && let Some(first) = publication.check(self.db.read(), &session).await?
        {
            return Ok(first);
        }
        let cipher = self.cipher(&session)?;
        let base = match session.active {
            Version::NONE => Manifest::default(),
            active => self.manifest_in(&row, &cipher, active).await?,
        };
        drop(row);

        let mut upload = Upload::new(self, cipher, base);
        let committed = async {
            let mut parts = std::pin::pin!(parts);
            while let Some(part) = parts.try_next().await? {
                upload.push(part).await?;
            }
            let mut staged = upload.finish().await?;
            staged.manifest.chromium_major = chromium_major;
            Ok(self.publish(&publication, staged).await?.1)
        };
        let result = committed.await;
        upload.close().await;
        result
    }

    async fn authorise_commit(
        &self,
        caller: &Caller,
        session: &Session,
        has_quota: bool,
        lease: Lease,
        header: CommitHeader,
    ) -> Result<Publication> {
        let check = header.check();
        let (actor, borrow, purpose) = if caller.role == Role::Harness {
            let grant = self.grant_of(header.grant.into()).await?;
            if grant.session.id != lease.session
                || grant.holder_digest.as_ref() != Some(&lease.owner)
            {
                fail!(PermissionDenied, "the grant is not for this lock; open a persisting borrow");
            }
            (grant.borrower, Some((grant.borrow, grant.run)), grant.purpose)
        } else if session.tenant == caller.tenant {
            caller.session_name(session.name.as_str())?;
            (caller.into(), None, Purpose::Unspecified)
        } else {
            return Err(sessions::removed());
        };
        Ok(Publication {
            target: Target::Existing(session.id.clone()),
            base: header.base_version.into(),
            request: RequestId::parse(&header.request_id)?,
            actor,
            origin: Origin::Holder { lease, borrow, purpose, check },
            // A borrow's write-back may hold the only live token, so it is never refused for room.
            needs_room: has_quota && caller.role != Role::Harness,
        })
    }

    pub(crate) async fn rollback(
        &self,
        caller: &Caller,
        request: RollbackVersionRequest,
    ) -> Result<proto::Version> {
        let session = self.session(caller, &request.name).await?;
        let copied = Version::from(request.version);
        let publication = Publication {
            target: Target::Existing(session.id.clone()),
            base: request.base_version.map_or(session.active, Version::from),
            request: RequestId::parse(&request.request_id)?,
            actor: caller.into(),
            origin: Origin::Rollback(copied),
            needs_room: false,
        };
        if let Some(first) = publication.check(self.db.read(), &session).await? {
            return Ok(first);
        }
        let staged = match self.sound_copy(&session, copied).await {
            Ok(staged) => staged,
            // A first try that was still in flight may have put it out of the history.
            Err(error) => return publication.check(self.db.read(), &session).await?.ok_or(error),
        };
        Ok(self.publish(&publication, staged).await?.1)
    }

    /// A damaged version must not replace a sound one.
    async fn sound_copy(&self, session: &Session, version: Version) -> Result<Staged> {
        if let Err(error) = self.verify_version(session, version, &mut Default::default()).await {
            let is_gone = !error.is_transient() && self.is_gone_by_rights(session, version).await?;
            return Err(if is_gone { super::not_found(session, version) } else { error });
        }
        let opened = self.open_version(session, version).await?;
        Ok(Staged::copy(opened.cipher, opened.manifest))
    }
}
