//! Compiles the protos with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

/// Messages that hold a secret themselves. `lib.rs` gives each a `Debug` that shows none.
const SECRET_BEARING: &[&str] = &[
    "BorrowGrant",
    "BorrowReady",
    "CloudOptions",
    "CommitHeader",
    "Cookie",
    "CreateConsoleLinkResponse",
    "CreateLoginLinkResponse",
    "CreateTokenResponse",
    "DownloadPart",
    "DownloadRunOutputResponse",
    "DownloadVersionRequest",
    "ExportVersionResponse",
    "ImportVersionRequest",
    "InspectSessionResponse",
    "Lease",
    "OpenLoginWindowResponse",
    "OriginStorage",
    "PolicyChange",
    "ReportSignedOutRequest",
    "RunEvent",
    "RunStep",
    "SetProviderKeyRequest",
    "SetWebhookRequest",
    "SetWebhookResponse",
    "StartRunRequest",
    "StatePart",
    "StorageItem",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=borrowser");
    let mut files = fs::read_dir("borrowser/v1")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;

    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    fs::write(out.join("redacted.rs"), format!("redacted!({});", SECRET_BEARING.join(", ")))?;
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .build_transport(false)
        .codec_path("crate::codec::Lean")
        .skip_debug(SECRET_BEARING.iter().map(|name| format!(".borrowser.v1.{name}")))
        .compile_fds(descriptors)?;
    Ok(())
}
