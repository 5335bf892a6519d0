//! `borrowser run` and `borrowser runs`.

mod file;
mod folder;
mod follow;

use std::{path::PathBuf, process::ExitCode};

use borrowser_proto::{approve_runs_request::Which, *};
use borrowser_shared::{
    Error, Result, fail,
    ids::RequestId,
    snapshot::{self, archive},
};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use self::follow::{Style, print_log};
use crate::{
    args::{CloudArgs, RunsCommand},
    client::{Client, pages, upload},
    output::{self, Output, count},
    views,
};

pub async fn start(
    mut client: Client,
    output: Output,
    path: PathBuf,
    session: Option<String>,
    cloud: CloudArgs,
    detach: bool,
) -> Result<ExitCode> {
    let (spec, files) = (file::read(&path, session, cloud)?, folder::files_around(&path)?);
    let size = files.iter().map(|file| file.header.size).sum();
    let folder = snapshot::piped(move |sink| archive::write(&files, sink).map(drop));
    let first = StartRunRequest {
        spec: Some(spec),
        request_id: RequestId::generate().to_string(),
        ..Default::default()
    };
    let piece = |folder, last| StartRunRequest { folder, last, ..Default::default() };
    let started = upload(first, folder, Some(size), piece, async |messages| {
        client.runs().start_run(messages).await
    });
    let run = started.await?.run.unwrap_or_default();
    if detach {
        output.say(&views::run(&run), &run.id);
        return Ok(ExitCode::SUCCESS);
    }

    let id = run.id;
    output::status(format_args!(
        "run {id}; it goes on without this command, and `borrowser runs cancel {id}` ends it"
    ));
    print_log(&mut client, &id, true, if output.json { Style::Aside } else { Style::Plain })
        .await?;
    let run = get(&client, id).await?;
    if output.json {
        output.details(&views::run(&run));
    }
    match (run.state(), run.failure) {
        (_, Some(failure)) => Err(failure.into()),
        (RunState::Succeeded, _) => Ok(ExitCode::SUCCESS),
        _ => Ok(ExitCode::FAILURE),
    }
}

pub async fn manage(mut client: Client, output: Output, command: RunsCommand) -> Result<()> {
    let (mut runs, columns) = (
        client.runs(),
        ["id", "state", "step", "session", "failure_code", "started_by", "created_at"],
    );
    let show = |run: Option<Run>| output.details(&views::run(&run.unwrap_or_default()));
    match command {
        RunsCommand::Ls { limit } => {
            let listed = pages(limit, async |page_size, page_token| {
                let page = runs
                    .list_runs(ListRunsRequest { page_size, page_token, ..Default::default() })
                    .await?
                    .into_inner();
                Ok((page.runs, page.next_page_token))
            });
            output.list(
                listed.await?.iter().map(views::run),
                &columns,
                "no runs yet; `borrowser run FILE` starts one",
            );
        }
        RunsCommand::Show { id } => show(Some(get(&client, id).await?)),
        RunsCommand::Logs { id, follow } => {
            print_log(
                &mut client,
                &id,
                follow,
                if output.json { Style::JsonLines } else { Style::Plain },
            )
            .await?;
        }
        RunsCommand::Output { id, dir } => save_output(&client, output, id, dir).await?,
        RunsCommand::Approve { id, session } => {
            let which = id.map(Which::Id).or(session.map(Which::Session));
            let released = runs.approve_runs(ApproveRunsRequest { which }).await?.into_inner().runs;
            output.list(
                released.iter().map(views::run),
                &columns,
                "no run is waiting for that login",
            );
        }
        RunsCommand::Reject { id } => {
            show(runs.reject_run(RejectRunRequest { id }).await?.into_inner().run)
        }
        RunsCommand::Cancel { id } => {
            show(runs.cancel_run(CancelRunRequest { id }).await?.into_inner().run)
        }
    }
    Ok(())
}

async fn get(client: &Client, id: String) -> Result<Run> {
    Ok(client.runs().get_run(GetRunRequest { id }).await?.into_inner().run.unwrap_or_default())
}

/// A step chose the names, so they go only where they can replace nothing.
async fn save_output(client: &Client, output: Output, id: String, dir: PathBuf) -> Result<()> {
    if std::fs::read_dir(&dir).is_ok_and(|mut entries| entries.next().is_some()) {
        fail!(
            InvalidArgument,
            "{} is not empty, and the run's files could replace yours; give a new folder",
            dir.display()
        );
    }
    let messages =
        client.runs().download_run_output(DownloadRunOutputRequest { id }).await?.into_inner();
    let mut content =
        std::pin::pin!(messages.map_ok(|message| message.data).map_err(Error::from).peekable());
    let (root, has_output) = (dir.clone(), content.as_mut().peek().await.is_some());
    borrowser_shared::files::create_private_dir(&dir)?;
    let files = match has_output {
        true => {
            snapshot::unpiped(content, move |source| {
                archive::extract(source, &root, u64::MAX, false)
            })
            .await?
        }
        false => 0,
    };
    let sentence = format!("wrote {} to {}", count(files as u64, "file"), dir.display());
    output.say(&json!({"path": dir.to_string_lossy(), "files": files}), sentence);
    Ok(())
}
