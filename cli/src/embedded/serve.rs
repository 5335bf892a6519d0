//! Running the embedded server.

use std::{
    fs::{self, File},
    io::Write,
    net::SocketAddr,
    path::Path,
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::Request,
    middleware::{self, Next},
};
use borrowser_shared::{
    Result,
    clock::parse_positive,
    db::Db,
    fail, files,
    grpc::{self, Exposure, Link, Listener, Load},
    process,
    secret::Secret,
};
use harness_svc::{Harness, VaultClient};
use http::header::AUTHORIZATION;
use http_body_util::BodyExt;
use tokio::{net::UnixListener, sync::watch};
use tokio_util::sync::CancellationToken;
use vault_svc::{KeySource, LocalTokens, Vault, lock::Turns};

use super::{
    control::FAILED,
    home::{Home, SOCKET},
};

#[derive(clap::Args)]
pub struct ServeArgs {
    /// Also serve gRPC on this TCP address, to callers that have a token
    #[arg(long, env = "BORROWSER_LISTEN", value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// A server that was started by another command exits after this long with nothing to do
    #[arg(long, env = "BORROWSER_IDLE_EXIT", default_value = "30m", value_name = "DURATION", value_parser = parse_positive)]
    idle_exit: Duration,
    #[arg(long, hide = true)]
    pub background: bool,
    #[command(flatten)]
    vault: vault_svc::Settings,
    #[command(flatten)]
    harness: harness_svc::Settings,
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    exposure: Exposure,
}

pub async fn serve(args: ServeArgs) -> Result<()> {
    let background = args.background;
    if background {
        rustix::process::setsid().map_err(std::io::Error::from)?;
    }
    run(args).await.inspect_err(|error| {
        if background {
            crate::output::print(format_args!(
                "{FAILED} {} {}",
                error.reason.as_str_name(),
                error.message
            ));
        }
    })
}

async fn run(args: ServeArgs) -> Result<()> {
    let (home, signal) = (Home::open()?, process::stop_signal()?);
    let Some(sole_server) = claim(&home, args.background).await? else {
        process::announce_ready("(another server)");
        return Ok(());
    };
    let tokens = LocalTokens::generate();
    let (vault, harness) = open_services(&home, &args, &tokens).await?;
    let calls = Calls::default();
    let router = calls.count(harness.governed_router(&args.load)?);

    let socket = home.socket()?;
    let _ = fs::remove_file(&socket);
    let mut listeners = vec![(
        Listener::unix(UnixListener::bind(&socket)?),
        as_owner(router.clone(), &tokens.owner)?,
    )];
    let mut addresses = format!("socket={}", home.file(SOCKET).display());
    if let Some(address) = args.listen {
        let (listener, address) = Listener::tcp(address, &args.exposure).await?;
        listeners.push((listener, router));
        addresses += &format!(" grpc={address}");
    }
    process::announce_ready(&format!("{addresses} cdp={}", harness.cdp_address()));

    let stop = CancellationToken::new();
    let serving =
        listeners.into_iter().map(|(listener, router)| grpc::serve(listener, router, stop.clone()));
    let stopping = async {
        tokio::select! {
            () = signal => {}
            () = calls.idle_for(args.idle_exit, &harness), if args.background => {}
        }
        harness.drain(Duration::ZERO).await;
        let _ = fs::remove_file(&socket);
        stop.cancel();
        Ok(())
    };
    let served = tokio::try_join!(futures::future::try_join_all(serving), stopping);
    harness.stop().await;
    vault.stop().await;
    // Never dropped, so that `stop` sees the lock come free only when the process is gone.
    std::mem::forget(sole_server);
    served.map(drop)
}

async fn open_services(
    home: &Home,
    args: &ServeArgs,
    tokens: &LocalTokens,
) -> Result<(Vault, Harness)> {
    let backends = vault_svc::Backends {
        db: Db::open_file(&home.file("vault.db")).await?,
        turns: Turns::in_process(),
        keys: KeySource::ManagedFile(home.file("master.key")),
        local_tokens: Some(tokens.clone()),
    };
    let vault = Vault::open(backends, args.vault.clone()).await?;
    let link = Link::in_process(vault.router()?);
    let backends = harness_svc::Backends {
        db: Db::open_file(&home.file("harness.db")).await?,
        vault: VaultClient::new(|| Ok(link.clone()), &tokens.harness)?,
        key: harness_svc::KeySource::ManagedFile(home.file("harness.key")),
        fleet: None,
    };
    let mut settings = args.harness.clone();
    let port_file = home.file("web.port");
    if settings.cdp_listen.port() == 0
        && let Some(port) = last_port(&port_file, settings.cdp_listen)
    {
        settings.cdp_listen.set_port(port);
    }
    let harness = Harness::open(backends, settings, &args.exposure).await?;
    // On a full disk the server still serves.
    let _ = files::replace_private_file(
        &port_file,
        harness.cdp_address().port().to_string().as_bytes(),
    );
    Ok((vault, harness))
}

/// The web port of the last server, if it is free, so that the links in its notices still work.
fn last_port(file: &Path, mut address: SocketAddr) -> Option<u16> {
    address.set_port(fs::read_to_string(file).ok()?.parse().ok()?);
    std::net::TcpListener::bind(address).ok().map(|_| address.port())
}

/// Becomes the home's only server. One that was started in the background waits out a server
/// that is starting or stopping, and returns `None` if that one comes to listen.
async fn claim(home: &Home, background: bool) -> Result<Option<File>> {
    let mut lock = home.server_lock()?;
    while lock.try_lock().is_err() {
        if !background {
            fail!(
                InvalidArgument,
                "a server is already running in this BORROWSER_HOME; `borrowser stop` ends it"
            );
        }
        if Link::to_socket(home.socket()?).await.is_ok() {
            return Ok(None);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    lock.set_len(0)?;
    writeln!(lock, "{}", std::process::id())?;
    Ok(Some(lock))
}

/// Reaching the socket is proof enough, so a call with no token is the owner's.
fn as_owner(router: Router, owner: &Secret) -> Result<Router> {
    let owner = grpc::bearer_header(owner)?;
    Ok(router.layer(middleware::map_request(move |mut request: Request| {
        request.headers_mut().entry(AUTHORIZATION).or_insert_with(|| owner.clone());
        std::future::ready(request)
    })))
}

/// Knows whether any call is in flight: each holds a receiver until its response has been sent.
#[derive(Clone, Default)]
struct Calls(watch::Sender<()>);

impl Calls {
    fn count(&self, router: Router) -> Router {
        let calls = self.0.clone();
        router.layer(middleware::from_fn(move |request: Request, next: Next| {
            let in_flight = calls.subscribe();
            calls.send_replace(());
            let holding = move |frame| (frame, &in_flight).0;
            async { next.run(request).await.map(|body| Body::new(body.map_frame(holding))) }
        }))
    }

    async fn idle_for(&self, period: Duration, harness: &Harness) {
        loop {
            self.0.closed().await;
            let called = tokio::time::timeout(period, self.0.subscribe().changed()).await.is_ok();
            if !called && harness.is_idle() {
                return;
            }
        }
    }
}
