//! What a borrow was asked to be.

use std::time::Duration;

use borrowser_proto::{OpenLoginWindowRequest, Role, StartBorrow};
use borrowser_shared::{
    Result,
    auth::Caller,
    clock::{self, DAY},
    fail,
    ids::{Name, RunId},
};

use crate::cloud::Order;

const IDLE_DEFAULT: Duration = Duration::from_secs(30 * 60);
const LIFETIME_DEFAULT: Duration = Duration::from_secs(4 * 60 * 60);
/// Longer than any borrow's wait and lifetime together.
const NEVER: Duration = DAY.saturating_mul(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Lend,
    /// A program signs in.
    Login,
    /// A person signs in.
    Window,
    /// Nothing is lent.
    Check,
}

pub struct Terms {
    pub(super) session: Name,
    pub(super) kind: Kind,
    pub(super) persist: bool,
    /// Check the login before lending it.
    pub(super) check: bool,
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
    /// With no `lease`, the borrow needs no heartbeat.
    pub fn of_client(
        caller: &Caller,
        start: &StartBorrow,
        lease: Option<Duration>,
    ) -> Result<Self> {
        let session = caller.session_name(&start.name)?;
        let kind = match (start.login, start.check_only, start.check) {
            (false, false, _) => Kind::Lend,
            (false, true, _) => Kind::Check,
            (true, false, false) => Kind::Login,
            (true, ..) => {
                fail!(InvalidArgument, "a login is checked when it is saved; ask for no check")
            }
        };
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
            kind,
            persist: start.persist,
            check: start.check || start.check_only,
            run: None,
            wait: wait.unwrap_or(clock::WAIT_DEFAULT),
            lease: lease.filter(|_| kind != Kind::Check).unwrap_or(NEVER),
            idle_timeout: idle_timeout.unwrap_or(IDLE_DEFAULT),
            max_lifetime: max_lifetime.unwrap_or(LIFETIME_DEFAULT),
            deliver_downloads: start.deliver_downloads,
            cloud: Order::parse(start.cloud.as_ref(), max_lifetime)?,
        })
    }

    pub fn of_window(caller: &Caller, request: &OpenLoginWindowRequest) -> Result<Self> {
        let OpenLoginWindowRequest { name, wait, idle_timeout, max_lifetime, cloud, .. } =
            request.clone();
        let start = StartBorrow {
            name,
            login: true,
            wait,
            idle_timeout,
            max_lifetime,
            cloud,
            ..Default::default()
        };
        Ok(Self { kind: Kind::Window, ..Self::of_client(caller, &start, None)? })
    }

    /// Nobody waits at a terminal for a step, and its own timeout bounds it.
    pub fn of_step(
        run: RunId,
        session: Name,
        persist: bool,
        check: bool,
        cloud: Option<Order>,
    ) -> Self {
        Self {
            session,
            kind: Kind::Lend,
            persist,
            check,
            run: Some(run),
            wait: DAY,
            lease: NEVER,
            idle_timeout: NEVER,
            max_lifetime: DAY,
            deliver_downloads: true,
            cloud,
        }
    }

    pub(super) fn is_login(&self) -> bool {
        matches!(self.kind, Kind::Login | Kind::Window)
    }
}
