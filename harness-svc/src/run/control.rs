//! The harness's end of a script's `session-*` commands.
//!
//! Each is one connection of frames that start with a 4-byte length: the command's name and its
//! arguments, then [`OK`] and an answer, or an error's text.

use std::sync::Arc;

use borrowser_proto::{DownloadPart, DownloadResult};
use borrowser_shared::{Result, error};
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use prost::Message;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::{
    borrow::{Live, Recipient},
    listen,
    sandbox::commands::{DOWNLOADS, EXPORT, INVALID, LAUNCH, OK},
};

const CONNECTIONS_MAX: usize = 16;
const FRAME_BYTES_MAX: usize = 1 << 20;
const REASON_CHARS_MAX: usize = 300;

type Connection = Framed<TcpStream, LengthDelimitedCodec>;

pub(super) enum Command {
    Launch,
    Export,
    Invalid(String),
}

pub(super) struct Request {
    pub command: Command,
    pub answer: oneshot::Sender<String>,
}

pub(super) async fn serve(listener: TcpListener, requests: mpsc::Sender<Request>, live: Arc<Live>) {
    listen::serve_each(listener, CONNECTIONS_MAX, |stream| {
        converse(stream, requests.clone(), live.clone())
    })
    .await;
}

async fn converse(
    stream: TcpStream,
    requests: mpsc::Sender<Request>,
    live: Arc<Live>,
) -> Option<()> {
    let mut connection =
        LengthDelimitedCodec::builder().max_frame_length(FRAME_BYTES_MAX).new_framed(stream);
    let frame = connection.next().await?.ok()?;
    let text = String::from_utf8_lossy(&frame);
    let command = match text.split_once(' ').unwrap_or((&text, "")) {
        (DOWNLOADS, _) if live.has_courier() => return None,
        (DOWNLOADS, _) => return live.deliver_downloads(connection).await.ok().map(drop),
        (LAUNCH, "") => Command::Launch,
        (EXPORT, "") => Command::Export,
        (INVALID, reason) => Command::Invalid(
            reason.replace(char::is_control, " ").chars().take(REASON_CHARS_MAX).collect(),
        ),
        _ => {
            return SinkExt::send(&mut connection, Bytes::from("this command takes no arguments"))
                .await
                .ok();
        }
    };
    let (answer, answered) = oneshot::channel();
    requests.send(Request { command, answer }).await.ok()?;
    // With no answer the script is about to be ended, and must not go on meanwhile.
    let Ok(answer) = answered.await else { return std::future::pending().await };
    SinkExt::send(&mut connection, Bytes::from(format!("{OK}{answer}"))).await.ok()
}

impl Recipient for Connection {
    async fn send(&mut self, part: DownloadPart) -> Result<()> {
        Ok(SinkExt::send(self, Bytes::from(part.encode_to_vec())).await?)
    }

    async fn result(&mut self) -> Result<DownloadResult> {
        let frame = self.next().await.transpose()?;
        frame
            .and_then(|frame| DownloadResult::decode(frame).ok())
            .ok_or_else(|| error!(Unavailable, "the script's courier has gone"))
    }
}
