//! A sandbox for one browser.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Stdio,
};

use borrowser_proto::Device;
use borrowser_shared::{Result, fail};
use tokio::{net::TcpListener, process::Command};

use super::{Confined, Sandbox, handover, inside};

/// A folder that the browser may write to.
pub struct Shared {
    pub host: PathBuf,
    pub inside: &'static str,
}

impl Sandbox {
    /// The folder's path as the browser sees it.
    pub fn path_of(&self, shared: &Shared) -> PathBuf {
        if self.is_on() { shared.inside.into() } else { shared.host.clone() }
    }

    /// The browser gets the other end of the control socket as its descriptors 3 and 4.
    pub fn spawn_browser(
        &self,
        program: &Path,
        arguments: Vec<OsString>,
        folders: &[&Shared],
        device: &Device,
        (width, height): (u32, u32),
    ) -> Result<Confined> {
        if device.headed && !(self.is_on() && Path::new(inside::XVFB).exists()) {
            fail!(
                BrowserStartFailed,
                "--headed needs the sandbox and {}; install the package `xvfb`",
                inside::XVFB
            );
        }
        let mut command = match &self.bwrap {
            Some(bwrap) => {
                let mut command = self.walls(bwrap);
                if let Some(folder) = program.parent() {
                    command.arg("--ro-bind").args([folder, folder]);
                }
                for shared in folders {
                    command.arg("--bind").arg(&shared.host).arg(shared.inside);
                }
                Self::enter(&mut command, "/");
                command
            }
            None => Command::new(&self.helper),
        };
        let role = if self.is_on() { inside::BROWSER } else { inside::UNCONFINED_BROWSER };
        let screen = if device.headed { format!("{width}x{height}x24") } else { String::new() };
        command
            .args([inside::MARKER, role, &device.time_zone, &screen])
            .arg(program)
            .args(arguments)
            .stdout(Stdio::null());
        self.start(command)
    }

    /// The listening end of the proxy's port in the browser's network, if it has its own.
    pub async fn proxy_listener(&self, confined: &Confined) -> Result<Option<TcpListener>> {
        if !self.is_on() {
            return Ok(None);
        }
        let [proxy] = handover::receive(&confined.control).await?;
        Ok(Some(handover::listener(proxy)?))
    }
}
