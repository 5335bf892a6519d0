//! Serving a router of gRPC services.

use std::{net::SocketAddr, time::Duration};

use axum::Router;
use tokio_util::sync::CancellationToken;
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};

use super::{
    CONNECTION_WINDOW_BYTES, Exposure, FRAME_BYTES, Health, PING_INTERVAL, STREAM_WINDOW_BYTES,
};
use crate::{Result, error, trust};

/// How long calls in flight get once a server stops. Endless streams end with their
/// service's tasks, and resume on another replica.
const DRAIN: Duration = Duration::from_millis(500);

/// A bound socket, with its TLS settings already checked.
pub struct Listener {
    server: Server,
    socket: Socket,
}

enum Socket {
    Tcp(tokio::net::TcpListener),
    #[cfg(unix)]
    Unix(tokio::net::UnixListener),
}

impl Listener {
    /// Also returns the address bound, which differs from `address` for port 0.
    pub async fn tcp(address: SocketAddr, exposure: &Exposure) -> Result<(Self, SocketAddr)> {
        let mut server = tuned_server();
        if let Some(config) = exposure.grpc_tls()? {
            server = server.tls_config(config).map_err(trust::unusable)?;
        }
        let socket = exposure.bind(address).await?;
        let bound = socket.local_addr()?;
        Ok((Self { server, socket: Socket::Tcp(socket) }, bound))
    }

    #[cfg(unix)]
    pub fn unix(socket: tokio::net::UnixListener) -> Self {
        Self { server: tuned_server(), socket: Socket::Unix(socket) }
    }
}

fn tuned_server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        // Each held lock is a stream, and a harness holds all of its locks on one connection.
        .max_concurrent_streams(16_384)
}

/// Serves until `stop` is cancelled.
pub async fn serve(listener: Listener, router: Router, stop: CancellationToken) -> Result<()> {
    let Listener { server, socket } = listener;
    let serving = async {
        match socket {
            Socket::Tcp(socket) => {
                let incoming = TcpIncoming::from(socket).with_nodelay(Some(true));
                server.serve_with_incoming_shutdown(router, incoming, stop.cancelled()).await
            }
            #[cfg(unix)]
            Socket::Unix(socket) => {
                let incoming = tokio_stream::wrappers::UnixListenerStream::new(socket);
                server.serve_with_incoming_shutdown(router, incoming, stop.cancelled()).await
            }
        }
    };
    let drained = async {
        stop.cancelled().await;
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        served = serving => served.map_err(|cause| error!(Internal, "the server failed: {cause}")),
        () = drained => Ok(()),
    }
}

/// Adds the standard health service, and reflection in both of its versions.
pub fn with_health_and_reflection(routes: Routes, health: &Health) -> Result<Router> {
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(borrowser_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name("grpc.health.v1.Health");
        health.services.iter().fold(builder, |builder, service| builder.with_service_name(*service))
    };
    let broken = |cause| error!(Internal, "the API's descriptors are not valid: {cause}");
    Ok(routes
        .add_service(health.service())
        .add_service(reflection().build_v1().map_err(broken)?)
        .add_service(reflection().build_v1alpha().map_err(broken)?)
        .into_axum_router())
}
