//! A sandbox's only way out: a proxy that the harness serves on the sandbox's loopback.

mod gate;
mod rules;
mod socks;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use borrowser_shared::hosts::{HostRule, is_loopback};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use url::Host;

pub use self::rules::Rules;
use self::{
    gate::{Gate, Stage},
    socks::Answer,
};

/// Chromium's own services are pointed at this name, and go no further.
pub const NOWHERE: &str = "chromium.invalid";
const TUNNELS_MAX: usize = 512;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Egress {
    pub gate: Gate,
    rules: Rules,
    on_block: Box<dyn Fn(HostRule) + Send + Sync>,
}

impl Egress {
    /// It starts closed.
    pub fn new(rules: Rules, on_block: impl Fn(HostRule) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { gate: Gate::default(), rules, on_block: Box::new(on_block) })
    }

    /// For a browser that is never lent.
    pub fn none() -> Arc<Self> {
        Self::new(Rules::default(), drop)
    }

    /// Dropping this future ends every tunnel.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut tunnels = JoinSet::new();
        loop {
            tokio::select! {
                client = crate::gateway::accept(&listener), if tunnels.len() < TUNNELS_MAX => {
                    tunnels.spawn(self.clone().tunnel(client));
                }
                Some(_) = tunnels.join_next() => {}
            }
        }
    }

    async fn tunnel(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let (host, port) = socks::read_request(&mut client).await?;
        match self.gate.stage() {
            Stage::NotYetOpen => return socks::answer(&mut client, Answer::NotAllowed).await,
            Stage::Open => {}
            // Held rather than refused: a page that saw the failure might sign itself out.
            Stage::Closed => return std::future::pending().await,
        }
        match self.connect(host, port).await {
            Ok(server) => {
                socks::answer(&mut client, Answer::Connected).await?;
                self.gate.relay(client, server).await
            }
            Err(refusal) => socks::answer(&mut client, refusal).await,
        }
    }

    async fn connect(&self, host: Host, port: u16) -> Result<TcpStream, Answer> {
        let mut addresses = resolve(&host).await.map_err(|_| Answer::Unreachable)?;
        addresses.retain(|address| self.rules.allows(&host, *address, port));
        if addresses.is_empty() {
            (self.on_block)(HostRule { host, port: Some(port) });
            return Err(Answer::NotAllowed);
        }
        for address in addresses {
            if let Ok(Ok(server)) =
                timeout(CONNECT_TIMEOUT, TcpStream::connect((address, port))).await
            {
                return server.set_nodelay(true).map(|()| server).map_err(|_| Answer::Unreachable);
            }
        }
        Err(Answer::Unreachable)
    }
}

async fn resolve(host: &Host) -> io::Result<Vec<IpAddr>> {
    match host {
        Host::Ipv4(address) => Ok(vec![(*address).into()]),
        Host::Ipv6(address) => Ok(vec![(*address).into()]),
        _ if is_loopback(host) => Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        Host::Domain(name) if name.ends_with(NOWHERE) => Err(io::ErrorKind::NotFound.into()),
        Host::Domain(name) => {
            Ok(tokio::net::lookup_host((name.as_str(), 0)).await?.map(|found| found.ip()).collect())
        }
    }
}
