//! Passing a call or a request on to the harness that has its borrow, so that a proxy in front
//! may send anything to any replica.

use std::{net::SocketAddr, time::Duration};

use axum::{body::Body, extract::Request, response::Response};
use borrowser_shared::{
    Error, Result, auth, error,
    error::root_cause,
    fail,
    grpc::{ClientTls, Link},
    ids::InstanceId,
};
use http::{HeaderMap, HeaderValue, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::watch,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use url::Url;

use crate::Harness;

/// Marks what has been passed on once. A dead harness's address may be another's by now.
pub const FORWARDED: &str = "borrowser-forwarded";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How a fleet's harnesses reach this one, and it them.
pub struct Peering {
    pub grpc: SocketAddr,
    /// Default: where it listens.
    pub host: Option<String>,
    pub tls: ClientTls,
}

#[derive(Default)]
pub struct Peers {
    pub own_grpc_url: String,
    pub own_web_url: String,
    tls: ClientTls,
    /// Each WebSocket that passes through holds a receiver.
    tunnels: watch::Sender<()>,
}

impl Peers {
    pub async fn new(peering: Option<Peering>, web: SocketAddr, has_tls: bool) -> Self {
        let Some(Peering { grpc, host, tls }) = peering else { return Self::default() };
        let url = async |listening: SocketAddr| {
            let (scheme, port) = (if has_tls { "https" } else { "http" }, listening.port());
            match host.as_deref().map(|host| host.parse().map_err(|_| host)) {
                Some(Ok(address)) => format!("{scheme}://{}", SocketAddr::new(address, port)),
                Some(Err(name)) => format!("{scheme}://{name}:{port}"),
                None if listening.ip().is_unspecified() => {
                    format!("{scheme}://{}", own_address(port).await.unwrap_or(listening))
                }
                None => format!("{scheme}://{listening}"),
            }
        };
        Self {
            own_grpc_url: url(grpc).await,
            own_web_url: url(web).await,
            tls,
            tunnels: watch::Sender::default(),
        }
    }

    /// Other harnesses' borrowers get `grace` to finish too.
    pub async fn drain(&self, grace: Duration) {
        let _ = timeout(grace, self.tunnels.closed()).await;
    }
}

async fn own_address(port: u16) -> Option<SocketAddr> {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    tokio::net::lookup_host((name, port)).await.ok()?.find(|address| !address.ip().is_loopback())
}

impl Harness {
    /// A link to `owner` under the token in `headers`.
    pub(crate) async fn link_to(&self, owner: &InstanceId, headers: &HeaderMap) -> Result<Link> {
        let (url, _) = self.urls_of(owner, headers).await?;
        Link::to_url(&url, &self.peers.tls)?.with_token(&auth::bearer(headers)?)
    }

    /// Passes on a request to the web port, and the WebSocket that it may become.
    pub(crate) async fn forward(
        &self,
        owner: &InstanceId,
        mut request: Request,
    ) -> Result<Response> {
        let url = Url::parse(&self.urls_of(owner, request.headers()).await?.1)
            .map_err(|cause| out_of_reach(&cause))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        request.headers_mut().insert(FORWARDED, HeaderValue::from_static("1"));
        let connecting = timeout(
            CONNECT_TIMEOUT,
            TcpStream::connect((&*host, url.port_or_known_default().unwrap_or(0))),
        );
        let stream = connecting
            .await
            .map_err(|late| out_of_reach(&late))?
            .map_err(|cause| out_of_reach(&cause))?;
        stream.set_nodelay(true)?;
        if url.scheme() == "http" {
            return self.exchange(stream, request).await;
        }
        let name = host.try_into().map_err(|cause| out_of_reach(&cause))?;
        let config = std::sync::Arc::new(self.peers.tls.trust().client_config()?);
        let greeting = timeout(CONNECT_TIMEOUT, TlsConnector::from(config).connect(name, stream));
        let stream = greeting.await.map_err(|late| out_of_reach(&late))?;
        self.exchange(stream.map_err(|cause| out_of_reach(&cause))?, request).await
    }

    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        mut request: Request,
    ) -> Result<Response> {
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await;
        let (mut sender, connection) = handshake.map_err(|cause| out_of_reach(&cause))?;
        self.tasks.spawn(async move { drop(connection.with_upgrades().await) });
        let client = hyper::upgrade::on(&mut request);
        let mut response =
            sender.send_request(request).await.map_err(|cause| out_of_reach(&cause))?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (owner, in_use) =
                (hyper::upgrade::on(&mut response), self.peers.tunnels.subscribe());
            self.tasks.spawn(async move {
                if let Ok((client, owner)) = tokio::try_join!(client, owner) {
                    let _ = tokio::io::copy_bidirectional(
                        &mut TokioIo::new(client),
                        &mut TokioIo::new(owner),
                    )
                    .await;
                }
                drop(in_use);
            });
        }
        Ok(response.map(Body::new))
    }

    async fn urls_of(&self, owner: &InstanceId, headers: &HeaderMap) -> Result<(String, String)> {
        let query = sqlx::query_as(
            "SELECT grpc_url, web_url FROM instances WHERE id = $1 AND seen_at <> 0 AND grpc_url <> ''",
        );
        match query.bind(owner).fetch_optional(self.db.read()).await? {
            Some(urls) if *owner != self.runtime.instance && !headers.contains_key(FORWARDED) => {
                Ok(urls)
            }
            _ => {
                fail!(Unavailable, "the borrow is just ending, or its harness has gone; try again")
            }
        }
    }
}

fn out_of_reach(cause: &(dyn std::error::Error + 'static)) -> Error {
    error!(
        Unavailable,
        "the borrow's harness does not answer ({}); check BORROWSER_ADVERTISE_HOST there",
        root_cause(cause)
    )
}
