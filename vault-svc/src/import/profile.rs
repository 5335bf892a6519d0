//! A Chromium profile in an archive.
//!
//! Which folder of the archive is the profile is known only at its end, so files are staged under
//! their own paths and the manifest is renamed afterwards.

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, Read},
};

use borrowser_proto::{FileHeader, Overlay};
use borrowser_shared::{
    Result, error, fail,
    snapshot::{self, PROFILE_FOLDER, Part, archive},
    state_files::{Imported, SkipList},
};
use tokio::sync::mpsc;

use super::{Content, cookie_db};
use crate::store::{Staged, Upload};

/// What a site's login can be in. A folder that holds one of these is a profile.
const SITE_DATA: &[&str] =
    &["Local Storage", "IndexedDB", "Service Worker", "File System", "WebStorage"];

/// What the archive says about its profiles, by their folders: `""`, or ending in `/`.
#[derive(Default)]
struct Survey {
    profiles: BTreeSet<String>,
    cookie_databases: HashMap<String, Vec<u8>>,
    chromium_major: u32,
}

pub(super) async fn stage(
    upload: &mut Upload,
    content: Content,
    bytes_max: u64,
) -> Result<(Staged, Imported)> {
    let (sender, mut parts) = mpsc::channel(2);
    let unpacking = snapshot::unpiped(content, move |source| unpack(source, bytes_max, &sender));
    let storing = async {
        while let Some(part) = parts.recv().await {
            upload.push(part).await?;
        }
        Ok(())
    };
    let ((), mut survey) = tokio::try_join!(biased; storing, unpacking)?;

    let mut skipped = SkipList::default();
    let profile = survey.choose_profile(&mut skipped)?;
    let cookies = match survey.cookie_databases.remove(&profile) {
        Some(database) => cookie_db::read(database, &mut skipped).await?,
        None => Vec::new(),
    };
    let overlay = Overlay { cookies, ..Overlay::default() };
    let mut staged = super::finish(upload, &overlay).await?;
    staged.manifest.chromium_major = survey.chromium_major;
    let (mut has_site_data, others) = (false, &survey.profiles);
    staged.manifest.files.retain_mut(|file| {
        let in_other =
            others.iter().any(|other| other.len() > profile.len() && file.path.starts_with(other));
        let Some(rest) = file.path.strip_prefix(&profile).filter(|_| !in_other) else {
            return false;
        };
        has_site_data |= holds_site_data(rest, file.chunks.iter().map(|chunk| chunk.size).sum());
        file.path = format!("{PROFILE_FOLDER}/{rest}");
        true
    });
    if overlay.cookies.is_empty() && !has_site_data {
        fail!(
            MalformedState,
            "the profile has no usable cookies and no site data. Chromium drops session cookies \
             when it closes, so capture such a login while it runs, with `import --from-cdp`"
        );
    }
    Ok((staged, Imported { kind: "Chromium profile", overlay, skipped }))
}

/// Even an unused profile has an empty database for localStorage, of a few dozen bytes.
fn holds_site_data(path: &str, size: u32) -> bool {
    const EMPTY_LEVELDB_BYTES_MAX: u32 = 64;
    match path.split('/').next() {
        Some("Local Storage") => size > EMPTY_LEVELDB_BYTES_MAX,
        Some("WebStorage") => !path.contains("QuotaManager"),
        first => first.is_some_and(|folder| SITE_DATA.contains(&folder)),
    }
}

/// The part of a path below its profile, where the path shows which that is. The folders above
/// may have any name, a cache's among them.
fn within_profile(path: &str) -> Option<&str> {
    let starts = std::iter::once(0).chain(path.match_indices('/').map(|(slash, _)| slash + 1));
    starts.map(|start| &path[start..]).find(|rest| {
        rest.split('/')
            .next()
            .is_some_and(|name| SITE_DATA.contains(&name) || name == "Preferences")
    })
}

fn unpack(source: impl io::BufRead, bytes_max: u64, parts: &mpsc::Sender<Part>) -> Result<Survey> {
    let send = |part| {
        parts.blocking_send(part).map_err(|_| error!(Unavailable, "the import was abandoned"))
    };
    let mut survey = Survey::default();
    archive::read(source, bytes_max, |header, content| {
        // The tar of macOS adds one of these beside each file that has attributes.
        let is_attributes =
            header.path.rsplit('/').next().is_some_and(|name| name.starts_with("._"));
        if is_attributes
            || survey.take(&header, content)?
            || snapshot::is_disposable(within_profile(&header.path).unwrap_or(&header.path))
        {
            return Ok(());
        }
        let size = header.size;
        send(Part::File(header))?;
        snapshot::read_pieces(content, size).try_for_each(|piece| send(Part::Data(piece?)))
    })?;
    Ok(survey)
}

impl Survey {
    const PROFILES_MAX: usize = 100;

    /// Notes what a file tells, and returns whether it used the file up.
    fn take(&mut self, header: &FileHeader, content: &mut dyn Read) -> Result<bool> {
        let (folder, name) =
            header.path.split_at(header.path.rfind('/').map_or(0, |slash| slash + 1));
        if let Some(rest) = within_profile(&header.path) {
            self.add_profile(&header.path[..header.path.len() - rest.len()])?;
        }
        match name {
            "Cookies" => {
                let held: usize = self.cookie_databases.values().map(Vec::len).sum();
                snapshot::check_overlay_size(header.size.saturating_add(held as u64))?;
                let profile = folder.strip_suffix("Network/").unwrap_or(folder);
                self.add_profile(profile)?;
                let mut database = Vec::new();
                content.read_to_end(&mut database)?;
                // Where both exist, the one under Network is the one in use.
                if profile != folder || !self.cookie_databases.contains_key(profile) {
                    self.cookie_databases.insert(profile.to_owned(), database);
                }
            }
            "Last Version" => {
                let mut version = Vec::new();
                content.take(64).read_to_end(&mut version)?;
                let version = String::from_utf8_lossy(&version);
                self.chromium_major = version
                    .split('.')
                    .next()
                    .and_then(|major| major.trim().parse().ok())
                    .unwrap_or(0);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn add_profile(&mut self, folder: &str) -> Result<()> {
        let is_internal =
            |name| matches!(name, "System Profile" | "Guest Profile" | "Snapshots" | "Extensions");
        if !folder.split('/').any(is_internal) {
            self.profiles.insert(folder.to_owned());
        }
        if self.profiles.len() > Self::PROFILES_MAX {
            fail!(
                PayloadTooLarge,
                "the archive holds too many profiles; give the one that you mean"
            );
        }
        Ok(())
    }

    /// The only profile, or else the one named `Default`.
    fn choose_profile(&self, skipped: &mut SkipList) -> Result<String> {
        let is_outermost = |folder: &&String| {
            !self.profiles.iter().any(|other| other != *folder && folder.starts_with(other))
        };
        let outermost: Vec<_> = self.profiles.iter().filter(is_outermost).collect();
        let defaults: Vec<_> = outermost
            .iter()
            .filter(|folder| folder.rsplit('/').nth(1) == Some(PROFILE_FOLDER))
            .collect();
        let chosen = match (&outermost[..], &defaults[..]) {
            ([only], _) => *only,
            (_, [default]) => **default,
            ([], _) => fail!(
                MalformedState,
                "there is no Chromium profile in it; give a user data directory, which holds \
                 Default/Preferences"
            ),
            _ => fail!(
                MalformedState,
                "it holds several profiles ({outermost:?}); give the folder of one"
            ),
        };
        for other in outermost.into_iter().filter(|other| *other != chosen) {
            skipped.add(
                format!("profile {other:?}"),
                "a session holds one; import that folder by itself",
            );
        }
        Ok(chosen.clone())
    }
}
