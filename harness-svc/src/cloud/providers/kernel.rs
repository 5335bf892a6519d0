//! Kernel. Its timeout counts only while nothing is connected, which is when we have died.

use std::time::Duration;

use borrowser_shared::{Result, clock};
use http::Method;
use serde_json::{Value, json};

use super::{Account, Adapter, Facts, LABEL, Order, PAGES_MAX, Trouble, cannot, size};

const FACTS: Facts = Facts {
    name: "Kernel",
    variables: "KERNEL",
    base_url: "https://api.onkernel.com",
    auth: ("authorization", "Bearer "),
    path: "/browsers",
    id_field: "session_id",
    cdp_field: "cdp_ws_url",
    timeouts: (Duration::from_secs(10), clock::DAY),
};

pub struct Kernel;

#[tonic::async_trait]
impl Adapter for Kernel {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn create_bodies(&self, order: &Order, key: &str) -> Result<Vec<Value>> {
        if order.proxy.is_some() || order.country.is_some() {
            return Err(cannot(&FACTS, "be given a --proxy or a --proxy-country with a browser"));
        }
        Ok(vec![json!({
            "name": format!("borrowser-{key}"),
            "tags": {LABEL: key},
            "timeout_seconds": order.timeout.as_secs(),
            "region": order.region,
            "viewport": size(order),
        })])
    }

    async fn look_up(&self, account: &Account, key: &str) -> Result<Vec<Value>, Trouble> {
        let (mut found, mut offset) = (Vec::new(), 0);
        for _ in 0..PAGES_MAX {
            let reply = account
                .get(&format!(
                    "/browsers?tags%5B{LABEL}%5D={key}&status=all&limit=100&offset={offset}"
                ))
                .await?;
            let page = account.list_in(&reply.body)?;
            found.extend(page.iter().filter(|browser| browser["tags"][LABEL] == key).cloned());
            if page.is_empty()
                || !reply
                    .headers
                    .get("x-has-more")
                    .is_some_and(|more| more.as_bytes().eq_ignore_ascii_case(b"true"))
            {
                return Ok(found);
            }
            offset += page.len();
        }
        Err(account.too_many_pages())
    }

    fn stop_request(&self) -> (Method, &'static str, Option<Value>) {
        (Method::DELETE, "", None)
    }

    fn has_stopped(&self, browser: &Value) -> bool {
        browser["deleted_at"].is_string()
    }

    fn get_suffix(&self) -> &'static str {
        "?include_deleted=true"
    }
}
