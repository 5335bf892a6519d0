//! What a valid policy is.

use borrowser_proto::{Policy, PolicyChange};
use borrowser_shared::{
    Result, fail,
    hosts::{HostRule, parse_proxy, parse_site},
};
use url::Position;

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
    policy.strict_hosts = change.strict_hosts.unwrap_or(policy.strict_hosts);
    match change.proxy.as_deref() {
        Some("") => policy.proxy.clear(),
        Some(url) => {
            let url = parse_proxy(url)?;
            policy.proxy =
                format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        }
        None => {}
    }
    policy.keep = change.keep.unwrap_or(policy.keep);
    if !(1..=KEEP_MAX).contains(&policy.keep) {
        fail!(InvalidArgument, "--keep must be between 1 and {KEEP_MAX}");
    }
    for host in &change.remove_hosts {
        let host = HostRule::parse(host)?.to_string();
        if !policy.allow_hosts.contains(&host) {
            fail!(
                InvalidArgument,
                "{host} is not among the allowed hosts; `borrowser show` lists them"
            );
        }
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
    let Policy { exclusive, keep, allow_hosts, strict_hosts, proxy, .. } = policy;
    let site =
        parse_site(&policy.site).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    format!(
        "site={site} exclusive={exclusive} keep={keep} allow_hosts={} \
         strict_hosts={strict_hosts} proxy={proxy}",
        allow_hosts.join(",")
    )
}
