//! Where master keys come from, and how they are written: 32 bytes in base64.

use std::{fs, io::ErrorKind, path::PathBuf};

use borrowser_shared::{
    Error, Result, error, files::replace_private_file, seal::Key, secret::Secret,
};
use zeroize::Zeroizing;

pub enum KeySource {
    /// Keys separated by commas.
    Inline(Secret),
    /// The operator's file. It is read again when a key is missed, and never written.
    File(PathBuf),
    /// The embedded server's own file, which it creates and rotates.
    ManagedFile(PathBuf),
}

#[derive(Clone)]
pub struct MasterKey {
    pub id: String,
    pub key: Key,
}

impl MasterKey {
    pub fn new(key: Key) -> Self {
        Self { id: key.fingerprint(), key }
    }
}

pub fn new_key_line() -> Secret {
    Key::generate().to_text()
}

impl KeySource {
    /// The keys, oldest first. A file that does not exist has none.
    pub(super) fn load(&self) -> Result<Vec<MasterKey>> {
        let text = match self {
            Self::Inline(keys) => keys.clone(),
            Self::File(path) | Self::ManagedFile(path) => match fs::read_to_string(path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
                read => {
                    read.map_err(|cause| error!(KeyMissing, "cannot read {self}: {cause}"))?.into()
                }
            },
        };
        let lines = text.expose().lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let entries =
            lines.flat_map(|line| line.split(',')).map(str::trim).filter(|entry| !entry.is_empty());
        (1..)
            .zip(entries)
            .map(|(number, entry)| {
                Key::from_text(entry).map(MasterKey::new).ok_or_else(|| {
                    error!(
                        KeyMissing,
                        "master key {number} in {self} is not 32 bytes in base64; restore it"
                    )
                })
            })
            .collect()
    }

    pub(super) fn is_managed(&self) -> bool {
        matches!(self, Self::ManagedFile(_))
    }

    /// Changes a managed file durably and atomically. Any other source is left alone.
    pub(super) fn edit(&self, change: impl FnOnce(&mut Vec<MasterKey>)) -> Result<()> {
        let Self::ManagedFile(path) = self else { return Ok(()) };
        let mut keys = self.load()?;
        change(&mut keys);
        let mut text = Zeroizing::new(String::with_capacity(64 * keys.len()));
        for master in keys {
            text.extend([master.key.to_text().expose(), "\n"]);
        }
        replace_private_file(path, text.as_bytes())
            .map_err(|cause| Error::from(cause).during(format!("cannot write {self}")))
    }
}

impl std::fmt::Display for KeySource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Inline(_) => f.write_str("BORROWSER_MASTER_KEYS"),
            Self::File(path) | Self::ManagedFile(path) => path.display().fmt(f),
        }
    }
}
