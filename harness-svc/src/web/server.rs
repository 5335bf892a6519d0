//! Serving HTTP/1.1, with upgrades.

use std::time::Duration;

use axum::Router;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::listen;

/// Connections that have not become a WebSocket, and how long each may take to ask for something.
const CONNECTIONS_MAX: usize = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that has vanished is noticed this long after the first ping that it misses.
const UNACKNOWLEDGED_MS_MAX: u32 = 120_000;

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    let converse = |stream: TcpStream| {
        let (tls, router) = (tls.clone(), router.clone());
        async move {
            rustix::net::sockopt::set_tcp_user_timeout(&stream, UNACKNOWLEDGED_MS_MAX).ok()?;
            match tls {
                None => serve_http(stream, router).await,
                Some(tls) => {
                    serve_http(
                        timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?,
                        router,
                    )
                    .await
                }
            }
        }
    };
    listen::serve_each(listener, CONNECTIONS_MAX, converse).await;
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
) -> Option<()> {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HANDSHAKE_TIMEOUT);
    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .with_upgrades()
        .await
        .ok()
}
