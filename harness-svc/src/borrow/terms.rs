//! What a borrow was asked to be.

use std::time::Duration;

use borrowser_proto::{Role, StartBorrow};
use borrowser_shared::{
    Result,
    auth::Caller,
    clock::{self, DAY},
    ids::{Name, RunId},
};

use crate::cloud::Order;

pub const WAIT_DEFAULT: Duration = Duration::from_secs(5 * 60);
const IDLE_DEFAULT: Duration = Duration::from_secs(30 * 60);
const LIFETIME_DEFAULT: Duration = Duration::from_secs(4 * 60 * 60);
/// Longer than any borrow's wait and lifetime together.
const NEVER: Duration = DAY.saturating_mul(3);

pub struct Terms {
    pub(super) session: Name,
    pub(super) persist: bool,
    pub(super) login: bool,
    pub(super) run: Option<RunId>,
    pub(super) wait: Duration,
    /// How long its client may be silent.
    pub(super) lease: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) max_lifetime: Duration,
    pub(super) deliver_downloads: bool,
    /// `None` for a local browser.
    pub(super) cloud: Option<Order>,
}

impl Terms {
    pub(super) fn of_client(caller: &Caller, start: &StartBorrow, lease: Duration) -> Result<Self> {
        let session = caller.session_name(&start.name)?;
        if start.login {
            caller
                .require_role(Role::Operator, "signing in")
                .map_err(|denied| denied.with("session", &session))?;
        }
        let duration = |field, value| clock::from_proto(field, value, DAY);
        let wait = duration("--wait", start.wait)?;
        let idle_timeout = duration("--idle-timeout", start.idle_timeout)?;
        let max_lifetime = duration("--max-lifetime", start.max_lifetime)?;
        Ok(Self {
            session,
            persist: start.persist,
            login: start.login,
            run: None,
            wait: wait.unwrap_or(WAIT_DEFAULT),
            lease,
            idle_timeout: idle_timeout.unwrap_or(IDLE_DEFAULT),
            max_lifetime: max_lifetime.unwrap_or(LIFETIME_DEFAULT),
            deliver_downloads: start.deliver_downloads,
            cloud: Order::parse(start.cloud.as_ref(), max_lifetime)?,
        })
    }

    /// Nobody waits at a terminal for a step, and its own timeout bounds it.
    pub fn of_step(run: RunId, session: Name, persist: bool, cloud: Option<Order>) -> Self {
        Self {
            session,
            persist,
            login: false,
            run: Some(run),
            wait: DAY,
            lease: NEVER,
            idle_timeout: NEVER,
            max_lifetime: DAY,
            deliver_downloads: true,
            cloud,
        }
    }
}
