//! Browserbase. Without `keepAlive`, a session also ends when our connection does.

use std::time::Duration;

use borrowser_shared::Result;
use http::Method;
use serde_json::{Value, json};

use super::{Account, Adapter, Facts, LABEL, Order, Trouble, http_proxy, size, with_credentials};

const FACTS: Facts = Facts {
    name: "Browserbase",
    variables: "BROWSERBASE",
    base_url: "https://api.browserbase.com",
    auth: ("x-bb-api-key", ""),
    path: "/v1/sessions",
    id_field: "id",
    cdp_field: "connectUrl",
    timeouts: (Duration::from_secs(60), Duration::from_secs(21_600)),
};

pub struct Browserbase;

#[tonic::async_trait]
impl Adapter for Browserbase {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn merges(&self, field: &str) -> bool {
        field == "browserSettings"
    }

    fn create_bodies(&self, order: &Order, key: &str) -> Result<Vec<Value>> {
        let own = http_proxy(&FACTS, order)?.map(|proxy| {
            with_credentials(
                json!({"type": "external", "server": proxy.origin().ascii_serialization()}),
                proxy,
            )
        });
        let theirs = order.country.as_ref().map(
            |code| json!({"type": "browserbase", "geolocation": {"country": code.to_uppercase()}}),
        );
        // By default it keeps a video of the session, and its CDP traffic, which has the login.
        let mut settings = json!({"recordSession": false, "logSession": false});
        let given = order.extra.get("browserSettings").and_then(Value::as_object);
        for (name, value) in given.into_iter().flatten() {
            settings[name] = value.clone();
        }
        if let Some(viewport) = size(order) {
            settings["viewport"] = viewport;
        }
        Ok(vec![json!({
            "userMetadata": {LABEL: key},
            "timeout": order.timeout.as_secs(),
            "region": order.region,
            "proxies": own.or(theirs).map(|proxy| [proxy]),
            "browserSettings": settings,
        })])
    }

    async fn look_up(&self, account: &Account, key: &str) -> Result<Vec<Value>, Trouble> {
        let listed = account
            .get(&format!("/v1/sessions?q=user_metadata%5B%27{LABEL}%27%5D%3A%27{key}%27"))
            .await?
            .body;
        Ok(account
            .list_in(&listed)?
            .iter()
            .filter(|session| session["userMetadata"][LABEL] == key)
            .cloned()
            .collect())
    }

    fn stop_request(&self) -> (Method, &'static str, Option<Value>) {
        (Method::POST, "", Some(json!({"status": "REQUEST_RELEASE"})))
    }

    fn has_stopped(&self, session: &Value) -> bool {
        matches!(session["status"].as_str(), Some("COMPLETED" | "ERROR" | "TIMED_OUT"))
    }
}
