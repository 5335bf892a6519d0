//! One replica of a fleet's harness.

use std::{net::SocketAddr, process::ExitCode, time::Duration};

use borrowser_shared::{
    Result,
    db::Db,
    grpc::{self, ClientTls, Exposure, Link, Listener, Load},
    process,
    telemetry::Program,
};
use clap::Parser;
use harness_svc::{Backends, Harness, KeySource, Peering, Settings, VaultClient};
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
    /// The name or address at which other harnesses reach this one [default: where it listens]
    #[arg(long, env = "BORROWSER_ADVERTISE_HOST", value_name = "HOST")]
    advertise_host: Option<String>,
    /// How long borrows and steps get to finish after SIGTERM, before they are ended
    #[arg(long, env = "BORROWSER_DRAIN_GRACE", default_value = "20s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    drain_grace: Duration,
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    vault_tls: ClientTls,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    exposure: Exposure,
}

fn main() -> ExitCode {
    harness_svc::run_if_helper()
        .unwrap_or_else(|| process::run(Program::Server("harness-svc"), serve(Args::parse())))
}

async fn serve(args: Args) -> Result<ExitCode> {
    let (listener, address) = Listener::tcp(args.listen, &args.exposure).await?;
    let token = process::required("BORROWSER_VAULT_TOKEN")?.into();
    let backends = Backends {
        vault: VaultClient::new(|| Link::to_url(&args.vault_url, &args.vault_tls), &token)?,
        db: Db::connect(&process::required("BORROWSER_DATABASE_URL")?).await?,
        key: KeySource::Inline(process::required("BORROWSER_HARNESS_KEY")?.into()),
        fleet: Some(Peering {
            grpc: address,
            host: args.advertise_host,
            tls: args.vault_tls.clone(),
        }),
    };
    let harness = Harness::open(backends, args.settings, &args.exposure).await?;
    let (signal, stop) = (process::stop_signal()?, CancellationToken::new());
    let serving = grpc::serve(listener, harness.governed_router(&args.load)?, stop.clone());
    process::announce_ready(&format!("grpc={address} cdp={}", harness.cdp_address()));
    tokio::try_join!(serving, async {
        signal.await;
        harness.drain(args.drain_grace).await;
        stop.cancel();
        Ok(())
    })?;
    harness.stop().await;
    Ok(ExitCode::SUCCESS)
}
