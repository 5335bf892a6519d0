//! State files for other tools to read.

use std::fmt::Write;

use borrowser_proto::{Cookie, Overlay, SameSite};
use serde_json::{Value, json};

use super::{cookie, storage};
use crate::Result;

/// Playwright's storageState. It has no place for sessionStorage, and needs a SameSite on every
/// cookie, so one that has none becomes `Lax`.
pub fn storage_state(overlay: &Overlay) -> Result<String> {
    let cookies = overlay.cookies.iter().map(playwright_cookie).collect();
    let origins = overlay.origins.iter().map(storage::origin_to_json).collect::<Result<_>>()?;
    Ok(document(cookies, origins))
}

/// A storageState with what Playwright's leaves out, which [`super::read`] takes back unchanged.
pub fn lossless(overlay: &Overlay) -> Result<String> {
    let cookies = overlay.cookies.iter().map(|cookie| {
        let mut json = playwright_cookie(cookie);
        if cookie.same_site() == SameSite::Unspecified {
            json["sameSite"] = Value::Null;
        }
        json["priority"] = cookie.priority.as_str().into();
        json["sourceScheme"] = cookie.source_scheme.as_str().into();
        json["sourcePort"] = cookie.source_port.into();
        json
    });
    let tabs = overlay.session_storage.iter().map(|tab| {
        let (origin, items) =
            (Value::from(tab.origin.as_str()), storage::items_to_json(&tab.items)?);
        Ok(format!(r#"{{"origin":{origin},"sessionStorage":{items}}}"#))
    });
    let origins = overlay.origins.iter().map(storage::origin_to_json).chain(tabs);
    Ok(document(cookies.collect(), origins.collect::<Result<_>>()?))
}

fn document(cookies: Value, origins: Vec<String>) -> String {
    format!("{{\"cookies\":{cookies},\"origins\":[{}]}}\n", origins.join(","))
}

fn playwright_cookie(cookie: &Cookie) -> Value {
    let mut json = json!({
        "name": cookie.name,
        "value": cookie.value,
        "domain": cookie.domain,
        "path": cookie.path,
        "expires": cookie.expires.unwrap_or(-1.0),
        "httpOnly": cookie.http_only,
        "secure": cookie.secure,
        "sameSite": cookie::same_site_name(cookie.same_site()),
    });
    if !cookie.partition_site.is_empty() {
        json["partitionKey"] = cookie.partition_site.as_str().into();
        json["_crHasCrossSiteAncestor"] = cookie.cross_site_ancestor.into();
    }
    json
}

/// Whether a cookies.txt can hold the cookie as it is. A cookie from another site's partition
/// would be sent where it does not belong, and a tab or a line break would start a new column.
pub fn fits_cookies_txt(cookie: &Cookie) -> bool {
    let fields = [&cookie.name, &cookie.value, &cookie.domain, &cookie.path];
    !cookie.cross_site_ancestor && !fields.iter().any(|field| field.contains(char::is_control))
}

/// Netscape's cookies.txt, as curl writes it.
pub fn cookies_txt(cookies: &[Cookie]) -> String {
    let flag = |set| if set { "TRUE" } else { "FALSE" };
    let mut text = String::from("# Netscape HTTP Cookie File\n");
    for cookie in cookies.iter().filter(|cookie| fits_cookies_txt(cookie)) {
        let Cookie { name, value, domain, path, .. } = cookie;
        let prefix = if cookie.http_only { "#HttpOnly_" } else { "" };
        let (subdomains, secure) = (flag(domain.starts_with('.')), flag(cookie.secure));
        let expiry = cookie.expires.unwrap_or(0.0).ceil();
        let _ = writeln!(
            text,
            "{prefix}{domain}\t{subdomains}\t{path}\t{secure}\t{expiry}\t{name}\t{value}"
        );
    }
    text
}
