//! Borrows' secret URLs: discovery and the WebSocket upgrade.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path, WebSocketUpgrade},
    response::{IntoResponse, Response},
    routing::get,
};
use borrowser_shared::{
    Result, cdp::MESSAGE_BYTES_MAX, ids::InstanceId, secret::Secret, sync::lock,
};
use http::{HeaderMap, StatusCode, header::ORIGIN, request::Parts};
use serde_json::{Value, json};

use super::{Hub, client};

/// Hubs and their URLs, by the digest of the URL's secret.
type Entrances = Arc<Mutex<HashMap<String, (Arc<Hub>, Secret)>>>;
type Refusal = (StatusCode, &'static str);

pub struct Gateway {
    base_url: String,
    instance: InstanceId,
    entrances: Entrances,
}

/// A borrow's URL. Dropping this kills the URL and disconnects its clients.
pub struct Entrance {
    pub url: Secret,
    digest: String,
    entrances: Entrances,
}

impl Gateway {
    pub fn new(base_url: String, instance: InstanceId) -> Self {
        Self { base_url, instance, entrances: Entrances::default() }
    }

    pub fn router(&self) -> Router {
        Router::new()
            .route("/cdp/{secret}", get(upgrade))
            .route("/cdp/{secret}/json/version", get(version))
            .route("/cdp/{secret}/json/version/", get(version))
            .with_state(self.entrances.clone())
    }

    pub fn admit(&self, hub: Arc<Hub>, base_url: Option<&str>) -> Entrance {
        let secret = Secret::generate(&format!("{}.", self.instance));
        let url =
            Secret::from(format!("{}/cdp/{}", base_url.unwrap_or(&self.base_url), secret.expose()));
        lock(&self.entrances).insert(secret.digest(), (hub, url.clone()));
        Entrance { url, digest: secret.digest(), entrances: self.entrances.clone() }
    }

    /// The harness that a URL's browser is on, so that any other can pass its clients on.
    pub fn owner_in(path: &str) -> Option<InstanceId> {
        InstanceId::recognise(path.strip_prefix("/cdp/")?.split_once('.')?.0)
    }
}

impl Drop for Entrance {
    fn drop(&mut self) {
        if let Some((hub, _)) = lock(&self.entrances).remove(&self.digest) {
            hub.closed.cancel();
        }
    }
}

pub fn refuse_web_pages(headers: &HeaderMap) -> Result<(), Refusal> {
    if headers.contains_key(ORIGIN) {
        return Err((StatusCode::FORBIDDEN, "Web pages may not connect. Send no Origin header.\n"));
    }
    Ok(())
}

pub fn accept_cdp(socket: WebSocketUpgrade) -> WebSocketUpgrade {
    socket.max_message_size(MESSAGE_BYTES_MAX).max_frame_size(MESSAGE_BYTES_MAX)
}

/// A request that knows a live borrow's secret and comes from no web page.
struct Admitted(Arc<Hub>, Secret);

impl FromRequestParts<Entrances> for Admitted {
    type Rejection = Refusal;

    async fn from_request_parts(
        request: &mut Parts,
        entrances: &Entrances,
    ) -> Result<Self, Self::Rejection> {
        refuse_web_pages(&request.headers)?;
        let secret =
            Path::<String>::from_request_parts(request, entrances).await.map(|path| path.0);
        let found =
            lock(entrances).get(&Secret::from(secret.unwrap_or_default()).digest()).cloned();
        let (hub, url) = found.ok_or((
            StatusCode::NOT_FOUND,
            "No borrow has this URL. If it has ended, borrow again.\n",
        ))?;
        Ok(Self(hub, url))
    }
}

async fn upgrade(Admitted(hub, _): Admitted, socket: WebSocketUpgrade) -> Response {
    let Ok(place) = hub.places.clone().try_acquire_owned() else {
        return (StatusCode::TOO_MANY_REQUESTS, "This borrow has too many clients. Close some.\n")
            .into_response();
    };
    accept_cdp(socket).on_upgrade(async move |socket| {
        client::serve(socket, &hub).await;
        drop(place);
    })
}

async fn version(Admitted(hub, url): Admitted) -> Response {
    match hub.cdp.call::<Value>(None, "Browser.getVersion", json!({})).await {
        Ok(version) => Json(json!({
            "Browser": version["product"],
            "Protocol-Version": version["protocolVersion"],
            "User-Agent": version["userAgent"],
            "V8-Version": version["jsVersion"],
            "webSocketDebuggerUrl": url.expose(),
        }))
        .into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.message).into_response(),
    }
}
