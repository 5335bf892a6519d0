use std::collections::BTreeMap;

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

type Files = BTreeMap<String, Vec<u8>>;

fn unpack(archive: &[u8], bytes_max: u64) -> Result<Files> {
    let mut files = Files::new();
    read(archive, bytes_max, |header, content| {
        content.read_to_end(files.entry(header.path).or_default())?;
        Ok(())
    })?;
    Ok(files)
}

fn pack(files: &Files) -> [Vec<u8>; 2] {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let listed = crate::snapshot::tree::list(folder.path(), |_| true).unwrap();
    [write(&listed, vec![]).unwrap(), write_gzipped(&listed, vec![]).unwrap()]
}

/// An archive with one header that the tar crate would refuse to write.
fn forged(name: &str, kind: EntryType, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    [header.as_bytes(), &[0; 200_000][..]].concat()
}

#[test]
fn entries_that_could_leave_the_profile_are_refused() {
    for (name, kind) in [
        ("../x", EntryType::Regular),
        ("a/../../x", EntryType::Regular),
        ("/etc/x", EntryType::Regular),
        ("/", EntryType::Directory),
        ("a\\..\\x", EntryType::Regular),
        ("link", EntryType::Symlink),
        ("link", EntryType::Link),
        ("pipe", EntryType::Fifo),
    ] {
        let error = unpack(&forged(name, kind, 0), 1000).unwrap_err();
        assert_eq!(error.reason, Reason::UnsafeArchive, "{name}");
    }
}

#[test]
fn bombs_are_refused_from_their_headers() {
    let huge = unpack(&forged("Cache/x", EntryType::Regular, 1 << 40), 1000);
    assert_eq!(huge.unwrap_err().reason, Reason::PayloadTooLarge);
    let long_name = unpack(&forged("././@LongLink", EntryType::GNULongName, 150_000), 1000);
    assert_eq!(long_name.unwrap_err().reason, Reason::MalformedState);
}

#[test]
fn a_bomb_of_many_long_headers_is_refused() {
    let mut archive = tar::Builder::new(Vec::new());
    for _ in 0..20 {
        archive.append_pax_extensions([("comment", &[b'a'; 60_000][..])]).unwrap();
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        archive.append_data(&mut header, "empty", io::empty()).unwrap();
    }
    let bomb = archive.into_inner().unwrap();
    assert_eq!(unpack(&bomb, 100_000).unwrap_err().reason, Reason::PayloadTooLarge);
    assert!(unpack(&bomb, 1 << 20).is_ok());
}

#[test]
fn a_file_that_shrinks_is_not_padded() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a"), "whole").unwrap();
    let listed = crate::snapshot::tree::list(folder.path(), |_| true).unwrap();
    std::fs::write(folder.path().join("a"), "cut").unwrap();
    assert!(write(&listed, vec![]).unwrap_err().message.contains("shrank"));
}

fn any_files() -> impl Strategy<Value = Files> {
    let path = "(d[a-z é]{1,60}/){0,3}f[a-z]{1,8}";
    prop::collection::btree_map(path, prop::collection::vec(any::<u8>(), 0..2000), 1..6)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn an_archive_is_read_whole_or_refused(files in any_files(), at in any::<prop::sample::Index>()) {
        let [plain, mut gzipped] = pack(&files);
        for archive in [&plain, &gzipped] {
            prop_assert!(is_archive(archive));
            prop_assert_eq!(&unpack(archive, 1 << 20).unwrap(), &files);
            let cut = at.index(archive.len());
            for cut in [cut, cut / 512 * 512] {
                prop_assert!(unpack(&archive[..cut], 1 << 20).ok().is_none_or(|found| found == files));
            }
        }
        let flipped = at.index(gzipped.len());
        gzipped[flipped] ^= 4;
        prop_assert!(unpack(&gzipped, 1 << 20).ok().is_none_or(|found| found == files));
    }
}
