//! A Chromium process, and the CDP pipe to it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use borrowser_proto::Device;
use borrowser_shared::{
    Error, Result,
    cdp::{Cdp, MESSAGE_BYTES_MAX, Outgoing},
    error, fail,
};
use futures::StreamExt;
use serde_json::json;
use tokio::{
    io::AsyncWriteExt, net::UnixStream, process::Child, sync::mpsc, task::JoinSet, time::timeout,
};
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead},
    task::AbortOnDropHandle,
};

use super::chromium;
use crate::{
    Harness,
    egress::Egress,
    gateway::Switchboard,
    runtime_dir::Workdir,
    sandbox::{self, Confined, Shared},
};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Process {
    pub cdp: Cdp,
    pub switchboard: Arc<Switchboard>,
    /// Such as `Chrome/156.0.8078.159`.
    pub product: String,
    /// The downloads folder as the browser sees it.
    pub downloads_inside: String,
    pub egress: Arc<Egress>,
    program: PathBuf,
    /// The path that the settings give, which may be a link, and what it led to at the launch.
    named: PathBuf,
    build: Option<(PathBuf, SystemTime)>,
    child: Child,
    /// Every process of the browser holds its stderr, so this ends when the last of them does.
    stderr: AbortOnDropHandle<String>,
    tasks: JoinSet<()>,
}

impl Process {
    /// Chromium is on its way when this returns. [`Process::greet`] it next.
    pub async fn spawn(harness: &Harness, workdir: &Workdir, device: &Device) -> Result<Self> {
        let (sandbox, program) =
            (&harness.sandbox, chromium::find(harness.settings.chromium.as_deref())?);
        let named = harness.settings.chromium.clone().unwrap_or_else(|| program.clone());
        let build = build_at(&named);
        let profile = Shared { host: workdir.profile(), inside: "/borrow/profile" };
        let downloads = Shared { host: workdir.downloads(), inside: "/borrow/downloads" };
        let arguments = chromium::arguments(&sandbox.path_of(&profile), sandbox.is_on(), device);
        let mut confined = sandbox.spawn_browser(
            &program,
            arguments,
            &[&profile, &downloads],
            device,
            super::window_size(device),
        )?;
        let stderr =
            AbortOnDropHandle::new(tokio::spawn(sandbox::tail(confined.child.stderr.take())));
        let listener = timeout(START_TIMEOUT, sandbox.proxy_listener(&confined)).await;

        let Confined { child, control } = confined;
        let ((cdp, outgoing), switchboard) = (Cdp::new(), Arc::<Switchboard>::default());
        let downloads_inside = sandbox.path_of(&downloads).display().to_string();
        let mut process = Self {
            cdp,
            switchboard,
            product: String::new(),
            downloads_inside,
            egress: Arc::default(),
            program,
            named,
            build,
            child,
            stderr,
            tasks: JoinSet::new(),
        };
        let Ok(Ok(listener)) = listener else {
            return Err(sandbox::unavailable(&process.kill().await));
        };
        if let Some(listener) = listener {
            process.tasks.spawn(process.egress.clone().serve(listener));
        }
        process.tasks.spawn(carry(
            control,
            outgoing,
            process.cdp.clone(),
            process.switchboard.clone(),
        ));
        Ok(process)
    }

    pub async fn greet(self, workdir: &Workdir) -> Result<Self> {
        match self.cdp.text(None, "Browser.getVersion", json!({}), "product").await {
            Ok(product) => Ok(Self { product, ..self }),
            Err(_) => {
                let program = self.program.display().to_string();
                let said = self.kill().await;
                workdir.check_room()?;
                fail!(
                    BrowserStartFailed,
                    "{program} did not start ({said}); run `borrowser doctor`"
                )
            }
        }
    }

    /// Whether it runs, and is the Chromium that is installed now. After an upgrade it could be too
    /// old for a profile that the new one has written.
    pub fn is_current(&self) -> bool {
        !self.cdp.is_closed() && build_at(&self.named) == self.build
    }

    /// Asks the browser to write everything out and exit. A signal would lose recent changes.
    pub async fn close(mut self) -> Result<()> {
        self.cdp.send(None, "Browser.close", json!({}));
        let exit = timeout(CLOSE_TIMEOUT, self.child.wait()).await;
        self.kill().await;
        match exit {
            Ok(Ok(status)) if status.success() => Ok(()),
            _ => Err(crashed()),
        }
    }

    /// Returns, once nothing of the browser runs, the last that it wrote to stderr.
    pub async fn kill(mut self) -> String {
        let _ = self.child.kill().await;
        self.tasks.shutdown().await;
        self.cdp.close();
        timeout(KILL_TIMEOUT, self.stderr).await.ok().and_then(Result::ok).unwrap_or_default()
    }
}

fn build_at(path: &Path) -> Option<(PathBuf, SystemTime)> {
    Some((path.canonicalize().ok()?, path.metadata().ok()?.modified().ok()?))
}

pub fn crashed() -> Error {
    error!(
        BrowserCrashed,
        "the browser crashed or hung, so its state was not stored and the active version stays; \
         check the harness's free memory, and borrow again"
    )
}

/// Messages on the pipe end with a NUL byte.
async fn carry(
    control: UnixStream,
    mut outgoing: mpsc::Receiver<Outgoing>,
    cdp: Cdp,
    switchboard: Arc<Switchboard>,
) {
    let (reader, mut writer) = control.into_split();
    let writing = async {
        while let Some(mut message) = outgoing.recv().await {
            message.text.push('\0');
            if writer.write_all(message.text.as_bytes()).await.is_err() {
                return;
            }
        }
    };
    let reading = async {
        let codec = AnyDelimiterCodec::new_with_max_length(vec![0], vec![0], MESSAGE_BYTES_MAX);
        let mut messages = FramedRead::with_capacity(reader, codec, 64 << 10);
        while let Some(Ok(message)) = messages.next().await {
            if let Some(ours) = switchboard.route(message).await {
                cdp.dispatch(&ours);
            }
        }
    };
    tokio::select! { () = writing => {}, () = reading => {}, () = cdp.closed() => {} }
    cdp.close();
}
