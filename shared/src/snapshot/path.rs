//! Which paths a profile tree may have, and which are not worth keeping.

use crate::{Result, fail};

/// The one profile in a user data directory that Borrowser keeps and launches.
pub const PROFILE_FOLDER: &str = "Default";

const PATH_BYTES_MAX: usize = 1024;
const NAME_BYTES_MAX: usize = 255;

/// Rebuilt on demand, and never a site's own data: that is in `Service Worker/CacheStorage`.
const CACHES: &[&str] = &[
    "Cache",
    "Code Cache",
    "DawnCache",
    "DawnGraphiteCache",
    "DawnWebGPUCache",
    "GPUCache",
    "GPUPersistentCache",
    "GrShaderCache",
    "GraphiteDawnCache",
    "ShaderCache",
    "Shared Dictionary",
    "blob_storage",
    "component_crx_cache",
    "extensions_crx_cache",
    "optimization_guide_model_store",
    "OptGuideOnDeviceModel",
    "Safe Browsing",
];
const METRICS_AND_LOCKS: &[&str] = &[
    "BrowserMetrics",
    "Crash Reports",
    "Crashpad",
    "DeferredBrowserMetrics",
    "Segmentation Platform",
    "segmentation_platform",
    "LOCK",
    "LOG",
    "LOG.old",
    "SingletonCookie",
    "SingletonLock",
    "SingletonSocket",
];
/// The overlay carries cookies and sessionStorage, and old tabs must not reopen and run code.
const REPLACED_BY_OVERLAY: &[&str] =
    &["Cookies", "Session Storage", "Sessions", "Sessions_Encrypted"];
/// A person's passwords, cards and history are no part of a login, and borrowers must not get them.
const PERSONAL: &[&str] = &[
    "Account Web Data",
    "Affiliation Database",
    "Bookmarks",
    "Bookmarks.bak",
    "Extension Cookies",
    "Extensions",
    "Favicons",
    "History",
    "Local Extension Settings",
    "Login Data",
    "Login Data For Account",
    "Managed Extension Settings",
    "Network Action Predictor",
    "Shortcuts",
    "Sync Data",
    "Sync Extension Settings",
    "Top Sites",
    "Visited Links",
    "Web Data",
];

/// How the folder of an extension's IndexedDB starts. Password managers keep their data there.
const EXTENSION_DATABASE: &str = "chrome-extension_";

/// Whether a path, at any depth of a profile, is left out of versions.
pub fn is_disposable(path: &str) -> bool {
    path.split('/').any(|name| {
        let sidecar_of = ["-journal", "-wal", "-shm"].iter().find_map(|end| name.strip_suffix(end));
        let name = sidecar_of.unwrap_or(name);
        name.ends_with(".pma")
            || name.starts_with(EXTENSION_DATABASE)
            || [CACHES, METRICS_AND_LOCKS, REPLACED_BY_OVERLAY, PERSONAL]
                .iter()
                .any(|list| list.contains(&name))
    })
}

/// Whether a path goes into a profile's archive, which has no overlay to carry its cookies.
pub fn is_packed(path: &str) -> bool {
    path.rsplit('/').next() == Some("Cookies") || !is_disposable(path)
}

/// Refuses any path that could land outside the folder that it is joined to.
pub fn check_path(path: &str) -> Result<()> {
    let is_plain = |name: &str| {
        !matches!(name, "" | "." | "..")
            && name.len() <= NAME_BYTES_MAX
            && !name.contains(['\\', '\0'])
    };
    if path.len() > PATH_BYTES_MAX || !path.split('/').all(is_plain) {
        let shown: String = path.chars().take(200).collect();
        fail!(
            UnsafeArchive,
            "the path {shown:?} is absolute, too long or has '..'; pack the profile with \
             relative paths: tar czf profile.tar.gz -C FOLDER ."
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sites_own_caches_are_kept_and_the_browsers_are_not() {
        for kept in [
            "Default/Service Worker/CacheStorage/ab/index.txt",
            "Default/Service Worker/ScriptCache/index",
            "Default/Local Storage/leveldb/000003.log",
            "Default/WebStorage/QuotaManager-journal",
        ] {
            assert!(!is_disposable(kept), "{kept}");
        }
        for left in ["Default/Cache/x", "p/Default/Login Data-journal", "BrowserMetrics-spare.pma"]
        {
            assert!(is_disposable(left), "{left}");
        }
    }
}
