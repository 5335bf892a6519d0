//! Moving a version between the vault and a profile folder.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use borrowser_proto::{
    BorrowGrant, CheckResult, CommitFinish, CommitHeader, CommitVersionRequest, DownloadHeader,
    DownloadVersionRequest, StatePart, Transfer, commit_version_request, download_version_response,
    version_service_client::VersionServiceClient,
};
use borrowser_shared::{
    Result, clock, error,
    grpc::STALL_TIMEOUT,
    ids::{RequestId, Version},
    snapshot::{self, Part},
    sync::{resume, retry},
};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use super::{PATIENCE, VaultClient};
use crate::profile::{Materializer, Unpacked};

const PARTS_IN_FLIGHT: usize = 16;

impl VaultClient {
    pub(crate) async fn download(
        &self,
        grant: &BorrowGrant,
        root: PathBuf,
        progress: impl Fn(Transfer),
    ) -> Result<Unpacked> {
        let (parts, mut to_write) = mpsc::channel(PARTS_IN_FLIGHT);
        let writing = tokio::task::spawn_blocking(move || {
            let mut materializer = Materializer::new(root);
            while let Some(part) = to_write.blocking_recv() {
                materializer.put(part)?;
            }
            materializer.finish()
        });
        let whole_files = AtomicU32::new(0);
        let header = match grant.version {
            0 => Ok(DownloadHeader::default()),
            _ => {
                let attempt = || self.receive(grant, &whole_files, &parts, &progress);
                resume(PATIENCE, || whole_files.load(Ordering::Relaxed), attempt).await
            }
        };
        drop(parts);
        let written = writing.await?;
        let (header, (tree, overlay)) = (header?, written?);
        Ok(Unpacked { tree, overlay, chromium_major: header.chromium_major })
    }

    async fn receive(
        &self,
        grant: &BorrowGrant,
        whole_files: &AtomicU32,
        parts: &mpsc::Sender<Part>,
        progress: &impl Fn(Transfer),
    ) -> Result<DownloadHeader> {
        let skip_files = whole_files.load(Ordering::Relaxed);
        let request =
            DownloadVersionRequest { grant: grant.grant.clone(), skip_files, ..Default::default() };
        let mut steps = VersionServiceClient::new(self.bulk.clone())
            .download_version(request)
            .await?
            .into_inner();
        let (mut header, mut transfer, mut started_files) =
            (DownloadHeader::default(), Transfer::default(), skip_files);
        let stalled = |_| error!(Unavailable, "the download from the vault stalled");
        while let Some(message) =
            tokio::time::timeout(STALL_TIMEOUT, steps.message()).await.map_err(stalled)??
        {
            match message.step {
                Some(download_version_response::Step::Header(first)) => {
                    transfer.total_bytes =
                        first.version.as_ref().map_or(0, |version| version.size_bytes);
                    header = first;
                }
                Some(download_version_response::Step::Part(part)) => {
                    let part = snapshot::part_of(part)?;
                    if let Part::File(file) = &part {
                        whole_files.store(started_files, Ordering::Relaxed);
                        started_files += 1;
                        progress(transfer);
                        transfer.done_bytes += file.size;
                    }
                    // The writer has failed, and will say why.
                    if parts.send(part).await.is_err() {
                        break;
                    }
                }
                None => {}
            }
        }
        Ok(header)
    }

    /// Commits the capture as a delta, until it lands or the vault refuses it for good. Returns
    /// the version, and whether it became the active one.
    pub(crate) async fn commit(
        &self,
        grant: &BorrowGrant,
        capture: Unpacked,
        check: CheckResult,
        progress: impl Fn(Transfer) + Clone + Send + 'static,
    ) -> Result<(Version, bool)> {
        let header = CommitHeader {
            lease: grant.lease.clone(),
            base_version: grant.version,
            request_id: RequestId::generate().to_string(),
            chromium_major: capture.chromium_major,
            check: check.into(),
            grant: grant.grant.clone(),
        };
        let capture = Arc::new(capture);
        let attempt = || {
            let (header, capture, progress) = (header.clone(), capture.clone(), progress.clone());
            async move {
                let ((steps, to_send), (failed, mut failure)) =
                    (mpsc::channel(PARTS_IN_FLIGHT), oneshot::channel());
                tokio::task::spawn_blocking(move || {
                    if let Err(error) = send_steps(header, &capture, &steps, progress) {
                        let _ = failed.send(error);
                    }
                });
                match VersionServiceClient::new(self.bulk.clone())
                    .commit_version(ReceiverStream::new(to_send))
                    .await
                {
                    Ok(reply) => {
                        let version = reply.into_inner().version.unwrap_or_default();
                        Ok((version.number.into(), !version.set_aside))
                    }
                    // To the vault, a file that we could not read is only a stream cut short.
                    Err(status) => Err(failure
                        .try_recv()
                        .ok()
                        .filter(|ours| !ours.is_transient())
                        .unwrap_or(status.into())),
                }
            }
        };
        retry(clock::DAY, attempt).await
    }
}

fn send_steps(
    header: CommitHeader,
    capture: &Unpacked,
    steps: &mpsc::Sender<CommitVersionRequest>,
    progress: impl Fn(Transfer),
) -> Result<()> {
    use commit_version_request::Step;
    let send = |step| {
        steps
            .blocking_send(CommitVersionRequest { step: Some(step) })
            .map_err(|_| error!(Unavailable, "the commit ended early"))
    };
    let send_part = |part| send(Step::Part(StatePart { kind: Some(part) }));
    send(Step::Header(header))?;
    snapshot::overlay_parts(&capture.overlay).try_for_each(send_part)?;

    let (unchanged, changed) = capture.tree.delta()?;
    unchanged.into_iter().map(Part::Unchanged).try_for_each(send_part)?;
    let mut transfer = Transfer {
        storing: true,
        done_bytes: 0,
        total_bytes: changed.iter().map(|file| file.header.size).sum(),
    };
    for file in changed {
        progress(transfer);
        transfer.done_bytes += file.header.size;
        send_part(Part::File(file.header.clone()))?;
        snapshot::read_pieces(file.open()?, file.header.size)
            .try_for_each(|piece| send_part(Part::Data(piece?)))?;
    }
    send(Step::Finish(CommitFinish {}))
}
