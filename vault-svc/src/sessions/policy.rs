//! What a valid policy is.

use borrowser_proto::{Policy, PolicyChange};
use borrowser_shared::{
    Result, fail,
    hosts::{HostRule, parse_site},
};

const KEEP_DEFAULT: u32 = 20;
const KEEP_MAX: u32 = 1000;
const HOSTS_MAX: usize = 256;

pub fn initial() -> Policy {
    Policy { keep: KEEP_DEFAULT, ..Policy::default() }
}

pub fn apply(mut policy: Policy, change: &PolicyChange) -> Result<Policy> {
    if let Some(site) = &change.site {
        policy.site = parse_site(site)?.into();
    }
    policy.exclusive = change.exclusive.unwrap_or(policy.exclusive);
    policy.keep = change.keep.unwrap_or(policy.keep);
    if !(1..=KEEP_MAX).contains(&policy.keep) {
        fail!(InvalidArgument, "--keep must be between 1 and {KEEP_MAX}");
    }
    for host in &change.remove_hosts {
        let host = HostRule::parse(host)?.to_string();
        policy.allow_hosts.retain(|allowed| *allowed != host);
    }
    for host in &change.allow_hosts {
        let host = HostRule::parse(host)?.to_string();
        if !policy.allow_hosts.contains(&host) {
            policy.allow_hosts.push(host);
        }
        if policy.allow_hosts.len() > HOSTS_MAX {
            fail!(InvalidArgument, "a session allows at most {HOSTS_MAX} hosts; use --remove-host");
        }
    }
    Ok(policy)
}

/// For the audit trail. A site's path and query may hold a secret, so only its origin is given.
pub fn describe(policy: &Policy) -> String {
    let Policy { exclusive, keep, allow_hosts, .. } = policy;
    let site =
        parse_site(&policy.site).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    format!("site={site} exclusive={exclusive} keep={keep} allow_hosts={}", allow_hosts.join(","))
}
