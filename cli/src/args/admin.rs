//! The commands for tenants, tokens, keys and the audit trail.

use std::time::Duration;

use borrowser_proto::Role;
use borrowser_shared::clock::parse_positive;
use bytesize::ByteSize;
use clap::{Subcommand, ValueEnum};
use humantime::parse_duration;

#[derive(Subcommand)]
pub enum TenantCommand {
    /// Make a tenant
    Create(TenantArgs),
    /// Change a tenant's limits
    Set(TenantArgs),
    /// List tenants and what they store
    Ls,
    /// Remove a tenant that has no sessions, and its tokens
    Rm { name: String },
}

#[derive(clap::Args)]
pub struct TenantArgs {
    pub name: String,
    /// Browsers open at once; 0 for no limit
    #[arg(long, value_name = "N")]
    pub max_browsers: Option<u32>,
    /// Bytes stored, such as 5GiB; 0 for no limit
    #[arg(long, value_name = "SIZE")]
    pub max_bytes: Option<ByteSize>,
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Make a token and print it, this once
    Create {
        /// Stands for the token in versions and the audit trail
        name: String,
        #[arg(long)]
        role: RoleArg,
        /// Cover only sessions that match, with * and ?; may be repeated
        #[arg(long, value_name = "PATTERN")]
        session: Vec<String>,
        /// Stop working after this long, such as 90d
        #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
        expires: Option<Duration>,
        /// [default: your own]
        #[arg(long, value_name = "NAME")]
        tenant: Option<String>,
    },
    /// List tokens, without their secrets
    Ls {
        /// [default: your own]
        #[arg(long, value_name = "NAME")]
        tenant: Option<String>,
    },
    /// Stop a token from working
    Revoke { id: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum RoleArg {
    /// Sees sessions and borrows them
    Borrower,
    /// Also creates, changes, imports, exports and removes them
    Operator,
    /// Also manages tokens and reads the audit trail
    Admin,
    /// A harness's own identity
    Harness,
}

impl From<RoleArg> for Role {
    fn from(role: RoleArg) -> Self {
        match role {
            RoleArg::Borrower => Self::Borrower,
            RoleArg::Operator => Self::Operator,
            RoleArg::Admin => Self::Admin,
            RoleArg::Harness => Self::Harness,
        }
    }
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// List master keys and how many sessions each wraps
    Ls,
    /// Rewrap every data key under a new master key; repeat it to finish one that was cut off
    Rotate,
    /// Forget a master key that wraps nothing
    Retire { id: String },
}

#[derive(clap::Args)]
pub struct AuditArgs {
    /// Only this session's events
    #[arg(long, value_name = "NAME")]
    pub session: Option<String>,
    /// Only events by the token of this name
    #[arg(long, value_name = "NAME")]
    pub actor: Option<String>,
    /// Only this action, such as borrow or export
    #[arg(long)]
    pub action: Option<String>,
    /// Only denials
    #[arg(long)]
    pub denied: bool,
    /// Only events this recent, such as 24h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub since: Option<Duration>,
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub limit: usize,
}

#[derive(Subcommand)]
pub enum WebhookCommand {
    /// Send the tenant's notices to URL, and print a new signing secret; - reads it from stdin
    Set { url: String },
    /// Show where they go, and how many have not been taken
    Show,
    /// Send a notice now, and fail unless it is taken
    Test,
    /// Send no more, and drop those that are queued
    Rm,
}
