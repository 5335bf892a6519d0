//! A gzip writer that uses several cores, and spends no time on what is compressed already.
//!
//! Each block is a gzip member of its own, and readers take a row of members as one stream.

use std::{
    io::{self, Write},
    thread,
};

use flate2::{Compression, write::GzEncoder};

const BLOCK_BYTES: usize = 1 << 20;
const SAMPLE_BYTES: usize = 4 << 10;
const THREADS_MAX: usize = 4;

pub struct Gzip<W> {
    sink: W,
    /// A block for each thread.
    blocks: Vec<u8>,
    room: usize,
}

impl<W: Write> Gzip<W> {
    pub fn new(sink: W) -> Self {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(THREADS_MAX);
        Self { sink, blocks: Vec::new(), room: threads * BLOCK_BYTES }
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.write_blocks()?;
        Ok(self.sink)
    }

    fn write_blocks(&mut self) -> io::Result<()> {
        thread::scope(|scope| {
            let start = |block| thread::Builder::new().spawn_scoped(scope, move || pack(block));
            for packing in Vec::from_iter(self.blocks.chunks(BLOCK_BYTES).map(start)) {
                let packed = packing?.join().map_err(|_| io::Error::other("gzip failed"))?;
                self.sink.write_all(&packed?)?;
            }
            io::Result::Ok(())
        })?;
        self.blocks.clear();
        Ok(())
    }
}

impl<W: Write> Write for Gzip<W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if self.blocks.len() == self.room {
            self.write_blocks()?;
        }
        let taken = data.len().min(self.room - self.blocks.len());
        self.blocks.extend_from_slice(&data[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_blocks()?;
        self.sink.flush()
    }
}

fn pack(block: &[u8]) -> io::Result<Vec<u8>> {
    // From the middle, since the first block starts with a tar header whatever it holds.
    let middle = &block[block.len() / 2..];
    let sample = &middle[..middle.len().min(SAMPLE_BYTES)];
    let shrinks = member(sample, Compression::fast())?.len() < sample.len();
    member(block, if shrinks { Compression::fast() } else { Compression::none() })
}

fn member(data: &[u8], level: Compression) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(data)?;
    encoder.finish()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn noise_does_not_grow_and_text_shrinks() {
        let mut data = vec![b'a'; BLOCK_BYTES * 6 + 1];
        let noise = &mut data[BLOCK_BYTES..BLOCK_BYTES * 3];
        blake3::Hasher::new().finalize_xof().fill(noise);
        let mut gzip = Gzip::new(Vec::new());
        gzip.write_all(&data).unwrap();
        let (packed, mut unpacked) = (gzip.finish().unwrap(), Vec::new());
        assert!(packed.len() < BLOCK_BYTES * 2 + (64 << 10), "{}", packed.len());
        flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut unpacked).unwrap();
        assert!(unpacked == data);
    }
}
