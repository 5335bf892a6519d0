//! `borrowser import`: finding the bytes to send. The vault recognises and checks them.

mod folder;
mod running;

use std::path::Path;

use borrowser_proto::{GetSessionRequest, ImportVersionRequest, ImportVersionResponse, Skipped};
use borrowser_shared::{
    Error, Reason, Result, error,
    ids::RequestId,
    snapshot::{self, DATA_BYTES},
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::ReaderStream;

use crate::{
    args::ImportArgs,
    client::Client,
    output::{self, Output, count},
    views,
};

struct Source {
    content: BoxStream<'static, Result<Bytes>>,
    size: Option<u64>,
    /// What was left before the vault saw anything.
    skipped: Vec<Skipped>,
}

pub async fn run(client: &Client, output: Output, args: ImportArgs) -> Result<()> {
    let source = match (&args.from_cdp, &args.path) {
        (Some(address), _) => {
            running::capture(address, &site_of(client, &args).await?, &args, &client.tls).await?
        }
        (None, Some(path)) if path != Path::new("-") => open(path).await?,
        _ => Source { content: pieces(tokio::io::stdin()), size: None, skipped: Vec::new() },
    };
    let header = ImportVersionRequest {
        name: args.name,
        site: args.site.unwrap_or_default(),
        request_id: RequestId::generate().to_string(),
        ..ImportVersionRequest::default()
    };
    let mut imported = upload(client, header, source.content, source.size).await?;
    imported.skipped.extend(source.skipped);
    if args.from_cdp.is_some() {
        imported.kind = "running browser".into();
    }
    report(output, imported);
    Ok(())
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

async fn upload(
    client: &Client,
    header: ImportVersionRequest,
    mut content: BoxStream<'static, Result<Bytes>>,
    size: Option<u64>,
) -> Result<ImportVersionResponse> {
    let (messages, to_send) = mpsc::channel(4);
    let sending = async move {
        let bar = output::progress("importing", size);
        let _ = messages.send(header).await;
        while let Some(data) = content.try_next().await? {
            bar.inc(data.len() as u64);
            if messages.send(ImportVersionRequest { data, ..Default::default() }).await.is_err() {
                break;
            }
        }
        let _ = messages.send(ImportVersionRequest { last: true, ..Default::default() }).await;
        Ok(())
    };
    // The vault may refuse long before the end, and then the rest is not read.
    let mut versions = client.versions();
    tokio::select! {
        biased;
        Err(error) = sending => Err(error),
        reply = versions.import_version(ReceiverStream::new(to_send)) => Ok(reply?.into_inner()),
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
    let rest = if files > 0 {
        count(files, "file")
    } else {
        format!("the storage of {}", count(origins, "origin"))
    };
    let mut text = format!(
        "imported version {} of '{}' ({kind}): {} and {rest}",
        version.number,
        session.name,
        count(cookies, "cookie")
    );
    for Skipped { what, why } in skipped {
        text += &format!("\nskipped {what}: {why}");
    }
    output.say(&value, text);
}
