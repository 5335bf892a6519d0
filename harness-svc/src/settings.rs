use std::{net::SocketAddr, path::PathBuf, time::Duration};

use borrowser_shared::clock::parse_positive;
use bytesize::ByteSize;

use crate::egress::Ceiling;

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
    /// How many blank browsers wait to be lent, while there is room for them
    #[arg(long, env = "BORROWSER_SPARE_BROWSERS", default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=64))]
    pub spare_browsers: u32,
    /// How long a check waits for its page before the result is unknown
    #[arg(long, env = "BORROWSER_CHECK_TIMEOUT", default_value = "20s", value_name = "DURATION", value_parser = parse_positive)]
    pub check_timeout: Duration,
    /// The address for CDP clients and the console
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
    #[arg(long, env = "BORROWSER_NO_SANDBOX", value_parser = clap::builder::BoolishValueParser::new())]
    pub no_sandbox: bool,
    /// Where profiles are while they are lent [default: a folder in /dev/shm]
    #[arg(long, env = "BORROWSER_RUNTIME_DIR", value_name = "FOLDER")]
    pub runtime_dir: Option<PathBuf>,
    /// The most that a browser's folder, or a sandbox's /work or /tmp, may hold
    #[arg(long, env = "BORROWSER_SANDBOX_DISK", default_value = "1GiB", value_name = "SIZE")]
    pub sandbox_disk: ByteSize,
    /// The private networks that sessions may be given [default: all when embedded, else none]
    #[arg(long, env = "BORROWSER_PRIVATE_NETWORKS", value_name = "CIDR,...", value_parser = parse_networks)]
    pub private_networks: Option<Ceiling>,
    /// How many runs execute at once; further runs queue
    #[arg(long, env = "BORROWSER_MAX_RUNS", default_value_t = 8, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=10_000))]
    pub max_runs: u32,
    /// How long a harness that has gone silent keeps its runs
    #[arg(long, env = "BORROWSER_RUN_LEASE", default_value = "15s", value_name = "DURATION", value_parser = parse_positive)]
    pub run_lease: Duration,
    /// Folders that every step can read, such as a virtualenv; each one's bin goes on PATH
    #[arg(long, env = "BORROWSER_STEP_MOUNTS", value_name = "FOLDER:...", value_delimiter = ':')]
    pub step_mounts: Vec<PathBuf>,
    /// How much of one step's stdout and stderr is kept
    #[arg(long, env = "BORROWSER_MAX_STEP_LOG", default_value = "8MiB", value_name = "SIZE")]
    pub max_step_log: ByteSize,
    /// The most that /work/out may hold when a step ends
    #[arg(long, env = "BORROWSER_MAX_RUN_OUTPUT", default_value = "256MiB", value_name = "SIZE")]
    pub max_run_output: ByteSize,
    /// How long a harness may be silent before others end its borrows and stop its cloud browsers
    #[arg(long, env = "BORROWSER_HARNESS_LEASE", default_value = "30s", value_name = "DURATION", value_parser = parse_positive)]
    pub harness_lease: Duration,
    /// How many cloud browsers this harness has at once; further borrows queue
    #[arg(long, env = "BORROWSER_MAX_CLOUD_BROWSERS", default_value_t = 10, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub max_cloud_browsers: u32,
    /// How long a provider gets to answer a create
    #[arg(long, env = "BORROWSER_CLOUD_CREATE_TIMEOUT", default_value = "60s", value_name = "DURATION", value_parser = parse_positive)]
    pub cloud_create_timeout: Duration,
    /// How much longer a browser that was not found is still looked for
    #[arg(long, env = "BORROWSER_CLOUD_MARGIN", default_value = "2m", value_name = "DURATION", value_parser = parse_positive)]
    pub cloud_margin: Duration,
}

fn parse_networks(text: &str) -> Result<Ceiling, ipnet::AddrParseError> {
    let networks = text.split(',').map(str::trim).filter(|network| !network.is_empty());
    networks.map(str::parse).collect::<Result<_, _>>().map(Ceiling::Networks)
}
