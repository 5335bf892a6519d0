//! One replica of a fleet's vault.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use borrowser_proto::Role;
use borrowser_shared::{
    Result,
    db::Db,
    error, fail,
    grpc::{self, Exposure, Listener, Load},
    process,
    telemetry::Program,
};
use clap::{Parser, Subcommand, ValueEnum};
use tokio_util::sync::CancellationToken;
use vault_svc::{Backends, KeySource, Settings, Vault, lock::Turns};

/// Serves Borrowser's vault. BORROWSER_DATABASE_URL and BORROWSER_REDIS_URL say where its data
/// and locks are; they and BORROWSER_MASTER_KEYS hold secrets, so they have no flags.
#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The address for gRPC
    #[arg(
        long,
        env = "BORROWSER_LISTEN",
        default_value = "127.0.0.1:7460",
        value_name = "ADDRESS"
    )]
    listen: SocketAddr,
    /// The ring of master keys, one to a line, oldest first
    #[arg(long, env = "BORROWSER_MASTER_KEY_FILE", value_name = "FILE")]
    master_key_file: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    exposure: Exposure,
}

#[derive(Subcommand)]
enum Command {
    /// Print a new master key
    Keygen,
    /// Write a token for the default tenant straight to the database, and print it
    Token {
        #[arg(long)]
        role: FirstRole,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum FirstRole {
    Admin,
    Harness,
}

fn main() -> ExitCode {
    let args = Args::parse();
    process::run(Program::Server("vault-svc"), async {
        match args.command {
            None => serve(args).await?,
            Some(Command::Keygen) => println!("{}", vault_svc::new_key_line().expose()),
            Some(Command::Token { role }) => {
                let role = match role {
                    FirstRole::Admin => Role::Admin,
                    FirstRole::Harness => Role::Harness,
                };
                let db = Db::connect(&process::required("BORROWSER_DATABASE_URL")?).await?;
                println!("{}", vault_svc::bootstrap_token(&db, role).await?.expose());
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn serve(args: Args) -> Result<()> {
    let keys = match (args.master_key_file, process::optional("BORROWSER_MASTER_KEYS")?) {
        (Some(path), None) => KeySource::File(path),
        (None, Some(keys)) => KeySource::Inline(keys.into()),
        (Some(_), Some(_)) => {
            fail!(
                InvalidArgument,
                "set BORROWSER_MASTER_KEYS or BORROWSER_MASTER_KEY_FILE, not both"
            )
        }
        (None, None) => {
            return Err(error!(
                KeyMissing,
                "there is no master key; set BORROWSER_MASTER_KEYS or BORROWSER_MASTER_KEY_FILE \
                 (for a new store, make one with `vault-svc keygen`)"
            ));
        }
    };
    let (listener, address) = Listener::tcp(args.listen, &args.exposure).await?;
    let backends = Backends {
        db: Db::connect(&process::required("BORROWSER_DATABASE_URL")?).await?,
        turns: Turns::redis(&process::required("BORROWSER_REDIS_URL")?).await?,
        keys,
        local_tokens: None,
    };
    let vault = Vault::open(backends, args.settings).await?;
    let (signal, stop) = (process::stop_signal()?, CancellationToken::new());
    let serving = grpc::serve(listener, args.load.govern(vault.router()?), stop.clone());
    process::announce_ready(&format!("grpc={address}"));
    tokio::try_join!(serving, async {
        signal.await;
        vault.drain().await;
        stop.cancel();
        Ok(())
    })?;
    vault.stop().await;
    Ok(())
}
