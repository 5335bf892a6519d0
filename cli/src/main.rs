//! The `borrowser` command: a gRPC client, and on Linux the embedded server too.

mod args;
mod client;
mod commands;
#[cfg(target_os = "linux")]
mod embedded;
mod import;
mod loan;
mod output;
mod runs;
mod views;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if let Some(status) = harness_svc::run_if_helper() {
        return status;
    }
    borrowser_shared::process::run(commands::run(args::Args::parse()))
}
