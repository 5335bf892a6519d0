//! `borrowser import`: finding the bytes to send. The vault recognises and checks them.

mod folder;
mod running;

use std::{path::Path, time::Instant};

use borrowser_proto::{GetSessionRequest, ImportVersionRequest, ImportVersionResponse, Skipped};
use borrowser_shared::{
    Error, Reason, Result, error,
    ids::RequestId,
    snapshot::{self, DATA_BYTES},
    sync::Backoff,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use serde_json::json;
use tokio_util::io::ReaderStream;

use crate::{
    args::ImportArgs,
    client::{Client, PATIENCE, upload},
    output::{Output, count},
    views,
};

struct Source {
    content: BoxStream<'static, Result<Bytes>>,
    size: Option<u64>,
    /// What was left before the vault saw anything.
    skipped: Vec<Skipped>,
}

pub async fn run(client: &Client, output: Output, args: ImportArgs) -> Result<()> {
    let header = ImportVersionRequest {
        name: args.name.clone(),
        site: args.site.clone().unwrap_or_default(),
        request_id: RequestId::generate().to_string(),
        ..ImportVersionRequest::default()
    };
    // Only what can be read again can be sent again.
    let can_repeat = client.url.is_some()
        && args.path.as_ref().is_some_and(|path| path.is_file() || path.is_dir());
    let (started, mut backoff) = (Instant::now(), Backoff::default());
    let mut imported = loop {
        match send(client, &args, header.clone()).await {
            Err(error)
                if can_repeat
                    && error.is_transient()
                    && !error.is_unreachable()
                    && started.elapsed() < PATIENCE =>
            {
                backoff.pause().await
            }
            result => break result?,
        }
    };
    if args.from_cdp.is_some() {
        imported.kind = "running browser".into();
    }
    report(output, imported);
    Ok(())
}

async fn send(
    client: &Client,
    args: &ImportArgs,
    header: ImportVersionRequest,
) -> Result<ImportVersionResponse> {
    let source = match (&args.from_cdp, &args.path) {
        (Some(address), _) => {
            running::capture(address, &site_of(client, args).await?, args, &client.tls).await?
        }
        (None, Some(path)) if path != Path::new("-") => open(path).await?,
        _ => Source { content: pieces(tokio::io::stdin()), size: None, skipped: Vec::new() },
    };
    let piece = |data, last| ImportVersionRequest { data, last, ..Default::default() };
    let call = async |messages| client.versions().import_version(messages).await;
    let mut imported = upload(header, source.content, source.size, piece, call).await?;
    imported.skipped.extend(source.skipped);
    Ok(imported)
}

async fn site_of(client: &Client, args: &ImportArgs) -> Result<String> {
    if let Some(site) = &args.site {
        return Ok(site.clone());
    }
    match client
        .sessions()
        .get_session(GetSessionRequest { name: args.name.clone() })
        .await
        .map_err(Error::from)
    {
        Ok(found) => Ok(found
            .into_inner()
            .session
            .and_then(|session| session.policy)
            .unwrap_or_default()
            .site),
        Err(error) if error.reason == Reason::SessionNotFound => Ok(String::new()),
        Err(error) => Err(error),
    }
}

async fn open(path: &Path) -> Result<Source> {
    let unreadable = |cause| error!(InvalidArgument, "cannot read {}: {cause}", path.display());
    let metadata = path.metadata().map_err(unreadable)?;
    if metadata.is_dir() {
        return folder::pack(path);
    }
    let file = tokio::fs::File::open(path).await.map_err(unreadable)?;
    Ok(Source { content: pieces(file), size: Some(metadata.len()), skipped: Vec::new() })
}

fn pieces(reader: impl tokio::io::AsyncRead + Send + 'static) -> BoxStream<'static, Result<Bytes>> {
    ReaderStream::with_capacity(reader, DATA_BYTES).map_err(Error::from).boxed()
}

impl Source {
    fn of_text(text: String, skipped: Vec<Skipped>) -> Self {
        let size = Some(text.len() as u64);
        Self {
            content: futures::stream::iter(snapshot::split(text.into()).map(Ok)).boxed(),
            size,
            skipped,
        }
    }
}

fn report(output: Output, imported: ImportVersionResponse) {
    let ImportVersionResponse { session, version, kind, cookies, origins, files, skipped } =
        imported;
    let (session, version) = (session.unwrap_or_default(), version.unwrap_or_default());
    let value = json!({
        "session": views::session(&session),
        "version": views::version(&version, session.active_version),
        "kind": kind,
        "cookies": cookies,
        "origins": origins,
        "files": files,
        "skipped": skipped.iter().map(|left| json!({"what": left.what, "why": left.why})).collect::<Vec<_>>(),
    });
    let mut text = format!(
        "imported version {} of '{}' ({kind}): {}",
        version.number,
        session.name,
        count(cookies, "cookie")
    );
    if files > 0 {
        text += &format!(" and {}", count(files, "file"));
    } else if origins > 0 {
        text += &format!(" and the storage of {}", count(origins, "origin"));
    }
    if let Some(policy) = session.policy.as_ref().filter(|policy| policy.site.is_empty()) {
        let hosts =
            policy.allow_hosts.iter().map(|host| format!(" and {host}")).collect::<String>();
        text += &format!("\nit has no --site, so its browsers reach public addresses{hosts}");
    }
    for Skipped { what, why } in skipped {
        text += &format!("\nskipped {what}: {why}");
    }
    output.say(&value, text);
}
