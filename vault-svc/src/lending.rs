//! What a harness may do on a caller's behalf: open a borrow, and use its grant.

use std::time::Duration;

use borrowser_proto::{
    BorrowGrant, CheckResult, CloseBorrowResponse, OpenBorrowRequest, Purpose, Role, SessionStatus,
};
use borrowser_shared::{
    Error, Result,
    auth::Caller,
    clock::{self, DAY},
    error, fail,
    ids::{BorrowId, RunId, SessionId, Version},
    secret::Secret,
    sign_in,
};
use sqlx::Row;

use crate::{
    Vault,
    audit::{Actor, Event},
    changes::{self, Change},
    janitor,
    lock::{Granted, Waiting},
    sessions::Session,
    upkeep,
};

/// A borrow that its caller may open.
pub struct Loan {
    pub id: BorrowId,
    caller: Caller,
    session: SessionId,
    purpose: Purpose,
    persists: bool,
    version: Version,
    wait: Duration,
    lifetime: Duration,
    run: Option<RunId>,
}

/// An open borrow, as its grant shows it.
pub struct Grant {
    pub borrow: BorrowId,
    pub session: Session,
    pub version: Version,
    pub borrower: Actor,
    pub purpose: Purpose,
    pub run: Option<RunId>,
    pub holder_digest: Option<String>,
}

impl Vault {
    pub(crate) async fn authorise_borrow(&self, request: OpenBorrowRequest) -> Result<Loan> {
        let purpose = request.purpose();
        let caller = self.vouched(&request.voucher.into()).await?;
        match purpose {
            Purpose::Unspecified if upkeep::is_upkeep(&caller) => {
                fail!(PermissionDenied, "upkeep is only for checks and standbys")
            }
            Purpose::Standby if !upkeep::is_upkeep(&caller) => {
                fail!(PermissionDenied, "a standby is launched only by a session's policy")
            }
            Purpose::Unspecified | Purpose::Check | Purpose::Standby => {
                caller.require_role(Role::Borrower, "borrowing")?
            }
            Purpose::Login | Purpose::Export => {
                caller.require_role(Role::Operator, "signing in or exporting")?
            }
        }
        let session = self.session(&caller, &request.name).await?;
        let persists = match purpose {
            Purpose::Unspecified => request.persist || session.policy.exclusive,
            Purpose::Login | Purpose::Check => true,
            Purpose::Export | Purpose::Standby => false,
        };
        let loan = Loan {
            id: BorrowId::parse(&request.borrow_id)?,
            session: session.id.clone(),
            run: (!request.run_id.is_empty()).then(|| RunId::parse(&request.run_id)).transpose()?,
            purpose,
            persists,
            version: request.version.into(),
            wait: clock::from_proto("wait", request.wait, DAY)?.unwrap_or_default(),
            lifetime: clock::from_proto("lifetime", request.lifetime, DAY * 4)?.unwrap_or(DAY),
            caller,
        };
        loan.version_of(&session)?;
        if persists {
            self.check_quota(self.db.read(), &session.tenant, 1).await?;
        }
        Ok(loan)
    }

    /// Takes the lock if the borrow persists, and only then reads the pointer.
    pub(crate) async fn open_borrow(
        &self,
        loan: &Loan,
        client: &impl Waiting,
    ) -> Result<BorrowGrant> {
        // An earlier try may have succeeded without its answer arriving.
        self.close_borrow(&loan.id).await?;
        if !loan.persists {
            return self.issue_grant(loan, None).await;
        }
        let holder = format!("{} (borrow {})", loan.caller.name, loan.id);
        let granted = self.acquire(&loan.session, &holder, loan.wait, client).await?;
        let issued = self.issue_grant(loan, Some(&granted)).await;
        if issued.is_err() {
            janitor::report("releasing", self.release(&loan.session, &granted.lease.owner).await);
        }
        issued
    }

    async fn issue_grant(&self, loan: &Loan, lock: Option<&Granted>) -> Result<BorrowGrant> {
        if lock.is_some() {
            // The token may have been revoked during the wait.
            self.vouched(&loan.caller.voucher).await?;
        }
        let is_offline = matches!(loan.purpose, Purpose::Export | Purpose::Standby);
        let is_used = !is_offline && !upkeep::is_upkeep(&loan.caller);
        let (grant, mut tx) = (Secret::generate("brwg_"), self.db.begin().await?);
        let used = sqlx::query("UPDATE sessions SET last_used_at = COALESCE($2, last_used_at) WHERE id = $1 RETURNING *")
            .bind(&loan.session)
            .bind(is_used.then(clock::now));
        let session = Session::still_there(used.fetch_optional(&mut *tx).await?)?;
        let version = loan.version_of(&session)?;
        self.pin(&mut tx, &loan.id, &session, version, loan.lifetime).await?;
        sqlx::query(
            "UPDATE pins SET grant_digest = $2, borrower = $3, token_id = $4, purpose = $5,
                holder_digest = $6, run_id = $7 WHERE id = $1",
        )
        .bind(&loan.id)
        .bind(grant.digest())
        .bind(&loan.caller.name)
        .bind(&loan.caller.token)
        .bind(loan.purpose as i64)
        .bind(lock.map(|granted| granted.lease.owner.clone()))
        .bind(&loan.run)
        .execute(&mut *tx)
        .await?;
        let limit = sqlx::query_scalar("SELECT max_browsers FROM tenants WHERE id = $1");
        let max_browsers: i64 = limit.bind(&session.tenant).fetch_one(&mut *tx).await?;
        let proxy_url = if is_offline { String::new() } else { self.proxy_url(&session)? };
        let action = match loan.purpose {
            Purpose::Unspecified => "borrow",
            Purpose::Login => "login.open",
            Purpose::Export => "export",
            Purpose::Check => "check.open",
            Purpose::Standby => "standby",
        };
        let event = Event::new(&loan.caller, action).on(&session.name, version);
        event.detail(loan.id.as_str()).record(&mut *tx).await?;
        tx.commit().await?;
        Ok(BorrowGrant {
            grant: grant.expose().to_owned(),
            session: Some(session.to_proto()),
            version: version.get(),
            lease: lock.map(|granted| granted.proof.clone()),
            proxy_url,
            max_browsers: max_browsers as u32,
        })
    }

    pub(crate) fn proxy_url(&self, session: &Session) -> Result<String> {
        session
            .sealed_proxy
            .clone()
            .map_or(Ok(String::new()), |sealed| self.cipher(session)?.open_proxy(sealed))
    }

    pub(crate) async fn grant_of(&self, grant: Secret) -> Result<Grant> {
        let pin = sqlx::query("SELECT * FROM pins WHERE grant_digest = $1").bind(grant.digest());
        let row = pin.fetch_optional(self.db.read()).await?.ok_or_else(|| {
            error!(
                PermissionDenied,
                "the borrow's grant has ended, or its session was removed; borrow again"
            )
        })?;
        let session = Session::by_id(self.db.read(), &row.try_get("session_id")?).await?;
        Ok(Grant {
            borrow: row.try_get("id")?,
            run: row.try_get("run_id")?,
            version: row.try_get("version")?,
            borrower: Actor {
                tenant: session.tenant.clone(),
                name: row.try_get("borrower")?,
                token: row.try_get("token_id")?,
            },
            purpose: Purpose::try_from(row.try_get::<i64, _>("purpose")? as i32)
                .unwrap_or_default(),
            holder_digest: row.try_get("holder_digest")?,
            session,
        })
    }

    /// A report about one version never marks another.
    pub(crate) async fn report_signed_out(&self, grant: Secret, by_check: bool) -> Result<()> {
        let grant = self.grant_of(grant).await?;
        let mut tx = self.db.begin().await?;
        let mut session = Session::lock(&mut tx, &grant.session.id).await?;
        if session.active != grant.version {
            return Ok(());
        }
        if by_check {
            upkeep::note_check(&mut tx, &session, CheckResult::Failed).await?;
        }
        if session.status == SessionStatus::Ready {
            session.status = SessionStatus::Stale;
            let mark = sqlx::query("UPDATE sessions SET status = $2 WHERE id = $1");
            mark.bind(&session.id).bind(session.status as i64).execute(&mut *tx).await?;
            changes::entry(&session, Change::State).run(&mut *tx).await?;
            let event = Event::new(grant.borrower, "stale").on(&session.name, grant.version);
            event.detail(grant.borrow.as_str()).record(&mut *tx).await?;
        }
        tx.commit().await?;
        self.turns.announce_change();
        Ok(())
    }

    pub(crate) async fn close_borrow(&self, id: &BorrowId) -> Result<CloseBorrowResponse> {
        let Some(closed) = self.unlock_borrow(id).await? else { return Ok(Default::default()) };
        self.unpin(id).await?;
        Ok(closed)
    }

    /// `None` if the borrow is closed.
    pub(crate) async fn unlock_borrow(&self, id: &BorrowId) -> Result<Option<CloseBorrowResponse>> {
        let pin: Option<(SessionId, Option<String>, Version, Version)> = sqlx::query_as(
            "SELECT session_id, holder_digest, stored_version, version FROM pins WHERE id = $1",
        )
        .bind(id)
        .fetch_optional(self.db.read())
        .await?;
        let Some((session, holder, stored, pinned)) = pin else { return Ok(None) };
        if let Some(holder) = holder {
            self.release(&session, &holder).await?;
        }
        Ok(Some(CloseBorrowResponse { stored_version: stored.get(), set_aside: stored > pinned }))
    }
}

impl Loan {
    /// The version to lend, if the session's status allows this purpose.
    fn version_of(&self, session: &Session) -> Result<Version> {
        match self.purpose {
            Purpose::Export => version_to_read(session, self.version),
            Purpose::Login => Ok(session.active),
            Purpose::Check => version_to_read(session, Version::NONE),
            Purpose::Unspecified | Purpose::Standby => {
                check_ready(session).map(|()| session.active)
            }
        }
    }
}

pub fn check_ready(session: &Session) -> Result<()> {
    let (name, version) = (&session.name, session.active);
    match session.status {
        SessionStatus::Ready => Ok(()),
        SessionStatus::Stale => Err(error!(
            SessionStale,
            "version {version} of '{name}' was reported as signed out; {}",
            sign_in::advice(&session.name)
        )
        .with("session_id", &session.id)
        .with("version", version)),
        _ => Err(needs_login(session)),
    }
}

/// The version that was asked for, or else the active one.
pub fn version_to_read(session: &Session, asked: Version) -> Result<Version> {
    match (asked, session.active) {
        (_, Version::NONE) => Err(needs_login(session)),
        (Version::NONE, active) => Ok(active),
        (asked, _) => Ok(asked),
    }
}

fn needs_login(session: &Session) -> Error {
    error!(
        SessionNeedsLogin,
        "nobody has signed in to '{}' yet; {}",
        session.name,
        sign_in::advice(&session.name)
    )
    .with("session_id", &session.id)
    .with("version", session.active)
}
