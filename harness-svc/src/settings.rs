use std::{net::SocketAddr, path::PathBuf, time::Duration};

use borrowser_shared::clock::parse_positive;

/// What an operator can tune, embedded or in a fleet.
#[derive(clap::Args, Clone)]
#[group(id = "harness")]
#[command(next_help_heading = "Harness")]
pub struct Settings {
    /// How many browsers run at once; further borrows queue
    #[arg(long, env = "BORROWSER_MAX_BROWSERS", default_value_t = 8, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub max_browsers: u32,
    /// How long a borrow lasts without a heartbeat from its client
    #[arg(long, env = "BORROWSER_BORROW_LEASE", default_value = "15s", value_name = "DURATION", value_parser = parse_positive)]
    pub borrow_lease: Duration,
    /// The address for CDP clients
    #[arg(
        long,
        env = "BORROWSER_CDP_LISTEN",
        default_value = "127.0.0.1:0",
        value_name = "ADDRESS"
    )]
    pub cdp_listen: SocketAddr,
    /// How clients reach that address, such as wss://harness.example.com:7462
    #[arg(long, env = "BORROWSER_CDP_PUBLIC_URL", value_name = "URL")]
    pub cdp_public_url: Option<url::Url>,
    /// The Chromium or Chrome binary [default: the system's]
    #[arg(long, env = "BORROWSER_CHROMIUM", value_name = "FILE")]
    pub chromium: Option<PathBuf>,
    /// The bubblewrap binary
    #[arg(long, env = "BORROWSER_BWRAP", default_value = "bwrap", value_name = "FILE")]
    pub bwrap: PathBuf,
    /// Run browsers with no sandbox, where they can reach this user's files and network
    #[arg(long, env = "BORROWSER_NO_SANDBOX")]
    pub no_sandbox: bool,
    /// Where profiles are while they are lent [default: a folder in /dev/shm]
    #[arg(long, env = "BORROWSER_RUNTIME_DIR", value_name = "FOLDER")]
    pub runtime_dir: Option<PathBuf>,
}
