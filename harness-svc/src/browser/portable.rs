//! Reading a profile's storage out, for a file or for a cloud browser. That takes a browser, which
//! has no network.

use std::collections::BTreeSet;

use borrowser_proto::OriginStorage;
use borrowser_shared::{
    Error, Reason, Result, cdp::Captured, snapshot::PROFILE_FOLDER, state_files::storage,
};

use super::{Browser, origins::origins_with_storage};
use crate::{Harness, profile::Unpacked, runtime_dir::Workdir};

#[derive(Default)]
pub struct Portable {
    pub origins: Vec<OriginStorage>,
    /// What only a profile can hold, such as `a CryptoKey in the IndexedDB of …`.
    pub left_behind: BTreeSet<String>,
    /// The origins that could not be read, and could be done without.
    pub(super) unread: Vec<(String, Error)>,
}

impl Portable {
    /// The caller holds a browser slot. Afterwards the tree on disk is no longer as it was stored.
    pub async fn read(harness: &Harness, stored: &Unpacked, workdir: &Workdir) -> Result<Self> {
        let (root, scratch) = (workdir.profile(), workdir.scratch());
        let mut portable = Self::default();
        if root.join(PROFILE_FOLDER).join("Service Worker").exists() {
            portable.left_behind.insert("what service workers and CacheStorage hold".into());
        }
        let mut origins =
            tokio::task::spawn_blocking(move || origins_with_storage(&root, &scratch)).await??;
        origins.extend(stored.overlay.origins.iter().map(|stored| stored.origin.clone()));
        if origins.is_empty() {
            return Ok(portable);
        }
        let browser =
            Browser::launch_on(harness, stored, workdir, &Default::default(), None).await?;
        let reading = async {
            browser.restore(&stored.overlay).await?;
            browser.read_storage(origins, BTreeSet::new()).await
        };
        let read = reading.await;
        browser.kill().await;
        let read = read?;
        portable.left_behind.extend(read.left_behind);
        portable
            .origins
            .extend(read.origins.into_iter().filter(|origin| !storage::is_empty(origin)));
        Ok(portable)
    }

    fn add(&mut self, origin: &str, captured: Captured) {
        let kinds = captured.left_behind.iter();
        self.left_behind.extend(kinds.map(|kind| format!("a {kind} in the IndexedDB of {origin}")));
        self.origins.push(captured.storage);
    }
}

impl Browser {
    /// One entry for each origin, even if it is empty. It fails unless all of `vital` can be read.
    pub(super) async fn read_storage(
        &self,
        vital: BTreeSet<String>,
        others: BTreeSet<String>,
    ) -> Result<Portable> {
        let mut portable = Portable::default();
        if vital.is_empty() && others.is_empty() {
            return Ok(portable);
        }
        let mut workbench = self.workbench().await;
        for origin in vital.iter().chain(&others) {
            let captured =
                async { workbench.as_ref().map_err(Clone::clone)?.capture(origin).await };
            match captured.await {
                Ok(captured) => portable.add(origin, captured),
                Err(error) if vital.contains(origin) => return Err(error),
                Err(error) => {
                    // A paid browser that hangs is not waited for again.
                    if error.reason == Reason::BrowserCrashed {
                        workbench = Err(error.clone());
                    }
                    portable.unread.push((origin.clone(), error));
                }
            }
        }
        Ok(portable)
    }
}
