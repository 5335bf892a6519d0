//! No entry of an archive may get a path that leaves its folder.

#![no_main]

use std::path::{Component, Path};

use borrowser_shared::snapshot::archive;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let _ = archive::read(&mut &file[..], 1 << 20, |header, content| {
        assert!(
            Path::new(&header.path).components().all(|part| matches!(part, Component::Normal(_)))
        );
        Ok(std::io::copy(content, &mut std::io::sink()).map(drop)?)
    });
});
