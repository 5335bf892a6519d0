//! Profiles as tar archives, read and written as streams.

mod gzip;

use std::{
    cell::Cell,
    io::{self, BufRead, Read, Write},
    path::Path,
};

use borrowser_proto::FileHeader;
use tar::EntryType;

use super::{FILES_MAX, Meter, check_path, too_large, tree::TreeFile};
use crate::{
    Error, Reason, Result, error, fail,
    files::{create_private_dir, private_file},
};

/// Enough of a file's start for [`is_archive`].
const SNIFF_BYTES: usize = 262;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
/// The tar reader holds an entry's long name and attributes in memory.
const HEADER_BYTES_MAX: u64 = 64 << 10;
/// Headers count towards the limit only beyond this, so that many small files are not refused.
const HEADER_BYTES_USUAL: u64 = 4 << 10;
/// Caches are skipped and do not count towards the limit, but they still have to be inflated.
const SKIPPED_FACTOR: u64 = 8;

pub fn is_archive(start: &[u8]) -> bool {
    start.starts_with(GZIP_MAGIC) || start.get(257..SNIFF_BYTES) == Some(b"ustar")
}

/// Calls `visit` with each regular file of a .tar or .tar.gz. `bytes_max` is the limit on what
/// the visitor keeps; here it bounds the work spent on everything else.
pub fn read(
    mut source: impl BufRead,
    bytes_max: u64,
    mut visit: impl FnMut(FileHeader, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let plain: Box<dyn Read> = if source.fill_buf()?.starts_with(GZIP_MAGIC) {
        Box::new(flate2::bufread::MultiGzDecoder::new(source))
    } else {
        Box::new(source)
    };
    let allowance = Cell::new(HEADER_BYTES_MAX);
    let mut archive = tar::Archive::new(Rationed { plain, allowance: &allowance });
    let mut inflated = 0u64;
    for (count, entry) in archive.entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        let attributes = (HEADER_BYTES_MAX - allowance.get()).saturating_sub(HEADER_BYTES_USUAL);
        inflated = inflated.saturating_add(entry.size()).saturating_add(attributes);
        if inflated > bytes_max.saturating_mul(SKIPPED_FACTOR) {
            return Err(too_large(bytes_max));
        }
        if count >= 2 * FILES_MAX {
            fail!(PayloadTooLarge, "the archive has too many entries; leave its caches out");
        }
        allowance.set(entry.size());
        if let Some(header) = regular_file(&entry)? {
            visit(header, &mut entry)?;
        }
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(HEADER_BYTES_MAX);
    }
    // Only the end of a gzip stream has the checksum. tar pads with up to a few MiB of zeros.
    io::copy(&mut archive.into_inner().plain.take(16 << 20), &mut io::sink()).map_err(damaged)?;
    Ok(())
}

fn regular_file(entry: &tar::Entry<impl Read>) -> Result<Option<FileHeader>> {
    let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
    let path = name.trim_start_matches("./");
    let path = path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(path);
    let kind = entry.header().entry_type();
    if kind == EntryType::XGlobalHeader || (kind.is_dir() && matches!(path, "" | ".")) {
        return Ok(None);
    }
    check_path(path)?;
    let file_name = path.rsplit('/').next().unwrap_or(path);
    match kind {
        EntryType::Directory => Ok(None),
        EntryType::Regular => Ok(Some(FileHeader {
            path: path.to_owned(),
            size: entry.size(),
            modified_ms: i64::try_from(entry.header().mtime().unwrap_or(0))
                .map_or(0, |seconds| seconds.saturating_mul(1000)),
        })),
        _ if file_name.starts_with("Singleton") => fail!(
            ProfileInUse,
            "the archive holds {file_name}, so it was packed while a browser had the profile \
             open; close the browser and pack it again, or use `import --from-cdp`"
        ),
        _ => fail!(
            UnsafeArchive,
            "{path:?} is a link or a special file; pack plain files only, or import the folder"
        ),
    }
}

fn damaged(cause: io::Error) -> Error {
    match Error::from(cause) {
        // The parser's own messages quote the bytes that it tripped on, which may be secret.
        error if error.reason == Reason::Internal => error!(
            MalformedState,
            "the archive is cut short, damaged or not a tar; pack it again: \
             tar czf profile.tar.gz -C FOLDER ."
        ),
        error => error,
    }
}

/// Reads no more than is expected, and takes an early end for the error that it is: the tar
/// reader would take one between two entries for a complete archive.
struct Rationed<'a, R> {
    plain: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = (&mut self.plain).take(self.allowance.get()).read(buffer).map_err(damaged)?;
        if read == 0 && !buffer.is_empty() {
            return Err(damaged(io::ErrorKind::UnexpectedEof.into()).into());
        }
        self.allowance.set(self.allowance.get() - read as u64);
        Ok(read)
    }
}

/// Unpacks an archive under `root`, into files that only their owner can use.
pub fn extract(
    source: impl BufRead,
    root: &Path,
    bytes_max: u64,
    executable: bool,
) -> Result<usize> {
    let (mut meter, mut files) = (Meter::new(bytes_max), 0);
    create_private_dir(root)?;
    read(source, bytes_max, |header, content| {
        meter.add(header.size)?;
        let (path, mut options) = (root.join(header.path), private_file());
        #[cfg(unix)]
        if executable {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o700);
        }
        create_private_dir(path.parent().unwrap_or(root))?;
        io::copy(content, &mut options.create(true).truncate(true).open(path)?)?;
        files += 1;
        Ok(())
    })?;
    Ok(files)
}

/// Writes the files as a .tar, each with mode 0600.
pub fn write<W: Write>(files: &[TreeFile], sink: W) -> Result<W> {
    let mut archive = tar::Builder::new(sink);
    for file in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(file.header.size);
        header.set_mode(0o600);
        header.set_mtime(file.header.modified_ms.unsigned_abs() / 1000);
        let mut content = file.open()?.take(file.header.size);
        archive.append_data(&mut header, &file.header.path, &mut content)?;
        // The tar writer does not notice, and pads what it got with zeros.
        if content.limit() > 0 {
            let path = &file.header.path;
            fail!(
                MalformedState,
                "{path:?} shrank as it was read; stop what writes it, and try again"
            );
        }
    }
    Ok(archive.into_inner()?)
}

/// Writes the files as a .tar.gz.
pub fn write_gzipped<W: Write>(files: &[TreeFile], sink: W) -> Result<W> {
    Ok(write(files, gzip::Gzip::new(sink))?.finish()?)
}

#[cfg(test)]
mod tests;
