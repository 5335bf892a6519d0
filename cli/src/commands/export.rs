//! `export`.

use std::{path::Path, process::ExitCode};

use borrowser_proto::{ExportFormat, ExportVersionRequest, export_version_response::Step};
use borrowser_shared::Result;
use bytesize::ByteSize;
use serde_json::json;

use crate::{
    args::Format,
    client::Client,
    output::{self, Destination, Output},
    signals::Signals,
};

pub async fn run(
    client: &Client,
    output: Output,
    name: String,
    version: Option<u64>,
    format: Format,
    path: &Path,
) -> Result<ExitCode> {
    let file = Destination::open(path)?;
    let request = ExportVersionRequest {
        name,
        version: version.unwrap_or(0),
        format: ExportFormat::from(format).into(),
    };
    if matches!(file, Destination::Staged(..)) {
        // Dropping the work deletes the part of the file that it has written.
        return Signals::catch()?.interrupt(save(client, output, request, file, path)).await;
    }
    // A write to a pipe can block, and a signal must then end the process by itself.
    save(client, output, request, file, path).await.map(|()| ExitCode::SUCCESS)
}

async fn save(
    client: &Client,
    output: Output,
    request: ExportVersionRequest,
    mut file: Destination,
    path: &Path,
) -> Result<()> {
    let mut steps = client.harness().export_version(request).await?.into_inner();
    let (bar, mut notices) = (output::progress("exporting", None), Vec::new());
    while let Some(message) = steps.message().await? {
        match message.step {
            Some(Step::Data(data)) => {
                file.write(&data)?;
                bar.inc(data.len() as u64);
            }
            Some(Step::Notice(text)) => {
                bar.suspend(|| output::note(&text));
                notices.push(text);
            }
            None => {}
        }
    }
    let (size, is_file) = (bar.position(), matches!(file, Destination::Staged(..)));
    bar.finish_and_clear();
    file.finish()?;
    if is_file {
        let value = json!({"path": path.to_string_lossy(), "size_bytes": size, "notices": notices});
        output.say(
            &value,
            format_args!(
                "wrote {} ({}); whoever has it is signed in",
                path.display(),
                ByteSize(size)
            ),
        );
    }
    Ok(())
}
