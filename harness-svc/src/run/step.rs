//! One step of a claimed run: its script, the scrub, its agent, and the keeping of its output.

use std::{path::PathBuf, time::Duration};

use borrowser_proto::Session;
use borrowser_shared::{
    Reason, Result,
    auth::Caller,
    error,
    files::create_private_dir,
    ids::{Claim, Name, RequestId, RunId},
    snapshot::{self, archive},
    sync::retry,
};
use futures::StreamExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    FOLDER_BYTES_MAX,
    archives::FOLDER,
    journal::Journal,
    process::Exit,
    spec::{Input, Step},
    state::{Outcome, Progress},
    store::Stored,
    workspace::Workspace,
};
use crate::{Harness, egress::Route, runtime_dir::Workdir};

/// One replica's time with one run.
pub struct Execution<'a> {
    pub(super) harness: &'a Harness,
    pub(super) id: &'a RunId,
    pub(super) caller: Caller,
    pub(super) halt: &'a CancellationToken,
    pub(super) workdir: Workdir,
    /// What the last script or agent left, if the next one is to have it.
    pub(super) workspace: Option<Workspace>,
    claim: Claim,
    pub(super) input: Input,
}

/// One try at one step.
pub(super) struct Attempt {
    pub step: Step,
    pub number: u32,
    pub deadline: Instant,
    /// The archive that `/work/out` starts from.
    pub output: String,
    pub journal: Journal,
    /// The session and its proxy as the script's borrow had them, which the agent has too.
    pub network: Option<(Option<Session>, String)>,
}

impl<'a> Execution<'a> {
    pub async fn new(
        harness: &'a Harness,
        stored: &'a Stored,
        halt: &'a CancellationToken,
    ) -> Result<Self> {
        let Stored { id, claim, .. } = stored;
        let input = harness.load_input(id).await?;
        let (caller, workdir) =
            (input.caller.clone().try_into()?, harness.runtime.folder(id.as_str())?);
        let execution =
            Self { harness, id, caller, halt, workdir, workspace: None, claim: *claim, input };
        execution.unpack(FOLDER, execution.folder(), FOLDER_BYTES_MAX).await?;
        Ok(execution)
    }

    pub async fn close(self) {
        self.workdir.scrub().await;
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.workdir.path().join("folder")
    }

    pub async fn step(&mut self, progress: &Progress) -> Result<Outcome> {
        if self.halt.is_cancelled() || self.harness.scheduler.is_closing() {
            return Ok(Outcome::CutOff);
        }
        let step = self.input.steps.get(progress.run.steps_done as usize).cloned();
        let step =
            step.ok_or_else(|| error!(DataDamaged, "the run has no such step; start it again"))?;
        self.workspace.take_if(|_| !self.input.reuse_workspace);
        let (journal, writing) = Journal::open(self.harness, self.id, self.claim);
        let mut attempt = Attempt {
            step,
            number: 0,
            deadline: Instant::now(),
            output: progress.output.clone(),
            journal,
            network: None,
        };
        // The journal's writer ends once the attempt, and so the journal, is dropped.
        let trying = async move { self.try_step(&mut attempt).await };
        let (outcome, written) = tokio::join!(trying, writing);
        outcome.and_then(|outcome| written.map(|()| outcome))
    }

    async fn try_step(&mut self, attempt: &mut Attempt) -> Result<Outcome> {
        let (step, session) = (attempt.step.clone(), Name::parse_optional(&attempt.step.session)?);
        let mut unborrowed = vec![("agent", &step.agent)];
        match &session {
            Some(session) if !step.script.is_empty() => {
                if let Some(outcome) = self.script_with_login(attempt, session).await? {
                    return Ok(outcome);
                }
            }
            _ => {
                self.begin(attempt).await?;
                unborrowed.insert(0, ("script", &step.script));
            }
        }
        for (role, argv) in unborrowed.into_iter().filter(|(_, argv)| !argv.is_empty()) {
            let exit = self.run_without_login(attempt, argv, session.as_ref()).await?;
            if let Some(outcome) = exit.stops(role, &step) {
                return Ok(outcome);
            }
        }
        retry(self.harness.settings.run_lease, || self.keep_output()).await.map(Outcome::Finished)
    }

    /// From here on, the step counts as cut off if this replica dies.
    pub(super) async fn begin(&self, attempt: &mut Attempt) -> Result<()> {
        let started = self.harness.change_run(self.id, Some(self.claim), |change| {
            change.start_step();
            Ok(())
        });
        attempt.number = started.await?.progress.run.attempt;
        attempt.deadline = Instant::now() + Duration::from_millis(attempt.step.timeout_ms);
        Ok(())
    }

    /// The session's hosts and proxy apply, though its login is out of reach.
    async fn run_without_login(
        &mut self,
        attempt: &Attempt,
        argv: &[String],
        session: Option<&Name>,
    ) -> Result<Exit> {
        let Self { harness, caller, .. } = &*self;
        let (session, proxy_url) = match (attempt.network.clone(), session) {
            (Some(network), _) => network,
            (None, Some(name)) => {
                let found = retry(harness.settings.run_lease, || {
                    harness.vault.inspect(caller, name, false)
                })
                .await?;
                (found.session, found.proxy_url)
            }
            (None, None) => Default::default(),
        };
        let route = Route::new(
            session.as_ref(),
            &proxy_url,
            harness.ceiling.clone(),
            attempt.journal.notices(),
        );
        let (mut process, _) = self.start_process(attempt, argv, route, None).await?;
        let exit = process.exit(attempt.deadline, self.halt).await;
        self.workspace = Some(process.end().await);
        exit
    }

    async fn keep_output(&self) -> Result<String> {
        let workspace =
            self.workspace.as_ref().ok_or_else(|| error!(Internal, "the step ran nothing"))?;
        let (name, max) =
            (format!("out-{}", RequestId::generate()), self.harness.settings.max_run_output);
        let stored = self
            .harness
            .store_archive(self.id, &name, workspace.pack_output(max.as_u64()), max.as_u64())
            .await;
        stored.map(|_| name).map_err(|error| match error.reason {
            Reason::PayloadTooLarge => error!(
                PayloadTooLarge,
                "/work/out is over {max} or 100,000 files; keep less there, or raise BORROWSER_MAX_RUN_OUTPUT"
            ),
            _ => error,
        })
    }

    /// Files become executable, since an archive's modes are not kept.
    pub(super) async fn unpack(&self, archive: &str, root: PathBuf, bytes_max: u64) -> Result<()> {
        create_private_dir(&root)?;
        let mut content = std::pin::pin!(self.harness.read_archive(self.id, archive).peekable());
        if content.as_mut().peek().await.is_none() {
            return Ok(());
        }
        snapshot::unpiped(content, move |source| {
            archive::extract(source, &root, bytes_max, true).map(drop)
        })
        .await
    }
}
