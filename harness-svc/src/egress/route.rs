//! Where one session's traffic may go, and by which way.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use borrowser_proto::{Policy, Session};
use borrowser_shared::hosts::{HostRule, is_loopback, parse_proxy};
use tokio::{net::TcpStream, sync::watch, time::timeout};
use url::{Host, Url};

use super::{
    Ceiling, Refusal,
    rules::{Block, Rules},
    upstream,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BLOCKED_MAX: usize = 50;

pub struct Route {
    rules: Rules,
    /// For the advice in a notice.
    session: Option<String>,
    upstream: Option<Url>,
    notice: Box<dyn Fn(String) + Send + Sync>,
    /// The hosts that were refused, each with whether the session's policy could allow it.
    pub blocked: watch::Sender<Vec<(HostRule, bool)>>,
}

impl Route {
    /// `proxy_url` is empty for a direct connection.
    pub fn new(
        session: Option<&Session>,
        proxy_url: &str,
        ceiling: Ceiling,
        notice: impl Fn(String) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let policy: Policy = session.and_then(|session| session.policy.clone()).unwrap_or_default();
        Arc::new(Self {
            rules: Rules::new(&policy, ceiling),
            session: session.map(|session| session.name.clone()),
            upstream: parse_proxy(proxy_url).ok(),
            notice: Box::new(notice),
            blocked: watch::Sender::default(),
        })
    }

    /// For a host that has just been added to the session's policy.
    pub fn allow(&self, host: HostRule) {
        self.blocked.send_modify(|blocked| blocked.retain(|(other, _)| *other != host));
        self.rules.name(host);
    }

    pub(super) async fn connect(&self, host: Host, port: u16) -> Result<TcpStream, Refusal> {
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

    pub fn has_blocked(&self, target: &HostRule) -> bool {
        self.blocked.borrow().iter().any(|(host, _)| host == target)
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
        self.blocked.send_if_modified(|blocked| {
            let is_news =
                blocked.len() < BLOCKED_MAX && blocked.iter().all(|(host, _)| host != target);
            blocked.extend(is_news.then(|| (target.clone(), block != Block::Ceiling)));
            is_news
        });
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
