//! What each command does.

mod admin;
mod borrows;
mod check;
mod cloud;
mod doctor;
mod export;
mod fetch;
mod history;
mod login;
mod sessions;
mod webhook;

use std::process::ExitCode;

use borrowser_proto::StartBorrow;
use borrowser_shared::{Result, grpc};
use clap::CommandFactory;
use tracing::Instrument;

use crate::{
    args::{Args, ClientCommand, Command},
    client::Client,
    import, loan,
    output::Output,
    runs,
};

pub async fn run(args: Args) -> Result<ExitCode> {
    let output = Output { json: args.json };
    match args.command {
        #[cfg(target_os = "linux")]
        Command::Serve(serve) => crate::embedded::serve(*serve).await?,
        #[cfg(target_os = "linux")]
        Command::Stop => {
            let stopped = crate::embedded::stop().await?;
            output.say(
                &serde_json::json!({"stopped": stopped}),
                if stopped { "stopped" } else { "no server is running" },
            );
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "borrowser", &mut script);
            crate::output::print(String::from_utf8_lossy(&script));
        }
        Command::Client(command) => {
            let client = Client::connect(args.tls).await?;
            return call(&client, output, *command).instrument(command_span()).await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The root of a command's trace, unless whoever ran it has one in `TRACEPARENT`.
fn command_span() -> tracing::Span {
    let span = tracing::info_span!("borrowser", otel.kind = "client");
    let parent = std::env::var("TRACEPARENT").ok().and_then(|parent| parent.parse().ok());
    let headers = parent.map(|parent| (http::HeaderName::from_static("traceparent"), parent));
    borrowser_shared::telemetry::join(&span, &headers.into_iter().collect());
    span
}

async fn call(client: &Client, output: Output, command: ClientCommand) -> Result<ExitCode> {
    use ClientCommand::*;
    match command {
        Login { name, link: true, expires, limits, .. } => {
            login::link(client, output, name, expires, limits).await
        }
        Login { name, no_open, limits, command, .. } if command.is_empty() => {
            return login::window(client, output, loan::terms(name, &limits), no_open).await;
        }
        Check { name, limits } => {
            return check::run(client, output, loan::terms(name, &limits)).await;
        }
        Console { no_open } => login::console(client, output, no_open).await,
        Webhook(command) => webhook::run(client, output, command).await,
        Health { live } => grpc::probe(client.link.clone(), live)
            .await
            .map(|()| output.say(&serde_json::json!({"ok": true}), "ok")),
        Login { name, limits, command, .. } => {
            let terms = StartBorrow { login: true, ..loan::terms(name, &limits) };
            return loan::run_with_browser(client, terms, &command).await;
        }
        Borrow { name, persist, check, limits, command } => {
            let terms = StartBorrow { persist, check, ..loan::terms(name, &limits) };
            return loan::run_with_browser(client, terms, &command).await;
        }
        Fetch { name, url, persist, screenshot, limits } => {
            let terms = StartBorrow { persist, ..loan::terms(name, &limits) };
            return fetch::run(client, output, terms, &url, screenshot).await;
        }
        Run { file, session, detach, cloud } => {
            return runs::start(client.clone(), output, file, session, cloud, detach).await;
        }
        Runs(command) => runs::manage(client.clone(), output, command).await,
        Cloud(command) => cloud::run(client, output, command).await,
        Doctor => doctor::run(client, output).await,
        Create { name, policy } => sessions::create(client, output, name, policy.try_into()?).await,
        Set { name, policy } => sessions::set(client, output, name, policy.try_into()?).await,
        Ls { limit } => sessions::list(client, output, limit.unwrap_or(usize::MAX)).await,
        Show { name } => sessions::show(client, output, name).await,
        Rm { name, yes } => sessions::remove(client, output, name, yes).await,
        Import(args) => import::run(client, output, args).await,
        Export { name, format, output: path, version } => {
            return export::run(client, output, name, version, format, &path).await;
        }
        Versions { name } => history::list(client, output, name).await,
        Rollback { name, version } => history::rollback(client, output, name, version).await,
        Verify { name } => history::verify(client, output, name).await,
        Borrows(command) => borrows::run(client, output, command).await,
        Tenant(command) => admin::tenant(client, output, command).await,
        Token(command) => admin::token(client, output, command).await,
        Key(command) => admin::key(client, output, command).await,
        Audit(args) => admin::audit(client, output, args).await,
    }
    .map(|()| ExitCode::SUCCESS)
}
