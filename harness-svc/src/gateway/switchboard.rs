//! Sorting a browser's messages by the client whose session they belong to, without parsing them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use borrowser_shared::sync::lock;
use bytes::Bytes;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

/// How far a client may fall behind before it holds up the browser, and for how long it may.
const BACKLOG_BYTES: usize = 32 << 20;
const BACKLOG_PATIENCE: Duration = Duration::from_secs(30);
const MESSAGE_COST_MIN: usize = 1 << 10;

#[derive(Default)]
pub struct Switchboard {
    lines: Mutex<HashMap<String, Line>>,
}

/// The way to one client.
#[derive(Clone)]
pub(super) struct Line {
    queue: mpsc::Sender<Queued>,
    room: Arc<Semaphore>,
    pub hang_up: CancellationToken,
}

pub(super) struct Queued {
    pub message: Bytes,
    _room: OwnedSemaphorePermit,
}

impl Line {
    pub fn new(hang_up: CancellationToken) -> (Self, mpsc::Receiver<Queued>) {
        let (queue, queued) = mpsc::channel(BACKLOG_BYTES / MESSAGE_COST_MIN);
        (Self { queue, room: Arc::new(Semaphore::new(BACKLOG_BYTES)), hang_up }, queued)
    }

    async fn send(&self, message: Bytes) {
        let cost = message.len().clamp(MESSAGE_COST_MIN, BACKLOG_BYTES) as u32;
        let room =
            tokio::time::timeout(BACKLOG_PATIENCE, self.room.clone().acquire_many_owned(cost));
        match self.hang_up.run_until_cancelled(room).await {
            Some(Ok(Ok(room))) => drop(self.queue.try_send(Queued { message, _room: room })),
            _ => self.hang_up.cancel(),
        }
    }
}

impl Switchboard {
    /// Queues a client's message for it. Any other is returned.
    pub async fn route(&self, message: Bytes) -> Option<Bytes> {
        let line = split_session(&message)
            .and_then(|(_, session)| lock(&self.lines).get(session).cloned());
        let Some(line) = line else { return Some(message) };
        // Done here, since the new session's first message may be the very next one.
        if message.starts_with(br#"{"method":"Target.attachedToTarget""#) {
            self.connect(&child_session(&message), &line);
        } else if message.starts_with(br#"{"method":"Target.detachedFromTarget""#) {
            lock(&self.lines).remove(&child_session(&message));
        }
        line.send(message).await;
        None
    }

    pub(super) fn connect(&self, session: &str, line: &Line) {
        lock(&self.lines).insert(session.to_owned(), line.clone());
    }

    pub(super) fn owns(&self, line: &Line, session: &str) -> bool {
        lock(&self.lines).get(session).is_some_and(|owner| owner.queue.same_channel(&line.queue))
    }

    pub(super) fn disconnect(&self, line: &Line) {
        lock(&self.lines).retain(|_, owner| !owner.queue.same_channel(&line.queue));
    }
}

/// Chromium writes `sessionId` last. Returns what precedes its comma, and the id.
pub(super) fn split_session(message: &[u8]) -> Option<(&[u8], &str)> {
    let rest = message.strip_suffix(b"\"}")?;
    let (before, session) =
        rest.split_at(rest.len() - rest.iter().rev().position(|byte| *byte == b'"')?);
    Some((before.strip_suffix(br#","sessionId":""#)?, std::str::from_utf8(session).ok()?))
}

fn child_session(event: &[u8]) -> String {
    let event: Value = serde_json::from_slice(event).unwrap_or_default();
    event["params"]["sessionId"].as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_outermost_session_id_counts() {
        assert_eq!(
            split_session(br#"{"id":1,"sessionId":"AB"}"#),
            Some((&br#"{"id":1"#[..], "AB"))
        );
        assert_eq!(split_session(br#"{"id":1,"result":{"a":0,"sessionId":"AB"}}"#), None);
        assert_eq!(split_session(br#"{"id":1,"text":",\"sessionId\":\"AB"}"#), None);
    }
}
