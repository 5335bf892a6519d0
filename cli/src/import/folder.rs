//! A profile folder, packed as it is sent.

use std::{cell::RefCell, path::Path};

use borrowser_proto::Skipped;
use borrowser_shared::{
    Result, fail,
    snapshot::{self, PROFILE_FOLDER, archive, tree},
};
use futures::StreamExt;

use super::Source;

pub(super) fn pack(folder: &Path) -> Result<Source> {
    let folder = folder.canonicalize()?;
    let has_default = folder.join(PROFILE_FOLDER).is_dir();
    if is_in_use(&folder, has_default) {
        fail!(
            ProfileInUse,
            "a browser has {} open, so its files are incomplete; close the browser, or capture it \
             as it runs with `import --from-cdp`. If that browser is gone, delete the link \
             SingletonLock",
            folder.display()
        );
    }
    let links = RefCell::new(Vec::new());
    let files = tree::list(&folder, |path| {
        // Of other profiles, just enough for the vault to say that it left them.
        let relevant = match path.split_once('/') {
            Some((top, rest)) if has_default => top == PROFILE_FOLDER || rest == "Preferences",
            _ => true,
        };
        let wanted = relevant && snapshot::is_packed(path);
        if wanted && folder.join(path).is_symlink() {
            links
                .borrow_mut()
                .push(Skipped { what: format!("{path:?}"), why: "links are not followed".into() });
        }
        wanted
    })?;
    if files.is_empty() {
        fail!(
            MalformedState,
            "{} holds no Chromium profile; give a user data directory",
            folder.display()
        );
    }
    let size = Some(files.iter().map(|file| file.header.size).sum());
    let content = snapshot::piped(move |sink| archive::write(&files, sink).map(drop)).boxed();
    Ok(Source { content, size, skipped: links.into_inner() })
}

/// A full browser leaves a link that names its host and pid. The headless shell leaves none, but
/// it does lock its databases.
#[cfg(unix)]
fn is_in_use(folder: &Path, has_default: bool) -> bool {
    use rustix::process::{FlockType, Pid, fcntl_getlk, test_kill_process};

    let (user_data, profile) = match folder.parent() {
        Some(parent) if !has_default => (parent, folder.to_owned()),
        _ => (folder, folder.join(PROFILE_FOLDER)),
    };
    let owner_lives = std::fs::read_link(user_data.join("SingletonLock")).is_ok_and(|owner| {
        let owner = owner.to_string_lossy();
        let (host, pid) = owner.rsplit_once('-').unwrap_or_default();
        let pid = pid.parse().ok().filter(|pid| *pid > 0).and_then(Pid::from_raw);
        host.as_bytes() != rustix::system::uname().nodename().to_bytes()
            || pid.is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
    });
    let is_locked = |name: &&str| {
        let lock = tree::open_regular(&profile.join(name))
            .map(|file| fcntl_getlk(file, &FlockType::WriteLock.into()));
        matches!(lock, Ok(Ok(Some(_))))
    };
    owner_lives
        || ["Local Storage/leveldb/LOCK", "Cookies", "Network/Cookies"].iter().any(is_locked)
}

/// Windows keeps this file for as long as the browser runs.
#[cfg(not(unix))]
fn is_in_use(folder: &Path, _: bool) -> bool {
    folder.ancestors().take(2).any(|folder| folder.join("lockfile").exists())
}
