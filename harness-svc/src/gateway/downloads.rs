//! Downloads. The browser saves each in the borrow's own folder, whatever path a client names.
//! The borrower's program then writes it where that client expects it, on its own machine.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use borrowser_shared::{
    Result,
    cdp::{Cdp, Observer},
    sync::lock,
};
use serde_json::{Value, json};
use tokio::sync::{broadcast, oneshot};

use super::Borrower;

const EVENTS_MAX: usize = 1024;

pub struct Downloads {
    events: broadcast::Sender<DownloadEvent>,
    _observer: Observer,
}

/// A file for the borrower's program to write.
pub struct Delivery {
    pub file: Arc<Downloaded>,
    pub folder: String,
    pub name: String,
    pub done: oneshot::Sender<bool>,
}

/// A finished download. It is deleted once every client has had it.
pub struct Downloaded {
    pub guid: String,
    pub path: PathBuf,
    suggested_name: String,
}

impl Drop for Downloaded {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

#[derive(Clone)]
pub(super) struct DownloadEvent {
    method: String,
    params: Value,
    finished: Option<Arc<Downloaded>>,
}

/// What one client asked for with `setDownloadBehavior`.
#[derive(Clone)]
pub(super) struct Wish {
    /// `None` if it wants no files.
    folder: Option<String>,
    named_by_guid: bool,
    wants_events: bool,
    session: Option<String>,
}

impl Downloads {
    pub(super) async fn start(
        cdp: &Cdp,
        folder: PathBuf,
        folder_inside: Option<&str>,
    ) -> Result<Self> {
        let (events, names) = (broadcast::Sender::new(EVENTS_MAX), Mutex::new(HashMap::new()));
        let sender = events.clone();
        let observer = cdp.observe(move |event| {
            if !event.method.starts_with("Browser.download") {
                return;
            }
            let params: Value = event.parse().unwrap_or_default();
            // It becomes a file name, and the browser is not trusted.
            let is_guid = |guid: &&str| {
                !guid.is_empty() && guid.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
            };
            let Some(guid) = params["guid"].as_str().filter(is_guid).map(str::to_owned) else {
                return;
            };
            if let Some(name) = params["suggestedFilename"].as_str() {
                lock(&names).insert(guid.clone(), name.to_owned());
            }
            let over = matches!(params["state"].as_str(), Some("completed" | "canceled"));
            let name = over
                .then(|| lock(&names).remove(&guid))
                .flatten()
                .filter(|_| params["state"] == "completed");
            let finished = name.map(|suggested_name| {
                Arc::new(Downloaded { path: folder.join(&guid), guid, suggested_name })
            });
            let _ =
                sender.send(DownloadEvent { method: event.method.to_owned(), params, finished });
        });
        if let Some(folder) = folder_inside {
            let behaviour =
                json!({"behavior": "allowAndName", "downloadPath": folder, "eventsEnabled": true});
            cdp.run(None, "Browser.setDownloadBehavior", behaviour).await?;
        } else {
            // A cloud browser's files are out of our reach, so its downloads fail rather than vanish.
            cdp.send(
                None,
                "Browser.setDownloadBehavior",
                json!({"behavior": "deny", "eventsEnabled": true}),
            );
        }
        Ok(Self { events, _observer: observer })
    }

    pub(super) fn subscribe(&self) -> broadcast::Receiver<DownloadEvent> {
        self.events.subscribe()
    }

    /// The event as this client should see it. "Completed" waits until its file is in place.
    pub(super) async fn pass_on(
        event: DownloadEvent,
        wish: Wish,
        borrower: &Borrower,
    ) -> Option<String> {
        let DownloadEvent { method, mut params, finished } = event;
        params.as_object_mut()?.remove("filePath");
        if let Some((file, folder)) = finished.zip(wish.folder) {
            let name =
                if wish.named_by_guid { file.guid.clone() } else { file.suggested_name.clone() };
            let (path, (done, delivered)) = (format!("{folder}/{name}"), oneshot::channel());
            let delivery = Delivery { file, folder, name, done };
            match &borrower.courier {
                Some(courier) => drop(courier.send(delivery).await),
                None => {
                    (borrower.notice)(
                        "a download was dropped: this borrow's client does not write them".into(),
                    );
                    drop(delivery);
                }
            }
            match delivered.await {
                Ok(true) => params["filePath"] = path.into(),
                _ => params["state"] = "canceled".into(),
            }
        }
        let mut message = json!({"method": method, "params": params});
        if let Some(session) = wish.session {
            message["sessionId"] = session.into();
        }
        wish.wants_events.then(|| message.to_string())
    }
}

impl Wish {
    pub fn new(params: &Value, session: Option<&str>) -> Self {
        let allowed = matches!(params["behavior"].as_str(), Some("allow" | "allowAndName"));
        Self {
            folder: params["downloadPath"].as_str().filter(|_| allowed).map(str::to_owned),
            named_by_guid: params["behavior"] == "allowAndName",
            wants_events: params["eventsEnabled"] == true,
            session: session.map(str::to_owned),
        }
    }

    /// One context that refuses downloads does not cancel another's wish for them.
    pub fn after(self, earlier: Option<Self>) -> Self {
        match earlier {
            Some(earlier) if self.folder.is_none() && earlier.folder.is_some() => earlier,
            _ => self,
        }
    }
}
