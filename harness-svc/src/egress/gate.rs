//! When a sandbox's traffic flows: from the moment that it is lent until just before its capture.
//!
//! A page that went on sending could have its token rotated after the cookies were read, and one
//! that was cut off in mid-request would never see the new token. So requests stop first, and the
//! replies that are due get a moment to arrive.

use std::{
    collections::HashMap,
    io,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use borrowser_shared::sync::lock;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::Notify,
    time::{Instant, sleep_until},
};

/// How long after a request its reply is still waited for. A long poll never answers.
const REPLY_PATIENCE: Duration = Duration::from_secs(3);
/// How long the browser gets to act on the last reply.
const DIGEST_TIME: Duration = Duration::from_millis(50);
/// Traffic is opaque. Writes this small are acknowledgements, of TLS or HTTP/2, and expect nothing.
const ACKNOWLEDGEMENT_BYTES_MAX: usize = 48;
const BUFFER_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct Gate {
    last_tunnel: AtomicU64,
    traffic: Mutex<Traffic>,
    answered: Notify,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Stage {
    #[default]
    NotYetOpen,
    Open,
    Closed,
}

#[derive(Default)]
struct Traffic {
    stage: Stage,
    /// When each tunnel that awaits a reply last sent.
    asked: HashMap<u64, Instant>,
    last_answer: Option<Instant>,
}

impl Gate {
    pub fn open(&self) {
        lock(&self.traffic).stage = Stage::Open;
    }

    pub fn stage(&self) -> Stage {
        lock(&self.traffic).stage
    }

    /// Stops requests at once, and returns when no reply is due any more.
    pub async fn close(&self) {
        lock(&self.traffic).stage = Stage::Closed;
        while let Some(quiet) = self.quiet_at().filter(|at| *at > Instant::now()) {
            tokio::select! {
                () = sleep_until(quiet) => {}
                () = self.answered.notified() => {}
            }
        }
    }

    /// Copies both ways until the server's side ends, or either fails.
    pub async fn relay(
        &self,
        client: impl AsyncRead + AsyncWrite,
        server: impl AsyncRead + AsyncWrite,
    ) -> io::Result<()> {
        let tunnel = self.last_tunnel.fetch_add(1, Ordering::Relaxed);
        let ((from_client, to_client), (from_server, to_server)) =
            (tokio::io::split(client), tokio::io::split(server));
        let requests = async {
            copy(from_client, to_server, |bytes| self.may_send(tunnel, bytes)).await?;
            std::future::pending().await
        };
        let replies = copy(from_server, to_client, |bytes| {
            if bytes > ACKNOWLEDGEMENT_BYTES_MAX {
                self.settle(tunnel);
            }
            true
        });
        let result = tokio::select! { result = requests => result, result = replies => result };
        self.settle(tunnel);
        result
    }

    fn may_send(&self, tunnel: u64, bytes: usize) -> bool {
        let mut traffic = lock(&self.traffic);
        let open = traffic.stage == Stage::Open;
        if open && bytes > ACKNOWLEDGEMENT_BYTES_MAX {
            traffic.asked.insert(tunnel, Instant::now());
        }
        open
    }

    fn settle(&self, tunnel: u64) {
        let mut traffic = lock(&self.traffic);
        if traffic.asked.remove(&tunnel).is_some() {
            traffic.last_answer = Some(Instant::now());
            self.answered.notify_one();
        }
    }

    fn quiet_at(&self) -> Option<Instant> {
        let traffic = lock(&self.traffic);
        let given_up = traffic.asked.values().map(|asked| *asked + REPLY_PATIENCE);
        given_up.chain(traffic.last_answer.map(|at| at + DIGEST_TIME)).max()
    }
}

/// Once `pass` refuses, nothing more is copied, but the connection stays up: a page that saw it
/// fail might sign itself out.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    pass: impl Fn(usize) -> bool,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match from.read(&mut buffer).await? {
            0 => return to.shutdown().await,
            bytes if pass(bytes) => to.write_all(&buffer[..bytes]).await?,
            _ => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::poll;
    use tokio::io::duplex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn closing_lets_a_due_reply_in_and_no_request_out() {
        let gate = Gate::default();
        gate.open();
        let ((mut browser, near), (far, mut site)) = (duplex(1024), duplex(1024));
        let story = async {
            let mut message = [0; 100];
            browser.write_all(&message).await.unwrap();
            site.read_exact(&mut message).await.unwrap();

            let (started, mut closing) = (Instant::now(), Box::pin(gate.close()));
            assert!(poll!(&mut closing).is_pending());
            browser.write_all(&message).await.unwrap();
            site.write_all(&message).await.unwrap();
            closing.await;
            assert!(started.elapsed() < REPLY_PATIENCE);
            browser.read_exact(&mut message).await.unwrap();
            assert!(tokio::time::timeout(REPLY_PATIENCE, site.read_u8()).await.is_err());
        };
        tokio::select! { _ = gate.relay(near, far) => panic!("the tunnel ended"), () = story => {} }
    }
}
