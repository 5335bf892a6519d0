//! Bridges between async streams of bytes and blocking readers and writers.

use std::io::{self, BufRead, Write};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::DATA_BYTES;
use crate::{Error, Result};

/// Runs a blocking writer off the async threads, and yields what it writes as it goes.
pub fn piped(
    write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
) -> impl Stream<Item = Result<Bytes>> + Send {
    struct Pipe(mpsc::Sender<Bytes>);

    impl Write for Pipe {
        fn write(&mut self, data: &[u8]) -> io::Result<usize> {
            let piece = &data[..data.len().min(DATA_BYTES)];
            let sent = self.0.blocking_send(Bytes::copy_from_slice(piece));
            sent.map(|()| piece.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let (sender, receiver) = mpsc::channel(2);
    let writing = tokio::task::spawn_blocking(move || {
        let mut pipe = io::BufWriter::with_capacity(DATA_BYTES, Pipe(sender));
        write(&mut pipe)?;
        Ok(pipe.flush()?)
    });
    // What was cut off, even by a panic, must never read as complete.
    let failure = stream::once(writing).filter_map(|written| {
        std::future::ready(written.map_err(Error::from).flatten().err().map(Err))
    });
    ReceiverStream::new(receiver).map(Ok).chain(failure)
}

/// Runs a blocking reader of `content` off the async threads. It reads from a channel, so it ends
/// as soon as this call does.
pub async fn unpiped<T: Send + 'static>(
    content: impl Stream<Item = Result<Bytes>>,
    read: impl FnOnce(&mut dyn BufRead) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (pieces, to_read) = mpsc::channel::<io::Result<Bytes>>(2);
    let mut source = SyncIoBridge::new(StreamReader::new(ReceiverStream::new(to_read)));
    let reading = async { tokio::task::spawn_blocking(move || read(&mut source)).await? };
    let feeding = async move {
        let mut content = std::pin::pin!(content);
        while let Some(piece) = content.try_next().await? {
            if pieces.send(Ok(piece)).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    Ok(tokio::try_join!(biased; feeding, reading)?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_writer_that_panics_leaves_no_complete_stream() {
        let pieces = piped(|sink| {
            sink.write_all(b"half")?;
            panic!("on purpose")
        });
        assert!(pieces.try_collect::<Vec<_>>().await.is_err());
    }
}
