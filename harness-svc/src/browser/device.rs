//! Making a browser look like the session's one device.

use borrowser_proto::Device;
use borrowser_shared::cdp::{Cdp, Observer};
use serde_json::json;

const WINDOW_DEFAULT: (u32, u32) = (1280, 800);

pub fn window_size(device: &Device) -> (u32, u32) {
    if device.width == 0 { WINDOW_DEFAULT } else { (device.width, device.height) }
}

/// Flags reach what an override cannot, such as a service worker's requests.
pub(super) fn flags(device: &Device) -> Vec<String> {
    let (width, height) = window_size(device);
    let mut flags = vec![format!("--window-size={width},{height}")];
    if device.headed {
        flags.push("--window-position=0,0".into());
    } else {
        flags.push("--headless".into());
        flags.extend((device.width > 0).then(|| format!("--screen-info={{{width}x{height}}}")));
    }
    if !device.user_agent.is_empty() {
        flags.push(format!("--user-agent={}", device.user_agent));
    }
    if !device.locale.is_empty() {
        flags.push(format!("--accept-lang={}", languages(device)));
    }
    flags
}

/// Call this before anything attaches to tabs, so that each is set up before it may run.
pub(super) fn emulate(cdp: &Cdp, device: &Device, has_flags: bool) -> Option<Observer> {
    let mut overrides = Vec::new();
    if !device.locale.is_empty() {
        overrides.push(("Emulation.setLocaleOverride", json!({"locale": device.locale})));
    }
    if !has_flags && !device.time_zone.is_empty() {
        overrides.push(("Emulation.setTimezoneOverride", json!({"timezoneId": device.time_zone})));
    }
    if !(has_flags || device.user_agent.is_empty() && device.locale.is_empty()) {
        let agent = json!({"userAgent": device.user_agent, "acceptLanguage": languages(device)});
        overrides.push(("Network.setUserAgentOverride", agent));
    }
    let commands = cdp.clone();
    (!overrides.is_empty()).then(|| {
        cdp.observe(move |event| {
            if let Some((session, _)) = event.attached() {
                for (method, params) in &overrides {
                    commands.send(Some(&session), method, params.clone());
                }
            }
        })
    })
}

/// `de-CH,de`, as a browser in that locale has it.
fn languages(device: &Device) -> String {
    match device.locale.split_once('-') {
        Some((language, _)) => format!("{},{language}", device.locale),
        None => device.locale.clone(),
    }
}
