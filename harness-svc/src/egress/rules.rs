//! Which addresses a sandbox may reach.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::LazyLock,
};

use borrowser_proto::Policy;
use borrowser_shared::hosts::{HostRule, parse_site};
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

/// The public internet, and the hosts that a session's policy names.
#[derive(Default)]
pub struct Rules {
    named: Vec<HostRule>,
}

impl Rules {
    pub fn of(policy: &Policy) -> Self {
        let site = parse_site(&policy.site).ok().as_ref().and_then(HostRule::of_url);
        let more = policy.allow_hosts.iter().filter_map(|host| HostRule::parse(host).ok());
        Self { named: site.into_iter().chain(more).collect() }
    }

    /// Judges the address that `host` resolved to, which is the one that is then dialled.
    pub fn allows(&self, host: &Host, address: IpAddr, port: u16) -> bool {
        let address = unwrapped(address);
        let literal = match address {
            IpAddr::V4(address) => Host::Ipv4(address),
            IpAddr::V6(address) => Host::Ipv6(address),
        };
        !NOT_PUBLIC.iter().any(|range| range.contains(&address))
            || self.named.iter().any(|rule| rule.covers(host, port) || rule.covers(&literal, port))
    }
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

    fn allows(rules: &Rules, host: &str, address: &str, port: u16) -> bool {
        rules.allows(&Host::parse(host).unwrap(), address.parse().unwrap(), port)
    }

    #[test]
    fn by_default_only_public_addresses_are_reached() {
        assert_eq!(NOT_PUBLIC.len(), 21);
        for address in
            ["93.184.216.34", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
        {
            assert!(allows(&Rules::default(), "a.test", address, 443), "{address}");
        }
        for address in [
            "127.0.0.1",
            "0.0.0.0",
            "10.1.2.3",
            "172.16.0.1",
            "192.168.1.1",
            "169.254.169.254",
            "100.100.100.200",
            "255.255.255.255",
            "::",
            "::1",
            "fe80::1",
            "fd00::1",
            "::ffff:127.0.0.1",
            "64:ff9b::a00:1",
            "2002:7f00:1::",
        ] {
            assert!(!allows(&Rules::default(), "a.test", address, 443), "{address}");
        }
    }

    #[test]
    fn a_policy_opens_its_site_and_hosts_and_no_more() {
        let allow_hosts = vec!["wiki.internal".into(), "10.0.0.5:81".into()];
        let rules = Rules::of(&Policy {
            site: "http://localhost:8000/a".into(),
            allow_hosts,
            ..Policy::default()
        });
        assert!(allows(&rules, "localhost", "127.0.0.1", 8000));
        assert!(!allows(&rules, "localhost", "127.0.0.1", 8001));
        assert!(!allows(&rules, "rebound.test", "127.0.0.1", 8000));
        assert!(allows(&rules, "wiki.internal", "10.9.9.9", 1234));
        assert!(allows(&rules, "any.test", "10.0.0.5", 81));
        assert!(!allows(&rules, "any.test", "10.0.0.5", 82));
    }
}
