//! The flags and commands for cloud browsers.

use std::{path::PathBuf, time::Duration};

use borrowser_proto::{CloudOptions, Provider};
use borrowser_shared::{
    clock::{self, parse_positive},
    screen,
};
use clap::{Subcommand, ValueEnum};

#[derive(Clone, Copy, ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProviderArg {
    Local,
    BrowserUse,
    Browserbase,
    Steel,
    Kernel,
}

impl From<ProviderArg> for Provider {
    fn from(provider: ProviderArg) -> Self {
        match provider {
            ProviderArg::Local => Self::Unspecified,
            ProviderArg::BrowserUse => Self::BrowserUse,
            ProviderArg::Browserbase => Self::Browserbase,
            ProviderArg::Steel => Self::Steel,
            ProviderArg::Kernel => Self::Kernel,
        }
    }
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Cloud browser")]
pub struct CloudArgs {
    /// Where the browser runs [default: local]
    #[arg(long)]
    pub provider: Option<ProviderArg>,
    /// The provider's region, in its own words
    #[arg(long)]
    region: Option<String>,
    /// Use the provider's proxy in this country, such as de
    #[arg(long, value_name = "CODE")]
    proxy_country: Option<String>,
    /// Such as 1280x800
    #[arg(long, value_name = "WxH", value_parser = screen::parse)]
    screen: Option<(u32, u32)>,
    /// When the provider itself stops the browser [default: 15m, or the lifetime and 1m]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    provider_timeout: Option<Duration>,
    /// Another field for the provider's create call; may be repeated
    #[arg(long, value_name = "NAME=JSON", value_parser = parse_option)]
    provider_option: Vec<(String, String)>,
}

impl From<CloudArgs> for CloudOptions {
    fn from(args: CloudArgs) -> Self {
        let (screen_width, screen_height) = args.screen.unwrap_or_default();
        Self {
            provider: args.provider.map(Provider::from).unwrap_or_default().into(),
            region: args.region.unwrap_or_default(),
            proxy_country: args.proxy_country.unwrap_or_default(),
            screen_width,
            screen_height,
            timeout: args.provider_timeout.and_then(clock::to_proto),
            extra_json: args.provider_option.into_iter().collect(),
        }
    }
}

fn parse_option(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, json)| (name.into(), json.into()))
        .ok_or("give NAME=JSON, such as stealth=true")
}

#[derive(Subcommand)]
pub enum CloudCommand {
    /// List the records of cloud browsers that may be running
    Ls,
    /// Try now to stop each browser that nobody is using, and list what is left
    Sweep,
    /// Stop the browsers that browser-harness's record files in DIR name
    Adopt {
        dir: PathBuf,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        /// Only show what would be stopped
        #[arg(long)]
        dry_run: bool,
    },
    /// Manage the tenant's own keys for providers
    #[command(subcommand)]
    Key(CloudKeyCommand),
    /// Create, reach, look up and stop one browser on a live account, which is charged for it
    Check { provider: ProviderArg },
}

#[derive(Subcommand)]
pub enum CloudKeyCommand {
    /// Store the key that comes on standard input
    Set { provider: ProviderArg },
    /// Go back to the key in the harness's environment
    Rm { provider: ProviderArg },
}
