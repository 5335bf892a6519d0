//! Finding Chromium, and the flags that it runs with.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use borrowser_proto::Device;
use borrowser_shared::{Result, error};

use super::device;
use crate::{egress::NOWHERE, sandbox::PROXY_ADDRESS};

/// The binaries themselves: those on PATH are shell wrappers that add a distribution's flags.
const USUAL_PLACES: &[&str] = &[
    "/usr/lib/chromium/chromium",
    "/usr/lib64/chromium-browser/chromium-browser",
    "/usr/lib/chromium-browser/chromium-browser",
    "/opt/google/chrome/chrome",
];

const FLAGS: &[&str] = &[
    "--remote-debugging-pipe",
    // Nothing opens until the state is restored.
    "--no-startup-window",
    "--no-first-run",
    "--no-default-browser-check",
    // Cookies are not tied to this machine's keyring.
    "--password-store=basic",
    // What drivers expect of a browser that they launch themselves.
    "--disable-back-forward-cache",
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-ipc-flooding-protection",
    "--disable-hang-monitor",
    "--disable-popup-blocking",
    "--disable-prompt-on-repost",
    "--hide-scrollbars",
    "--mute-audio",
    // Work and traffic of the browser's own.
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-client-side-phishing-detection",
    "--disable-component-extensions-with-background-pages",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-field-trial-config",
    "--disable-sync",
    "--metrics-recording-only",
    "--disable-features=AimEnabled,AutofillServerCommunication,DestroyProfileOnBrowserClose,\
     HttpsUpgrades,InitialWebUI,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,\
     PaintHolding,PreloadTopChromeWebUI,Prerender2,Translate,WebUIOmniboxAimPopup,WebUIOmniboxPopup",
];

pub fn find(configured: Option<&Path>) -> Result<PathBuf> {
    let found = match configured {
        Some(path) => path.canonicalize().map_err(|cause| format!("{}: {cause}", path.display())),
        None => USUAL_PLACES
            .iter()
            .map(PathBuf::from)
            .find(|path| path.is_file())
            .ok_or("it is not installed".into()),
    };
    found.map_err(|why| {
        error!(
            BrowserStartFailed,
            "there is no Chromium ({why}); install the package `chromium` or Google Chrome, or \
             set BORROWSER_CHROMIUM to the binary"
        )
    })
}

/// The folder of each Chromium that we know of on this machine.
pub fn installations(configured: Option<&Path>) -> impl Iterator<Item = PathBuf> {
    let binaries = USUAL_PLACES.iter().map(Path::new).chain(configured);
    binaries.filter_map(|binary| Some(binary.canonicalize().ok()?.parent()?.to_owned()))
}

pub fn arguments(profile: &Path, sandboxed: bool, device: &Device) -> Vec<OsString> {
    let mut flags: Vec<String> = FLAGS.iter().map(ToString::to_string).collect();
    flags.extend(device::flags(device));
    // These services ignore the flags above.
    flags.extend(
        ["--gaia-url", "--component-updater=url-source", "--gcm-checkin-url"]
            .map(|flag| format!("{flag}=https://{NOWHERE}")),
    );
    flags.extend(if sandboxed {
        [
            format!("--proxy-server=socks5://{PROXY_ADDRESS}"),
            "--proxy-bypass-list=<-loopback>".into(),
        ]
    } else {
        // Chromium's own sandbox needs the same namespaces as bubblewrap.
        ["--no-sandbox".into(), format!("--host-resolver-rules=MAP *{NOWHERE} ~NOTFOUND")]
    });
    let mut user_data = OsString::from("--user-data-dir=");
    user_data.push(profile);
    flags.into_iter().map(Into::into).chain([user_data]).collect()
}

/// The major version in a product name such as `Chrome/156.0.8078.159`.
pub fn major_version(product: &str) -> u32 {
    product.split(['/', '.']).nth(1).and_then(|major| major.parse().ok()).unwrap_or(0)
}
