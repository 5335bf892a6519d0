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
mod signals;
mod views;

use std::process::ExitCode;

use borrowser_shared::{process, telemetry::Program};
use clap::Parser;

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if let Some(status) = harness_svc::run_if_helper() {
        return status;
    }
    let args = args::Args::parse();
    let program = match &args.command {
        #[cfg(target_os = "linux")]
        args::Command::Serve(serve) => {
            // It outlives the command that started it, and must not keep that one's locks or pipes.
            if serve.background {
                let _ = harness_svc::close_inherited_descriptors();
            }
            Program::Server("borrowser")
        }
        _ => Program::Command,
    };
    process::run(program, commands::run(args))
}
