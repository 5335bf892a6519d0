//! Turning a stream of parts into sealed chunks and a manifest.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    ops::Range,
    sync::Arc,
};

use borrowser_proto::{CookieSummary, FileHeader};
use borrowser_shared::{
    Result,
    db::{Transaction, Write},
    error, fail, failpoint,
    secret::random_bytes,
    snapshot::{self, Meter, Part},
};
use bytes::{Bytes, BytesMut};
use fastcdc::v2020::FastCDC;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cipher,
    chunks::{self, BATCH_BYTES, BATCH_CHUNKS_MAX, BATCHES_MAX, Claim, SealedChunk},
    cipher::Packer,
    manifest::{self, Chunk, Entry, Manifest},
};
use crate::{Vault, janitor};

// Cuts follow content, so an insertion in a large file leaves most of its chunks as they were.
const CHUNK_BYTES_MIN: usize = 16 << 10;
const CHUNK_BYTES_AVERAGE: usize = 64 << 10;
const CHUNK_BYTES_MAX: usize = 256 << 10;

const IDS_PER_UPLOAD: i64 = 1 << 24;

pub struct Upload {
    vault: Vault,
    sealer: Arc<Sealer>,
    claim: Claim,
    /// A small upload goes wholly into its commit's transaction, and never registers its claim.
    registered: bool,
    meter: Meter,
    base_files: HashMap<String, Entry>,

    /// Entries whose chunks are a range of those that this upload cut.
    files: Vec<(FileHeader, Range<usize>)>,
    overlay: Option<(CookieSummary, Range<usize>)>,
    unchanged: Vec<Entry>,
    current: Option<Incoming>,

    buffer: BytesMut,
    cut: usize,
    batch: Vec<Bytes>,
    in_flight: VecDeque<AbortOnDropHandle<Result<Vec<Stored>>>>,
    stored: Vec<Stored>,
}

struct Incoming {
    /// `None` for the overlay.
    file: Option<FileHeader>,
    remaining: u64,
    first_chunk: usize,
}

struct Stored {
    chunk: Chunk,
    /// Zero when the base version has the chunk already.
    added_bytes: u64,
}

struct Sealer {
    cipher: Cipher,
    base_chunks: HashMap<Vec<u8>, Chunk>,
}

/// A version's content, waiting for the commit that publishes it.
pub struct Staged {
    pub cipher: Cipher,
    pub manifest: Manifest,
    claim: Option<Claim>,
    last_batch: Vec<SealedChunk>,
    added: HashMap<i64, u64>,
}

impl Upload {
    /// `base` must still be the active version at the commit, which keeps its chunks alive.
    pub fn new(vault: &Vault, cipher: Cipher, base: Manifest) -> Self {
        let first_id =
            (i64::from_le_bytes(random_bytes()) & (i64::MAX >> 1)) & !(IDS_PER_UPLOAD - 1);
        let base_chunks =
            base.chunks().map(|chunk| (chunk.digest.clone(), chunk.clone())).collect();
        Self {
            vault: vault.clone(),
            claim: Claim {
                session: cipher.session.clone(),
                ids: first_id..=first_id + IDS_PER_UPLOAD - 1,
            },
            sealer: Arc::new(Sealer { cipher, base_chunks }),
            registered: false,
            meter: Meter::new(vault.settings.max_payload.as_u64()),
            base_files: base.files.into_iter().map(|file| (file.path.clone(), file)).collect(),
            files: Vec::new(),
            overlay: None,
            unchanged: Vec::new(),
            current: None,
            buffer: BytesMut::new(),
            cut: 0,
            batch: Vec::new(),
            in_flight: VecDeque::new(),
            stored: Vec::new(),
        }
    }

    pub async fn push(&mut self, part: Part) -> Result<()> {
        match part {
            Part::Data(data) => self.append(&data)?,
            _ if self.current.is_some() => return Err(cut_short()),
            Part::File(header) => {
                snapshot::check_path(&header.path)?;
                self.start(header.size, Some(header))?;
            }
            Part::OverlaySize(_) if self.overlay.is_some() => {
                fail!(MalformedState, "a version has only one overlay")
            }
            Part::OverlaySize(size) => {
                snapshot::check_overlay_size(size)?;
                self.start(size, None)?;
            }
            Part::Unchanged(path) => {
                let Some(entry) = self.base_files.remove(&path) else {
                    fail!(MalformedState, "{path:?} is not in the base version; send its content");
                };
                self.meter.add(manifest::size_of(&entry.chunks))?;
                self.unchanged.push(entry);
            }
        }
        self.advance().await
    }

    pub async fn finish(&mut self) -> Result<Staged> {
        if self.current.is_some() {
            return Err(cut_short());
        }
        let (last, last_batch) = self.seal_batch().await?;
        while let Some(batch) = self.in_flight.pop_front() {
            self.stored.extend(batch.await??);
        }
        self.stored.extend(last);

        let chunks = |range: Range<usize>| {
            self.stored[range].iter().map(|stored| stored.chunk.clone()).collect()
        };
        let (cookies, overlay) = self.overlay.take().unwrap_or_default();
        let mut files = std::mem::take(&mut self.unchanged);
        files.extend(std::mem::take(&mut self.files).into_iter().map(|(header, range)| Entry {
            path: header.path,
            modified_ms: header.modified_ms,
            chunks: chunks(range),
        }));
        check_tree(&files)?;
        let new = self.stored.iter().filter(|stored| stored.added_bytes > 0);
        Ok(Staged {
            cipher: self.sealer.cipher.clone(),
            manifest: Manifest {
                files,
                overlay: chunks(overlay),
                chromium_major: 0,
                cookies: Some(cookies),
            },
            claim: self.registered.then(|| self.claim.clone()),
            last_batch,
            added: new.map(|stored| (stored.chunk.id, stored.added_bytes)).collect(),
        })
    }

    /// Frees whatever was staged and not committed. Call it however the upload ended.
    pub async fn close(self) {
        let Self { vault, claim, registered, in_flight, .. } = self;
        drop(in_flight);
        if registered {
            janitor::report("abandoning an upload", claim.abandon(&vault.db).await);
            janitor::report("sweeping an upload", vault.sweep_loose_chunks().await);
        }
    }

    fn start(&mut self, size: u64, file: Option<FileHeader>) -> Result<()> {
        self.meter.add(size)?;
        self.current = Some(Incoming { file, remaining: size, first_chunk: self.cut });
        Ok(())
    }

    fn append(&mut self, data: &[u8]) -> Result<()> {
        let current =
            self.current.as_mut().filter(|current| current.remaining >= data.len() as u64);
        let current = current
            .ok_or_else(|| error!(MalformedState, "an entry has more data than its header says"))?;
        current.remaining -= data.len() as u64;
        // Each new buffer starts with a copy of what is not cut yet, so make few.
        if self.buffer.capacity() - self.buffer.len() < data.len() {
            self.buffer.reserve(data.len() + BATCH_BYTES.min(current.remaining as usize));
        }
        self.buffer.extend_from_slice(data);
        Ok(())
    }

    /// Cuts what can be cut, and closes the current entry if it is complete.
    async fn advance(&mut self) -> Result<()> {
        let Some(Incoming { file, first_chunk, .. }) =
            self.current.take_if(|entry| entry.remaining == 0)
        else {
            // The overlay stays whole until it has been checked.
            let is_file = self.current.as_ref().is_some_and(|entry| entry.file.is_some());
            return if is_file { self.cut_down_to(CHUNK_BYTES_MAX).await } else { Ok(()) };
        };
        if let Some(header) = file {
            self.cut_down_to(0).await?;
            self.files.push((header, first_chunk..self.cut));
            return Ok(());
        }
        let encoded = self.buffer.split();
        let checked = self.vault.budget.run(encoded.len() * 2, move || {
            Ok((manifest::summarise(&snapshot::decode_new_overlay(&encoded)?), encoded))
        });
        let summary;
        (summary, self.buffer) = checked.await?;
        self.cut_down_to(0).await?;
        self.overlay = Some((summary, first_chunk..self.cut));
        Ok(())
    }

    async fn cut_down_to(&mut self, left: usize) -> Result<()> {
        while self.buffer.len() > left {
            let cutter =
                FastCDC::new(&self.buffer, CHUNK_BYTES_MIN, CHUNK_BYTES_AVERAGE, CHUNK_BYTES_MAX);
            let (_, end) = cutter.cut(0, self.buffer.len());
            self.batch.push(self.buffer.split_to(end).freeze());
            self.cut += 1;
            if self.batch.len() == BATCH_CHUNKS_MAX || self.batch_bytes() >= BATCH_BYTES {
                self.stage_batch().await?;
            }
        }
        Ok(())
    }

    fn batch_bytes(&self) -> usize {
        self.batch.iter().map(Bytes::len).sum()
    }

    async fn stage_batch(&mut self) -> Result<()> {
        if !self.registered {
            self.claim.register(&self.vault.db).await?;
            self.registered = true;
            failpoint::reached("upload.after_claim");
        }
        if self.in_flight.len() == BATCHES_MAX
            && let Some(oldest) = self.in_flight.pop_front()
        {
            self.stored.extend(oldest.await??);
        }
        let turn = self.vault.batches.turn().await;
        let (sealing, claim, vault) = (self.seal_batch(), self.claim.clone(), self.vault.clone());
        self.in_flight.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
            let _turn = turn;
            let (stored, new) = vault.batches.on_a_core(sealing).await?;
            if !new.is_empty() {
                claim.stage(&vault.db, new).await?;
                failpoint::reached("upload.after_batch");
            }
            Ok(stored)
        })));
        Ok(())
    }

    fn seal_batch(
        &mut self,
    ) -> impl Future<Output = Result<(Vec<Stored>, Vec<SealedChunk>)>> + use<> {
        let (bytes, batch) = (self.batch_bytes(), std::mem::take(&mut self.batch));
        let first_id = self.claim.ids.start() + (self.cut - batch.len()) as i64;
        let (sealer, budget) = (self.sealer.clone(), self.vault.budget.clone());
        async move { budget.run(bytes * 2, move || sealer.seal(first_id, &batch)).await }
    }
}

impl Sealer {
    fn seal(&self, first_id: i64, batch: &[Bytes]) -> Result<(Vec<Stored>, Vec<SealedChunk>)> {
        let (mut stored, mut new, mut packer) = (Vec::new(), Vec::new(), Packer::new()?);
        for (id, content) in (first_id..).zip(batch) {
            let digest = self.cipher.digest(content);
            if let Some(chunk) = self.base_chunks.get(&digest) {
                stored.push(Stored { chunk: chunk.clone(), added_bytes: 0 });
                continue;
            }
            let sealed = self.cipher.seal_chunk(&mut packer, id, content)?;
            let chunk = Chunk { id, size: content.len() as u32, digest };
            stored.push(Stored { chunk, added_bytes: sealed.len() as u64 });
            new.push(SealedChunk { id, sealed });
        }
        Ok((stored, new))
    }
}

impl Staged {
    /// A version whose chunks are all stored already.
    pub fn copy(cipher: Cipher, manifest: Manifest) -> Self {
        Self { cipher, manifest, claim: None, last_batch: Vec::new(), added: HashMap::new() }
    }

    pub fn added_bytes(&self) -> u64 {
        self.manifest.chunks().filter_map(|chunk| self.added.get(&chunk.id)).sum()
    }

    /// With the write that it returns, makes the stored chunks exactly those that the manifest names.
    pub async fn settle(&mut self, tx: &mut Transaction) -> Result<Option<Write>> {
        let mut unnamed: HashSet<_> = self.added.keys().copied().collect();
        for chunk in self.manifest.chunks() {
            unnamed.remove(&chunk.id);
        }
        self.last_batch.retain(|chunk| !unnamed.remove(&chunk.id));
        let session = &self.cipher.session;
        chunks::delete(tx, session, &Vec::from_iter(unnamed)).await?;
        if let Some(claim) = &self.claim {
            claim.settle(tx).await?;
        }
        Ok(chunks::insertion(session, std::mem::take(&mut self.last_batch)))
    }
}

/// Refuses a tree that could not be written to a disk.
fn check_tree(files: &[Entry]) -> Result<()> {
    let mut paths = HashSet::new();
    let repeated = files.iter().find(|file| !paths.insert(file.path.as_str()));
    let under_a_file = |file: &&Entry| {
        file.path.match_indices('/').any(|(end, _)| paths.contains(&file.path[..end]))
    };
    match repeated.or_else(|| files.iter().find(under_a_file)) {
        Some(file) => fail!(
            MalformedState,
            "{:?} clashes with another entry; pack the profile again",
            file.path
        ),
        None => Ok(()),
    }
}

fn cut_short() -> borrowser_shared::Error {
    error!(MalformedState, "an entry has less data than its header says")
}
