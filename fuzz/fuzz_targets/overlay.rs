//! A lock's holder can commit any bytes as an overlay, and an export then reads them.

#![no_main]

use borrowser_shared::{snapshot, state_files::write};

libfuzzer_sys::fuzz_target!(|encoded: &[u8]| {
    if let Ok(overlay) = snapshot::decode_new_overlay(encoded) {
        write::cookies_txt(&overlay.cookies);
        let _ = write::storage_state(&overlay);
    }
});
