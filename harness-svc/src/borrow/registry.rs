//! The borrows that run on this replica.

use std::{collections::HashMap, sync::Arc, time::Duration};

use borrowser_proto::{BorrowState, EndCause, Verdict};
use borrowser_shared::{
    Result, error,
    ids::{BorrowId, TenantId},
    shares::Shares,
};
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::Live;

/// Running and queued together.
const BORROWS_MAX: usize = 10_000;
const TENANT_BORROWS_MAX: usize = BORROWS_MAX / 4;

pub struct Registry(watch::Sender<Running>, Shares);

impl Default for Registry {
    fn default() -> Self {
        Self(watch::Sender::default(), Shares::new(TENANT_BORROWS_MAX))
    }
}

#[derive(Default)]
struct Running {
    borrows: HashMap<BorrowId, Arc<Live>>,
    draining: bool,
}

/// A borrow is listed until this is dropped.
pub struct Registration {
    running: watch::Sender<Running>,
    id: BorrowId,
    _share: OwnedSemaphorePermit,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.running.send_modify(|running| drop(running.borrows.remove(&self.id)));
    }
}

impl Registry {
    pub(super) fn register(&self, tenant: &TenantId, live: &Arc<Live>) -> Result<Registration> {
        let share = self.1.try_take(tenant.as_str()).ok_or_else(|| {
            error!(
                BrowsersBusy,
                "the tenant has {TENANT_BORROWS_MAX} borrows queued here; try again later"
            )
        })?;
        let mut refusal = None;
        self.0.send_modify(|running| match running {
            Running { draining: true, .. } => {
                refusal = Some(error!(Unavailable, "the harness is stopping; try again"))
            }
            Running { borrows, .. } if borrows.len() >= BORROWS_MAX => {
                refusal = Some(error!(
                    BrowsersBusy,
                    "{BORROWS_MAX} borrows are queued here; try again later"
                ));
            }
            Running { borrows, .. } => drop(borrows.insert(live.id.clone(), live.clone())),
        });
        refusal.map_or_else(
            || Ok(Registration { running: self.0.clone(), id: live.id.clone(), _share: share }),
            Err,
        )
    }

    pub(super) fn find(&self, id: &BorrowId) -> Option<Arc<Live>> {
        self.0.borrow().borrows.get(id).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().borrows.is_empty()
    }

    /// How many wait for a lock or a browser, and how many have one.
    pub fn count(&self) -> (usize, usize) {
        let borrows = &self.0.borrow().borrows;
        let queued =
            borrows.values().filter(|live| live.borrow().state() == BorrowState::Queued).count();
        (queued, borrows.len() - queued)
    }

    /// Takes no more, and sends those that are queued elsewhere. The others get `grace` to finish.
    pub async fn drain(&self, grace: Duration) {
        self.0.send_modify(|running| running.draining = true);
        let emptied =
            async || drop(self.0.subscribe().wait_for(|running| running.borrows.is_empty()).await);
        self.end_those(EndCause::Shutdown, Verdict::Keep, |live| {
            live.borrow().state() == BorrowState::Queued
        });
        let _ = tokio::time::timeout(grace, emptied()).await;
        self.end_those(EndCause::Shutdown, Verdict::Keep, |_| true);
        emptied().await;
    }

    pub fn end_those_of_removed(&self, session: &String) {
        self.end_those(EndCause::SessionRemoved, Verdict::Discard, |live| {
            live.session.get() == Some(session)
        });
    }

    fn end_those(&self, cause: EndCause, verdict: Verdict, which: impl Fn(&Live) -> bool) {
        for live in self.0.borrow().borrows.values().filter(|live| which(live)) {
            live.request_end(cause, verdict);
        }
    }
}
