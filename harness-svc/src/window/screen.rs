//! A browser's tabs, and a stream of pictures of the one in front.
//!
//! Nothing here waits for a reply, since a page that shows a dialog gives none.

use std::sync::{Arc, Mutex, Weak};

use base64::{Engine, engine::general_purpose::STANDARD};
use borrowser_shared::{
    Result,
    cdp::{Event, Observer},
    ids::RequestId,
    sync::lock,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    browser::BLANK,
    gateway::{Hub, Tap, target_id},
};

const SELECT_SCRIPT: &str = include_str!("select.js");
const JPEG_QUALITY: u32 = 85;
const TABS_MAX: usize = 64;
const TEXT_CHARS_MAX: usize = 2000;

pub struct Screen {
    pub(super) hub: Arc<Hub>,
    pub(super) tap: Tap,
    /// A watcher changes nothing in the browser.
    is_driven: bool,
    pub(super) scene: watch::Sender<Scene>,
    /// The latest JPEG. A slow viewer skips those before it.
    pub(super) picture: watch::Sender<Bytes>,
    /// Of the page in the picture, in CSS pixels.
    pub(super) size: Mutex<(f64, f64)>,
    itself: Weak<Self>,
    _following: Observer,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct Scene {
    pub tabs: Vec<Tab>,
    /// The id of the tab in front.
    pub front: String,
    /// The latest thing that the person should know.
    message: String,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct Tab {
    pub id: String,
    #[serde(skip)]
    pub session: String,
    #[serde(skip)]
    opener: String,
    title: String,
    url: String,
    loading: bool,
    dialog: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Frame<'a> {
    #[serde(borrow)]
    data: std::borrow::Cow<'a, str>,
    session_id: i64,
    metadata: Value,
}

impl Scene {
    pub fn front_tab(&self) -> Option<&Tab> {
        self.tabs.iter().find(|tab| tab.id == self.front)
    }
}

impl Screen {
    /// With a `first_page`, which may be empty, it is for a person to drive.
    pub async fn start(hub: Arc<Hub>, first_page: Option<&str>) -> Result<Arc<Self>> {
        let tap = hub.tap().await?;
        let screen = Arc::new_cyclic(|screen: &Weak<Self>| {
            let (itself, screen) = (screen.clone(), screen.clone());
            let following = tap.cdp.observe(move |event| {
                screen.upgrade().iter().for_each(|screen| screen.on_event(event))
            });
            Self {
                hub,
                tap,
                is_driven: first_page.is_some(),
                scene: watch::Sender::default(),
                picture: watch::Sender::default(),
                size: Mutex::default(),
                itself,
                _following: following,
            }
        });
        let (cdp, root) = (&screen.tap.cdp, Some(screen.tap.root.as_str()));
        tokio::try_join!(
            cdp.run(
                root,
                "Target.setDiscoverTargets",
                json!({"discover": true, "filter": [{"type": "page"}]})
            ),
            cdp.run(root, "Target.setAutoAttach", auto_attach("page")),
        )?;
        if let Some(url) = first_page.filter(|url| !url.is_empty()) {
            screen.send_to_front("Page.navigate", json!({"url": url}));
        }
        Ok(screen)
    }

    pub(super) fn tell(&self, message: String) {
        self.scene.send_modify(|scene| scene.message = message);
    }

    pub(super) fn front_session(&self) -> Option<String> {
        self.scene.borrow().front_tab().map(|tab| tab.session.clone())
    }

    pub(super) fn send_to_front(&self, method: &str, params: Value) {
        if let Some(session) = self.front_session() {
            self.tap.cdp.send(Some(&session), method, params);
        }
    }

    pub(super) fn send_to_browser(&self, method: &str, params: Value) {
        self.tap.cdp.send(Some(&self.tap.root), method, params);
    }

    pub(super) fn bring_forward(&self, id: &str) {
        let is_behind =
            |scene: &Scene| scene.front != id && scene.tabs.iter().any(|tab| tab.id == id);
        if !is_behind(&self.scene.borrow()) {
            return;
        }
        self.send_to_front("Page.stopScreencast", json!({}));
        self.scene.send_modify(|scene| scene.front = id.into());
        if self.is_driven {
            self.send_to_front("Page.bringToFront", json!({}));
        }
        self.start_pictures();
    }

    /// No event says that a title has changed.
    pub(super) fn refresh_titles(&self) {
        let (itself, pages) = (self.itself.clone(), json!({"filter": [{"type": "page"}]}));
        self.tap.cdp.send_then(Some(&self.tap.root), "Target.getTargets", pages, move |listed| {
            let listed: Value = listed
                .ok()
                .and_then(|listed| serde_json::from_str(listed.get()).ok())
                .unwrap_or_default();
            if let Some((screen, targets)) = itself.upgrade().zip(listed["targetInfos"].as_array())
            {
                targets.iter().for_each(|info| screen.on_info(info));
            }
        });
    }

    fn on_info(&self, info: &Value) {
        let (title, url) = (text(&info["title"]), text(&info["url"]));
        let is_outdated =
            |tab: &Tab| tab.id == target_id(info) && (tab.title != title || tab.url != url);
        self.change(is_outdated, |tab| (tab.title, tab.url) = (title.clone(), url.clone()));
    }

    fn start_pictures(&self) {
        self.send_to_front(
            "Page.startScreencast",
            json!({"format": "jpeg", "quality": JPEG_QUALITY}),
        );
    }

    fn on_event(&self, event: &Event) {
        if event.method == "Page.screencastFrame" {
            return event.parse().into_iter().for_each(|frame| self.on_frame(event.session, frame));
        }
        let params: Value = event.parse().unwrap_or_default();
        let of_session = |tab: &Tab| Some(tab.session.as_str()) == event.session;
        let of_frame = |tab: &Tab| params["frameId"] == *tab.id;
        match event.method {
            "Target.attachedToTarget" => event
                .attached()
                .into_iter()
                .for_each(|(session, target)| self.on_attached(&session, &target)),
            "Target.targetDestroyed" => self.on_closed(target_id(&params)),
            "Target.targetInfoChanged" => self.on_info(&params["targetInfo"]),
            "Page.frameStartedLoading" => self.change(of_frame, |tab| tab.loading = true),
            "Page.frameStoppedLoading" => {
                self.change(of_frame, |tab| tab.loading = false);
                self.refresh_titles();
            }
            // A watcher is shown the tab in which something last happened.
            "Page.frameNavigated" if !self.is_driven => {
                self.bring_forward(params["frame"]["id"].as_str().unwrap_or_default())
            }
            "Page.javascriptDialogOpening" => {
                let dialog = json!({
                    // Tells it from one just before with the same words.
                    "id": RequestId::generate().to_string(),
                    "kind": params["type"],
                    "message": text(&params["message"]),
                    "default": text(&params["defaultPrompt"]),
                });
                self.change(of_session, |tab| tab.dialog = Some(dialog));
                let asking = self
                    .scene
                    .borrow()
                    .tabs
                    .iter()
                    .find(|tab| of_session(tab))
                    .map(|tab| tab.id.clone());
                self.bring_forward(&asking.unwrap_or_default());
            }
            "Page.javascriptDialogClosed" => self.change(of_session, |tab| tab.dialog = None),
            "Page.fileChooserOpened" => {
                self.tell("The page asks for a file, which this window cannot give it.".into())
            }
            _ => {}
        }
    }

    fn on_frame(&self, session: Option<&str>, frame: Frame) {
        self.tap.cdp.send(
            session,
            "Page.screencastFrameAck",
            json!({"sessionId": frame.session_id}),
        );
        if let Some(jpeg) = STANDARD
            .decode(&*frame.data)
            .ok()
            .filter(|_| self.front_session().as_deref() == session)
        {
            let length = |name| frame.metadata[name].as_f64().unwrap_or_default();
            *lock(&self.size) = (length("deviceWidth"), length("deviceHeight"));
            self.picture.send_replace(jpeg.into());
        }
    }

    fn on_attached(&self, id: &str, target: &Value) {
        let (cdp, session) = (&self.tap.cdp, Some(id));
        if self.hub.hidden.contains(target_id(target)) || self.scene.borrow().tabs.len() >= TABS_MAX
        {
            return;
        }
        cdp.send(session, "Page.enable", json!({}));
        if self.is_driven {
            let script = json!({"source": SELECT_SCRIPT, "worldName": "borrowser-window", "runImmediately": true});
            cdp.send(session, "Page.addScriptToEvaluateOnNewDocument", script);
            cdp.send(session, "Page.setInterceptFileChooserDialog", json!({"enabled": true}));
            cdp.send(session, "Target.setAutoAttach", auto_attach("iframe"));
        }
        if target["type"] == "page" {
            let tab = Tab {
                id: target_id(target).into(),
                session: id.into(),
                opener: text(&target["openerId"]),
                title: text(&target["title"]),
                url: text(&target["url"]),
                ..Tab::default()
            };
            // A borrow's first tab is often left blank, and is not the one to watch.
            let is_dull = !self.is_driven && tab.url == BLANK && self.front_session().is_some();
            self.scene.send_modify(|scene| scene.tabs.push(tab));
            if !is_dull {
                self.bring_forward(target_id(target));
            }
        }
    }

    /// A pop-up that closes gives way to the tab that opened it.
    fn on_closed(&self, id: &str) {
        let mut next = None;
        self.scene.send_modify(|scene| {
            let closed =
                scene.tabs.extract_if(.., |tab| tab.id == id).next().filter(|_| scene.front == id);
            next = closed.map(|closed| {
                let opener = scene.tabs.iter().find(|tab| tab.id == closed.opener);
                opener.or(scene.tabs.last()).map(|tab| tab.id.clone())
            });
        });
        match next {
            Some(Some(next)) => self.bring_forward(&next),
            Some(None) if self.is_driven && !self.hub.closed.is_cancelled() => self.open_tab(),
            _ => {}
        }
    }

    pub(super) fn open_tab(&self) {
        self.send_to_browser("Target.createTarget", json!({"url": BLANK}));
    }

    fn change(&self, which: impl Fn(&Tab) -> bool, change: impl FnOnce(&mut Tab)) {
        self.scene.send_if_modified(|scene| {
            scene.tabs.iter_mut().find(|tab| which(tab)).map(change).is_some()
        });
    }
}

fn auto_attach(kind: &str) -> Value {
    json!({"autoAttach": true, "waitForDebuggerOnStart": false, "flatten": true, "filter": [{"type": kind}]})
}

/// A page chooses these, and may make them any length.
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().chars().take(TEXT_CHARS_MAX).collect()
}
