//! A gzip writer that spends no time on what is compressed already, as much of a profile is.
//!
//! Each block is a gzip member of its own, and readers take a row of members as one stream.

use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};

const BLOCK_BYTES: usize = 256 << 10;
const SAMPLE_BYTES: usize = 4 << 10;

pub struct Gzip<W> {
    sink: W,
    block: Vec<u8>,
}

impl<W: Write> Gzip<W> {
    pub fn new(sink: W) -> Self {
        Self { sink, block: Vec::with_capacity(BLOCK_BYTES) }
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.write_block()?;
        Ok(self.sink)
    }

    fn write_block(&mut self) -> io::Result<()> {
        // From the middle, since the first block starts with a tar header whatever it holds.
        let middle = &self.block[self.block.len() / 2..];
        let sample = &middle[..middle.len().min(SAMPLE_BYTES)];
        let shrinks = member(sample, Compression::fast(), Vec::new())?.len() < sample.len();
        let level = if shrinks { Compression::fast() } else { Compression::none() };
        member(&self.block, level, &mut self.sink)?;
        self.block.clear();
        Ok(())
    }
}

impl<W: Write> Write for Gzip<W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if self.block.len() == BLOCK_BYTES {
            self.write_block()?;
        }
        let taken = data.len().min(BLOCK_BYTES - self.block.len());
        self.block.extend_from_slice(&data[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_block()?;
        self.sink.flush()
    }
}

fn member<W: Write>(data: &[u8], level: Compression, sink: W) -> io::Result<W> {
    let mut encoder = GzEncoder::new(sink, level);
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
        assert!(packed.len() < BLOCK_BYTES * 2 + (16 << 10), "{}", packed.len());
        flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut unpacked).unwrap();
        assert!(unpacked == data);
    }
}
