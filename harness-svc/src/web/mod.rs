//! The web port: CDP URLs, the CDP endpoint, login windows and the console.

mod endpoint;
mod pages;
mod server;

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicI64, Ordering},
};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::Response,
    routing::get,
};
use borrowser_shared::{
    Result,
    clock::{self, Millis},
    fail,
    grpc::{KEEP_ALIVE, Link},
};
use http::StatusCode;
use tokio::time::{Instant, Interval, MissedTickBehavior};

pub use self::{
    pages::{Page, Refused, render, status_of},
    server::serve,
};
use crate::{Harness, Settings, console, gateway::Gateway, window};

/// Where the web port is.
pub struct Address {
    pub listening: SocketAddr,
    /// As clients reach it, with `ws` or `wss`.
    pub socket_url: String,
    /// The same with `http` or `https`.
    pub url: String,
    /// Until when a person may come back to a page, or follow a link.
    wanted_until: AtomicI64,
}

impl Address {
    pub fn new(settings: &Settings, listening: SocketAddr, has_tls: bool) -> Result<Self> {
        let socket_url = match &settings.cdp_public_url {
            Some(url) if matches!(url.scheme(), "ws" | "wss") => {
                url.as_str().trim_end_matches('/').to_owned()
            }
            None if !listening.ip().is_unspecified() => {
                format!("{}://{listening}", if has_tls { "wss" } else { "ws" })
            }
            _ => fail!(
                InvalidArgument,
                "set BORROWSER_CDP_PUBLIC_URL to the ws:// or wss:// URL at which clients reach {listening}"
            ),
        };
        Ok(Self {
            listening,
            url: socket_url.replacen("ws", "http", 1),
            socket_url,
            wanted_until: AtomicI64::new(0),
        })
    }

    pub fn keep_until(&self, time: Millis) {
        self.wanted_until.fetch_max(time, Ordering::Relaxed);
    }

    pub fn is_idle(&self) -> bool {
        self.wanted_until.load(Ordering::Relaxed) < clock::now()
    }
}

impl Harness {
    pub(crate) fn web_router(&self) -> Result<Router> {
        let console = console::router(self.clone(), Link::in_process(self.router()?));
        let pages = pages::guard(console.merge(window::router(self.clone())), self.clone());
        let cdp = self
            .gateway
            .router()
            .route_layer(middleware::from_fn_with_state(self.clone(), to_its_owner));
        let endpoint = Router::new().route("/v1/sessions/{name}/cdp", get(endpoint::connect));
        Ok(pages.merge(cdp).merge(endpoint.with_state(self.clone())))
    }
}

async fn to_its_owner(
    State(harness): State<Harness>,
    request: Request,
    next: Next,
) -> Result<Response, (StatusCode, String)> {
    match Gateway::owner_in(request.uri().path()).filter(|owner| *owner != harness.runtime.instance)
    {
        Some(owner) if harness.is_running(&owner).await => {
            harness.forward(&owner, request).await.map_err(endpoint::refusal)
        }
        _ => Ok(next.run(request).await),
    }
}

/// When to ping a WebSocket, since proxies cut a quiet one.
pub fn pings() -> Interval {
    let mut pings = tokio::time::interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    pings
}
