//! The flags of a session's policy.

use borrowser_proto::PolicyChange;
use borrowser_shared::{Error, hosts::parse_proxy};

#[derive(clap::Args)]
pub struct PolicyArgs {
    /// The site's address. Browsers may reach it even if it is private
    #[arg(long, value_name = "URL")]
    site: Option<String>,
    /// The site rotates tokens: every borrow persists, and they take turns
    #[arg(long, overrides_with = "no_exclusive")]
    exclusive: bool,
    /// Allow read-only borrows again
    #[arg(long)]
    no_exclusive: bool,
    /// How many versions to keep; 20 in a new session
    #[arg(long, value_name = "N")]
    keep: Option<u32>,
    /// Let browsers reach another private host; may be repeated
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_host: Vec<String>,
    /// Undo an --allow-host; may be repeated
    #[arg(long, value_name = "HOST[:PORT]")]
    remove_host: Vec<String>,
    /// Let browsers reach only the site and the allowed hosts
    #[arg(long, overrides_with = "no_strict_hosts")]
    strict_hosts: bool,
    /// Let browsers reach the public internet again
    #[arg(long)]
    no_strict_hosts: bool,
    /// Send traffic through http:// or socks5://[USER:PASSWORD@]HOST:PORT; - reads it from stdin
    #[arg(long, value_name = "URL", conflicts_with = "no_proxy")]
    proxy: Option<String>,
    /// Connect directly again
    #[arg(long)]
    no_proxy: bool,
}

impl TryFrom<PolicyArgs> for PolicyChange {
    type Error = Error;

    fn try_from(args: PolicyArgs) -> Result<Self, Error> {
        let switch = |on: bool, off: bool| (on || off).then_some(on);
        let proxy = match args.proxy.as_deref() {
            Some("-") => Some(std::io::read_to_string(std::io::stdin())?),
            _ => args.proxy,
        };
        // Checked here as well, so that an empty one is not taken for --no-proxy.
        let proxy = proxy.map(|url| parse_proxy(&url).map(String::from)).transpose()?;
        Ok(Self {
            site: args.site,
            exclusive: switch(args.exclusive, args.no_exclusive),
            keep: args.keep,
            allow_hosts: args.allow_host,
            remove_hosts: args.remove_host,
            strict_hosts: switch(args.strict_hosts, args.no_strict_hosts),
            proxy: proxy.or(args.no_proxy.then(String::new)),
        })
    }
}
