//! The harness's own key, which seals what runs bring and make.

use std::{fs, io::ErrorKind, path::PathBuf};

use borrowser_shared::{
    Result, db::Db, error, fail, files::replace_private_file, seal::Key, secret::Secret,
};

pub enum KeySource {
    /// A fleet's `BORROWSER_HARNESS_KEY`.
    Inline(Secret),
    /// The embedded server's file, which it creates.
    ManagedFile(PathBuf),
}

impl KeySource {
    /// Fails unless the key is the one that the database was first used with.
    pub(crate) async fn open(self, db: &Db) -> Result<Key> {
        let known = async || -> Result<Option<String>> {
            Ok(sqlx::query_scalar("SELECT fingerprint FROM harness_key")
                .fetch_optional(db.read())
                .await?)
        };
        let (text, place) = match self {
            Self::Inline(text) => (text, "BORROWSER_HARNESS_KEY".to_owned()),
            Self::ManagedFile(path) => match fs::read_to_string(&path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound && known().await?.is_none() => {
                    let text = Key::generate().to_text();
                    replace_private_file(&path, text.expose().as_bytes())?;
                    (text, path.display().to_string())
                }
                read => (read.unwrap_or_default().into(), path.display().to_string()),
            },
        };
        let key = Key::from_text(text.expose()).ok_or_else(|| {
            error!(
                KeyMissing,
                "{place} does not hold the harness key, 32 bytes in base64; restore it"
            )
        })?;
        let remember = sqlx::query("INSERT INTO harness_key VALUES (1, $1) ON CONFLICT DO NOTHING");
        remember.bind(key.fingerprint()).execute(db.write()).await?;
        if known().await? != Some(key.fingerprint()) {
            fail!(
                KeyMissing,
                "{place} is not the harness key that this database was made with; put the original back"
            );
        }
        Ok(key.derive("borrowser 1 runs"))
    }
}
