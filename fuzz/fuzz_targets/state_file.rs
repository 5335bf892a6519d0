//! Whatever is read as a login must be storable, and must come back the same from its export.

#![no_main]

use std::collections::BTreeSet;

use borrowser_proto::Overlay;
use borrowser_shared::{hosts::parse_site, snapshot, state_files};
use prost::Message;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let site = parse_site("https://app.example.com").ok();
    let Ok(imported) = state_files::read(file, site.as_ref()) else { return };
    let overlay = snapshot::decode_overlay(&imported.overlay.encode_to_vec()).unwrap();
    state_files::write::cookies_txt(&overlay.cookies);
    let exported = state_files::write::storage_state(&overlay).unwrap();
    if !overlay.cookies.is_empty() {
        let again = state_files::read(exported.as_bytes(), site.as_ref()).unwrap().overlay;
        assert_eq!(pairs(&again), pairs(&overlay));
    }
});

fn pairs(overlay: &Overlay) -> BTreeSet<[&String; 3]> {
    overlay.cookies.iter().map(|cookie| [&cookie.domain, &cookie.name, &cookie.value]).collect()
}
