//! Writing a borrowed browser's downloads where the CDP client expects them.
//!
//! The folder and the name come from whoever holds the CDP URL, by way of the harness. So no file
//! is replaced, and none is written but where downloads belong: folders such as `~/.bashrc.d` run
//! whatever is in them, under any name.

use std::{
    io::{self, Write},
    path::{Component, Path, PathBuf},
};

use borrowser_proto::{DownloadPart, DownloadResult};
use tempfile::NamedTempFile;

use crate::files::create_private_dir;

pub struct Downloads {
    roots: Vec<PathBuf>,
    current: Option<(String, io::Result<(NamedTempFile, PathBuf)>)>,
}

impl Downloads {
    /// Files may go in the working and the temporary folder, and in `another`.
    pub fn new(another: Option<PathBuf>) -> Self {
        let roots = [std::env::current_dir().ok(), Some(std::env::temp_dir()), another];
        let roots = roots.into_iter().flatten().filter_map(|root| root.canonicalize().ok());
        Self { roots: roots.filter(|root| root.parent().is_some()).collect(), current: None }
    }

    /// Returns the answer once a file is complete.
    pub fn take(&mut self, part: DownloadPart) -> Option<DownloadResult> {
        let continued = self.current.take().filter(|(guid, _)| *guid == part.guid);
        let mut file = continued.map_or_else(|| begin(&part, &self.roots), |(_, file)| file);
        if let Some(Err(cause)) = file.as_mut().ok().map(|(staged, _)| staged.write_all(&part.data))
        {
            file = Err(cause);
        }
        if !part.last {
            self.current = Some((part.guid, file));
            return None;
        }
        let placed = file.and_then(|(staged, path)| place(staged, &path));
        let error =
            placed.err().map(|cause| format!("{:?} in {:?}: {cause}", part.name, part.folder));
        Some(DownloadResult { guid: part.guid, error: error.unwrap_or_default() })
    }
}

fn begin(part: &DownloadPart, roots: &[PathBuf]) -> io::Result<(NamedTempFile, PathBuf)> {
    let folder = std::path::absolute(&part.folder)?;
    let is_plain_name = Path::new(&part.name).file_name() == Some(part.name.as_ref())
        && !part.name.starts_with('.');
    // Playwright makes this in its own temporary folder, which may not be ours.
    let is_playwrights = folder.canonicalize().is_ok_and(|real| {
        real.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"playwright-artifacts-"))
    });
    if !(is_plain_name && (is_playwrights || is_for_downloads(&folder, roots))) {
        return Err(io::Error::other(
            "downloads go only to the working, temporary or Downloads folder, and not hidden",
        ));
    }
    create_private_dir(&folder)?;
    Ok((NamedTempFile::new_in(&folder)?, folder.join(&part.name)))
}

fn is_for_downloads(folder: &Path, roots: &[PathBuf]) -> bool {
    // Links are resolved as far as the folder exists.
    let resolved = folder.ancestors().find_map(|existing| {
        Some(existing.canonicalize().ok()?.join(folder.strip_prefix(existing).ok()?))
    });
    let is_visible = |part: Component| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
    resolved.is_some_and(|folder| {
        roots.iter().any(|root| {
            folder.strip_prefix(root).is_ok_and(|rest| rest.components().all(is_visible))
        })
    })
}

/// A name that is taken gets a number, as it would from the browser.
fn place(mut staged: NamedTempFile, path: &Path) -> io::Result<()> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let extension =
        path.extension().map(|extension| format!(".{}", extension.display())).unwrap_or_default();
    let numbered =
        (1..1000).map(|number| path.with_file_name(format!("{stem} ({number}){extension}")));
    for candidate in [path.to_owned()].into_iter().chain(numbered) {
        match staged.persist_noclobber(candidate) {
            Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => staged = taken.file,
            placed => return Ok(placed.map(drop)?),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deliver(folder: &Path, name: &str) -> String {
        let (folder, name) = (folder.display().to_string(), name.into());
        let part = DownloadPart { guid: "g".into(), folder, name, data: "new".into(), last: true };
        Downloads::new(None).take(part).unwrap().error
    }

    #[test]
    fn a_download_replaces_nothing_and_stays_out_of_hidden_places() {
        let root = tempfile::Builder::new().prefix("downloads").tempdir().unwrap();
        let read = |name| std::fs::read_to_string(root.path().join(name)).unwrap();
        std::fs::write(root.path().join("a.txt"), "old").unwrap();
        assert_eq!(deliver(root.path(), "a.txt"), "");
        assert_eq!([read("a.txt"), read("a (1).txt")], ["old", "new"]);

        for (folder, name) in
            [(".ssh", "authorized_keys"), ("", ".profile"), ("", "../up"), ("new/../../..", "up")]
        {
            assert_ne!(deliver(&root.path().join(folder), name), "", "{folder} {name}");
        }
        assert_eq!(std::fs::read_dir(root.path()).unwrap().count(), 2);
    }

    #[test]
    fn a_guid_is_no_licence_to_write_anywhere() {
        let (hidden, guid) = (tempfile::tempdir().unwrap(), "0a1b2c3d-0000-4000-8000-0123456789ab");
        assert_ne!(deliver(hidden.path(), guid), "");

        let playwrights = hidden.path().join("playwright-artifacts-a1B2c3");
        assert_ne!(deliver(&playwrights, guid), "");
        std::fs::create_dir(&playwrights).unwrap();
        assert_eq!(deliver(&playwrights, guid), "");
    }
}
