//! The flags of a session's policy.

use std::time::Duration;

use borrowser_proto::PolicyChange;
use borrowser_shared::{Error, clock, hosts::parse_proxy, screen};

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
    /// Keep this many browsers launched on the active version, on each harness
    #[arg(long, value_name = "N")]
    standby: Option<u32>,
    /// CSS for something that only a signed-in page has; it gives the session a check
    #[arg(long, value_name = "CSS", help_heading = "Check")]
    check_selector: Option<String>,
    /// The page that the check opens [default: the site]
    #[arg(long, value_name = "URL", help_heading = "Check")]
    check_url: Option<String>,
    /// Check on a schedule, such as 6h; 0 ends the schedule
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, help_heading = "Check")]
    check_every: Option<Duration>,
    /// Remove the check and its schedule
    #[arg(long, conflicts_with_all = ["check_selector", "check_url", "check_every"], help_heading = "Check")]
    no_check: bool,
    /// Run Chromium with a window, for sites that refuse headless browsers
    #[arg(long, overrides_with = "no_headed", help_heading = "Device")]
    headed: bool,
    /// Run Chromium headless again
    #[arg(long, help_heading = "Device")]
    no_headed: bool,
    /// Pin the user agent; '' unpins this and each of the following
    #[arg(long, value_name = "TEXT", help_heading = "Device")]
    user_agent: Option<String>,
    /// Such as de-CH
    #[arg(long, value_name = "TAG", help_heading = "Device")]
    locale: Option<String>,
    /// Such as Europe/Zurich
    #[arg(long, value_name = "NAME", help_heading = "Device")]
    time_zone: Option<String>,
    /// Such as 1440x900
    #[arg(long, value_name = "WxH", value_parser = screen::parse, help_heading = "Device")]
    window: Option<(u32, u32)>,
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
            standby: args.standby,
            check_selector: args.check_selector.or(args.no_check.then(String::new)),
            check_url: args.check_url.or(args.no_check.then(String::new)),
            check_every: args
                .check_every
                .or(args.no_check.then_some(Duration::ZERO))
                .and_then(clock::to_proto),
            headed: switch(args.headed, args.no_headed),
            user_agent: args.user_agent,
            locale: args.locale,
            time_zone: args.time_zone,
            window_width: args.window.map(|size| size.0),
            window_height: args.window.map(|size| size.1),
        })
    }
}
