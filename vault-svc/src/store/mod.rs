//! How a version's bytes are kept: chunks, sealed under the session's key, named by a manifest.
//!
//! Each upload writes chunks under fresh ids, and shares others only with its base version. So
//! a chunk is reachable through manifests alone, and once none names it, none ever will again.

mod chunks;
mod cipher;
mod download;
mod manifest;
mod pins;
mod prune;
mod upload;

pub use self::{
    chunks::{Batches, loosen_all},
    cipher::Cipher,
    download::PartSink,
    manifest::Manifest,
    upload::{Staged, Upload},
};
