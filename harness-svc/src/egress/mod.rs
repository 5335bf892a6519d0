//! A sandbox's only way out: a proxy that the harness serves on the sandbox's loopback.

mod gate;
mod http;
mod route;
mod rules;
mod socks;
mod upstream;

use std::sync::{Arc, OnceLock};

use tokio::net::{TcpListener, TcpStream};
use url::Host;

use self::{
    gate::{Gate, Stage},
    socks::Answer,
};
pub use self::{route::Route, rules::Ceiling, upstream::credentials};
use crate::listen;

/// Chromium's own services are pointed at this name, and go no further.
pub const NOWHERE: &str = "chromium.invalid";
const TUNNELS_MAX: usize = 512;

/// Nothing passes until it is opened.
#[derive(Default)]
pub struct Egress {
    pub gate: Gate,
    route: OnceLock<Arc<Route>>,
}

enum Refusal {
    Blocked(String),
    Unreachable,
}

impl Egress {
    pub fn open(&self, route: Arc<Route>) {
        self.route.get_or_init(|| route);
        self.gate.open();
    }

    /// Dropping this future ends every tunnel.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        listen::serve_each(listener, TUNNELS_MAX, |client| self.clone().serve_client(client)).await;
    }

    async fn serve_client(self: Arc<Self>, mut client: TcpStream) -> Option<()> {
        if !socks::is_spoken_by(&client).await.ok()? {
            return http::serve(&self, client).await;
        }
        let (host, port) = socks::read_request(&mut client).await.ok()?;
        match self.connect(host, port).await {
            Ok(server) => {
                socks::answer(&mut client, Answer::Connected).await.ok()?;
                self.gate.relay(client, server).await
            }
            Err(Refusal::Blocked(_)) => socks::answer(&mut client, Answer::NotAllowed).await,
            Err(Refusal::Unreachable) => socks::answer(&mut client, Answer::Unreachable).await,
        }
        .ok()
    }

    async fn connect(&self, host: Host, port: u16) -> Result<TcpStream, Refusal> {
        match self.gate.stage() {
            Stage::Open if !host.to_string().ends_with(NOWHERE) => {}
            // Held rather than refused: a page that saw the failure might sign itself out.
            Stage::Closed => return std::future::pending().await,
            _ => return Err(Refusal::Unreachable),
        }
        self.route.get().ok_or(Refusal::Unreachable)?.connect(host, port).await
    }
}
