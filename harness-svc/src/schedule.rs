//! Making the checks that sessions have on a schedule. The vault gives each to one harness.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use borrowser_proto::{StartBorrow, Upkeep};
use borrowser_shared::{Result, clock, ids::RequestId};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::Notify, time::sleep};

use crate::{
    Harness,
    borrow::{Found, Terms},
};

/// So that checks which fall due together leave browsers for borrows.
const AT_ONCE_MAX: usize = 2;
/// Between looks at the vault, so that a burst of changes costs one.
const PAUSE: Duration = Duration::from_millis(250);
const RECHECK: Duration = Duration::from_secs(30);
/// A session whose writer keeps the lock must not hold up the checks of others.
const WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Schedule {
    changed: Notify,
    is_empty: AtomicBool,
}

impl Schedule {
    pub fn wake(&self) {
        self.changed.notify_one();
    }

    pub fn is_idle(&self) -> bool {
        self.is_empty.load(Ordering::Relaxed)
    }
}

impl Harness {
    pub(crate) async fn keep_schedule(self) {
        let mut running = FuturesUnordered::new();
        loop {
            let has_room = running.len() < AT_ONCE_MAX && !self.scheduler.is_closing();
            let rest = match self.vault.claim_check(!has_room).await {
                Ok(answer) => {
                    self.schedule.is_empty.store(answer.next_in.is_none(), Ordering::Relaxed);
                    if let Some(due) = answer.due {
                        match self.start_check(due).await {
                            Ok(Found::Here(live)) => {
                                running.push(async move { drop(live.ended().await) })
                            }
                            Ok(Found::Elsewhere(..)) => {}
                            Err(error) => tracing::warn!(%error, "a scheduled check did not start"),
                        }
                    }
                    let next_in =
                        answer.next_in.filter(|_| has_room).and_then(|next| next.try_into().ok());
                    next_in.unwrap_or(RECHECK).min(RECHECK)
                }
                Err(error) => {
                    tracing::debug!(%error, "cannot see which checks are due");
                    PAUSE * 4
                }
            };
            tokio::select! {
                () = sleep(rest) => {}
                Some(()) = running.next() => {}
                () = self.schedule.changed.notified() => sleep(PAUSE.min(rest)).await,
            }
        }
    }

    async fn start_check(&self, due: Upkeep) -> Result<Found> {
        let caller = due.caller.unwrap_or_default().try_into()?;
        let start = StartBorrow {
            name: due.session.unwrap_or_default().name,
            check_only: true,
            wait: clock::to_proto(WAIT),
            ..Default::default()
        };
        let terms = Terms::of_client(&caller, &start, None)?;
        self.start_borrow(caller, terms, &RequestId::generate()).await
    }
}
