//! A browser that holds one version's state: restoring it, and capturing what it became.

mod chromium;
mod origins;
mod process;
mod profile;
mod requests;
mod session_storage;

use std::sync::Arc;

use borrowser_proto::{Cookie, Overlay};
use borrowser_shared::{
    Error, Reason, Result,
    cdp::{Cdp, Workbench, cookies},
    error, fail,
    state_files::cookie,
};
use serde_json::{Value, json};

pub use self::{
    chromium::installations,
    origins::origins_with_storage,
    process::{crashed, tail},
    profile::{Materializer, Tree},
    requests::Requests,
};
use self::{process::Process, session_storage::SessionStorages};
use crate::{
    Harness,
    egress::Egress,
    gateway::{Borrower, Hub},
    runtime_dir::Workdir,
};

const BLANK: &str = "about:blank";

pub struct Browser {
    process: Process,
    /// A tab that clients never see. Chromium drops its session cookies when its last tab closes.
    keeper: String,
    session_storages: Option<SessionStorages>,
}

impl Browser {
    /// Starts Chromium on the tree that is in `workdir`. End it with `close` or `kill`.
    pub async fn launch(harness: &Harness, workdir: &Workdir, egress: Arc<Egress>) -> Result<Self> {
        workdir.check_room()?;
        let process = Process::launch(harness, workdir, egress).await?;
        match open_tab(&process.cdp).await {
            Ok(keeper) => Ok(Self { process, keeper, session_storages: None }),
            Err(_) => fail!(
                BrowserStartFailed,
                "Chromium opened no page ({}); run `borrowser doctor`",
                process.kill().await
            ),
        }
    }

    pub fn cdp(&self) -> &Cdp {
        &self.process.cdp
    }

    pub fn product(&self) -> &str {
        &self.process.product
    }

    pub fn major_version(&self) -> u32 {
        chromium::major_version(self.product())
    }

    /// Applies the cookies and the origins' storage. No site code runs and nothing is sent.
    /// Returns notices about cookies that this browser will not take.
    pub async fn restore(&self, overlay: &Overlay, written_by: u32) -> Result<Vec<String>> {
        let ours = self.major_version();
        if written_by > ours {
            fail!(
                BrowserTooOld,
                "Chromium {written_by} wrote this profile, and the harness has Chromium {ours}, \
                 which could lose parts of it; upgrade Chromium"
            );
        }
        let refused = cookies::set(self.cdp(), &overlay.cookies).await?;
        if !overlay.origins.is_empty() {
            let workbench = self.workbench().await?;
            for stored in &overlay.origins {
                workbench
                    .restore(stored)
                    .await
                    .map_err(|error| restore_failed(&stored.origin, error))?;
            }
            workbench.leave(BLANK).await?;
        }
        Ok(refused
            .into_iter()
            .map(|refused| format!("the browser refused {}", cookie::describe(refused)))
            .collect())
    }

    pub async fn workbench(&self) -> Result<Workbench> {
        Workbench::on(self.cdp(), &self.keeper).await
    }

    /// Makes the browser ready for clients: one blank tab, and sessionStorage for every tab.
    pub async fn present(
        &mut self,
        overlay: &Overlay,
        workdir: &Workdir,
        borrower: Borrower,
    ) -> Result<Hub> {
        let cdp = self.process.cdp.clone();
        let hub = Hub::new(
            &cdp,
            self.process.switchboard.clone(),
            workdir.downloads(),
            &self.process.downloads_inside,
            borrower,
        )
        .await?;
        self.session_storages =
            Some(SessionStorages::follow(&cdp, &self.keeper, &overlay.session_storage).await?);
        open_tab(&cdp).await?;
        Ok(hub)
    }

    pub async fn cookies(&self) -> Result<Vec<Cookie>> {
        cookies::get(self.cdp(), None).await
    }

    /// What the profile's files will not hold. The origins' storage is in them by now.
    pub async fn capture(&self) -> Result<Overlay> {
        let session_storage = match &self.session_storages {
            Some(storages) => storages.capture().await,
            None => Vec::new(),
        };
        Ok(Overlay { cookies: self.cookies().await?, origins: Vec::new(), session_storage })
    }

    /// Leaves a complete profile on disk.
    pub async fn close(self) -> Result<()> {
        self.process.close().await
    }

    /// For a browser whose state is not wanted.
    pub async fn kill(self) {
        self.process.kill().await;
    }
}

async fn open_tab(cdp: &Cdp) -> Result<String> {
    let params: Value = json!({"url": BLANK});
    cdp.text(None, "Target.createTarget", params, "targetId").await
}

fn restore_failed(origin: &str, cause: Error) -> Error {
    if !matches!(cause.reason, Reason::BrowserRefused | Reason::MalformedState) {
        return cause;
    }
    error!(
        RestoreFailed,
        "the browser refused the stored data of {origin} ({}); import a sound file, \
         roll back, or remove the session and sign in again",
        cause.message
    )
}
