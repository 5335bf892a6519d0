//! `cloud ls`, `sweep`, `adopt`, `key` and `check`.

use std::path::{Path, PathBuf};

use borrowser_proto::*;
use borrowser_shared::{Result, cloud_record::RecordLine, error, fail};
use serde_json::{Value, json};

use crate::{
    args::{CloudCommand, CloudKeyCommand},
    client::{Client, pages},
    output::{self, Output, count},
    views,
};

const RECORD_BYTES_MAX: u64 = 4096;

pub async fn run(client: &Client, output: Output, command: CloudCommand) -> Result<()> {
    match command {
        CloudCommand::Ls => list(client, output).await,
        CloudCommand::Sweep => {
            client.cloud().sweep_cloud(SweepCloudRequest {}).await?;
            list(client, output).await
        }
        CloudCommand::Adopt { dir, yes, dry_run } => {
            adopt(client, output, &dir, yes, dry_run).await
        }
        CloudCommand::Key(CloudKeyCommand::Set { provider }) => {
            output::status("reading the key from standard input");
            let key = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose())
                .await??;
            let key = key
                .filter(|key| !key.trim().is_empty())
                .ok_or_else(|| error!(InvalidArgument, "no key came; pipe it in"))?;
            set_key(client, output, provider.into(), key).await
        }
        CloudCommand::Key(CloudKeyCommand::Rm { provider }) => {
            set_key(client, output, provider.into(), String::new()).await
        }
        CloudCommand::Check { provider } => {
            let cloud = Some(CloudOptions {
                provider: Provider::from(provider).into(),
                ..Default::default()
            });
            let CheckProviderResponse { browser, browser_id } =
                client.cloud().check_provider(CheckProviderRequest { cloud }).await?.into_inner();
            let sentence = format!(
                "created {browser} as {browser_id}, connected to it, found it by its key and stopped it"
            );
            output.say(&json!({"browser": browser, "browser_id": browser_id}), sentence);
            Ok(())
        }
    }
}

async fn list(client: &Client, output: Output) -> Result<()> {
    let records = pages(usize::MAX, async |page_size, page_token| {
        let page = client
            .cloud()
            .list_cloud_records(ListCloudRecordsRequest { page_size, page_token })
            .await?
            .into_inner();
        Ok((page.records, page.next_page_token))
    });
    let columns = ["key", "provider", "state", "browser_id", "age_seconds", "last_error"];
    output.list(
        records.await?.iter().map(views::cloud_record),
        &columns,
        "no cloud browser is running or unaccounted for",
    );
    Ok(())
}

async fn set_key(
    client: &Client,
    output: Output,
    provider: Provider,
    api_key: String,
) -> Result<()> {
    let is_set = !api_key.is_empty();
    client
        .cloud()
        .set_provider_key(SetProviderKeyRequest { provider: provider.into(), api_key })
        .await?;
    output.say(
        &json!({"set": is_set}),
        if is_set {
            "stored the tenant's key, sealed"
        } else {
            "the tenant has no key of its own now"
        },
    );
    Ok(())
}

async fn adopt(
    client: &Client,
    output: Output,
    dir: &Path,
    yes: bool,
    dry_run: bool,
) -> Result<()> {
    let files = record_files(dir)?;
    let records: Vec<_> = files.iter().map(|path| read_record(path)).collect();
    for (path, record) in files.iter().zip(&records) {
        output::status(match record {
            Ok(RecordLine { browser_id: Some(id), .. }) => {
                format!("{}: will stop browser {id}", path.display())
            }
            Ok(RecordLine { key, .. }) => format!(
                "{}: will stop the browser with key {}",
                path.display(),
                key.as_deref().unwrap_or("")
            ),
            Err(error) => format!("{}: {}", path.display(), error.message),
        });
    }
    let sound = records.iter().flatten().count() as u64;
    if !(yes || dry_run || sound == 0) {
        output::confirm(format!(
            "Stop {}? A running browser-harness may still be using them.",
            count(sound, "browser")
        ))
        .await?;
    }

    let mut results = Vec::new();
    for (path, record) in files.iter().zip(records) {
        let (result, detail) = match record {
            Err(error) => ("corrupt", error.message),
            Ok(_) if dry_run => ("would_stop", String::new()),
            Ok(line) => match client
                .cloud()
                .adopt_cloud_record(AdoptCloudRecordRequest { record: line.to_text() })
                .await?
                .into_inner()
                .remaining
            {
                None => ("stopped", String::new()),
                Some(left) if left.last_error.is_empty() => {
                    ("not_found", "the harness keeps looking; see `borrowser cloud ls`".into())
                }
                Some(left) => ("failed", left.last_error),
            },
        };
        results.push(json!({"file": path.to_string_lossy(), "result": result, "detail": detail}));
    }
    let any = |result: &str| results.iter().any(|row: &Value| row["result"] == result);
    output.list(
        results.clone(),
        &["file", "result", "detail"],
        "the folder has no *.remote-id files",
    );
    if any("failed") {
        fail!(
            ProviderFailed,
            "a browser is not stopped yet; the harness keeps trying, see `borrowser cloud ls`"
        );
    }
    if any("corrupt") {
        fail!(DataDamaged, "a record is corrupt; look for its browser at the provider");
    }
    Ok(())
}

/// A `.pending` file counts only where the write that it began never finished.
fn record_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(dir)
        .map_err(|cause| error!(InvalidArgument, "cannot read {}: {cause}", dir.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| {
        let name = path.to_string_lossy();
        name.ends_with(".remote-id")
            || (name.ends_with(".remote-id.pending") && !path.with_extension("").exists())
    });
    files.sort();
    Ok(files)
}

fn read_record(path: &Path) -> Result<RecordLine> {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(
        &mut std::io::Read::take(std::fs::File::open(path)?, RECORD_BYTES_MAX),
        &mut bytes,
    )?;
    RecordLine::parse(&String::from_utf8_lossy(&bytes))
}
