//! A version's tree on disk: writing it out, and telling afterwards what changed.

use std::{
    collections::HashMap,
    fs::File,
    io::Write,
    path::PathBuf,
    time::{Duration, UNIX_EPOCH},
};

use borrowser_proto::{FileHeader, Overlay};
use borrowser_shared::{
    Result, clock, fail,
    files::{create_private_dir, private_file},
    snapshot::{self, PROFILE_FOLDER, Part, tree},
};

/// Well above the tick of the kernel's clock for file times.
const CLOCK_TICK_MS: i64 = 50;

/// A version whose tree is on disk, with no browser running on it.
pub struct Unpacked {
    pub tree: Tree,
    pub overlay: Overlay,
    pub chromium_major: u32,
}

/// A profile folder, and what was written to it. All of its methods block.
pub struct Tree {
    root: PathBuf,
    /// Size and modification time, by path.
    written: HashMap<String, (u64, i64)>,
    /// Whatever has happened on disk since does not count.
    as_stored: bool,
}

pub struct Materializer {
    tree: Tree,
    overlay: Vec<u8>,
    /// `None` while the overlay arrives.
    file: Option<(File, FileHeader)>,
}

impl Materializer {
    pub fn new(root: PathBuf) -> Self {
        Self {
            tree: Tree { root, written: HashMap::new(), as_stored: false },
            overlay: Vec::new(),
            file: None,
        }
    }

    pub fn put(&mut self, part: Part) -> Result<()> {
        match (part, &mut self.file) {
            // A download that resumes starts with the overlay again, and repeats its last file.
            (Part::OverlaySize(_), _) => (self.file, self.overlay) = (None, Vec::new()),
            (Part::Data(data), None) => self.overlay.extend(data),
            (Part::Data(data), Some((file, _))) => file.write_all(&data)?,
            (Part::File(header), _) => {
                self.close_file()?;
                snapshot::check_path(&header.path)?;
                let path = self.tree.root.join(&header.path);
                create_private_dir(path.parent().unwrap_or(&self.tree.root))?;
                self.file = Some((private_file().create(true).truncate(true).open(path)?, header));
            }
            (Part::Unchanged(_), _) => fail!(Internal, "the vault sent a part that is for commits"),
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(Tree, Overlay)> {
        self.close_file()?;
        Ok((self.tree, snapshot::decode_overlay(&self.overlay)?))
    }

    /// The time is always in the past, so that any write by the browser changes it.
    fn close_file(&mut self) -> Result<()> {
        let Some((file, header)) = self.file.take() else { return Ok(()) };
        let modified_ms = header.modified_ms.min(clock::now() - CLOCK_TICK_MS).max(0);
        file.set_modified(UNIX_EPOCH + Duration::from_millis(modified_ms.unsigned_abs()))?;
        self.tree.written.insert(header.path, (header.size, modified_ms));
        Ok(())
    }
}

impl Tree {
    pub fn is_empty(&self) -> bool {
        self.written.is_empty()
    }

    pub fn moved_to(&mut self, root: PathBuf) {
        self.root = root;
    }

    pub fn left_as_stored(self) -> Self {
        Self { as_stored: true, ..self }
    }

    /// What a write-back keeps: the paths that are unchanged, and the other files. No browser may
    /// be running on the folder.
    pub fn delta(&self) -> Result<(Vec<String>, Vec<tree::TreeFile>)> {
        if self.as_stored {
            return Ok((self.written.keys().cloned().collect(), Vec::new()));
        }
        let files =
            tree::list(&self.root, |path| is_in_profile(path) && !snapshot::is_disposable(path))?;
        let (unchanged, changed): (Vec<_>, _) =
            files.into_iter().partition(|file| self.is_unchanged(&file.header));
        Ok((unchanged.into_iter().map(|file| file.header.path).collect(), changed))
    }

    /// What another program needs to run on the profile: the cookies too, which are otherwise in
    /// the overlay.
    pub fn files_for_export(&self) -> Result<Vec<tree::TreeFile>> {
        tree::list(&self.root, |path| {
            path == "Last Version" || (is_in_profile(path) && snapshot::is_packed(path))
        })
    }

    fn is_unchanged(&self, header: &FileHeader) -> bool {
        self.written.get(&header.path) == Some(&(header.size, header.modified_ms))
    }
}

fn is_in_profile(path: &str) -> bool {
    path.split('/').next() == Some(PROFILE_FOLDER)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::MetadataExt};

    use super::*;

    #[test]
    fn files_are_private_and_a_change_of_the_same_size_is_seen() {
        let root = tempfile::tempdir().unwrap();
        let mut materializer = Materializer::new(root.path().into());
        for name in ["Default/a/same", "Default/a/touched"] {
            materializer
                .put(Part::File(FileHeader { path: name.into(), size: 3, modified_ms: i64::MAX }))
                .unwrap();
            materializer.put(Part::Data("old".into())).unwrap();
        }
        let (tree, _) = materializer.finish().unwrap();
        let mode = |path| fs::metadata(root.path().join(path)).unwrap().mode() & 0o777;
        assert_eq!((mode("Default/a"), mode("Default/a/same")), (0o700, 0o600));

        fs::write(root.path().join("Default/a/touched"), "new").unwrap();
        fs::write(root.path().join("Default/LOCK"), "").unwrap();
        let (unchanged, changed) = tree.delta().unwrap();
        assert_eq!(unchanged, ["Default/a/same"]);
        assert_eq!(
            Vec::from_iter(changed.iter().map(|file| &file.header.path)),
            ["Default/a/touched"]
        );
    }
}
