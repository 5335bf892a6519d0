//! Reading a profile's storage out, for a file or for a cloud browser. That takes a browser, which
//! has no network.

use std::collections::BTreeSet;

use borrowser_proto::OriginStorage;
use borrowser_shared::{Result, snapshot::PROFILE_FOLDER, state_files::storage};

use super::{Browser, origins::origins_with_storage};
use crate::{Harness, runtime_dir::Workdir, vault::Unpacked};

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
        let browser = Browser::launch_on(harness, stored, workdir, &Default::default()).await?;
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

impl Browser {
    /// One entry for each origin, even if it is empty.
    pub(super) async fn read_storage(&self, origins: BTreeSet<String>) -> Result<Portable> {
        let (workbench, mut portable) = (self.workbench().await?, Portable::default());
        for origin in origins {
            let captured = workbench.capture(&origin).await?;
            portable.left_behind.extend(
                captured
                    .left_behind
                    .iter()
                    .map(|kind| format!("a {kind} in the IndexedDB of {origin}")),
            );
            portable.origins.push(captured.storage);
        }
        Ok(portable)
    }
}
