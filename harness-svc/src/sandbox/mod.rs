//! Starting programs inside bubblewrap, with new namespaces of every kind.
//!
//! A sandbox sees the system's programs and libraries, the folders that it is given, and nothing
//! else. Its network has only loopback, on which a few ports are served by the harness.
//!
//! `browser` and `step` start the two kinds from outside. `inside` is what runs first within them.

mod browser;
pub mod commands;
mod handover;
mod inside;
mod step;

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
    process::Stdio,
};

use borrowser_shared::{Error, Result, error};
use tokio::{
    io::AsyncReadExt,
    net::UnixStream,
    process::{Child, ChildStderr, Command},
};

pub use self::{
    browser::Shared,
    inside::{close_inherited_descriptors, run_if_helper},
    step::{SessionFolders, StepSandbox},
};
use crate::Settings;

pub const PROXY_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1080);
/// Apart from 127.0.0.1, so that `NO_PROXY` can name it and still leave a local site proxied.
const SERVICES_IP: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
pub const CDP_ADDRESS: SocketAddrV4 = SocketAddrV4::new(SERVICES_IP, 9222);
const SESSION_ADDRESS: SocketAddrV4 = SocketAddrV4::new(SERVICES_IP, 9223);

const STDERR_TAIL_BYTES: usize = 400;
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
    // Where other distributions keep what that folder links to. The rest of /etc/pki has keys.
    "/etc/ssl/cert.pem",
    "/etc/ca-certificates",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs",
    "/var/lib/ca-certificates",
    "/var/cache/fontconfig",
];

pub struct Sandbox {
    /// `None` when the operator has turned the sandbox off.
    bwrap: Option<PathBuf>,
    /// This program, which also serves as the helper.
    helper: PathBuf,
    disk_bytes: u64,
    step_mounts: step::Mounts,
}

pub struct Confined {
    pub child: Child,
    /// The other end is the helper's standard input.
    pub control: UnixStream,
}

impl Sandbox {
    /// `browsers` are the folders of those installed, which steps do not see.
    pub fn new(settings: &Settings, browsers: impl Iterator<Item = PathBuf>) -> Result<Self> {
        if settings.no_sandbox {
            tracing::warn!(
                "browsers run with no sandbox, and can reach this user's files and network"
            );
        }
        Ok(Self {
            bwrap: (!settings.no_sandbox).then(|| settings.bwrap.clone()),
            helper: std::env::current_exe()?,
            disk_bytes: settings.sandbox_disk.as_u64(),
            step_mounts: step::Mounts::new(settings, browsers)?,
        })
    }

    pub fn is_on(&self) -> bool {
        self.bwrap.is_some()
    }

    /// bubblewrap with what every sandbox has. Add mounts, then call [`Sandbox::enter`].
    fn walls(&self, bwrap: &Path) -> Command {
        let mut command = Command::new(bwrap);
        command.args(["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"]);
        // Chromium's own sandbox refuses to start as root.
        command.args(["--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"]);
        command.args(["--hostname", "borrowser", "--proc", "/proc", "--dev", "/dev"]);
        command.args(["--setenv", "HOME", "/tmp", "--setenv", "PATH", "/usr/bin:/bin"]);
        self.add_tmpfs(&mut command, "/tmp");
        self.add_tmpfs(&mut command, "/dev/shm");
        for path in SYSTEM_PATHS {
            command.args(["--ro-bind-try", path, path]);
        }
        command.arg("--ro-bind").arg(&self.helper).arg(HELPER_INSIDE);
        command
    }

    fn add_tmpfs(&self, command: &mut Command, path: &str) {
        command.args(["--size", &self.disk_bytes.to_string(), "--tmpfs", path]);
    }

    /// Ends bubblewrap's options. What is left writable has a size.
    fn enter(command: &mut Command, working_directory: &str) {
        command.args(["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", working_directory]);
        command.args(["--", HELPER_INSIDE]);
    }

    /// The program dies with the harness, and when its [`Child`] is dropped.
    fn start(&self, mut command: Command) -> Result<Confined> {
        let (control, theirs) = std::os::unix::net::UnixStream::pair()?;
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(std::os::fd::OwnedFd::from(theirs))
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
}

pub fn unavailable(why: &str) -> Error {
    error!(
        SandboxUnavailable,
        "bubblewrap cannot make a sandbox ({why}); install `bubblewrap` 0.8 or later and allow it \
         unprivileged user namespaces (see docs/operations.md), or restart the server with \
         BORROWSER_NO_SANDBOX=true to lend browsers without one"
    )
}

/// The last words that a program wrote, on one line.
pub async fn tail(stderr: Option<ChildStderr>) -> String {
    let Some(mut stderr) = stderr else { return String::new() };
    let (mut kept, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
        kept.extend(&buffer[..read]);
        kept.drain(..kept.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    let words: Vec<_> = String::from_utf8_lossy(&kept)
        .split_whitespace()
        .map(|word| word.replace(char::is_control, ""))
        .collect();
    if words.is_empty() { "it printed nothing".into() } else { words.join(" ") }
}
