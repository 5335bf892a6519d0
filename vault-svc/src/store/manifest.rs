//! What a version consists of. These messages are the stored format: never renumber a field.

use borrowser_proto::{CookieSummary, Format, Overlay};
use borrowser_shared::clock;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Manifest {
    #[prost(message, repeated, tag = "1")]
    pub files: Vec<Entry>,
    /// The chunks of the encoded `Overlay`.
    #[prost(message, repeated, tag = "2")]
    pub overlay: Vec<Chunk>,
    #[prost(uint32, tag = "3")]
    pub chromium_major: u32,
    #[prost(message, optional, tag = "4")]
    pub cookies: Option<CookieSummary>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(int64, tag = "2")]
    pub modified_ms: i64,
    #[prost(message, repeated, tag = "3")]
    pub chunks: Vec<Chunk>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Chunk {
    #[prost(sfixed64, tag = "1")]
    pub id: i64,
    #[prost(uint32, tag = "2")]
    pub size: u32,
    /// Of the content, keyed per session. It is how a write-back recognises what is stored.
    #[prost(bytes = "vec", tag = "3")]
    pub digest: Vec<u8>,
}

pub fn size_of<'a>(chunks: impl IntoIterator<Item = &'a Chunk>) -> u64 {
    chunks.into_iter().map(|chunk| u64::from(chunk.size)).sum()
}

impl Manifest {
    /// In the order of a download.
    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.overlay.iter().chain(self.files.iter().flat_map(|file| &file.chunks))
    }

    pub fn size(&self) -> u64 {
        size_of(self.chunks())
    }

    pub fn format(&self) -> Format {
        if self.files.is_empty() { Format::StorageState } else { Format::ProfileDir }
    }
}

pub fn summarise(overlay: &Overlay) -> CookieSummary {
    let mut summary = CookieSummary::default();
    for cookie in &overlay.cookies {
        *summary.count_by_domain.entry(cookie.domain.clone()).or_default() += 1;
    }
    let nearest = overlay.cookies.iter().filter_map(|cookie| cookie.expires).min_by(f64::total_cmp);
    summary.nearest_expiry = nearest.map(|seconds| clock::timestamp((seconds * 1000.0) as i64));
    summary
}
