//! One replica of a fleet's harness.

use std::{net::SocketAddr, process::ExitCode};

use borrowser_shared::{
    Result,
    db::Db,
    grpc::{self, ClientTls, Exposure, Link, Listener},
    process,
};
use clap::Parser;
use harness_svc::{Backends, Harness, KeySource, Settings, VaultClient};
use tokio_util::sync::CancellationToken;

/// Serves Borrowser's harness. BORROWSER_DATABASE_URL says where its records are,
/// BORROWSER_VAULT_TOKEN is its identity, and BORROWSER_HARNESS_KEY (from `vault-svc keygen`) seals
/// its runs. They hold secrets, so they have no flags.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The address for gRPC. The vault's calls are served here too
    #[arg(
        long,
        env = "BORROWSER_LISTEN",
        default_value = "127.0.0.1:7461",
        value_name = "ADDRESS"
    )]
    listen: SocketAddr,
    /// Where the vault is
    #[arg(long, env = "BORROWSER_VAULT_URL", value_name = "URL")]
    vault_url: String,
    #[command(flatten)]
    vault_tls: ClientTls,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    exposure: Exposure,
}

fn main() -> ExitCode {
    harness_svc::run_if_helper().unwrap_or_else(|| {
        let args = Args::parse();
        process::start_logging();
        process::run(serve(args))
    })
}

async fn serve(args: Args) -> Result<ExitCode> {
    let (listener, address) = Listener::tcp(args.listen, &args.exposure).await?;
    let token = process::required("BORROWSER_VAULT_TOKEN")?.into();
    let backends = Backends {
        vault: VaultClient::new(|| Link::to_url(&args.vault_url, &args.vault_tls), &token)?,
        db: Db::connect(&process::required("BORROWSER_DATABASE_URL")?).await?,
        key: KeySource::Inline(process::required("BORROWSER_HARNESS_KEY")?.into()),
        embedded: false,
    };
    let harness = Harness::open(backends, args.settings, &args.exposure).await?;
    let (signal, stop) = (process::stop_signal()?, CancellationToken::new());
    let serving = grpc::serve(listener, harness.router().await?, stop.clone());
    process::announce_ready(&format!("grpc={address} cdp={}", harness.cdp_address()));
    tokio::try_join!(serving, async {
        signal.await;
        harness.drain().await;
        stop.cancel();
        Ok(())
    })?;
    harness.stop().await;
    Ok(ExitCode::SUCCESS)
}
