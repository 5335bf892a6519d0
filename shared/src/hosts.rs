//! Sites, and the hosts that a session's policy names.

use std::fmt;

use url::{Host, Url};

use crate::{Result, error, fail};

/// Reads a site's address. Without a scheme it is https, or http for this machine.
pub fn parse_site(text: &str) -> Result<Url> {
    let text = text.trim();
    let url = if has_scheme(text) {
        Url::parse(text)
    } else {
        let local = HostRule::parse(text.split(['/', '?', '#']).next().unwrap_or_default())
            .is_ok_and(|rule| is_loopback(&rule.host));
        Url::parse(&format!("{}://{text}", if local { "http" } else { "https" }))
    };
    match url {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            fail!(InvalidArgument, "the URL holds credentials; leave them out")
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.as_str().len() <= 8192 => {
            Ok(url)
        }
        _ => fail!(
            InvalidArgument,
            "{text:?} is not a web address; give one like https://example.com"
        ),
    }
}

/// A URL in the path or the query does not count.
pub fn has_scheme(address: &str) -> bool {
    address.split_once("://").is_some_and(|(before, _)| !before.contains(['/', '?', '#']))
}

/// Reads an upstream proxy's URL. The error does not repeat it, since it may hold a password.
pub fn parse_proxy(text: &str) -> Result<Url> {
    let usable = |url: &Url| {
        matches!(url.scheme(), "http" | "socks5" | "socks5h")
            && HostRule::of_url(url).is_some_and(|server| server.port.is_some())
            && matches!(url.path(), "" | "/")
    };
    Url::parse(text.trim()).ok().filter(usable).ok_or_else(|| {
        error!(
            InvalidArgument,
            "the proxy is not valid; give http://HOST:PORT or socks5://HOST:PORT, with \
             USER:PASSWORD@ before the host if need be, percent-encoded"
        )
    })
}

/// Whether the host is this machine by definition, with no look-up (RFC 6761).
pub fn is_loopback(host: &Host) -> bool {
    match host {
        Host::Domain(name) => name == "localhost" || name.ends_with(".localhost"),
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

/// The part of a host name that one owner registers: `example.co.uk` for `www.example.co.uk`.
pub fn registrable_domain(host: &str) -> &str {
    let host = host.trim_start_matches('.');
    match Host::parse(host) {
        Ok(Host::Domain(_)) => psl::domain_str(host).unwrap_or(host),
        _ => host,
    }
}

/// A host, on one port or on all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostRule {
    pub host: Host,
    pub port: Option<u16>,
}

impl HostRule {
    /// Reads `HOST` or `HOST:PORT`.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || {
            error!(
                InvalidArgument,
                "{text:?} is not a host; give HOST or HOST:PORT, like app.internal:8080"
            )
        };
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                (host, Some(port.parse().map_err(|_| invalid())?))
            }
            _ => (text, None),
        };
        // Judged as it will be stored, since parsing decodes `%2a` and lengthens what is not ASCII.
        let is_plain = |name: &str| name.len() <= 253 && !name.contains('*');
        let host = Some(host).filter(|host| is_plain(host)).and_then(|host| Host::parse(host).ok());
        Ok(Self {
            host: host.filter(|host| is_plain(&host.to_string())).ok_or_else(invalid)?,
            port,
        })
    }

    pub fn of_url(url: &Url) -> Option<Self> {
        Some(Self { host: Host::parse(url.host_str()?).ok()?, port: url.port_or_known_default() })
    }

    pub fn covers(&self, host: &Host, port: u16) -> bool {
        self.host == *host && self.port.is_none_or(|allowed| allowed == port)
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => write!(f, "{}:{port}", self.host),
            None => self.host.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sites_are_read_as_people_type_them() {
        for (typed, read) in [
            ("example.com", "https://example.com/"),
            ("localhost:8000/admin", "http://localhost:8000/admin"),
            (" HTTP://Example.com:81 ", "http://example.com:81/"),
            ("a.test/in?next=https://a.test/b", "https://a.test/in?next=https://a.test/b"),
            ("localhost:8000?a=1", "http://localhost:8000/?a=1"),
        ] {
            assert_eq!(parse_site(typed).unwrap().as_str(), read);
        }
        for bad in [
            "",
            "file:///etc/passwd",
            "https://me:pw@example.com",
            "two words",
            &format!("a.test/{}", "é".repeat(2000)),
        ] {
            assert!(parse_site(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn host_rules_round_trip() {
        for text in ["a.test", "a.test:81", "[::1]", "[::1]:81", "10.0.0.1:5"] {
            assert_eq!(HostRule::parse(text).unwrap().to_string(), text);
        }
        for bad in
            ["", "*.a.test", "a.test:x", "http://a.test", "a.test/path", "g.%2a", &"é.".repeat(60)]
        {
            assert!(HostRule::parse(bad).is_err(), "{bad}");
        }
    }
}
