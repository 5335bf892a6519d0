//! A sandbox for one script or one agent.

use std::{
    collections::BTreeMap,
    fs,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use borrowser_shared::{Result, error, fail, files::create_private_dir};
use tokio::{
    io::AsyncWriteExt,
    net::TcpListener,
    process::{ChildStderr, ChildStdout},
    time::timeout,
};

use super::{
    Confined, HELPER_INSIDE, PROXY_ADDRESS, SERVICES_IP, Sandbox, handover, inside, unavailable,
};
use crate::Settings;

pub(super) const WORKSPACE: &str = "/work";
const SESSION_FOLDER: &str = "/work/session";
/// Not under the workspace, because Node looks for modules in every folder above a script.
const RUN_FOLDER: &str = "/job";
const COMMANDS_FOLDER: &str = "/run/borrowser/bin";
const HOME: &str = "/tmp/home";
const MORE_SYSTEM_PATHS: &[&str] = &[
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/libexec",
    "/usr/local/share",
    "/etc/ssl/openssl.cnf",
];
/// They would only fail, since Chromium itself is hidden, but a step should not find them.
const WRAPPERS: &[&str] = &["/usr/bin/chromium", "/bin/chromium"];
const ETC_FILES: [(&str, &str); 3] = [
    ("passwd", "step:x:1000:1000::/tmp/home:/bin/sh\n"),
    ("group", "step:x:1000:\n"),
    ("hosts", "127.0.0.1 localhost borrowser\n"),
];
const START_TIMEOUT: Duration = Duration::from_secs(60);
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// What the operator adds to every step, and what is hidden from it.
pub(super) struct Mounts {
    added: Vec<PathBuf>,
    /// A step drives the borrow's browser or none.
    hidden: Vec<PathBuf>,
}

/// A borrow's state, for a script to read.
pub struct SessionFolders {
    pub files: PathBuf,
    pub profile: PathBuf,
}

/// A sandbox that is up, and waits for its program.
pub struct StepSandbox {
    confined: Confined,
    path: String,
    /// The root of its `/work`: a tmpfs of a fixed size, which lasts as long as this is open.
    pub workspace: OwnedFd,
}

/// The listening ends of a step's loopback ports. One that is dropped refuses connections.
pub struct Ports {
    pub proxy: TcpListener,
    pub cdp: TcpListener,
    pub session: TcpListener,
}

impl Mounts {
    pub fn new(settings: &Settings, browsers: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let mut added = Vec::new();
        for mount in settings.step_mounts.iter().filter(|mount| !mount.as_os_str().is_empty()) {
            if !mount.is_absolute() || !mount.exists() {
                fail!(
                    InvalidArgument,
                    "{} in BORROWSER_STEP_MOUNTS is not an absolute path that exists",
                    mount.display()
                );
            }
            added.push(mount.clone());
            added.extend(base_interpreter(mount));
        }
        let is_visible = |folder: &PathBuf| {
            added.iter().any(|mount| folder.starts_with(mount) && folder != mount)
                || ["/usr/lib", "/usr/lib64"]
                    .iter()
                    .any(|system| folder.parent() == Some(Path::new(system)))
        };
        let mut hidden: Vec<_> = browsers.filter(is_visible).collect();
        // /lib is another way into /usr/lib.
        let aliases = hidden
            .iter()
            .filter_map(|folder| Some(Path::new("/").join(folder.strip_prefix("/usr").ok()?)));
        hidden.extend(aliases.filter(|alias| alias.is_dir()).collect::<Vec<_>>());
        Ok(Self { added, hidden })
    }
}

/// The Python that a virtualenv links to, unless it is the system's.
fn base_interpreter(virtualenv: &Path) -> Option<PathBuf> {
    let config = fs::read_to_string(virtualenv.join("pyvenv.cfg")).ok()?;
    let bin = config
        .lines()
        .find_map(|line| line.strip_prefix("home")?.trim_start().strip_prefix('='))?;
    let prefix = Path::new(bin.trim()).parent()?;
    (!["/", "/usr", "/usr/local"].iter().any(|system| prefix == Path::new(system)))
        .then(|| prefix.to_owned())
}

impl Sandbox {
    pub fn require_for_steps(&self) -> Result<&Path> {
        self.bwrap.as_deref().ok_or_else(|| {
            error!(
                SandboxUnavailable,
                "runs need the sandbox; restart the server without BORROWSER_NO_SANDBOX"
            )
        })
    }

    /// `folder` is the run's. `scratch` is a private place for the sandbox's own files.
    pub async fn start_step(
        &self,
        folder: &Path,
        scratch: &Path,
        session: Option<&SessionFolders>,
    ) -> Result<(StepSandbox, Ports)> {
        let mut command = self.walls(self.require_for_steps()?);
        command.args([
            "--as-pid-1",
            "--disable-userns",
            "--dir",
            HOME,
            "--symlink",
            "/tmp",
            "/var/tmp",
        ]);
        self.add_tmpfs(&mut command, WORKSPACE);
        for path in MORE_SYSTEM_PATHS {
            command.args(["--ro-bind-try", path, path]);
        }
        for mount in &self.step_mounts.added {
            command.arg("--ro-bind").args([mount, mount]);
        }
        let nothing = scratch.join("nothing");
        create_private_dir(&nothing)?;
        for folder in &self.step_mounts.hidden {
            command.arg("--ro-bind").args([&nothing, folder]);
        }
        for wrapper in WRAPPERS
            .iter()
            .filter(|path| fs::symlink_metadata(path).is_ok_and(|found| found.is_file()))
        {
            command.args(["--ro-bind", "/dev/null", wrapper]);
        }
        for (name, content) in ETC_FILES {
            fs::write(scratch.join(name), content)?;
            command.arg("--ro-bind").arg(scratch.join(name)).arg(format!("/etc/{name}"));
        }
        command.arg("--ro-bind").arg(folder).arg(RUN_FOLDER);
        command
            .arg("--ro-bind")
            .arg(session.map_or(&nothing, |session| &session.files))
            .arg(SESSION_FOLDER);

        let bins =
            self.step_mounts.added.iter().map(|mount| mount.join("bin")).filter(|bin| bin.is_dir());
        let mut path: Vec<_> = bins.map(|bin| bin.display().to_string()).collect();
        if let Some(session) = session {
            create_private_dir(&session.files.join("profile"))?;
            command.arg("--ro-bind").arg(&session.profile).arg(format!("{SESSION_FOLDER}/profile"));
            for name in inside::COMMANDS {
                command.args(["--symlink", HELPER_INSIDE, &format!("{COMMANDS_FOLDER}/{name}")]);
            }
            path.insert(0, COMMANDS_FOLDER.into());
        }
        path.push("/usr/local/bin:/usr/bin:/bin".into());
        Self::enter(&mut command, RUN_FOLDER);
        command.args([inside::MARKER, inside::STEP]).stdout(Stdio::piped());

        let mut confined = self.start(command)?;
        let Ok(Ok([workspace, proxy, cdp, session])) =
            timeout(START_TIMEOUT, handover::receive(&confined.control)).await
        else {
            let _ = confined.child.start_kill();
            return Err(unavailable(&super::tail(confined.child.stderr.take()).await));
        };
        let ports = Ports {
            proxy: handover::listener(proxy)?,
            cdp: handover::listener(cdp)?,
            session: handover::listener(session)?,
        };
        Ok((StepSandbox { confined, path: path.join(":"), workspace }, ports))
    }
}

impl StepSandbox {
    /// `env` is added to the sandbox's own variables. Returns the program's output streams.
    pub async fn run(
        &mut self,
        argv: &[String],
        env: BTreeMap<String, String>,
    ) -> Result<(ChildStdout, ChildStderr)> {
        let (proxy, direct) = (format!("http://{PROXY_ADDRESS}"), SERVICES_IP.to_string());
        let proxied =
            ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|name| (name, &*proxy));
        let own = [
            ("NO_PROXY", &*direct),
            ("no_proxy", &direct),
            ("PATH", &self.path),
            ("HOME", HOME),
            ("LANG", "C.UTF-8"),
            // A script may be ended at any moment, and its last lines are the ones that matter.
            ("PYTHONUNBUFFERED", "1"),
        ];
        let own =
            proxied.into_iter().chain(own).map(|(name, value)| (name.to_owned(), value.to_owned()));
        let program = inside::Program { argv: argv.to_vec(), env: own.chain(env).collect() };
        let line = serde_json::to_string(&program).map_err(std::io::Error::from)? + "\n";
        self.confined.control.write_all(line.as_bytes()).await?;
        let child = &mut self.confined.child;
        child
            .stdout
            .take()
            .zip(child.stderr.take())
            .ok_or_else(|| error!(Internal, "a sandbox runs one program"))
    }

    /// The program's status. By then, nothing that it started is left either.
    pub async fn exited(&mut self) -> Result<i32> {
        Ok(self.confined.child.wait().await?.code().unwrap_or(-1))
    }

    /// Ends every process, and returns the workspace, which nothing can change any more.
    pub async fn end(mut self) -> OwnedFd {
        drop(self.confined.control);
        if timeout(EXIT_TIMEOUT, self.confined.child.wait()).await.is_err() {
            let _ = self.confined.child.kill().await;
        }
        self.workspace
    }
}
