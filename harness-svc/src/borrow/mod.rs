//! Borrows: starting, finding and ending them.
//!
//! A client's borrow runs as a task of its own, so it outlives any stream. Streams only watch its
//! `Live` state and pass on what the client says.

mod checks;
mod courier;
mod lifecycle;
mod live;
mod loan;
mod records;
mod recovery;
mod registry;
mod settle;
mod slots;
mod terms;
mod travel;

use std::sync::Arc;

use borrowser_proto::{Borrow, BorrowState, Role};
use borrowser_shared::{
    Result,
    auth::Caller,
    fail,
    ids::{BorrowId, InstanceId, RequestId},
};

use tracing::Instrument;

use self::records::Record;
pub use self::{
    checks::no_check,
    courier::Recipient,
    live::{Ending, Live, View},
    loan::{Lent, Loan, Stop},
    recovery::Heartbeats,
    registry::Registry,
    slots::Slots,
    terms::Terms,
};
use crate::Harness;

/// Where a borrow is.
pub enum Found {
    /// It runs on this replica, or has ended.
    Here(Arc<Live>),
    /// With what SQL has of it.
    Elsewhere(InstanceId, Box<Borrow>),
}

impl Found {
    pub fn borrow(&self) -> Borrow {
        match self {
            Self::Here(live) => live.borrow(),
            Self::Elsewhere(_, borrow) => Borrow::clone(borrow),
        }
    }
}

impl Harness {
    /// Do not cancel this: a record that is inserted must also get its task.
    pub(crate) async fn start_borrow(
        &self,
        caller: Caller,
        terms: Terms,
        request: &RequestId,
    ) -> Result<Found> {
        let (live, registration) = match self.new_borrow(&caller, &terms) {
            Ok(new) => new,
            // A harness that takes no new borrows still answers for those that it has.
            Err(refusal) => {
                return self
                    .record_of_request(&caller, request)
                    .await?
                    .map(|record| self.locate(record))
                    .ok_or(refusal);
            }
        };
        if let Some(earlier) = self.insert_record(&caller, request, &live).await? {
            return Ok(self.locate(earlier));
        }
        let (harness, running) = (self.clone(), live.clone());
        let lending = async move {
            let result = harness.lend_once(&caller, &terms, &running).await;
            harness.end_borrow_with(&running, result).await;
            drop(registration);
        };
        self.tasks.spawn(lending.instrument(tracing::info_span!("borrow", borrow.id = %live.id)));
        Ok(Found::Here(live))
    }

    /// Attaching yields the CDP URL, so it takes the very token that started the borrow.
    pub(crate) async fn borrow_to_attach(&self, caller: &Caller, id: &str) -> Result<Found> {
        let record = self.record(caller, id).await?;
        if record.token != caller.token || !record.borrow.run_id.is_empty() {
            fail!(
                PermissionDenied,
                "a run or another token started borrow {id}; take a borrow of your own"
            );
        }
        Ok(self.locate(record))
    }

    pub(crate) async fn borrow_to_read(&self, caller: &Caller, id: &str) -> Result<Found> {
        Ok(self.locate(self.record(caller, id).await?))
    }

    /// For ending or watching it, which `doing` names.
    pub(crate) async fn borrow_to_oversee(
        &self,
        caller: &Caller,
        id: &str,
        doing: &str,
    ) -> Result<Found> {
        let record = self.record(caller, id).await?;
        if record.token != caller.token {
            caller.require_role(Role::Operator, &format!("{doing} another token's borrow"))?;
        }
        Ok(self.locate(record))
    }

    pub(crate) async fn borrow_of_window(&self, id: &BorrowId) -> Result<Found> {
        Ok(self.locate(self.any_record(id).await?))
    }

    /// A running borrow's notices are not in SQL yet.
    fn freshest(&self, record: Record) -> Borrow {
        self.borrows.find(&record.id).map_or(record.borrow, |live| live.borrow())
    }

    fn locate(&self, record: Record) -> Found {
        match self.borrows.find(&record.id) {
            Some(live) => Found::Here(live),
            None if record.borrow.state() == BorrowState::Ended => {
                Found::Here(Arc::new(Live::new(record.id, record.borrow)))
            }
            None => Found::Elsewhere(record.instance, record.borrow.into()),
        }
    }
}
