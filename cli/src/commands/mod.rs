//! What each command does.

mod admin;
mod borrows;
mod cloud;
mod doctor;
mod export;
mod fetch;
mod history;
mod sessions;

use std::process::ExitCode;

use borrowser_proto::StartBorrow;
use borrowser_shared::Result;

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
        Command::Client(command) => {
            return call(&Client::connect(args.tls).await?, output, *command).await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn call(client: &Client, output: Output, command: ClientCommand) -> Result<ExitCode> {
    use ClientCommand::*;
    match command {
        Login { name, limits, command } => {
            let terms = StartBorrow { login: true, ..loan::terms(name, &limits) };
            return loan::run_with_browser(client, terms, &command).await;
        }
        Borrow { name, persist, limits, command } => {
            let terms = StartBorrow { persist, ..loan::terms(name, &limits) };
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
        Ls => sessions::list(client, output).await,
        Show { name } => sessions::show(client, output, name).await,
        Rm { name, yes } => sessions::remove(client, output, name, yes).await,
        Import(args) => import::run(client, output, args).await,
        Export { name, format, output: path, version } => {
            export::run(client, output, name, version, format, &path).await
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
