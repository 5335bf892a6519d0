//! What a policy asks of harnesses with no caller behind it: scheduled checks, and standbys.

use std::time::Duration;

use borrowser_proto::{
    CheckResult, ClaimCheckResponse, Role, SessionStatus, Token, Upkeep, WhoAmIResponse,
};
use borrowser_shared::{
    Result,
    auth::Caller,
    clock::{self, Millis},
    db::Transaction,
    fail,
    ids::SessionId,
};

use crate::{Vault, sessions::Session};

/// Its name in the history and the audit trail, and the start of its vouchers.
pub const NAME: &str = "upkeep";
const CLAIM_LIFETIME: Duration = Duration::from_secs(10 * 60);
const STANDBY_SESSIONS_MAX: u32 = 1000;

pub fn is_upkeep(caller: &Caller) -> bool {
    caller.token.as_str() == NAME
}

/// Records a check of the active version, from which the schedule counts anew.
pub async fn note_check(
    tx: &mut Transaction,
    session: &Session,
    result: CheckResult,
) -> Result<()> {
    if result != CheckResult::Unspecified {
        sqlx::query("UPDATE sessions SET check_result = $2, checked_at = $3, next_check_at = $4 WHERE id = $1")
            .bind(&session.id)
            .bind(result as i64)
            .bind(clock::now())
            .bind(session.next_check())
            .execute(&mut **tx)
            .await?;
    }
    Ok(())
}

impl Vault {
    pub(crate) async fn identify_upkeep(&self, session: &str) -> Result<WhoAmIResponse> {
        let session = Session::by_id(self.db.read(), &SessionId::parse(session)?).await?;
        if session.policy.check_every.is_none() && session.policy.standby == 0 {
            fail!(Unauthenticated, "'{}' no longer has a schedule or standbys", session.name);
        }
        Ok(identity(&session))
    }

    pub(crate) async fn claim_check(&self, peek: bool) -> Result<ClaimCheckResponse> {
        loop {
            let first = sqlx::query(
                "SELECT * FROM sessions WHERE next_check_at IS NOT NULL AND status = $1
                 ORDER BY next_check_at LIMIT 1",
            );
            let first =
                first.bind(SessionStatus::Ready as i64).fetch_optional(self.db.read()).await?;
            let Some(row) = first else { return Ok(ClaimCheckResponse::default()) };
            let (session, due_at): (_, Millis) =
                (Session::from_row(&row)?, sqlx::Row::try_get(&row, "next_check_at")?);
            let next_in = Duration::from_millis((due_at - clock::now()).try_into().unwrap_or(0));
            let mut answer = ClaimCheckResponse { due: None, next_in: clock::to_proto(next_in) };
            if peek || !next_in.is_zero() {
                return Ok(answer);
            }
            // The compare-and-set is what makes it once across all replicas.
            let claim = sqlx::query(
                "UPDATE sessions SET next_check_at = $3 WHERE id = $1 AND next_check_at = $2",
            )
            .bind(&session.id)
            .bind(due_at)
            .bind(session.next_check().min(Some(clock::after(CLAIM_LIFETIME))));
            if claim.execute(self.db.write()).await?.rows_affected() == 1 {
                answer.due = Some(upkeep_of(&session));
                return Ok(answer);
            }
        }
    }

    pub(crate) async fn standby_sessions(&self, limit: u32) -> Result<Vec<Upkeep>> {
        let query = sqlx::query(
            "SELECT * FROM sessions WHERE standby > 0 AND status = $1
             ORDER BY COALESCE(last_used_at, created_at) DESC LIMIT $2",
        );
        let query = query
            .bind(SessionStatus::Ready as i64)
            .bind(i64::from(limit.min(STANDBY_SESSIONS_MAX)));
        let rows = query.fetch_all(self.db.read()).await?;
        rows.iter().map(|row| Ok(upkeep_of(&Session::from_row(row)?))).collect()
    }
}

fn upkeep_of(session: &Session) -> Upkeep {
    Upkeep { session: Some(session.to_proto()), caller: Some(identity(session)) }
}

fn identity(session: &Session) -> WhoAmIResponse {
    let token = Token {
        id: NAME.into(),
        name: NAME.into(),
        role: Role::Borrower.into(),
        session_patterns: vec![session.name.to_string()],
        ..Token::default()
    };
    WhoAmIResponse {
        token: Some(token),
        tenant_id: session.tenant.to_string(),
        voucher: format!("{NAME}:{}", session.id),
    }
}
