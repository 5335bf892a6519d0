//! One script or agent in its sandbox, with its network and its logs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use borrowser_shared::{Result, error};
use tokio::{net::TcpListener, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    journal::Journal,
    spec::Step,
    state::Outcome,
    step::{Attempt, Execution},
    workspace::Workspace,
};
use crate::{
    egress::{Egress, Route},
    sandbox::{SessionFolders, StepSandbox},
};

/// End it with [`Process::end`].
pub struct Process {
    sandbox: StepSandbox,
    logs: JoinSet<()>,
    journal: Journal,
    /// Whatever serves its ports.
    pub services: JoinSet<()>,
}

/// The ports that only a script with a login has served.
pub struct SessionPorts {
    pub cdp: TcpListener,
    pub commands: TcpListener,
}

pub enum Exit {
    Status(i32),
    TimedOut,
    Halted,
}

impl Exit {
    /// The step's outcome, unless the step goes on.
    pub fn stops(self, role: &str, step: &Step) -> Option<Outcome> {
        let (name, timeout) =
            (&step.name, humantime::format_duration(Duration::from_millis(step.timeout_ms)));
        Some(match self {
            Self::Status(0) => return None,
            Self::Status(status) => Outcome::Failed(error!(
                StepFailed,
                "the {role} of step '{name}' exited with status {status}; see `borrowser runs logs`"
            )),
            Self::TimedOut => Outcome::Failed(error!(
                StepTimeout,
                "the {role} of step '{name}' was still running after {timeout}; raise the step's timeout"
            )),
            Self::Halted => Outcome::CutOff,
        })
    }
}

impl Execution<'_> {
    pub(super) async fn start_process(
        &mut self,
        attempt: &Attempt,
        argv: &[String],
        route: Arc<Route>,
        session: Option<&SessionFolders>,
    ) -> Result<(Process, SessionPorts)> {
        let (mut sandbox, ports) = self
            .harness
            .sandbox
            .start_step(&self.folder(), &self.workdir.scratch(), session)
            .await?;
        let workspace = Workspace::new(sandbox.workspace.try_clone()?);
        match self.workspace.take() {
            Some(earlier) => workspace.take_over(earlier).await?,
            None => self.unpack(&attempt.output, workspace.output(), u64::MAX).await?,
        }

        let mut env = BTreeMap::from([
            ("BORROWSER_RUN_ID".to_owned(), self.id.to_string()),
            ("BORROWSER_STEP".to_owned(), attempt.step.name.clone()),
            ("BORROWSER_ATTEMPT".to_owned(), attempt.number.to_string()),
        ]);
        env.extend(attempt.step.env.clone());
        let (mut logs, mut services) = (JoinSet::new(), JoinSet::new());
        let egress = Arc::<Egress>::default();
        egress.open(route);
        services.spawn(egress.serve(ports.proxy));
        let (stdout, stderr) = sandbox.run(argv, env).await?;
        logs.spawn(attempt.journal.clone().copy("stdout", stdout));
        logs.spawn(attempt.journal.clone().copy("stderr", stderr));
        Ok((
            Process { sandbox, logs, journal: attempt.journal.clone(), services },
            SessionPorts { cdp: ports.cdp, commands: ports.session },
        ))
    }
}

impl Process {
    pub async fn exit(&mut self, deadline: Instant, halt: &CancellationToken) -> Result<Exit> {
        tokio::select! {
            biased;
            status = self.sandbox.exited() => status.map(Exit::Status),
            () = halt.cancelled() => Ok(Exit::Halted),
            () = tokio::time::sleep_until(deadline) => Ok(Exit::TimedOut),
        }
    }

    /// Ends everything that the program left running.
    pub async fn end(mut self) -> Workspace {
        let workspace = Workspace::new(self.sandbox.end().await);
        self.services.shutdown().await;
        self.logs.join_all().await;
        // A failure shows again, with its cause, when the workspace is read.
        for path in workspace.tidy().await.unwrap_or_default() {
            self.journal.notice(format!("{path} is not kept: only regular files are, with UTF-8 names that have no backslash"));
        }
        workspace
    }
}
