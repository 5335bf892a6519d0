//! Runs: durable lists of steps, which any replica may execute.
//!
//! `state` says how a run moves, and `store` makes each move one fenced transaction. `scheduler`
//! claims runs; `step` executes one step of a claimed run, and `script` the half of it that has a
//! login. This module is what callers do to runs.

mod archives;
pub mod control;
mod events;
mod journal;
mod process;
mod scheduler;
mod script;
mod spec;
mod state;
mod step;
mod store;
mod workspace;

use borrowser_proto::{ListRunsRequest, ListRunsResponse, Run, RunSpec, RunState};
use borrowser_shared::{
    Reason, Result,
    auth::Caller,
    error, failpoint,
    ids::{Name, RequestId, RunId},
    snapshot::{self, archive},
};
use bytes::Bytes;
use futures::stream::BoxStream;

pub use self::scheduler::Scheduler;
use self::{archives::FOLDER, spec::Input, state::Progress, store::Stored};
use crate::{Harness, borrow::no_check};

const FOLDER_BYTES_MAX: u64 = 64 << 20;

type Content = BoxStream<'static, Result<Bytes>>;

impl Harness {
    pub(crate) async fn start_run(
        &self,
        caller: &Caller,
        spec: RunSpec,
        request: &RequestId,
        folder: Content,
    ) -> Result<Run> {
        self.sandbox.require_for_steps()?;
        let input = Input::new(caller, spec)?;
        let id = RunId::generate();
        let progress = Progress::new(&id, caller, &input.steps);
        for session in progress.sessions() {
            let name = caller.session_name(session)?;
            let policy = self
                .vault
                .inspect(caller, &name, false)
                .await?
                .session
                .and_then(|found| found.policy);
            let is_checked = input.steps.iter().any(|step| step.check && step.session == session);
            if is_checked && policy.unwrap_or_default().check_selector.is_empty() {
                return Err(no_check(&name));
            }
        }
        let starting = async {
            if self.store_archive(&id, FOLDER, folder, FOLDER_BYTES_MAX).await? > 0 {
                let mut meter = snapshot::Meter::new(FOLDER_BYTES_MAX);
                let check = move |source: &mut dyn std::io::BufRead| {
                    archive::read(source, FOLDER_BYTES_MAX, |file, _| meter.add(file.size))
                };
                snapshot::unpiped(self.read_archive(&id, FOLDER), check).await?;
            }
            self.insert_run(&id, caller, request, &progress, &input).await
        };
        let started = starting.await.map_err(|error| match error.reason {
            Reason::PayloadTooLarge => error!(
                PayloadTooLarge,
                "the run's folder is over 64 MiB or 100,000 files; give the run file a folder of \
                 its own, and have an operator mount large things with BORROWSER_STEP_MOUNTS"
            ),
            _ => error,
        });
        if started.as_ref().is_ok_and(|stored| stored.id == id) {
            self.scheduler.wake();
            self.audit_run(caller, "run.start", &progress.run).await;
        } else if !started.as_ref().is_err_and(|error| error.is_transient()) {
            archives::delete_all_but(self.db.write(), &id, &[]).await?;
        }
        Ok(started?.progress.run)
    }

    pub(crate) async fn get_run(&self, caller: &Caller, id: &str) -> Result<Run> {
        Ok(self.visible_run(caller, id).await?.progress.run)
    }

    pub(crate) async fn list_runs(
        &self,
        caller: &Caller,
        request: &ListRunsRequest,
    ) -> Result<ListRunsResponse> {
        let (runs, next_page_token) = self.page_of_runs(caller, request).await?;
        Ok(ListRunsResponse {
            runs: runs.into_iter().map(|stored| stored.progress.run).collect(),
            next_page_token,
        })
    }

    pub(crate) async fn run_output(&self, caller: &Caller, id: &str) -> Result<Content> {
        let Stored { id, progress, .. } = self.visible_run(caller, id).await?;
        self.vault.record_action(caller, "run.output", &progress.run.session, id.as_str()).await?;
        Ok(self.read_archive(&id, &progress.output))
    }

    pub(crate) async fn approve_run(&self, caller: &Caller, id: &str) -> Result<Run> {
        let Stored { id, progress, .. } = self.visible_run(caller, id).await?;
        progress.check_parked()?;
        if let Some(session) = Name::parse_optional(&progress.run.session)? {
            self.vault.inspect(caller, &session, true).await?;
        }
        self.release(caller, &id).await
    }

    pub(crate) async fn approve_runs_of(&self, caller: &Caller, session: &str) -> Result<Vec<Run>> {
        let session = caller.session_name(session)?;
        self.vault.inspect(caller, &session, true).await?;
        let (mut released, mut refused) = (Vec::new(), None);
        for stored in self
            .runs_waiting_for(&caller.tenant, &session)
            .await?
            .iter()
            .filter(|stored| stored.is_visible_to(caller))
        {
            match self.release(caller, &stored.id).await {
                // Somebody else got there first.
                Err(error) if error.reason == Reason::RunNotParked => {}
                Err(error) => refused = Some(error),
                Ok(run) => released.push(run),
            }
        }
        let count = released.len();
        refused.map_or(Ok(released), |error| {
            Err(error.during(format_args!("released {count}, but not all")))
        })
    }

    /// Steps borrow with the rights of the token that started the run, so it must still have them.
    async fn release(&self, caller: &Caller, id: &RunId) -> Result<Run> {
        self.load_run(id).await?.progress.check_parked()?;
        let starter = self.load_input(id).await?.caller.try_into()?;
        self.vault.check_voucher(&starter).await.map_err(|cause| {
            error!(
                InvalidArgument,
                "run {id} cannot go on ({}); reject it and start it again", cause.message
            )
        })?;
        failpoint::reached("run.before_approval");
        let run =
            self.change_run(id, None, |change| change.approve(&caller.name)).await?.progress.run;
        failpoint::reached("run.after_approval");
        self.scheduler.wake();
        self.audit_run(caller, "run.approve", &run).await;
        Ok(run)
    }

    pub(crate) async fn reject_run(&self, caller: &Caller, id: &str) -> Result<Run> {
        let id = self.visible_run(caller, id).await?.id;
        let run =
            self.change_run(&id, None, |change| change.reject(&caller.name)).await?.progress.run;
        self.audit_run(caller, "run.reject", &run).await;
        Ok(run)
    }

    pub(crate) async fn cancel_run(&self, caller: &Caller, id: &str) -> Result<Run> {
        let id = self.visible_run(caller, id).await?.id;
        let mut changes = self.scheduler.changed.of(&id);
        let cancel = |change: &mut state::Change| {
            change.cancel();
            Ok(())
        };
        let mut run = self.change_run(&id, None, cancel).await?.progress.run;
        self.scheduler.halt(&id);
        self.audit_run(caller, "run.cancel", &run).await;
        while run.state() == RunState::Running {
            changes.next().await;
            run = self.load_run(&id).await?.progress.run;
        }
        Ok(run)
    }

    /// The change has happened, and the run's own events show it, so this cannot fail the call.
    async fn audit_run(&self, caller: &Caller, action: &str, run: &Run) {
        if let Err(error) = self.vault.record_action(caller, action, &run.session, &run.id).await {
            tracing::error!(run = run.id, %error, "{action} is missing from the audit trail");
        }
    }
}
