//! A browser's whole cookie jar, in and out.

use borrowser_proto::{Cookie, SameSite};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Cdp;
use crate::{Reason, Result, state_files::cookie};

/// All cookies of a context, or of the default one: session and partitioned ones too.
pub async fn get(cdp: &Cdp, context: Option<&str>) -> Result<Vec<Cookie>> {
    #[derive(Deserialize)]
    struct Jar {
        cookies: Vec<Value>,
    }
    let params = context.map_or(json!({}), |id| json!({"browserContextId": id}));
    let jar: Jar = cdp.call(None, "Storage.getCookies", params).await?;
    // An opaque partition belongs to one frame, and cannot be entered again.
    let lasting = jar.cookies.iter().filter(|cookie| cookie["partitionKeyOpaque"] != true);
    Ok(lasting.filter_map(|cookie| cookie::from_json(cookie, None).ok()).collect())
}

/// Adds the cookies, and returns those that the browser refused.
pub async fn set<'a>(cdp: &Cdp, cookies: &'a [Cookie]) -> Result<Vec<&'a Cookie>> {
    let mut refused = Vec::new();
    // One bad cookie fails its whole call, so a batch that fails is halved until it is found.
    let mut batches = vec![cookies];
    while let Some(batch) = batches.pop() {
        let params = json!({"cookies": batch.iter().map(to_param).collect::<Vec<_>>()});
        match (cdp.run(None, "Storage.setCookies", params).await, batch) {
            (Ok(()), _) => {}
            (Err(error), [cookie]) if error.reason == Reason::BrowserRefused => {
                refused.push(cookie)
            }
            (Err(error), [_, _, ..]) if error.reason == Reason::BrowserRefused => {
                let (first, second) = batch.split_at(batch.len() / 2);
                batches.extend([second, first]);
            }
            (Err(error), _) => return Err(error),
        }
    }
    Ok(refused)
}

fn to_param(cookie: &Cookie) -> Value {
    let mut param = json!({
        "name": cookie.name,
        "value": cookie.value,
        "domain": cookie.domain,
        "path": cookie.path,
        "httpOnly": cookie.http_only,
        "secure": cookie.secure,
    });
    if let Some(expires) = cookie.expires {
        param["expires"] = expires.into();
    }
    if cookie.same_site() != SameSite::Unspecified {
        param["sameSite"] = cookie::same_site_name(cookie.same_site()).into();
    }
    if !cookie.partition_site.is_empty() {
        param["partitionKey"] = json!({
            "topLevelSite": cookie.partition_site,
            "hasCrossSiteAncestor": cookie.cross_site_ancestor,
        });
    }
    if !cookie.priority.is_empty() {
        param["priority"] = cookie.priority.as_str().into();
    }
    // Chromium reports Secure cookies from http://localhost as NonSecure, but refuses that pair.
    let contradictory = cookie.secure && cookie.source_scheme == "NonSecure";
    if !cookie.source_scheme.is_empty() && !contradictory {
        param["sourceScheme"] = cookie.source_scheme.as_str().into();
    }
    if let Some(port) = cookie.source_port {
        param["sourcePort"] = port.into();
    }
    param
}
