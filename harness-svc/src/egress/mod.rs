//! A sandbox's only way out: a proxy that the harness serves on the sandbox's loopback.

mod gate;
mod http;
mod rules;
mod socks;
mod upstream;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use borrowser_proto::{Policy, Session};
use borrowser_shared::hosts::{HostRule, is_loopback, parse_proxy};
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use url::{Host, Url};

use self::{
    gate::{Gate, Stage},
    rules::{Block, Rules},
    socks::Answer,
};
pub use self::{rules::Ceiling, upstream::credentials};
use crate::listen;

/// Chromium's own services are pointed at this name, and go no further.
pub const NOWHERE: &str = "chromium.invalid";
const TUNNELS_MAX: usize = 512;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Egress {
    pub gate: Gate,
    rules: Rules,
    /// For the advice in a notice.
    session: Option<String>,
    upstream: Option<Url>,
    notice: Box<dyn Fn(String) + Send + Sync>,
}

enum Refusal {
    Blocked(String),
    Unreachable,
}

impl Egress {
    /// It starts closed. `proxy_url` is empty for a direct connection.
    pub fn new(
        session: Option<&Session>,
        proxy_url: &str,
        ceiling: Ceiling,
        notice: impl Fn(String) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let policy: Policy = session.and_then(|session| session.policy.clone()).unwrap_or_default();
        Arc::new(Self {
            gate: Gate::default(),
            rules: Rules::new(&policy, ceiling),
            session: session.map(|session| session.name.clone()),
            upstream: parse_proxy(proxy_url).ok(),
            notice: Box::new(notice),
        })
    }

    /// For a browser that is never lent.
    pub fn none() -> Arc<Self> {
        Self::new(None, "", Ceiling::Networks(Vec::new()), drop)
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
        let target = HostRule { host: host.clone(), port: Some(port) };
        self.rules.judge_name(&host, port).map_err(|block| self.blocked(&target, block))?;
        let addresses = match resolve(&host).await {
            Ok(addresses) => addresses,
            // The session's proxy may know a name that we do not.
            Err(_) if self.upstream.is_some() && self.rules.names(&host, port) => Vec::new(),
            Err(_) => return Err(Refusal::Unreachable),
        };
        let judged: Vec<_> = addresses
            .iter()
            .map(|&address| self.rules.judge_address(&host, address, port).map(|()| address))
            .collect();
        let allowed: Vec<_> = judged.iter().copied().flatten().collect();
        // A proxy picks among a name's addresses by itself, so for one they must all be allowed.
        if let Some(block) = judged
            .iter()
            .find_map(|verdict| verdict.err())
            .filter(|_| allowed.is_empty() || self.upstream.is_some())
        {
            return Err(self.blocked(&target, block));
        }
        match &self.upstream {
            None => dial(allowed, port).await.map_err(|_| Refusal::Unreachable),
            Some(proxy) => self.connect_through(proxy, &target).await,
        }
    }

    /// There is no falling back to a direct connection: the site would see another address.
    async fn connect_through(&self, proxy: &Url, target: &HostRule) -> Result<TcpStream, Refusal> {
        let server = HostRule::of_url(proxy).ok_or(Refusal::Unreachable)?;
        let failed = |why: String| {
            (self.notice)(format!(
                "the session's proxy {server} did not connect to {target} ({why}); check --proxy"
            ));
            Refusal::Unreachable
        };
        let mut addresses =
            resolve(&server.host).await.map_err(|cause| failed(cause.to_string()))?;
        addresses.retain(|address| self.rules.ceiling.allows(*address));
        if addresses.is_empty() {
            return Err(self.blocked(&server, Block::Ceiling));
        }
        let stream = dial(addresses, server.port.unwrap_or_default())
            .await
            .map_err(|cause| failed(cause.to_string()))?;
        let tunnelled = timeout(CONNECT_TIMEOUT * 2, upstream::tunnel(proxy, stream, target)).await;
        tunnelled.unwrap_or_else(|late| Err(late.to_string())).map_err(failed)
    }

    fn blocked(&self, target: &HostRule, block: Block) -> Refusal {
        let allow = match &self.session {
            Some(name) => format!("allow it with `borrowser set {name} --allow-host {target}`"),
            None => "give the step a browser_session whose --allow-host names it".into(),
        };
        let text = match block {
            Block::Strict => {
                format!("blocked {target}, as the session has --strict-hosts; {allow}")
            }
            Block::Private => format!("blocked {target}, a private address; {allow}"),
            Block::Ceiling => format!(
                "blocked {target}, a private address that this deployment does not allow; its \
                 operator can add the network to BORROWSER_PRIVATE_NETWORKS"
            ),
        };
        (self.notice)(text.clone());
        Refusal::Blocked(text)
    }
}

async fn resolve(host: &Host) -> io::Result<Vec<IpAddr>> {
    match host {
        Host::Ipv4(address) => Ok(vec![(*address).into()]),
        Host::Ipv6(address) => Ok(vec![(*address).into()]),
        _ if is_loopback(host) => Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        Host::Domain(name) => {
            Ok(tokio::net::lookup_host((name.as_str(), 0)).await?.map(|found| found.ip()).collect())
        }
    }
}

async fn dial(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    for address in addresses {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect((address, port)))
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            Ok(server) => return server.set_nodelay(true).map(|()| server),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}
