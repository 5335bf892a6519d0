//! Taking a version to a cloud browser and back. The tree stays behind; only an overlay travels.

use std::collections::HashSet;

use borrowser_proto::Overlay;
use borrowser_shared::{Result, state_files::storage};

use super::Live;
use crate::{Harness, browser::Portable, profile::Unpacked, runtime_dir::Workdir};

/// The whole login as an overlay, with what is in the tree read out.
pub(super) async fn outward(
    harness: &Harness,
    stored: &Unpacked,
    workdir: &Workdir,
    live: &Live,
) -> Result<Overlay> {
    if stored.tree.is_empty() {
        return Ok(stored.overlay.clone());
    }
    let Portable { origins, left_behind, .. } = Portable::read(harness, stored, workdir).await?;
    for what in left_behind {
        live.notice(format!(
            "{what} cannot travel to a cloud browser; it stays in the stored profile"
        ));
    }
    Ok(Overlay { origins, ..stored.overlay.clone() })
}

/// The same tree under a new overlay. An origin that the cloud browser did not visit stays as it
/// was stored, and one that it did keeps whatever could not travel.
pub(super) fn homeward(stored: Unpacked, travelled: &Overlay, mut captured: Overlay) -> Unpacked {
    let had_storage: HashSet<_> = travelled.origins.iter().map(|origin| &origin.origin).collect();
    captured
        .origins
        .retain(|origin| !storage::is_empty(origin) || had_storage.contains(&origin.origin));
    captured.origins.iter_mut().for_each(|origin| origin.keep_unportable = true);
    let visited: HashSet<_> = captured.origins.iter().map(|origin| origin.origin.clone()).collect();
    captured.origins.extend(
        stored.overlay.origins.into_iter().filter(|origin| !visited.contains(&origin.origin)),
    );
    Unpacked {
        tree: stored.tree.left_as_stored(),
        overlay: captured,
        chromium_major: stored.chromium_major,
    }
}
