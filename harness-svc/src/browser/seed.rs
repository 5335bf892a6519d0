//! Writing localStorage straight into a new profile. A visit to each origin would cost a renderer
//! process apiece, which for a large storageState is most of a minute.

use std::{collections::HashSet, fs, os::unix::fs::PermissionsExt, path::Path};

use borrowser_proto::OriginStorage;
use borrowser_shared::{Result, error, files::create_private_dir};
use prost::Message;
use rusty_leveldb::{DB, Options};

use super::origins::LOCAL_STORAGE;

/// Below this there is nothing to gain, since one origin is visited in any case, as a check.
const ORIGINS_MIN: usize = 3;

type Entry = (Vec<u8>, Vec<u8>);

/// Chromium's `LocalStorageAreaWriteMetaData`.
#[derive(Message)]
struct Meta {
    #[prost(int64, required, tag = "1")]
    last_modified: i64,
    #[prost(uint64, required, tag = "2")]
    size_bytes: u64,
}

/// Returns the origins that need nothing more. `root` has no tree yet. It blocks.
pub fn write_local_storage(root: &Path, origins: &[OriginStorage]) -> Result<HashSet<String>> {
    let plain = origins
        .iter()
        .filter(|stored| stored.indexed_db_json.is_empty() && stored.opfs_json.is_empty());
    let seeds: Vec<_> =
        plain.filter_map(|stored| Some((stored.origin.clone(), entries_of(stored)?))).collect();
    if seeds.len() < ORIGINS_MIN {
        return Ok(HashSet::new());
    }
    let folder = root.join(LOCAL_STORAGE);
    create_private_dir(&folder)?;
    let writing = || {
        let mut database = DB::open(&folder, Options::default())?;
        database.put(b"VERSION", b"1")?;
        seeds
            .iter()
            .flat_map(|(_, entries)| entries)
            .try_for_each(|(key, value)| database.put(key, value))?;
        database.close()
    };
    writing().map_err(|cause| {
        error!(
            RestoreFailed,
            "cannot write localStorage ({cause}); check the runtime folder's room"
        )
    })?;
    for file in fs::read_dir(&folder)? {
        fs::set_permissions(file?.path(), fs::Permissions::from_mode(0o600))?;
    }
    Ok(seeds.into_iter().map(|(origin, _)| origin).collect())
}

/// `None` for an origin that is empty, or has text that is not Unicode.
fn entries_of(stored: &OriginStorage) -> Option<Vec<Entry>> {
    let prefix = format!("_{}\0", stored.origin).into_bytes();
    let items = stored.local_storage.iter().map(|item| {
        Some(([&prefix[..], &encode(&item.name_json)?].concat(), encode(&item.value_json)?))
    });
    let mut entries =
        items.collect::<Option<Vec<Entry>>>().filter(|entries| !entries.is_empty())?;
    let size_bytes =
        entries.iter().map(|(key, value)| (key.len() - prefix.len() + value.len()) as u64).sum();
    // Microseconds since 1601.
    let last_modified = (borrowser_shared::clock::now() + 11_644_473_600_000) * 1000;
    entries.push((
        format!("META:{}", stored.origin).into(),
        Meta { last_modified, size_bytes }.encode_to_vec(),
    ));
    Some(entries)
}

/// A 1 and Latin-1 where that will do, and otherwise a 0 and UTF-16.
fn encode(literal: &str) -> Option<Vec<u8>> {
    let text: String = serde_json::from_str(literal).ok()?;
    let latin1: Option<Vec<u8>> =
        std::iter::once(Some(1)).chain(text.chars().map(|c| u8::try_from(c).ok())).collect();
    Some(latin1.unwrap_or_else(|| {
        std::iter::once(0).chain(text.encode_utf16().flat_map(u16::to_le_bytes)).collect()
    }))
}
