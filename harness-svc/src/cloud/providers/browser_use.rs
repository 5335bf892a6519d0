//! Browser Use Cloud.
//!
//! `clientSessionId` is in no published API, and a server may honour, ignore or reject it. So the
//! key always goes in `metadata` too, and a 404 from its look-up proves nothing.

use std::time::Duration;

use borrowser_shared::Result;
use http::Method;
use serde_json::{Value, json};

use super::{
    Account, Adapter, Facts, LABEL, Order, PAGES_MAX, Trouble, cannot, http_proxy, with_credentials,
};

const FACTS: Facts = Facts {
    name: "Browser Use",
    variables: "BROWSER_USE",
    base_url: "https://api.browser-use.com/api/v4",
    auth: ("x-browser-use-api-key", ""),
    path: "/browsers",
    id_field: "id",
    cdp_field: "cdpUrl",
    timeouts: (Duration::from_secs(60), Duration::from_secs(240 * 60)),
};

pub struct BrowserUse;

#[tonic::async_trait]
impl Adapter for BrowserUse {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn create_bodies(&self, order: &Order, key: &str) -> Result<Vec<Value>> {
        if order.region.is_some() {
            return Err(cannot(&FACTS, "choose a --region"));
        }
        let proxy = http_proxy(&FACTS, order)?.map(|proxy| {
            with_credentials(
                json!({"host": proxy.host_str(), "port": proxy.port_or_known_default()}),
                proxy,
            )
        });
        let published = json!({
            "metadata": {LABEL: key},
            "timeout": order.timeout.as_secs().div_ceil(60),
            "proxyCountryCode": order.country.as_deref().map(str::to_lowercase),
            "browserScreenWidth": order.screen.map(|(width, _)| width),
            "browserScreenHeight": order.screen.map(|(_, height)| height),
            "customProxy": proxy,
        });
        let mut with_key = published.clone();
        with_key["clientSessionId"] = key.into();
        Ok(vec![with_key, published])
    }

    async fn look_up(&self, account: &Account, key: &str) -> Result<Vec<Value>, Trouble> {
        let mut found = Vec::new();
        for page in 1..=PAGES_MAX {
            let path = format!("/browsers?metadata={LABEL}%3D{key}&pageSize=100&pageNumber={page}");
            let listed = account.get(&path).await?.body;
            let items = account.list_in(&listed["items"])?;
            found.extend(items.iter().filter(|browser| browser["metadata"][LABEL] == key).cloned());
            let seen = listed["pageSize"].as_u64().unwrap_or(100) * page as u64;
            if items.is_empty() || listed["totalItems"].as_u64().is_some_and(|total| total <= seen)
            {
                found.extend(by_client_session(account, key).await?);
                return Ok(found);
            }
        }
        Err(account.too_many_pages())
    }

    fn stop_request(&self) -> (Method, &'static str, Option<Value>) {
        (Method::PATCH, "", Some(json!({"action": "stop"})))
    }

    fn has_stopped(&self, browser: &Value) -> bool {
        browser["status"] == "stopped"
    }
}

/// The only way to a browser that browser-harness made. It used version 3 of the API.
async fn by_client_session(account: &Account, key: &str) -> Result<Option<Value>, Trouble> {
    let older = account.base_url.strip_suffix("/v4").map(|root| account.at(format!("{root}/v3")));
    for account in [account].into_iter().chain(&older) {
        match account.get(&format!("/browsers/client-session/{key}")).await {
            Ok(reply) => {
                let stated = [&reply.body["metadata"][LABEL], &reply.body["clientSessionId"]];
                let is_ours = stated.iter().all(|stated| stated.is_null() || *stated == key);
                return Ok(Some(reply.body).filter(|browser| is_ours && browser["id"].is_string()));
            }
            Err(trouble) if matches!(trouble.status, Some(400 | 403..=405 | 422)) => {}
            Err(trouble) => return Err(trouble),
        }
    }
    Ok(None)
}
