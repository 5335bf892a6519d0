//! Streams that are bounded in memory and give up on a peer that stalls.

use std::time::Duration;

use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};

use crate::{Error, Result, error, fail, sync::Tasks};

/// How long a peer may go without sending or taking a message that is due.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// A stream that has nothing to say says so this often, since proxies cut quiet ones.
pub const KEEP_ALIVE: Duration = Duration::from_secs(1);

pub type ResponseStream<T> = futures::stream::BoxStream<'static, Result<T, Status>>;

/// The sending end of a response stream. Messages are boxed, since a channel keeps room for 32.
pub struct Outbox<T>(mpsc::Sender<Box<T>>);

impl<T> Clone for Outbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Outbox<T> {
    pub async fn send(&self, message: T) -> Result<()> {
        self.0.send_timeout(Box::new(message), STALL_TIMEOUT).await.map_err(|_| gone())
    }

    /// Sends a message that can be done without, such as progress, if there is room.
    pub fn offer(&self, message: T) {
        let _ = self.0.try_send(Box::new(message));
    }

    /// Resolves when the client has gone.
    pub async fn closed(&self) -> Error {
        self.0.closed().await;
        gone()
    }
}

fn gone() -> Error {
    error!(Unavailable, "the client left or stopped reading")
}

/// Answers with the stream that `produce` fills. `produce` is not dropped when the client leaves:
/// its next send fails, so it can clean up.
pub fn respond<T, F>(
    tasks: &Tasks,
    produce: impl FnOnce(Outbox<T>) -> F,
) -> Response<ResponseStream<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    use futures::StreamExt;

    let (sender, receiver) = mpsc::channel(4);
    let (finished, outcome) = tokio::sync::oneshot::channel();
    let producing = Box::pin(produce(Outbox(sender)));
    tasks.spawn(async move { drop(finished.send(producing.await)) });
    // A stream that is cut off must never read as complete.
    let ending = futures::stream::once(outcome).filter_map(async |outcome| {
        let outcome = outcome.unwrap_or(Err(stopping()));
        outcome.err().map(|error| Err(error.into()))
    });
    Response::new(ReceiverStream::new(receiver).map(|message| Ok(*message)).chain(ending).boxed())
}

/// Answers with `work`'s result. `work` is not dropped when the client leaves, so it can clean up.
pub async fn to_the_end<T: Send + 'static>(
    tasks: &Tasks,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<Response<T>, Status> {
    let (finished, outcome) = tokio::sync::oneshot::channel();
    tasks.spawn(async move { drop(finished.send(work.await)) });
    Ok(Response::new(outcome.await.map_err(|_| stopping())??))
}

fn stopping() -> Error {
    error!(Unavailable, "the server is stopping; try again")
}

/// The bytes of an upload. `content` takes them out of a message, and says whether it is the last.
pub fn upload<T: Send + 'static>(
    first: &mut T,
    rest: Streaming<T>,
    content: fn(&mut T) -> (bytes::Bytes, bool),
) -> futures::stream::BoxStream<'static, Result<bytes::Bytes>> {
    use futures::{StreamExt, stream};

    let (data, last) = content(first);
    let rest = stream::try_unfold((rest, last), move |(mut messages, last)| async move {
        if last {
            return Ok(None);
        }
        let (data, last) = content(&mut next_message(&mut messages).await?);
        Ok(Some((data, (messages, last))))
    });
    stream::iter([Ok(data)]).chain(rest).boxed()
}

/// The next message, which is due. A stream that ends here was cut off.
pub async fn next_message<T>(stream: &mut Streaming<T>) -> Result<T> {
    match timeout(STALL_TIMEOUT, stream.message()).await {
        Ok(Ok(Some(message))) => Ok(message),
        Ok(Ok(None)) => {
            fail!(Unavailable, "the stream ended before its last message; send it again")
        }
        Ok(Err(status)) => Err(status.into()),
        Err(_) => fail!(Unavailable, "the stream stalled for {STALL_TIMEOUT:?}; check the network"),
    }
}
