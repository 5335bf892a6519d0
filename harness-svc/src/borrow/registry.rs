//! The borrows that run on this replica.

use std::{collections::HashMap, sync::Arc};

use borrowser_proto::{EndCause, Verdict};
use borrowser_shared::{Reason, Result, error, grpc::next_message, ids::BorrowId, sync::Backoff};
use tokio::sync::watch;

use super::Live;
use crate::Harness;

/// Running and queued together.
const BORROWS_MAX: usize = 10_000;

#[derive(Default)]
pub struct Registry(watch::Sender<Running>);

#[derive(Default)]
struct Running {
    borrows: HashMap<BorrowId, Arc<Live>>,
    draining: bool,
}

/// A borrow is listed until this is dropped.
pub struct Registration(watch::Sender<Running>, BorrowId);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.send_modify(|running| drop(running.borrows.remove(&self.1)));
    }
}

impl Registry {
    pub(super) fn register(&self, live: &Arc<Live>) -> Result<Registration> {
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
        refusal.map_or_else(|| Ok(Registration(self.0.clone(), live.id.clone())), Err)
    }

    pub(super) fn find(&self, id: &BorrowId) -> Option<Arc<Live>> {
        self.0.borrow().borrows.get(id).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().borrows.is_empty()
    }

    pub async fn drain(&self) {
        self.0.send_modify(|running| {
            running.draining = true;
            running
                .borrows
                .values()
                .for_each(|live| live.request_end(EndCause::Shutdown, Verdict::Keep));
        });
        let _ = self.0.subscribe().wait_for(|running| running.borrows.is_empty()).await;
    }

    fn end_those_of(&self, session: &String) {
        for live in
            self.0.borrow().borrows.values().filter(|live| live.session.get() == Some(session))
        {
            live.request_end(EndCause::SessionRemoved, Verdict::Discard);
        }
    }
}

impl Harness {
    /// Ends the borrows of each session that is removed, on whichever vault that happens.
    pub(crate) async fn follow_removals(self) {
        let (mut position, mut backoff) = (None, Backoff::default());
        loop {
            let following = async {
                let mut changes = self.vault.watch(position).await?;
                loop {
                    let message = next_message(&mut changes).await?;
                    (position, backoff) = (Some(message.position), Backoff::default());
                    if let Some(change) = message.change.filter(|change| change.removed) {
                        self.borrows.end_those_of(&change.session_id);
                    }
                }
            };
            let Err(error): Result<std::convert::Infallible> = following.await;
            tracing::warn!(%error, "watching the vault again");
            position = position.filter(|_| error.reason != Reason::PositionExpired);
            backoff.pause().await;
        }
    }
}
