//! When a sandbox's traffic flows: from the moment that it is lent until just before its capture.
//!
//! A page that went on sending could have its token rotated after the cookies were read. So a
//! closed gate stops what goes out, and still lets the replies that are due come in.

use std::{io, sync::Mutex};

use borrowser_shared::sync::lock;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

const BUFFER_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct Gate(Mutex<Stage>);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Stage {
    #[default]
    NotYetOpen,
    Open,
    Closed,
}

impl Gate {
    pub fn open(&self) {
        *lock(&self.0) = Stage::Open;
    }

    pub fn close(&self) {
        *lock(&self.0) = Stage::Closed;
    }

    pub fn stage(&self) -> Stage {
        *lock(&self.0)
    }

    /// Copies both ways until the server's side ends, or either fails.
    pub async fn relay(
        &self,
        client: impl AsyncRead + AsyncWrite,
        server: impl AsyncRead + AsyncWrite,
    ) -> io::Result<()> {
        let ((mut from_client, mut to_client), (from_server, mut to_server)) =
            (tokio::io::split(client), tokio::io::split(server));
        let requests = async {
            let mut buffer = vec![0; BUFFER_BYTES];
            loop {
                match from_client.read(&mut buffer).await? {
                    0 => break to_server.shutdown().await?,
                    bytes if self.stage() == Stage::Open => {
                        to_server.write_all(&buffer[..bytes]).await?
                    }
                    _ => break,
                }
            }
            // The connection stays up: a page that saw it fail might sign itself out.
            std::future::pending().await
        };
        let replies = async {
            tokio::io::copy_buf(
                &mut BufReader::with_capacity(BUFFER_BYTES, from_server),
                &mut to_client,
            )
            .await?;
            to_client.shutdown().await
        };
        tokio::select! { result = requests => result, result = replies => result }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::duplex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_closed_gate_lets_a_reply_in_and_no_request_out() {
        let gate = Gate::default();
        gate.open();
        let ((mut browser, near), (far, mut site)) = (duplex(8), duplex(8));
        let story = async {
            browser.write_u8(1).await.unwrap();
            assert_eq!(site.read_u8().await.unwrap(), 1);
            gate.close();
            browser.write_u8(2).await.unwrap();
            site.write_u8(3).await.unwrap();
            assert_eq!(browser.read_u8().await.unwrap(), 3);
            assert!(tokio::time::timeout(Duration::from_secs(60), site.read_u8()).await.is_err());
        };
        tokio::select! { _ = gate.relay(near, far) => panic!("the tunnel ended"), () = story => {} }
    }
}
