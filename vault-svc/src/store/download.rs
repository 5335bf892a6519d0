//! Turning a manifest back into a stream of parts.

use std::sync::Arc;

use borrowser_proto::FileHeader;
use borrowser_shared::{Result, snapshot::Part};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cipher, Manifest,
    chunks::{self, BATCH_BYTES, BATCH_CHUNKS_MAX},
    manifest::{Chunk, size_of},
};
use crate::{Vault, sessions::Session};

const BATCHES_AHEAD: usize = 3;

pub trait PartSink: Sync {
    fn put(&self, part: Part) -> impl Future<Output = Result<()>> + Send;
}

impl Vault {
    /// Sends the overlay and then the files of a pinned version.
    pub(crate) async fn read_parts(
        &self,
        cipher: Cipher,
        manifest: &Manifest,
        sink: &impl PartSink,
    ) -> Result<()> {
        let mut contents =
            std::pin::pin!(self.open_chunks(cipher, manifest.chunks().cloned().collect()));
        for at in 0..=manifest.files.len() {
            let (header, chunks) = match at.checked_sub(1).map(|at| &manifest.files[at]) {
                None => (Part::OverlaySize(size_of(&manifest.overlay)), &manifest.overlay),
                Some(file) => {
                    let (path, size) = (file.path.clone(), size_of(&file.chunks));
                    (
                        Part::File(FileHeader { path, size, modified_ms: file.modified_ms }),
                        &file.chunks,
                    )
                }
            };
            sink.put(header).await?;
            for _ in 0..chunks.len() {
                sink.put(Part::Data(contents.try_next().await?.unwrap_or_default())).await?;
            }
        }
        Ok(())
    }

    /// The content of each chunk, in order, read a few batches ahead.
    pub(crate) fn open_chunks(
        &self,
        cipher: Cipher,
        chunks: Vec<Chunk>,
    ) -> stream::BoxStream<'static, Result<Bytes>> {
        let (vault, cipher) = (self.clone(), Arc::new(cipher));
        stream::iter(batches(chunks))
            .map(move |batch| {
                AbortOnDropHandle::new(tokio::spawn(open_batch(
                    vault.clone(),
                    cipher.clone(),
                    batch,
                )))
            })
            .buffered(BATCHES_AHEAD)
            .map(|joined| joined?.map(|contents| stream::iter(contents).map(Ok)))
            .try_flatten()
            .boxed()
    }
}

fn batches(chunks: Vec<Chunk>) -> Vec<Vec<Chunk>> {
    let mut batches: Vec<Vec<Chunk>> = Vec::new();
    for chunk in chunks {
        match batches.last_mut() {
            Some(batch)
                if batch.len() < BATCH_CHUNKS_MAX && size_of(&*batch) < BATCH_BYTES as u64 =>
            {
                batch.push(chunk)
            }
            _ => batches.push(vec![chunk]),
        }
    }
    batches
}

async fn open_batch(vault: Vault, cipher: Arc<Cipher>, batch: Vec<Chunk>) -> Result<Vec<Bytes>> {
    let _turn = vault.batches.turn().await;
    let sealed =
        chunks::fetch(&vault.db, &cipher.session, batch.iter().map(|chunk| chunk.id).collect())
            .await?;
    if batch.iter().any(|chunk| !sealed.contains_key(&chunk.id)) {
        // A removed session's chunks are gone too, and that is no damage.
        Session::by_id(vault.db.read(), &cipher.session).await?;
        return Err(cipher.damaged("a chunk is missing"));
    }
    let open =
        move |chunk: &Chunk| cipher.open_chunk(chunk, sealed[&chunk.id].clone()).map(Bytes::from);
    let opening =
        vault.budget.run(size_of(&batch) as usize * 2, move || batch.iter().map(open).collect());
    vault.batches.on_a_core(opening).await
}
