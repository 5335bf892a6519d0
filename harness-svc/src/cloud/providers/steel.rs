//! Steel. The key becomes the session's id.

use std::time::Duration;

use borrowser_shared::{Result, clock};
use http::Method;
use serde_json::{Value, json};

use super::{Account, Adapter, Facts, Order, Trouble, size};

const FACTS: Facts = Facts {
    name: "Steel",
    variables: "STEEL",
    base_url: "https://api.steel.dev",
    auth: ("steel-api-key", ""),
    path: "/v1/sessions",
    id_field: "id",
    cdp_field: "websocketUrl",
    timeouts: (Duration::from_secs(1), clock::DAY),
};

pub struct Steel;

#[tonic::async_trait]
impl Adapter for Steel {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn create_bodies(&self, order: &Order, key: &str) -> Result<Vec<Value>> {
        Ok(vec![json!({
            "sessionId": key,
            "timeout": clock::millis(order.timeout),
            "region": order.region,
            "dimensions": size(order),
            "useProxy": order.country.as_ref().map(|code| json!({"geolocation": {"country": code.to_uppercase()}})),
            "proxyUrl": order.proxy.as_ref().map(|proxy| proxy.as_str().trim_end_matches('/')),
        })])
    }

    async fn look_up(&self, account: &Account, key: &str) -> Result<Vec<Value>, Trouble> {
        Ok(account.browser(key).await?.filter(|session| session["id"] == key).into_iter().collect())
    }

    fn stop_request(&self) -> (Method, &'static str, Option<Value>) {
        (Method::POST, "/release", None)
    }

    fn has_stopped(&self, session: &Value) -> bool {
        matches!(session["status"].as_str(), Some("released" | "failed"))
    }

    fn cdp_key_parameter(&self) -> Option<&'static str> {
        Some("apiKey")
    }
}
