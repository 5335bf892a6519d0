//! Borrows: starting, finding and ending them.
//!
//! Each runs as a task of its own (`lifecycle`), so it outlives any stream. Streams only watch
//! its `Live` state and pass on what the client says.

mod lifecycle;
mod live;
mod records;
mod recovery;
mod registry;
mod slots;

use std::{sync::Arc, time::Duration};

use borrowser_proto::{Borrow, BorrowState, EndCause, Role, StartBorrow, Verdict};
use borrowser_shared::{
    Error, Result,
    auth::Caller,
    clock::{self, DAY},
    error, fail,
    ids::{BorrowId, Name, RequestId},
};

use self::records::Record;
pub use self::{
    live::{Live, View},
    registry::Registry,
    slots::Slots,
};
use crate::Harness;

pub const WAIT_DEFAULT: Duration = Duration::from_secs(5 * 60);
const IDLE_DEFAULT: Duration = Duration::from_secs(30 * 60);
const LIFETIME_DEFAULT: Duration = Duration::from_secs(4 * 60 * 60);

/// What a borrow was asked to be.
pub struct Terms {
    session: Name,
    persist: bool,
    login: bool,
    wait: Duration,
    idle_timeout: Duration,
    max_lifetime: Duration,
    deliver_downloads: bool,
}

impl Terms {
    fn parse(caller: &Caller, start: &StartBorrow) -> Result<Self> {
        let session = caller.session_name(&start.name)?;
        if start.login {
            caller
                .require_role(Role::Operator, "signing in")
                .map_err(|denied| denied.with("session", &session))?;
        }
        let duration = |field, value, default| {
            Ok::<_, Error>(clock::from_proto(field, value, DAY)?.unwrap_or(default))
        };
        Ok(Self {
            session,
            persist: start.persist,
            login: start.login,
            wait: duration("--wait", start.wait, WAIT_DEFAULT)?,
            idle_timeout: duration("--idle-timeout", start.idle_timeout, IDLE_DEFAULT)?,
            max_lifetime: duration("--max-lifetime", start.max_lifetime, LIFETIME_DEFAULT)?,
            deliver_downloads: start.deliver_downloads,
        })
    }
}

impl Harness {
    pub(crate) async fn start_borrow(
        &self,
        caller: Caller,
        start: &StartBorrow,
    ) -> Result<Arc<Live>> {
        let (terms, request) =
            (Terms::parse(&caller, start)?, RequestId::parse(&start.request_id)?);
        let id = BorrowId::generate();
        let borrow = Borrow {
            id: id.to_string(),
            session: terms.session.to_string(),
            borrower: caller.name.to_string(),
            persist: terms.persist || terms.login,
            state: BorrowState::Queued.into(),
            create_time: Some(clock::timestamp(clock::now())),
            ..Borrow::default()
        };
        let live = Arc::new(Live::new(id, borrow));
        let registration = self.borrows.register(&live)?;
        if let Some(earlier) = self.insert_record(&caller, &request, &live).await? {
            return self.live_or_ended(earlier);
        }
        let (harness, running) = (self.clone(), live.clone());
        self.tasks.spawn(async move {
            harness.run_borrow(&caller, &terms, &running).await;
            drop(registration);
        });
        Ok(live)
    }

    /// Attaching yields the CDP URL, so it takes the very token that started the borrow.
    pub(crate) async fn attach_borrow(&self, caller: &Caller, id: &str) -> Result<Arc<Live>> {
        let record = self.record(caller, id).await?;
        if record.token != caller.token {
            fail!(PermissionDenied, "another token started borrow {id}; take a borrow of your own");
        }
        self.live_or_ended(record)
    }

    pub(crate) async fn get_borrow(&self, caller: &Caller, id: &str) -> Result<Borrow> {
        Ok(self.freshest(self.record(caller, id).await?))
    }

    pub(crate) async fn end_borrow(&self, caller: &Caller, id: &str) -> Result<Borrow> {
        let record = self.record(caller, id).await?;
        if record.token != caller.token {
            caller.require_role(Role::Operator, "ending another token's borrow")?;
        }
        let live = self.live_or_ended(record)?;
        live.request_end(EndCause::Operator, Verdict::Keep);
        Ok(live.ended().await)
    }

    /// A running borrow's notices are not in SQL yet.
    fn freshest(&self, record: Record) -> Borrow {
        self.borrows.find(&record.id).map_or(record.borrow, |live| live.borrow())
    }

    fn live_or_ended(&self, record: Record) -> Result<Arc<Live>> {
        match self.borrows.find(&record.id) {
            Some(live) => Ok(live),
            None if record.borrow.state() == BorrowState::Ended => {
                Ok(Arc::new(Live::new(record.id, record.borrow)))
            }
            None => Err(error!(
                Unavailable,
                "borrow {} is on another harness, or is just ending; ask that harness, or try again",
                record.id
            )),
        }
    }
}
