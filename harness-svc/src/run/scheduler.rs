//! Taking runs, and keeping the claim on each for as long as this replica works on it.

use std::{collections::HashMap, time::Duration};

use borrowser_proto::RunState;
use borrowser_shared::{Reason, Result, failpoint, ids::RunId, sync::retry};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, interval, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{events::Changed, state::Outcome, step::Execution, store::Stored};
use crate::Harness;

/// Runs that were queued on another replica, and claims that lapse, send no wake-up here.
const RECHECK: Duration = Duration::from_secs(1);
/// A waiting run holds little but its unpacked folder.
const WAITERS_PER_PLACE: usize = 8;
const SWEEP: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Scheduler {
    pub(super) changed: Changed,
    due: Notify,
    /// Each run of this replica, with what tells it to stop.
    executing: watch::Sender<HashMap<RunId, CancellationToken>>,
    /// Each run that only waits for a writer lock holds a receiver.
    waiting: watch::Sender<()>,
    closing: CancellationToken,
    /// Halts every run.
    halting: CancellationToken,
}

impl Scheduler {
    pub(super) fn wake(&self) {
        self.due.notify_one();
    }

    pub(super) fn halt(&self, id: &RunId) {
        if let Some(halt) = self.executing.borrow().get(id) {
            halt.cancel();
        }
    }

    /// Until the result is dropped, one run leaves its place to another.
    pub(super) fn step_aside(&self) -> watch::Receiver<()> {
        let aside = self.waiting.subscribe();
        self.wake();
        aside
    }

    fn room(&self, max_runs: usize) -> usize {
        let waiting = self.waiting.receiver_count().min(max_runs * WAITERS_PER_PLACE);
        (max_runs + waiting).saturating_sub(self.executing.borrow().len())
    }

    pub fn is_idle(&self) -> bool {
        self.executing.borrow().is_empty()
    }

    /// Takes no more runs, and returns once those in flight have written back and are queued for
    /// another replica. A step gets `grace` to finish.
    pub async fn drain(&self, grace: Duration) {
        self.closing.cancel();
        let emptied = async || drop(self.executing.subscribe().wait_for(HashMap::is_empty).await);
        let _ = timeout(grace, emptied()).await;
        self.halting.cancel();
        emptied().await;
    }

    pub fn is_closing(&self) -> bool {
        self.closing.is_cancelled()
    }
}

impl Harness {
    pub(crate) async fn schedule_runs(self) {
        let mut sweeps = interval(SWEEP);
        loop {
            let result = tokio::select! {
                biased;
                () = self.scheduler.closing.cancelled() => return,
                _ = sweeps.tick() => self.sweep_archives().await.and(self.take_runs().await),
                _ = timeout(RECHECK, self.scheduler.due.notified()) => self.take_runs().await,
            };
            if let Err(error) = result {
                tracing::warn!(%error, "cannot look for runs");
            }
        }
    }

    async fn take_runs(&self) -> Result<()> {
        let room = || self.scheduler.room(self.settings.max_runs as usize);
        // A few more than there is room for, so that one run that cannot be taken blocks no other.
        for id in self.claimable_runs(room() as i64 * 4).await? {
            // One of ours whose claim lapsed has to finish winding down first.
            if room() == 0
                || self.scheduler.executing.borrow().contains_key(&id)
                || !self.sandbox.is_on()
            {
                continue;
            }
            match self.claim_run(&id).await {
                Ok(Some(stored)) if stored.progress.run.state() == RunState::Running => {
                    self.begin(stored)
                }
                Ok(_) => self.scheduler.wake(),
                Err(error) => tracing::warn!(run = %id, %error, "cannot take a run"),
            }
        }
        Ok(())
    }

    fn begin(&self, stored: Stored) {
        let (harness, id, halt) =
            (self.clone(), stored.id.clone(), self.scheduler.halting.child_token());
        self.scheduler.executing.send_modify(|runs| drop(runs.insert(id.clone(), halt.clone())));
        self.tasks.spawn(async move {
            let result = tokio::select! {
                result = harness.execute(&stored, &halt) => result,
                never = harness.keep_claim(&stored, &halt) => never,
            };
            if let Err(error) = result {
                tracing::warn!(run = %id, %error, "the run is left to whoever claims it next");
            }
            harness.scheduler.executing.send_modify(|runs| drop(runs.remove(&id)));
            harness.scheduler.wake();
        });
    }

    /// Halts the run when it is cancelled or taken over, or before that could happen unseen.
    async fn keep_claim(&self, stored: &Stored, halt: &CancellationToken) -> Result<()> {
        let (lease, mut renewed) = (self.settings.run_lease, Instant::now());
        loop {
            sleep(lease / 5).await;
            let sent = Instant::now();
            match timeout(lease / 5, self.renew_claim(&stored.id, stored.claim)).await {
                Ok(Ok(true)) => renewed = sent,
                Ok(Ok(false)) => halt.cancel(),
                _ if renewed.elapsed() > lease / 2 => halt.cancel(),
                _ => {}
            }
        }
    }

    /// Executes steps until the run ends, parks or is handed back.
    async fn execute(&self, stored: &Stored, halt: &CancellationToken) -> Result<()> {
        let (mut progress, mut execution) =
            (stored.progress.clone(), Execution::new(self, stored, halt).await);
        let stepping = async {
            while progress.run.state() == RunState::Running {
                let outcome = match &mut execution {
                    Ok(execution) => execution.step(&progress).await,
                    Err(error) => Err(error.clone()),
                };
                let outcome = outcome.unwrap_or_else(|error| match error.reason {
                    Reason::Unavailable | Reason::LockLost => Outcome::CutOff,
                    _ => Outcome::Failed(error),
                });
                if matches!(outcome, Outcome::NeedsLogin(_)) {
                    failpoint::reached("run.before_parking");
                }
                let conclude = || {
                    self.change_run(&stored.id, Some(stored.claim), |change| {
                        // An earlier try may have committed without our hearing of it.
                        if change.progress.run.steps_done == progress.run.steps_done {
                            change.conclude_step(outcome.clone(), self.scheduler.is_closing());
                        }
                        Ok(())
                    })
                };
                progress = retry(self.settings.run_lease, conclude).await?.progress;
                if progress.run.state() == RunState::Parked {
                    failpoint::reached("run.after_parking");
                }
            }
            Ok(())
        };
        let result = stepping.await;
        if let Ok(execution) = execution {
            execution.close().await;
        }
        result
    }
}
