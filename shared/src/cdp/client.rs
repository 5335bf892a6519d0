//! A CDP client that is independent of its transport.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{Error, Result, error, sync::lock};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const OUTGOING_MAX: usize = 16_384;

/// A message for the transport to write. Dropping it frees the sender's share of the queue.
pub struct Outgoing {
    pub text: String,
    pub share: Option<OwnedSemaphorePermit>,
}

pub struct Event<'a> {
    /// `None` for an event of the browser itself.
    pub session: Option<&'a str>,
    pub method: &'a str,
    pub params: &'a RawValue,
}

impl<'a> Event<'a> {
    pub fn parse<T: Deserialize<'a>>(&self) -> Option<T> {
        serde_json::from_str(self.params.get()).ok()
    }

    /// The new session and its `targetInfo`, if this says that a page or a worker was attached.
    /// A session on the browser itself may be a client's, which must get no reply meant for us.
    pub fn attached(&self) -> Option<(String, Value)> {
        let mut attached: Value =
            (self.method == "Target.attachedToTarget").then(|| self.parse())??;
        let session = attached["sessionId"].as_str()?.to_owned();
        Some((session, attached["targetInfo"].take()))
            .filter(|(_, target)| target["type"] != "browser")
    }
}

type OnReply = Box<dyn FnOnce(Result<&RawValue>) + Send>;
type OnEvent = Arc<dyn Fn(&Event) + Send + Sync>;

/// One connection. The transport writes what [`Cdp::new`] returns, feeds what it reads to
/// [`Cdp::dispatch`], and calls [`Cdp::close`] at its end.
#[derive(Clone)]
pub struct Cdp(Arc<Inner>);

struct Inner {
    outgoing: mpsc::Sender<Outgoing>,
    closed: CancellationToken,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    last_id: u64,
    replies: HashMap<u64, (Option<String>, OnReply)>,
    observers: Vec<(u64, OnEvent)>,
}

/// Events reach the observer until this is dropped.
pub struct Observer(Cdp, u64);

impl Drop for Observer {
    fn drop(&mut self) {
        // Dropped after the lock is released, since it may own other observers.
        let mut waiting = lock(&self.0.0.waiting);
        let ours: Vec<_> = waiting.observers.extract_if(.., |(id, _)| *id == self.1).collect();
        drop(waiting);
        drop(ours);
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Incoming<'a> {
    id: Option<u64>,
    session_id: Option<&'a str>,
    method: Option<&'a str>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    message: String,
}

impl Cdp {
    pub fn new() -> (Self, mpsc::Receiver<Outgoing>) {
        let (outgoing, to_write) = mpsc::channel(OUTGOING_MAX);
        let inner = Inner { outgoing, closed: CancellationToken::new(), waiting: Mutex::default() };
        (Self(Arc::new(inner)), to_write)
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        session: Option<&str>,
        method: &str,
        params: Value,
    ) -> Result<T> {
        let (sender, reply) = oneshot::channel();
        self.send_then(session, method, params, |reply| {
            drop(sender.send(reply.map(ToOwned::to_owned)))
        });
        let reply = tokio::time::timeout(CALL_TIMEOUT, reply)
            .await
            .map_err(|_| error!(BrowserCrashed, "the browser hung on {method}; try again"))?
            .map_err(|_| gone())?
            .map_err(|error| error.during(method))?;
        serde_json::from_str(reply.get()).map_err(|_| {
            error!(BrowserRefused, "the browser's answer to {method} is not as expected")
        })
    }

    /// Calls a method whose result does not matter, only its success.
    pub async fn run(&self, session: Option<&str>, method: &str, params: Value) -> Result<()> {
        self.call::<serde::de::IgnoredAny>(session, method, params).await.map(drop)
    }

    /// Calls a method and returns one string from its result.
    pub async fn text(
        &self,
        session: Option<&str>,
        method: &str,
        params: Value,
        field: &str,
    ) -> Result<String> {
        let result: Value = self.call(session, method, params).await?;
        let text = result[field].as_str().map(str::to_owned);
        text.ok_or_else(|| {
            error!(BrowserRefused, "the browser's answer to {method} has no {field}")
        })
    }

    /// Opens a session on a page.
    pub async fn attach(&self, target: &str) -> Result<String> {
        let params = json!({"targetId": target, "flatten": true});
        self.text(None, "Target.attachToTarget", params, "sessionId").await
    }

    /// Sends a command and ignores its reply.
    pub fn send(&self, session: Option<&str>, method: &str, params: Value) {
        self.send_then(session, method, params, |_| ());
    }

    /// Sends a command. `then` runs on the transport's task, before any later message is seen.
    /// It never runs if the connection or the session ends first.
    pub fn send_then(
        &self,
        session: Option<&str>,
        method: &str,
        params: Value,
        then: impl FnOnce(Result<&RawValue>) + Send + 'static,
    ) {
        let mut waiting = lock(&self.0.waiting);
        if self.is_closed() {
            return;
        }
        waiting.last_id += 1;
        let id = waiting.last_id;
        waiting.replies.insert(id, (session.map(str::to_owned), Box::new(then)));
        drop(waiting);

        let mut message = json!({"id": id, "method": method});
        message["params"] = params;
        if let Some(session) = session {
            message["sessionId"] = session.into();
        }
        self.send_raw(Outgoing { text: message.to_string(), share: None });
    }

    /// A browser that lets the queue fill has hung, and counts as gone.
    pub fn send_raw(&self, message: Outgoing) {
        if self.0.outgoing.try_send(message).is_err() {
            self.0.closed.cancel();
        }
    }

    /// `observer` runs on the transport's task, in the order of events, so it must not wait.
    pub fn observe(&self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Observer {
        let mut waiting = lock(&self.0.waiting);
        waiting.last_id += 1;
        let id = waiting.last_id;
        waiting.observers.push((id, Arc::new(observer)));
        Observer(self.clone(), id)
    }

    pub fn dispatch(&self, message: &[u8]) {
        let Ok(message) = serde_json::from_slice::<Incoming>(message) else { return };
        if let Some(id) = message.id {
            let Some((_, then)) = lock(&self.0.waiting).replies.remove(&id) else { return };
            then(message.result.ok_or_else(|| {
                let why = message.error.map(|refusal| refusal.message).unwrap_or_default();
                error!(BrowserRefused, "{why}")
            }));
        } else if let (Some(method), Some(params)) = (message.method, message.params) {
            let event = Event { session: message.session_id, method, params };
            if method == "Target.detachedFromTarget" {
                self.forget_calls(event.parse().unwrap_or_default());
            }
            let observers = lock(&self.0.waiting).observers.clone();
            observers.iter().for_each(|(_, observer)| observer(&event));
        }
    }

    /// The browser never answers the calls of a session that has ended.
    fn forget_calls(&self, detached: Value) {
        let ended = detached["sessionId"].as_str();
        let mut waiting = lock(&self.0.waiting);
        waiting.replies.retain(|_, (session, _)| session.is_none() || session.as_deref() != ended);
    }

    /// Fails every call in flight and every later one.
    pub fn close(&self) {
        self.0.closed.cancel();
        let abandoned = std::mem::take(&mut lock(&self.0.waiting).replies);
        drop(abandoned);
    }

    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }
}

fn gone() -> Error {
    error!(BrowserCrashed, "the browser or its page went away; try again")
}
