//! One CDP client's connection.

use std::{borrow::Cow, sync::Arc, time::Duration};

use axum::extract::ws::{CloseFrame, Message, Utf8Bytes, WebSocket, close_code};
use borrowser_shared::{Error, Result, cdp::Outgoing, error, fail};
use bytes::Bytes;
use futures::{SinkExt, StreamExt, stream::FuturesOrdered};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::{Semaphore, broadcast::error::RecvError, mpsc};

use super::{
    Hub,
    contexts::{Context, Contexts},
    downloads::{Downloads, Wish},
    hub::target_id,
    switchboard::{Line, Queued, split_session},
};
use crate::{sandbox::PROXY_ADDRESS, web};

/// Of commands that the pipe has not taken yet. Each counts as at least a sixteenth of this.
const UNWRITTEN_BYTES: usize = 16 << 20;
const DOWNLOAD_EVENTS_MAX: usize = 256;
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
const UPLOAD_BY_PATH: &str = "A borrowed browser cannot see your files, so send their content \
    instead of their paths. Playwright does unless it is given is_local=True.";
/// Past its own limit of 300, Chromium answers with no id, and the client would wait for ever.
const DEPTH_MAX: usize = 290;
/// For the commands that the gateway reads, which take tens of times their size to parse.
const PARSED_BYTES_MAX: usize = 2 << 20;
const SERVER_ERROR: i32 = -32000;
const SESSION_NOT_FOUND: i32 = -32001;
const INVALID_REQUEST: i32 = -32600;

struct Client<'a> {
    hub: &'a Hub,
    socket: WebSocket,
    /// The browser session that stands in for a connection of its own.
    root: String,
    line: Line,
    queued: mpsc::Receiver<Queued>,
    unwritten: Arc<Semaphore>,
    contexts: Contexts,
    wish: Option<Wish>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Command<'a> {
    id: i32,
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    session_id: Option<&'a str>,
}

/// Relays until the client leaves or the borrow ends.
pub async fn serve(socket: WebSocket, hub: &Hub) {
    let Ok(root) = hub.cdp.text(None, "Target.attachToBrowserTarget", json!({}), "sessionId").await
    else {
        return;
    };
    let (line, queued) = Line::new(hub.closed.child_token());
    hub.switchboard.connect(&root, &line);
    let (hang_up, unwritten) = (line.hang_up.clone(), Arc::new(Semaphore::new(UNWRITTEN_BYTES)));
    let mut client = Client {
        hub,
        socket,
        root,
        line,
        queued,
        unwritten,
        contexts: Contexts::default(),
        wish: None,
    };
    hang_up.run_until_cancelled(client.relay()).await;

    hang_up.cancel();
    // When the whole borrow ends, its pages stay: they may be waiting for a rotated token.
    if !hub.closed.is_cancelled() {
        hub.close_pages(client.contexts.dispose_all()).await;
    }
    let _ = tokio::time::timeout(GOODBYE_TIMEOUT, client.socket.close()).await;
    let _ = hub.cdp.run(None, "Target.detachFromTarget", json!({"sessionId": client.root})).await;
    hub.switchboard.disconnect(&client.line);
}

impl Client<'_> {
    async fn relay(&mut self) -> Result<()> {
        let hub = self.hub;
        let (mut download_events, mut passing_on) =
            (hub.downloads.subscribe(), FuturesOrdered::new());
        let mut pings = web::pings();
        loop {
            tokio::select! {
                // The browser's messages first: a download's frame is announced before it is.
                biased;
                Some(queued) = self.queued.recv() => self.on_browser_message(queued.message).await?,
                received = self.socket.recv() => match received {
                    Some(Ok(Message::Text(text))) => self.on_command(&text).await?,
                    Some(Err(cause)) => return self.say_why(&cause.to_string()).await,
                    Some(Ok(Message::Close(_))) | None => return Ok(()),
                    Some(Ok(_)) => {}
                },
                event = download_events.recv(), if passing_on.len() < DOWNLOAD_EVENTS_MAX => match (event, &self.wish) {
                    (Ok(event), Some(wish)) => passing_on.push_back(Downloads::pass_on(event, wish.clone(), &hub.borrower)),
                    (Err(RecvError::Closed), _) => return Ok(()),
                    _ => {}
                },
                _ = pings.tick() => self.socket.send(Message::Ping(Bytes::new())).await.map_err(gone)?,
                Some(message) = passing_on.next() => {
                    if let Some(message) = message {
                        self.send(message.into()).await?;
                    }
                }
            }
        }
    }

    async fn on_command(&mut self, text: &str) -> Result<()> {
        self.hub.note_command();
        let command = serde_json::from_str::<Command>(text).ok();
        let Some(mut command) = command
            .filter(|command| command.params.is_none_or(|params| params.get().starts_with('{')))
        else {
            let refusal = json!({"error": {"code": INVALID_REQUEST, "message": "The message is not a CDP command"}});
            return self.send(refusal.to_string().into()).await;
        };
        command.session_id.take_if(|session| session.is_empty());
        if command.session_id.is_some_and(|session| !self.hub.switchboard.owns(&self.line, session))
        {
            return self.reply(&command, "error", json!({"code": SESSION_NOT_FOUND, "message": "Session with given id not found."})).await;
        }

        let raw = command.params.map_or("{}", RawValue::get);
        if is_too_deep(raw) {
            return self
                .refuse(&command, &format!("The parameters are nested over {DEPTH_MAX} deep."))
                .await;
        }
        let is_special = ["Browser.", "Target.", "Storage."]
            .iter()
            .any(|domain| command.method.starts_with(domain))
            || matches!(
                &*command.method,
                "Page.close" | "Page.setDownloadBehavior" | "DOM.setFileInputFiles"
            );
        if !is_special {
            return self.forward(&command, raw).await;
        }
        if raw.len() > PARSED_BYTES_MAX {
            return self
                .refuse(&command, "This command's parameters are over 2 MiB. Send them in parts.")
                .await;
        }
        let Ok(mut params) = serde_json::from_str::<Value>(raw) else {
            return self
                .refuse(
                    &command,
                    "This command's parameters are nested over 128 deep, or are not Unicode.",
                )
                .await;
        };
        let context = self.contexts.take_from(&mut params);
        match self.answer(&command, &params, context).await {
            Ok(None) => self.forward(&command, &params.to_string()).await?,
            Ok(Some(result)) => self.reply(&command, "result", result).await?,
            Err(error) => self.refuse(&command, &error.message).await?,
        }
        // To this client the browser has closed. The borrow, and its state, go on.
        if command.method == "Browser.close" {
            self.line.hang_up.cancel();
        }
        Ok(())
    }

    /// The result of a command that the gateway answers itself, or `None` to pass it on.
    async fn answer(
        &mut self,
        command: &Command<'_>,
        params: &Value,
        context: Option<String>,
    ) -> Result<Option<Value>> {
        let cdp = &self.hub.cdp;
        Ok(Some(match (&*command.method, context) {
            ("Browser.close", _) => json!({}),
            ("Target.closeTarget" | "Page.close", _) => {
                self.hub.replies_are_in().await;
                return Ok(None);
            }
            ("Browser.grantPermissions" | "Browser.setPermission", Some(context)) => {
                self.contexts.note_permission(&context);
                return Ok(None);
            }
            ("Browser.setDownloadBehavior" | "Page.setDownloadBehavior", _) => {
                self.wish = Some(Wish::new(params, command.session_id).after(self.wish.take()));
                json!({})
            }
            ("DOM.setFileInputFiles", _) if params["files"] != json!([]) => {
                // Playwright swallows the error and retries until its timeout.
                (self.hub.borrower.notice)(format!("an upload was refused. {UPLOAD_BY_PATH}"));
                fail!(InvalidArgument, "{UPLOAD_BY_PATH}")
            }
            // A script names its own proxy so that Playwright's `page.request` uses it.
            ("Target.createBrowserContext", _)
                if params["proxyServer"]
                    .as_str()
                    .is_some_and(|proxy| proxy != format!("http://{PROXY_ADDRESS}")) =>
            {
                fail!(
                    InvalidArgument,
                    "The contexts of a borrow share one network. Give the session a proxy with --proxy."
                )
            }
            ("Target.createBrowserContext", _) => {
                let full = || {
                    error!(
                        InvalidArgument,
                        "Too many contexts are open. Close some, or take another borrow."
                    )
                };
                json!({"browserContextId": self.contexts.create().ok_or_else(full)?})
            }
            ("Target.disposeBrowserContext", Some(context)) => {
                let Context { pages, has_permissions } = self.contexts.dispose(&context);
                self.hub.close_pages(pages).await;
                if has_permissions {
                    cdp.run(None, "Browser.resetPermissions", json!({})).await?;
                }
                json!({})
            }
            ("Target.createTarget", Some(context)) => {
                // The new page's events wait in the queue meanwhile, and are then labelled.
                let created: Value = cdp.call(None, "Target.createTarget", params.clone()).await?;
                self.contexts.adopt(&context, target_id(&created));
                created
            }
            ("Target.getBrowserContexts", _) => {
                let mut listed: Value =
                    cdp.call(None, "Target.getBrowserContexts", json!({})).await?;
                listed["browserContextIds"] = self.contexts.ids().into();
                listed
            }
            ("Target.getTargets", _) => {
                let filter = params.get("filter").cloned().unwrap_or_else(|| {
                    json!([{"type": "browser", "exclude": true}, {"type": "tab", "exclude": true}, {}])
                });
                let mut listed: Value =
                    cdp.call(None, "Target.getTargets", json!({"filter": filter})).await?;
                if let Some(targets) = listed["targetInfos"].as_array_mut() {
                    targets.retain(|target| !self.hub.hidden.contains(target_id(target)));
                    targets.iter_mut().for_each(|target| _ = self.contexts.relabel(target));
                }
                listed
            }
            _ => return Ok(None),
        }))
    }

    /// The command is written anew, so that the browser reads just what was checked here.
    async fn forward(&mut self, command: &Command<'_>, params: &str) -> Result<()> {
        let (id, method) = (command.id, Value::from(&*command.method));
        let session = command.session_id.unwrap_or(&self.root);
        let text =
            format!(r#"{{"id":{id},"method":{method},"params":{params},"sessionId":"{session}"}}"#);
        let cost = text.len().clamp(UNWRITTEN_BYTES / 16, UNWRITTEN_BYTES) as u32;
        let share = self.unwritten.clone().acquire_many_owned(cost).await.ok();
        self.hub.cdp.send_raw(Outgoing { text, share });
        Ok(())
    }

    async fn refuse(&mut self, command: &Command<'_>, message: &str) -> Result<()> {
        self.reply(command, "error", json!({"code": SERVER_ERROR, "message": message})).await
    }

    /// For a client that may still be listening after a message that could not be read.
    async fn say_why(&mut self, cause: &str) -> Result<()> {
        let (code, reason) = match cause.contains("too long") {
            true => (close_code::SIZE, "A CDP message is at most 256 MiB."),
            false => (close_code::PROTOCOL, "That is not a WebSocket message."),
        };
        self.socket
            .send(Message::Close(Some(CloseFrame { code, reason: reason.into() })))
            .await
            .map_err(gone)
    }

    /// Replies after the events that the command has caused.
    async fn reply(&mut self, command: &Command<'_>, field: &str, body: Value) -> Result<()> {
        while let Ok(queued) = self.queued.try_recv() {
            self.on_browser_message(queued.message).await?;
        }
        let mut reply = json!({"id": command.id, field: body});
        if let Some(session) = command.session_id {
            reply["sessionId"] = session.into();
        }
        self.send(reply.to_string().into()).await
    }

    async fn on_browser_message(&mut self, mut message: Bytes) -> Result<()> {
        if let Some((before, _)) =
            split_session(&message).filter(|(_, session)| *session == self.root)
        {
            message = [before, b"}"].concat().into();
        }
        if message.starts_with(br#"{"method":"Target."#)
            && let Ok(mut event) = serde_json::from_slice::<Value>(&message)
        {
            if event["method"] == "Target.targetDestroyed" {
                self.contexts.forget(target_id(&event["params"]));
            }
            let params = &mut event["params"];
            if self.hub.hidden.contains(target_id(params.get("targetInfo").unwrap_or(params))) {
                return Ok(());
            }
            if params.get_mut("targetInfo").is_some_and(|target| self.contexts.relabel(target)) {
                message = event.to_string().into();
            }
        }
        self.send(Utf8Bytes::try_from(message).map_err(gone)?).await
    }

    async fn send(&mut self, text: Utf8Bytes) -> Result<()> {
        self.socket.send(Message::Text(text)).await.map_err(gone)
    }
}

/// `json` is valid.
fn is_too_deep(json: &str) -> bool {
    let (mut bytes, mut depth, mut in_text) = (json.bytes(), 0, false);
    while let Some(byte) = bytes.next().filter(|_| depth <= DEPTH_MAX) {
        match (byte, in_text) {
            (b'\\', _) => drop(bytes.next()),
            (b'"', _) => in_text = !in_text,
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth -= 1,
            _ => {}
        }
    }
    depth > DEPTH_MAX
}

fn gone(cause: impl std::fmt::Display) -> Error {
    error!(Unavailable, "the CDP connection ended: {cause}")
}
