//! One cookie, in any of the JSON spellings that tools use.

use borrowser_proto::{Cookie, SameSite};
use serde_json::Value;
use url::Url;

/// Seconds from 1601, where Windows and Chromium count from, to 1970.
const WINDOWS_EPOCH_SECONDS: f64 = 11_644_473_600.0;
/// The end of the year 9999, and the most that Playwright takes.
const EXPIRY_MAX: f64 = 253_402_300_799.0;

/// Reads an expiry in seconds, milliseconds, or microseconds since 1970 or 1601. Their ranges do
/// not overlap for any date that a cookie has. Zero or less is a session cookie.
pub fn expiry(number: f64) -> Option<f64> {
    let seconds = match number {
        1e16..1e18 => number / 1e6 - WINDOWS_EPOCH_SECONDS,
        1e15..1e16 => number / 1e6,
        1e12..1e15 => number / 1e3,
        _ => number,
    };
    (number > 0.0).then(|| seconds.min(EXPIRY_MAX))
}

pub fn same_site_name(same_site: SameSite) -> &'static str {
    match same_site {
        SameSite::Strict => "Strict",
        SameSite::Lax | SameSite::Unspecified => "Lax",
        SameSite::None => "None",
    }
}

/// Names a cookie in a message, without its value.
pub fn describe(cookie: &Cookie) -> String {
    format!("cookie {:?} for {}", cookie.name, cookie.domain.escape_debug())
}

/// A cookie that says nothing of where it belongs: host-only, on `url`'s host.
pub fn at(url: &Url, name: &str, value: &str) -> Cookie {
    Cookie {
        name: name.to_owned(),
        value: value.to_owned(),
        domain: url.host_str().unwrap_or_default().to_owned(),
        path: "/".to_owned(),
        secure: url.scheme() == "https" || has_secure_prefix(name),
        ..Cookie::default()
    }
}

/// The error says why the object is no cookie.
pub fn from_json(json: &Value, site: Option<&Url>) -> Result<Cookie, &'static str> {
    let text = |key: &str| json[key].as_str().unwrap_or_default();
    let flag = |key: &str| match &json[key] {
        Value::Bool(flag) => Some(*flag),
        Value::String(word) => Some(word.eq_ignore_ascii_case("true")),
        Value::Number(number) => Some(number.as_f64() != Some(0.0)),
        _ => None,
    };
    let (Some(name), Some(value)) = (json["name"].as_str(), json["value"].as_str()) else {
        return Err("it needs a name and a value, both as text");
    };
    let mut cookie = if !text("domain").is_empty() {
        let (name, value, domain) = (name.into(), value.into(), text("domain").into());
        Cookie { name, value, domain, path: "/".into(), ..Cookie::default() }
    } else if let Ok(url) = Url::parse(text("url")) {
        let folder = url.path().rfind('/').map_or("/", |end| &url.path()[..=end]);
        Cookie { path: folder.to_owned(), ..at(&url, name, value) }
    } else {
        at(site.ok_or("it has no domain; give the site with --site")?, name, value)
    };
    if let Some(host_only) = flag("hostOnly") {
        cookie.domain = scoped(&cookie.domain, !host_only);
    }
    if !text("path").is_empty() {
        cookie.path = text("path").to_owned();
    }
    if flag("session") != Some(true) {
        cookie.expires = expiry_of(json)?;
    }
    cookie.secure = flag("secure").unwrap_or(cookie.secure);
    cookie.http_only = flag("httpOnly").or(flag("httponly")).unwrap_or(false);
    cookie.set_same_site(match text("sameSite").to_ascii_lowercase().as_str() {
        "strict" => SameSite::Strict,
        "lax" => SameSite::Lax,
        "none" | "no_restriction" => SameSite::None,
        _ => SameSite::Unspecified,
    });
    if flag("partitionKeyOpaque") == Some(true) {
        return Err("its partition is opaque and cannot be entered again");
    }
    let key = &json["partitionKey"];
    let partition =
        [key, &key["topLevelSite"], &key["sourceOrigin"]].into_iter().find_map(Value::as_str);
    if let Some(site) = partition.filter(|site| !site.is_empty()) {
        cookie.partition_site = site.to_owned();
        let stated = key["hasCrossSiteAncestor"].as_bool().or(flag("_crHasCrossSiteAncestor"));
        cookie.cross_site_ancestor = stated.unwrap_or_else(|| is_cross_site(&cookie));
    }
    let one_of = |key, known: &[&str]| {
        Some(text(key)).filter(|word| known.contains(word)).unwrap_or_default().to_owned()
    };
    cookie.priority = one_of("priority", &["Low", "High"]);
    cookie.source_scheme = one_of("sourceScheme", &["Secure", "NonSecure", "Unset"]);
    cookie.source_port = json["sourcePort"]
        .as_i64()
        .filter(|port| (-1..=65535).contains(port))
        .map(|port| port as i32);
    Ok(cookie)
}

/// A browser takes a cookie of such a name only if it is Secure.
pub(super) fn has_secure_prefix(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["__secure-", "__host-", "__http-"].iter().any(|prefix| name.starts_with(prefix))
}

/// A domain with the leading dot that says whether it covers subdomains.
pub fn scoped(domain: &str, subdomains: bool) -> String {
    format!("{}{}", if subdomains { "." } else { "" }, domain.trim_start_matches('.'))
}

/// A cookie of one site in another's partition can only have been set beneath a cross-site frame.
pub(super) fn is_cross_site(cookie: &Cookie) -> bool {
    use crate::hosts::registrable_domain;
    let top = Url::parse(&cookie.partition_site).ok();
    top.as_ref().and_then(Url::host_str).map(registrable_domain)
        != Some(registrable_domain(&cookie.domain))
}

/// Old Selenium has `expiry` beside an `expires` that is a date in words, so the order matters.
fn expiry_of(json: &Value) -> Result<Option<f64>, &'static str> {
    let stated = ["expiry", "expirationDate", "expires"]
        .into_iter()
        .map(|key| &json[key])
        .find(|value| !value.is_null());
    match stated {
        None => Ok(None),
        Some(Value::String(text)) if text.trim().is_empty() => Ok(None),
        Some(value) => value
            .as_f64()
            .or_else(|| value.as_str()?.trim().parse().ok())
            .map(expiry)
            .ok_or("its expiry is not a number"),
    }
}
