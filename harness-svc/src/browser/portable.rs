//! Reading a profile's storage out, for a file or for a cloud browser. That takes a browser, which
//! has no network.

use std::collections::BTreeSet;

use borrowser_proto::OriginStorage;
use borrowser_shared::{
    Reason, Result, cdp::Captured, snapshot::PROFILE_FOLDER, state_files::storage,
};

use super::{Browser, origins::origins_with_storage};
use crate::{Harness, profile::Unpacked, runtime_dir::Workdir};

#[derive(Default)]
pub struct Portable {
    pub origins: Vec<OriginStorage>,
    /// What only a profile can hold, such as `a CryptoKey in the IndexedDB of …`.
    pub left_behind: BTreeSet<String>,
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
            browser.read_storage(origins).await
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
}

impl Portable {
    fn add(&mut self, origin: &str, captured: Captured) {
        let kinds = captured.left_behind.iter();
        self.left_behind.extend(kinds.map(|kind| format!("a {kind} in the IndexedDB of {origin}")));
        self.origins.push(captured.storage);
    }
}

impl Browser {
    /// One entry for each origin, even if it is empty.
    pub(super) async fn read_storage(&self, origins: BTreeSet<String>) -> Result<Portable> {
        let (workbench, mut portable) = (self.workbench().await?, Portable::default());
        for origin in origins {
            portable.add(&origin, workbench.capture(&origin).await?);
        }
        Ok(portable)
    }

    /// Adds what can be read of these origins, and returns a notice for each of the others.
    pub(super) async fn salvage_storage(
        &self,
        origins: BTreeSet<String>,
        into: &mut Portable,
    ) -> Vec<String> {
        let (mut workbench, mut notices) = (self.workbench().await, Vec::new());
        for origin in origins {
            let captured =
                async { workbench.as_ref().map_err(Clone::clone)?.capture(&origin).await };
            match captured.await {
                Ok(captured) => into.add(&origin, captured),
                Err(error) => {
                    let why = &error.message;
                    notices.push(format!("the storage of {origin} could not be read from the cloud browser ({why}), and is not stored"));
                    // A paid browser that hangs is not waited for again.
                    if error.reason == Reason::BrowserCrashed {
                        workbench = Err(error);
                    }
                }
            }
        }
        notices
    }
}
