//! A borrow's record from its start to its end, and the plain borrow that lends one browser.

use std::{sync::Arc, time::Duration};

use borrowser_proto::{Borrow, BorrowOutcome, BorrowState, EndCause};
use borrowser_shared::{Reason, Result, auth::Caller, clock, ids::BorrowId, sync::retry};

use super::{Live, Loan, Stop, Terms, registry::Registration, terms::Kind};
use crate::{Harness, window};

const PATIENCE: Duration = Duration::from_secs(10);

impl Harness {
    /// Lists a new borrow on this replica. Its record is not in SQL yet.
    pub(crate) fn new_borrow(
        &self,
        caller: &Caller,
        terms: &Terms,
    ) -> Result<(Arc<Live>, Registration)> {
        let id = BorrowId::generate();
        let borrow = Borrow {
            id: id.to_string(),
            session: terms.session.to_string(),
            borrower: caller.name.to_string(),
            persist: terms.persist || terms.kind != Kind::Lend,
            window: terms.kind == Kind::Window,
            state: BorrowState::Queued.into(),
            create_time: Some(clock::timestamp(clock::now())),
            run_id: terms.run.as_ref().map(ToString::to_string).unwrap_or_default(),
            ..Borrow::default()
        };
        let live = Arc::new(Live::new(id, borrow));
        self.borrows.register(&caller.tenant, &live).map(|registration| (live, registration))
    }

    pub(super) async fn lend_once(
        &self,
        caller: &Caller,
        terms: &Terms,
        live: &Arc<Live>,
    ) -> Result<BorrowOutcome, Stop> {
        let mut loan = Loan::open(self, caller, terms, live).await?;
        let lending = async {
            let lent = loan.launch(None).await?;
            if terms.kind == Kind::Check {
                return Ok(loan.check_and_settle(lent).await?);
            }
            let lent = loan.vet(lent).await?;
            live.update(|view| view.cdp_url = Some(lent.url().clone()));
            let ending = tokio::select! {
                ending = loan.until_the_end(Some(&lent)) => ending,
                ending = window::show(self, caller, &loan, &lent, live), if terms.kind == Kind::Window => ending,
            };
            live.note_end(ending.cause);
            Ok(loan.settle(Some(lent), ending).await?)
        };
        let outcome = lending.await;
        loan.close().await;
        outcome
    }

    /// Ends the record and releases the lock. Only then does the client hear of the end.
    pub(crate) async fn end_borrow_with(&self, live: &Live, result: Result<BorrowOutcome, Stop>) {
        let mut borrow = live.borrow();
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(Stop::Cancelled(cause)) => {
                borrow.set_end_cause(cause);
                BorrowOutcome::Cancelled
            }
            Err(Stop::Failed(error))
                if error.reason == Reason::SessionNotFound
                    && borrow.state() == BorrowState::Active =>
            {
                borrow.set_end_cause(EndCause::SessionRemoved);
                BorrowOutcome::Discarded
            }
            Err(Stop::Failed(error)) => {
                borrow.failure = Some(error.into());
                BorrowOutcome::Failed
            }
        };
        borrow.set_outcome(outcome);
        borrow.set_state(BorrowState::Ended);
        borrow.end_time = Some(clock::timestamp(clock::now()));
        tracing::info!(borrow = %live.id, session = borrow.session, outcome = outcome.as_str_name(), "borrow ended");
        let is_saved = retry(PATIENCE, || self.save_record(&borrow)).await.is_ok();
        let is_given_back = if is_saved {
            retry(PATIENCE, || self.vault.close_borrow(&live.id)).await.is_ok()
        } else {
            drop(retry(PATIENCE, || self.vault.unlock_borrow(&live.id)).await);
            false
        };
        let (harness, id, ended) = (self.clone(), live.id.clone(), borrow.clone());
        // The client need not wait for this. If the harness dies first, recovery does it.
        self.tasks.spawn(async move {
            let closing = || async {
                if !is_saved {
                    harness.save_record(&ended).await?;
                }
                if !is_given_back {
                    harness.vault.close_borrow(&id).await?;
                }
                harness.close_record(&id).await
            };
            if let Err(error) = retry(clock::DAY, closing).await {
                tracing::error!(borrow = %id, %error, "the borrow's record is left open");
            }
        });
        live.update(|view| (view.borrow, view.hub) = (borrow, None));
        self.standbys.borrow_ended();
    }
}
