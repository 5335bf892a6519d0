//! Borrows: starting, finding and ending them.
//!
//! A client's borrow runs as a task of its own, so it outlives any stream. Streams only watch its
//! `Live` state and pass on what the client says.

mod courier;
mod lifecycle;
mod live;
mod loan;
mod records;
mod recovery;
mod registry;
mod slots;
mod terms;
mod travel;

use std::sync::Arc;

use borrowser_proto::{Borrow, BorrowState, EndCause, Role, StartBorrow, Verdict};
use borrowser_shared::{Result, auth::Caller, error, fail, ids::RequestId};

use self::records::Record;
pub use self::{
    courier::Recipient,
    live::{Ending, Live, View},
    loan::{Lent, Loan, Stop},
    registry::Registry,
    slots::Slots,
    terms::{Terms, WAIT_DEFAULT},
};
use crate::Harness;

impl Harness {
    pub(crate) async fn start_borrow(
        &self,
        caller: Caller,
        start: &StartBorrow,
    ) -> Result<Arc<Live>> {
        let terms = Terms::of_client(&caller, start, self.settings.borrow_lease)?;
        let request = RequestId::parse(&start.request_id)?;
        let (live, registration) = self.new_borrow(&caller, &terms)?;
        if let Some(earlier) = self.insert_record(&caller, &request, &live).await? {
            return self.live_or_ended(earlier);
        }
        let (harness, running) = (self.clone(), live.clone());
        self.tasks.spawn(async move {
            let result = harness.lend_once(&caller, &terms, &running).await;
            harness.end_borrow_with(&running, result).await;
            drop(registration);
        });
        Ok(live)
    }

    /// Attaching yields the CDP URL, so it takes the very token that started the borrow.
    pub(crate) async fn attach_borrow(&self, caller: &Caller, id: &str) -> Result<Arc<Live>> {
        let record = self.record(caller, id).await?;
        if record.token != caller.token || !record.borrow.run_id.is_empty() {
            fail!(
                PermissionDenied,
                "a run or another token started borrow {id}; take a borrow of your own"
            );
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
