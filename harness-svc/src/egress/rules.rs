//! Which addresses a sandbox may reach.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{LazyLock, Mutex},
};

use borrowser_proto::Policy;
use borrowser_shared::{
    hosts::{HostRule, parse_site},
    sync::lock,
};
use ipnet::IpNet;
use url::Host;

/// From IANA's registries of special-purpose addresses, with multicast and the reserved rest.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
     192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 \
     224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split_whitespace()
        .filter_map(|range| range.parse().ok())
        .collect()
});

/// The private networks that any policy of this deployment may open. No tenant can widen it.
#[derive(Clone)]
pub enum Ceiling {
    Unlimited,
    Networks(Vec<IpNet>),
}

impl Ceiling {
    pub fn allows(&self, address: IpAddr) -> bool {
        match self {
            Self::Unlimited => true,
            Self::Networks(networks) => is_public(address) || is_in(networks, address),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Block {
    /// The session reaches only the hosts that it names.
    Strict,
    Private,
    /// The policy names it, but the deployment does not allow its network.
    Ceiling,
}

pub struct Rules {
    named: Mutex<Vec<HostRule>>,
    strict: bool,
    pub(super) ceiling: Ceiling,
}

impl Rules {
    pub fn new(policy: &Policy, ceiling: Ceiling) -> Self {
        let site = parse_site(&policy.site).ok().as_ref().and_then(HostRule::of_url);
        let more = policy.allow_hosts.iter().filter_map(|host| HostRule::parse(host).ok());
        Self {
            named: Mutex::new(site.into_iter().chain(more).collect()),
            strict: policy.strict_hosts,
            ceiling,
        }
    }

    pub fn name(&self, rule: HostRule) {
        lock(&self.named).push(rule);
    }

    pub fn names(&self, host: &Host, port: u16) -> bool {
        lock(&self.named).iter().any(|rule| rule.covers(host, port))
    }

    /// Judged before any look-up, since a name alone can carry data out.
    pub fn judge_name(&self, host: &Host, port: u16) -> Result<(), Block> {
        if self.strict && !self.names(host, port) { Err(Block::Strict) } else { Ok(()) }
    }

    /// Judges an address that `host` resolved to, which is the one that is then dialled.
    pub fn judge_address(&self, host: &Host, address: IpAddr, port: u16) -> Result<(), Block> {
        let literal = match unwrapped(address) {
            IpAddr::V4(address) => Host::Ipv4(address),
            IpAddr::V6(address) => Host::Ipv6(address),
        };
        if !(is_public(address) || self.names(host, port) || self.names(&literal, port)) {
            return Err(Block::Private);
        }
        if self.ceiling.allows(address) { Ok(()) } else { Err(Block::Ceiling) }
    }
}

fn is_public(address: IpAddr) -> bool {
    !is_in(&NOT_PUBLIC, address)
}

fn is_in(networks: &[IpNet], address: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(&unwrapped(address)))
}

/// The IPv4 address inside a mapped or NAT64 one.
fn unwrapped(address: IpAddr) -> IpAddr {
    const NAT64: Ipv6Addr = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0);
    match address {
        IpAddr::V6(v6) if v6.to_bits() >> 32 == NAT64.to_bits() >> 32 => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(rules: &Rules, host: &str, address: &str, port: u16) -> Result<(), Block> {
        let host = Host::parse(host).unwrap();
        rules.judge_name(&host, port).and(rules.judge_address(
            &host,
            address.parse().unwrap(),
            port,
        ))
    }

    fn policy(strict_hosts: bool) -> Policy {
        let allow_hosts = vec!["wiki.internal".into(), "10.0.0.5:81".into()];
        Policy {
            site: "http://localhost:8000/a".into(),
            allow_hosts,
            strict_hosts,
            ..Policy::default()
        }
    }

    #[test]
    fn by_default_only_public_addresses_are_reached() {
        let rules = Rules::new(&Policy::default(), Ceiling::Unlimited);
        assert_eq!(NOT_PUBLIC.len(), 21);
        for address in
            "93.184.216.34 172.32.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808".split(' ')
        {
            assert_eq!(judge(&rules, "a.test", address, 443), Ok(()), "{address}");
        }
        let private = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 \
            100.100.100.200 255.255.255.255 :: ::1 fe80::1 fd00::1 ::ffff:127.0.0.1 \
            64:ff9b::a00:1 2002:7f00:1::";
        for address in private.split(' ') {
            assert_eq!(judge(&rules, "a.test", address, 443), Err(Block::Private), "{address}");
        }
    }

    #[test]
    fn a_policy_opens_its_site_and_hosts_and_no_more() {
        let rules = Rules::new(&policy(false), Ceiling::Unlimited);
        assert_eq!(judge(&rules, "localhost", "127.0.0.1", 8000), Ok(()));
        assert_eq!(judge(&rules, "localhost", "127.0.0.1", 8001), Err(Block::Private));
        assert_eq!(judge(&rules, "rebound.test", "127.0.0.1", 8000), Err(Block::Private));
        assert_eq!(judge(&rules, "wiki.internal", "10.9.9.9", 1234), Ok(()));
        assert_eq!(judge(&rules, "any.test", "10.0.0.5", 81), Ok(()));
        assert_eq!(judge(&rules, "any.test", "10.0.0.5", 82), Err(Block::Private));
    }

    #[test]
    fn a_strict_policy_closes_the_internet_too() {
        let rules = Rules::new(&policy(true), Ceiling::Unlimited);
        assert_eq!(judge(&rules, "a.test", "93.184.216.34", 443), Err(Block::Strict));
        assert_eq!(judge(&rules, "wiki.internal", "93.184.216.34", 443), Ok(()));
    }

    #[test]
    fn no_policy_reaches_past_the_ceiling() {
        let rules =
            Rules::new(&policy(false), Ceiling::Networks(vec!["10.9.0.0/16".parse().unwrap()]));
        assert_eq!(judge(&rules, "localhost", "127.0.0.1", 8000), Err(Block::Ceiling));
        assert_eq!(
            judge(&rules, "wiki.internal", "::ffff:169.254.169.254", 80),
            Err(Block::Ceiling)
        );
        assert_eq!(judge(&rules, "wiki.internal", "10.9.9.9", 80), Ok(()));
        assert_eq!(judge(&rules, "unnamed.test", "10.9.9.9", 80), Err(Block::Private));
        assert_eq!(judge(&rules, "a.test", "93.184.216.34", 443), Ok(()));
    }
}
