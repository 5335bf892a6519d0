//! The HTTP side: secret URLs, discovery and the WebSocket upgrade.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path, WebSocketUpgrade},
    response::{IntoResponse, Response},
    routing::get,
};
use borrowser_shared::{
    Result,
    cdp::MESSAGE_BYTES_MAX,
    fail,
    grpc::Exposure,
    secret::Secret,
    sync::{Tasks, lock},
};
use http::{StatusCode, header::ORIGIN, request::Parts};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

use super::{Hub, client};
use crate::{Settings, listen};

/// Connections that have not yet become a WebSocket, and how long they may take.
const HANDSHAKES_MAX: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Hubs and their URLs, by the digest of the URL's secret.
type Entrances = Arc<Mutex<HashMap<String, (Arc<Hub>, Secret)>>>;

pub struct Gateway {
    pub address: SocketAddr,
    base_url: String,
    router: Router,
    entrances: Entrances,
}

/// A borrow's URL. Dropping this kills the URL and disconnects its clients.
pub struct Entrance {
    pub url: Secret,
    digest: String,
    entrances: Entrances,
}

impl Gateway {
    pub async fn listen(settings: &Settings, exposure: &Exposure, tasks: &Tasks) -> Result<Self> {
        let (listener, tls) = (exposure.bind(settings.cdp_listen).await?, exposure.web_tls()?);
        let address = listener.local_addr()?;
        let base_url = match &settings.cdp_public_url {
            Some(url) if matches!(url.scheme(), "ws" | "wss") => {
                url.as_str().trim_end_matches('/').to_owned()
            }
            None if !address.ip().is_unspecified() => {
                format!("{}://{address}", if tls.is_some() { "wss" } else { "ws" })
            }
            _ => fail!(
                InvalidArgument,
                "set BORROWSER_CDP_PUBLIC_URL to the ws:// or wss:// URL at which clients reach {address}"
            ),
        };
        let entrances = Entrances::default();
        let router = Router::new()
            .route("/cdp/{secret}", get(upgrade))
            .route("/cdp/{secret}/json/version", get(version))
            .route("/cdp/{secret}/json/version/", get(version))
            .with_state(entrances.clone());
        tasks.spawn(serve(listener, tls.map(TlsAcceptor::from), router.clone()));
        Ok(Self { address, base_url, router, entrances })
    }

    /// Serves the same URLs on a port in a sandbox's own network.
    pub fn serve_also(&self, listener: TcpListener) -> impl Future<Output = ()> + use<> {
        serve(listener, None, self.router.clone())
    }

    pub fn admit(&self, hub: Arc<Hub>, base_url: Option<&str>) -> Entrance {
        let secret = Secret::generate("");
        let url =
            Secret::from(format!("{}/cdp/{}", base_url.unwrap_or(&self.base_url), secret.expose()));
        lock(&self.entrances).insert(secret.digest(), (hub, url.clone()));
        Entrance { url, digest: secret.digest(), entrances: self.entrances.clone() }
    }
}

impl Drop for Entrance {
    fn drop(&mut self) {
        if let Some((hub, _)) = lock(&self.entrances).remove(&self.digest) {
            hub.closed.cancel();
        }
    }
}

async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    let handshake = |stream| {
        let (tls, router) = (tls.clone(), router.clone());
        tokio::time::timeout(HANDSHAKE_TIMEOUT, async move {
            match tls {
                None => serve_http(stream, router).await,
                Some(tls) => serve_http(tls.accept(stream).await.ok()?, router).await,
            }
        })
    };
    listen::serve_each(listener, HANDSHAKES_MAX, handshake).await;
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
) -> Option<()> {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).keep_alive(true);
    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .with_upgrades()
        .await
        .ok()
}

/// A request that knows a live borrow's secret and comes from no web page.
struct Admitted(Arc<Hub>, Secret);

impl FromRequestParts<Entrances> for Admitted {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(
        request: &mut Parts,
        entrances: &Entrances,
    ) -> Result<Self, Self::Rejection> {
        if request.headers.contains_key(ORIGIN) {
            return Err((
                StatusCode::FORBIDDEN,
                "Web pages may not connect. Send no Origin header.\n",
            ));
        }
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
    let socket = socket.max_message_size(MESSAGE_BYTES_MAX).max_frame_size(MESSAGE_BYTES_MAX);
    socket.on_upgrade(async move |socket| {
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
