//! A browser that holds one version's state: restoring it, and capturing what it became.

mod check;
mod chromium;
mod device;
mod origins;
mod paused;
mod portable;
mod process;
mod remote;
mod requests;
mod seed;
mod session_storage;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use borrowser_proto::{Cookie, Device, OriginStorage, Overlay};
use borrowser_shared::{
    Error, Reason, Result,
    cdp::{Cdp, Observer, Workbench, cookies},
    error, fail,
    state_files::cookie,
};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub use self::{
    check::Probe,
    chromium::installations,
    device::window_size,
    paused::{Paused, PausedLaunch},
    portable::Portable,
    remote::Remote,
    requests::Requests,
};
use self::{process::Process, session_storage::SessionStorages};
use crate::{
    Harness,
    egress::Egress,
    gateway::{Borrower, Hub, target_id},
    profile::Unpacked,
    runtime_dir::Workdir,
};

pub const BLANK: &str = "about:blank";

/// End it with `close` or `kill`.
pub struct Browser {
    body: Body,
    /// A tab that clients never see. Chromium drops its session cookies when its last tab closes.
    keeper: String,
    /// The origins whose storage was written into the profile before the launch.
    seeded: HashSet<String>,
    session_storages: Option<SessionStorages>,
    /// The targets that are the harness's own, once there is a tab for clients too.
    hidden: OnceCell<HashSet<String>>,
    /// It has no effect on a cloud browser.
    pub egress: Arc<Egress>,
    _emulation: Option<Observer>,
}

enum Body {
    Local(Box<Process>),
    Cloud(Box<Remote>),
}

impl Browser {
    fn new(body: Body, keeper: String, egress: Arc<Egress>) -> Self {
        Self {
            body,
            keeper,
            seeded: HashSet::new(),
            session_storages: None,
            hidden: OnceCell::new(),
            egress,
            _emulation: None,
        }
    }

    /// Starts Chromium on the tree that is in `workdir`. It has no network until its egress opens.
    pub async fn launch(
        harness: &Harness,
        workdir: &Workdir,
        device: &Device,
        paused: Option<Paused>,
    ) -> Result<Self> {
        workdir.check_room()?;
        let process = match paused {
            Some(paused) => paused.resume(workdir).await?,
            None => Process::spawn(harness, workdir, device).await?,
        };
        let process = process.greet(workdir).await?;
        let egress = process.egress.clone();
        match open_tab(&process.cdp).await {
            Ok(keeper) => Ok(Self::new(Body::Local(process.into()), keeper, egress)),
            Err(_) => fail!(
                BrowserStartFailed,
                "Chromium opened no page ({}); run `borrowser doctor`",
                process.kill().await
            ),
        }
    }

    /// Starts Chromium on a version. [`Browser::restore`] its overlay next.
    pub async fn launch_on(
        harness: &Harness,
        stored: &Unpacked,
        workdir: &Workdir,
        device: &Device,
        paused: Option<Paused>,
    ) -> Result<Self> {
        let origins =
            if stored.tree.is_empty() { stored.overlay.origins.clone() } else { Vec::new() };
        let root = workdir.profile();
        let seeded =
            tokio::task::spawn_blocking(move || seed::write_local_storage(&root, &origins))
                .await??;
        let browser = Self { seeded, ..Self::launch(harness, workdir, device, paused).await? };
        let (ours, written_by) = (browser.major_version(), stored.chromium_major);
        if written_by > ours {
            browser.kill().await;
            fail!(
                BrowserTooOld,
                "Chromium {written_by} wrote this profile, and the harness has Chromium {ours}, \
                 which could lose parts of it; upgrade Chromium"
            );
        }
        Ok(browser)
    }

    /// Takes a cloud browser, and empties its cookie jar.
    pub async fn adopt(remote: Remote) -> Result<Self> {
        let cdp = &remote.socket.cdp;
        match tokio::try_join!(open_tab(cdp), cdp.run(None, "Storage.clearCookies", json!({}))) {
            Ok((keeper, ())) => Ok(Self::new(Body::Cloud(remote.into()), keeper, Arc::default())),
            Err(cause) => {
                let error = remote
                    .rental
                    .failed(&format!("made a browser that opens no page ({})", cause.message));
                remote.give_back().await;
                Err(error)
            }
        }
    }

    pub fn cdp(&self) -> &Cdp {
        match &self.body {
            Body::Local(process) => &process.cdp,
            Body::Cloud(remote) => &remote.socket.cdp,
        }
    }

    pub fn product(&self) -> &str {
        match &self.body {
            Body::Local(process) => &process.product,
            Body::Cloud(remote) => &remote.product,
        }
    }

    /// Whether one that has been kept waiting may still be lent.
    pub fn is_current(&self) -> bool {
        matches!(&self.body, Body::Local(process) if process.is_current())
    }

    pub fn major_version(&self) -> u32 {
        chromium::major_version(self.product())
    }

    /// Applies the cookies and the origins' storage. No site code runs and nothing is sent.
    /// Returns notices about cookies that this browser will not take.
    pub async fn restore(&self, overlay: &Overlay) -> Result<Vec<String>> {
        let refused = cookies::set(self.cdp(), &overlay.cookies).await?;
        if !overlay.origins.is_empty() {
            let workbench = self.workbench().await?;
            let is_seeded = |stored: &&OriginStorage| self.seeded.contains(&stored.origin);
            // A Chromium that keeps localStorage in another way would not have read the seed.
            let seed_took = match overlay.origins.iter().find(is_seeded) {
                Some(stored) => workbench
                    .capture(&stored.origin)
                    .await
                    .is_ok_and(|found| found.storage.local_storage == stored.local_storage),
                None => false,
            };
            for stored in overlay.origins.iter().filter(|stored| !(seed_took && is_seeded(stored)))
            {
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

    /// Opens the one blank tab that clients find, unless it is open already.
    pub async fn open_first_tab(&self) -> Result<&HashSet<String>> {
        let opening = async || {
            let filter = json!({"filter": [{"type": "page"}, {"type": "tab"}]});
            let listing = self.cdp().call::<Value>(None, "Target.getTargets", filter);
            let (listed, _) = tokio::try_join!(biased; listing, open_tab(self.cdp()))?;
            let targets = listed["targetInfos"].as_array().into_iter().flatten();
            Ok(targets.map(|target| target_id(target).to_owned()).collect())
        };
        self.hidden.get_or_try_init(opening).await
    }

    /// Makes the browser ready for clients: every tab gets the device and the sessionStorage.
    pub async fn present(
        &mut self,
        overlay: &Overlay,
        workdir: &Workdir,
        device: &Device,
        borrower: Borrower,
    ) -> Result<Hub> {
        let hidden = self.open_first_tab().await?.clone();
        let (switchboard, downloads_inside) = match &self.body {
            Body::Local(process) => (&process.switchboard, Some(process.downloads_inside.as_str())),
            Body::Cloud(remote) => (&remote.switchboard, None),
        };
        let cdp = self.cdp().clone();
        let hub = Hub::new(
            &cdp,
            switchboard.clone(),
            hidden,
            workdir.downloads(),
            downloads_inside,
            borrower,
        )
        .await?;
        self._emulation = device::emulate(&cdp, device, matches!(self.body, Body::Local(_)));
        self.session_storages =
            Some(SessionStorages::follow(&cdp, &self.keeper, &overlay.session_storage).await?);
        Ok(hub)
    }

    pub async fn cookies(&self) -> Result<Vec<Cookie>> {
        cookies::get(self.cdp(), None).await
    }

    /// What the profile's files will not hold, and notices of what could not be read out.
    ///
    /// A local browser has put the origins' storage in its files. A cloud browser has no files
    /// for us, and no gate either, so its pages are closed before anything that they could change
    /// is read.
    ///
    /// `may_hold_login` is asked of each origin that it has visited, and told whether a tab showed
    /// it. If such an origin cannot be read the capture fails, where any other is only left out.
    pub async fn capture(
        &self,
        hub: &Hub,
        may_hold_login: impl Fn(&str, bool) -> bool,
    ) -> Result<(Overlay, Vec<String>)> {
        let (session_storage, mut notices) = match &self.session_storages {
            Some(storages) => storages.capture().await,
            None => Default::default(),
        };
        let Body::Cloud(remote) = &self.body else {
            let cookies = self.cookies().await?;
            return Ok((Overlay { cookies, origins: Vec::new(), session_storage }, notices));
        };
        hub.close_every_page().await;
        // First, since the provider may stop the browser while the origins are read.
        let cookies = self.cookies().await?;
        let (vital, others): (BTreeMap<_, _>, _) = remote
            .visited()
            .into_iter()
            .partition(|(origin, in_a_tab)| may_hold_login(origin, *in_a_tab));
        let Portable { origins, left_behind, unread } =
            self.read_storage(vital.into_keys().collect(), others.into_keys().collect()).await?;
        notices.extend(unread.into_iter().map(|(origin, Error { message, .. })| {
            format!(
                "the storage of {origin} could not be read from the cloud browser ({message}), \
                 and is not stored"
            )
        }));
        notices.extend(
            left_behind
                .iter()
                .map(|what| format!("{what} cannot leave the cloud browser, and is not stored")),
        );
        Ok((Overlay { cookies, origins, session_storage }, notices))
    }

    /// The error for a browser that went away by itself.
    pub async fn why_gone(&self) -> Error {
        match &self.body {
            Body::Local(_) => process::crashed(),
            Body::Cloud(remote) => remote.rental.why_gone().await,
        }
    }

    /// A local browser leaves a complete profile on disk.
    pub async fn close(self) -> Result<()> {
        match self.body {
            Body::Local(process) => return process.close().await,
            Body::Cloud(remote) => drop(remote.give_back().await),
        }
        Ok(())
    }

    /// For a browser whose state is not wanted.
    pub async fn kill(self) {
        match self.body {
            Body::Local(process) => drop(process.kill().await),
            Body::Cloud(remote) => drop(remote.give_back().await),
        }
    }

    async fn workbench(&self) -> Result<Workbench> {
        Workbench::on(self.cdp(), &self.keeper).await
    }
}

async fn open_tab(cdp: &Cdp) -> Result<String> {
    cdp.text(None, "Target.createTarget", json!({"url": BLANK}), "targetId").await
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
