//! The command line's grammar and help.

mod admin;
mod cloud;
mod policy;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use borrowser_proto::ExportFormat;
use borrowser_shared::{clock::parse_positive, grpc::ClientTls};
use clap::{Parser, Subcommand, ValueEnum};
use humantime::parse_duration;

pub use self::{
    admin::{AuditArgs, KeyCommand, TenantArgs, TenantCommand, TokenCommand, WebhookCommand},
    cloud::{CloudArgs, CloudCommand, CloudKeyCommand, ProviderArg},
    policy::PolicyArgs,
};

const AFTER_HELP: &str = "\
Examples:
  borrowser import acme state.json --site https://acme.example
  borrowser fetch acme https://acme.example/invoices
  borrowser borrow acme --persist -- python3 script.py     # script.py connects to $CDP_URL

With BORROWSER_URL and BORROWSER_TOKEN, commands go to that server. Otherwise they go to the
embedded one in BORROWSER_HOME, which starts when it is needed and keeps its settings until
`borrowser stop`.";

/// Sign in once, then lend the signed-in browser to any number of runs.
#[derive(Parser)]
#[command(name = "borrowser", version, after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Report in JSON
    #[arg(long, global = true, display_order = 1000, help_heading = "Output")]
    pub json: bool,
    #[command(flatten, next_help_heading = "Connection")]
    pub tls: ClientTls,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the embedded server in the foreground
    #[cfg(target_os = "linux")]
    Serve(Box<crate::embedded::ServeArgs>),
    /// Stop the embedded server, once its borrows have written back
    #[cfg(target_os = "linux")]
    Stop,
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(flatten)]
    Client(Box<ClientCommand>),
}

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Check that browsers can be lent, and name the fix if not
    Doctor,
    /// Make a session that nobody has signed in to yet
    #[command(mut_arg("site", |site| site.required(true)))]
    Create {
        name: String,
        #[command(flatten)]
        policy: PolicyArgs,
    },
    /// Change a session's policy
    Set {
        name: String,
        #[command(flatten)]
        policy: PolicyArgs,
    },
    /// Sign in by hand in a login window, or let CMD do it through $CDP_URL and exit with 0
    Login {
        name: String,
        /// Print a link with which somebody else can sign in once, and return
        #[arg(long, conflicts_with_all = ["command", "wait", "idle_timeout", "max_lifetime"])]
        link: bool,
        /// How long the link can be opened for [default: 15m]
        #[arg(long, value_name = "DURATION", value_parser = parse_positive, requires = "link")]
        expires: Option<Duration>,
        /// Only print the window's address
        #[arg(long, conflicts_with = "command")]
        no_open: bool,
        #[command(flatten)]
        limits: Limits,
        #[arg(last = true, value_name = "CMD", help_heading = "Command")]
        command: Vec<OsString>,
    },
    /// Say whether a login works; the status is 0 if so, 77 if not, and 1 if it cannot be told
    Check {
        name: String,
        #[command(flatten)]
        limits: Limits,
    },
    /// Open the console, signed in
    Console {
        /// Only print the link
        #[arg(long)]
        no_open: bool,
    },
    /// Say where notices of dead logins, parked or failed runs and cloud trouble go
    #[command(subcommand)]
    Webhook(WebhookCommand),
    /// Exit with 0 if the server is ready
    Health {
        /// If it is running at all
        #[arg(long)]
        live: bool,
    },
    /// Store a login from a file, a profile folder or a running browser
    Import(ImportArgs),
    /// Write a version to a file that other tools read
    Export {
        name: String,
        #[arg(long)]
        format: Format,
        /// The file to write, with mode 0600; - is standard output
        #[arg(short, long, value_name = "PATH")]
        output: PathBuf,
        /// [default: the active one]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        version: Option<u64>,
    },
    /// Lend a signed-in browser to CMD as $CDP_URL; status 77 from CMD reports a sign-out
    Borrow {
        name: String,
        /// Take the writer lock and store the browser's state afterwards, even if CMD fails
        #[arg(long)]
        persist: bool,
        /// Check the login first, and exit with 77 without running CMD if that fails
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        limits: Limits,
        #[arg(last = true, required = true, value_name = "CMD", help_heading = "Command")]
        command: Vec<OsString>,
    },
    /// List, show and end borrows
    #[command(subcommand)]
    Borrows(BorrowsCommand),
    /// Open a page signed in, and print its text
    Fetch {
        name: String,
        url: String,
        /// Store the browser's state afterwards
        #[arg(long)]
        persist: bool,
        /// Also save a PNG of the page
        #[arg(long, value_name = "FILE")]
        screenshot: Option<PathBuf>,
        #[command(flatten)]
        limits: Limits,
    },
    /// Run a file's steps in sandboxes, follow its log, and exit with its outcome
    Run {
        /// The run file; the folder around it is uploaded too
        file: PathBuf,
        /// Use this session in place of the file's browser_session
        #[arg(long, value_name = "NAME")]
        session: Option<String>,
        /// Print the run's id and return at once
        #[arg(long)]
        detach: bool,
        #[command(flatten)]
        cloud: CloudArgs,
    },
    /// List, follow, approve and end runs
    #[command(subcommand)]
    Runs(RunsCommand),
    /// See to cloud browsers and providers' keys
    #[command(subcommand)]
    Cloud(CloudCommand),
    /// List sessions, by name
    Ls {
        /// How many to list [default: all]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Show a session, with counts of its cookies but no values
    Show { name: String },
    /// List a session's kept versions, newest first
    Versions { name: String },
    /// Make a copy of an earlier version the active one
    Rollback {
        name: String,
        #[arg(value_name = "N")]
        version: u64,
    },
    /// Destroy a session, its versions and its key
    Rm {
        name: String,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Open every kept version, and fail if any is damaged
    Verify {
        /// [default: every session]
        name: Option<String>,
    },
    /// Manage tenants and their limits
    #[command(subcommand)]
    Tenant(TenantCommand),
    /// Manage bearer tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Manage master keys
    #[command(subcommand)]
    Key(KeyCommand),
    /// List reads, changes and denials, newest first
    Audit(AuditArgs),
}

#[derive(clap::Args)]
pub struct Limits {
    /// How long to queue for the writer lock and a browser [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub wait: Option<Duration>,
    /// End the borrow after this long with no CDP command [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    pub idle_timeout: Option<Duration>,
    /// End the borrow after this long in any case [default: 4h]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    pub max_lifetime: Option<Duration>,
    #[command(flatten)]
    pub cloud: CloudArgs,
}

#[derive(clap::Args)]
pub struct ImportArgs {
    /// The session; it is created if need be
    pub name: String,
    /// A storageState, a cookie export, a cookies.txt, a Cookie: header, or a Chromium profile as
    /// a folder or .tar.gz; - is standard input
    #[arg(required_unless_present = "from_cdp", conflicts_with = "from_cdp")]
    pub path: Option<PathBuf>,
    /// The session's site
    #[arg(long, value_name = "URL")]
    pub site: Option<String>,
    /// Capture the site's login from a running browser, such as http://localhost:9222
    #[arg(long, value_name = "URL")]
    pub from_cdp: Option<String>,
    /// With --from-cdp: take this site too, such as an identity provider; may be repeated
    #[arg(long, value_name = "HOST", conflicts_with = "path")]
    pub include_site: Vec<String>,
    /// With --from-cdp: take every site
    #[arg(long, conflicts_with = "path")]
    pub all_sites: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// Playwright's storageState
    StorageState,
    /// For curl, wget and yt-dlp
    CookiesTxt,
    /// A Chromium user data directory as .tar.gz
    Profile,
}

impl From<Format> for ExportFormat {
    fn from(format: Format) -> Self {
        match format {
            Format::StorageState => Self::StorageState,
            Format::CookiesTxt => Self::CookiesTxt,
            Format::Profile => Self::Profile,
        }
    }
}

#[derive(Subcommand)]
pub enum BorrowsCommand {
    /// List borrows, newest first
    Ls {
        /// Only this session's
        #[arg(long, value_name = "NAME")]
        session: Option<String>,
        /// How many to list
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
    },
    /// Show a borrow and its outcome
    Show { id: String },
    /// End a borrow, and wait for its write-back
    End { id: String },
}

#[derive(Subcommand)]
pub enum RunsCommand {
    /// List runs, newest first
    Ls {
        /// How many to list
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
    },
    /// Show where a run stands
    Show { id: String },
    /// Print a run's events and its steps' output
    Logs {
        id: String,
        /// Go on until the run ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Save what the finished steps left in /work/out, in a new or empty folder
    Output { id: String, dir: PathBuf },
    /// Let a parked run go on
    Approve {
        #[arg(required_unless_present = "session", conflicts_with = "session")]
        id: Option<String>,
        /// Every run that waits on this session's login
        #[arg(long, value_name = "NAME")]
        session: Option<String>,
    },
    /// Fail a parked run
    Reject { id: String },
    /// End a run; a step in flight still writes back
    Cancel { id: String },
}
