//! Starting a program inside bubblewrap, with new namespaces of every kind.
//!
//! It sees the system's programs and libraries, the folders that it is given, and nothing else.
//! Its network has only loopback, on which one port is served by the harness.

mod helper;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Stdio,
};

use borrowser_shared::{Error, Result, error};
use tokio::{
    net::{TcpListener, UnixStream},
    process::{Child, Command},
};

pub use self::helper::{PROXY_PORT, run_if_helper};
use crate::Settings;

const HELPER_INSIDE: &str = "/run/borrowser/helper";
/// Not all of /usr or /etc: /usr/local, /usr/src and most of /etc hold the host's own things.
const SYSTEM_PATHS: &[&str] = &[
    "/bin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/share",
    "/etc/alternatives",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/ssl/certs",
    "/var/cache/fontconfig",
];

pub struct Sandbox {
    /// `None` when the operator has turned the sandbox off.
    bwrap: Option<PathBuf>,
    /// This program, which also serves as the helper.
    helper: PathBuf,
}

/// A folder that the program may write to.
pub struct Shared {
    pub host: PathBuf,
    pub inside: &'static str,
}

pub struct Confined {
    pub child: Child,
    /// The program has the other end as its file descriptors 3 and 4.
    pub control: UnixStream,
}

impl Sandbox {
    pub fn new(settings: &Settings) -> Result<Self> {
        if settings.no_sandbox {
            tracing::warn!(
                "browsers run with no sandbox, and can reach this user's files and network"
            );
        }
        Ok(Self {
            bwrap: (!settings.no_sandbox).then(|| settings.bwrap.clone()),
            helper: std::env::current_exe()?,
        })
    }

    pub fn is_on(&self) -> bool {
        self.bwrap.is_some()
    }

    /// The folder's path as the program sees it.
    pub fn path_of(&self, shared: &Shared) -> PathBuf {
        if self.is_on() { shared.inside.into() } else { shared.host.clone() }
    }

    /// The program dies with the harness, and when its [`Child`] is dropped.
    pub fn spawn(
        &self,
        program: &Path,
        arguments: Vec<OsString>,
        folders: &[&Shared],
    ) -> Result<Confined> {
        let mut command = match &self.bwrap {
            Some(bwrap) => self.confinement(bwrap, program, folders),
            None => Command::new(&self.helper),
        };
        let (control, theirs) = std::os::unix::net::UnixStream::pair()?;
        command
            .args([
                helper::MARKER,
                if self.is_on() { helper::WITH_PROXY } else { helper::WITHOUT_PROXY },
            ])
            .arg(program)
            .args(arguments)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(std::os::fd::OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            // A Ctrl-C meant for `serve` must not reach the browsers before they are captured.
            .process_group(0)
            .kill_on_drop(true);
        let child = command.spawn().map_err(|cause| match &self.bwrap {
            Some(bwrap) => unavailable(&format!("{}: {cause}", bwrap.display())),
            None => cause.into(),
        })?;
        control.set_nonblocking(true)?;
        Ok(Confined { child, control: UnixStream::from_std(control)? })
    }

    /// The listening end of [`PROXY_PORT`] in the sandbox's network, if it has its own.
    pub async fn proxy_listener(&self, confined: &Confined) -> Result<Option<TcpListener>> {
        if !self.is_on() {
            return Ok(None);
        }
        Ok(Some(helper::receive_listener(&confined.control).await?))
    }

    fn confinement(&self, bwrap: &Path, program: &Path, folders: &[&Shared]) -> Command {
        let mut command = Command::new(bwrap);
        command.args(["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"]);
        // Chromium's own sandbox refuses to start as root.
        command.args([
            "--uid",
            "1000",
            "--gid",
            "1000",
            "--cap-drop",
            "ALL",
            "--hostname",
            "borrowser",
        ]);
        command.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]);
        command.args([
            "--setenv",
            "HOME",
            "/tmp",
            "--setenv",
            "PATH",
            "/usr/bin:/bin",
            "--chdir",
            "/",
        ]);
        for path in SYSTEM_PATHS {
            command.args(["--ro-bind-try", path, path]);
        }
        if let Some(folder) = program.parent() {
            command.arg("--ro-bind").args([folder, folder]);
        }
        for shared in folders {
            command.arg("--bind").arg(&shared.host).arg(shared.inside);
        }
        command.arg("--ro-bind").arg(&self.helper).args([HELPER_INSIDE, "--", HELPER_INSIDE]);
        command
    }
}

pub fn unavailable(why: &str) -> Error {
    error!(
        SandboxUnavailable,
        "bubblewrap cannot make a sandbox ({why}); install the package `bubblewrap` and allow it \
         unprivileged user namespaces (see docs/operations.md), or set BORROWSER_NO_SANDBOX=true \
         to run browsers without one"
    )
}
