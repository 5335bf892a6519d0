//! One page's WebSocket. It gets the whole state as JSON at each change, and pictures as binary.

use std::sync::Arc;

use axum::{
    extract::{
        FromRequestParts, Request, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::IntoResponse,
};
use borrowser_proto::{BorrowOutcome, BorrowState, EndCause, Verdict, borrow_response::Event};
use borrowser_shared::{error, sign_in};
use bytes::Bytes;
use futures::future::OptionFuture;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Saving, Window, input::Act, screen::Screen};
use crate::{
    Harness,
    borrow::{Found, Live, View},
    web::{self, Page},
};

/// The most that can be pasted, and a little.
const MESSAGE_BYTES_MAX: usize = 256 << 10;

/// What a viewer may do.
#[derive(Clone, Copy, PartialEq)]
pub enum Seat {
    Operator,
    /// Signs in, and changes no policy.
    Guest,
    Watcher,
}

/// The socket is closed when `until` resolves.
pub async fn connect(
    harness: &Harness,
    found: Found,
    seat: Seat,
    request: Request,
    until: impl Future<Output = ()> + Send + 'static,
) -> Page {
    let live = match found {
        Found::Here(live) => live,
        Found::Elsewhere(owner, _) => return Ok(harness.forward(&owner, request).await?),
    };
    let place = (seat == Seat::Watcher)
        .then(|| live.watchers.clone().try_acquire_owned())
        .transpose()
        .map_err(|_| error!(Unavailable, "too many pages watch this borrow; close one"))?;
    Ok(match WebSocketUpgrade::from_request_parts(&mut request.into_parts().0, &()).await {
        Ok(socket) => socket.max_message_size(MESSAGE_BYTES_MAX).on_upgrade(async move |socket| {
            let _place = place;
            tokio::select! { _ = Viewer { socket, live, seat }.serve() => {}, () = until => {} }
        }),
        Err(rejection) => rejection.into_response(),
    })
}

struct Viewer {
    socket: WebSocket,
    live: Arc<Live>,
    seat: Seat,
}

impl Viewer {
    /// A step's borrow may have several browsers in turn, or none.
    async fn serve(mut self) -> Option<()> {
        let mut views = self.live.watch();
        loop {
            let view = views.borrow_and_update().clone();
            if view.borrow.state() == BorrowState::Ended {
                self.say(&view, None).await?;
                return self.socket.send(Message::Close(None)).await.ok();
            }
            let screen = match (&view.window, &view.hub) {
                (_, Some(hub)) if self.seat == Seat::Watcher => {
                    Screen::start(hub.clone(), None).await.ok()
                }
                (Some(window), _) => Some(window.screen.clone()),
                _ => None,
            };
            self.show(screen, view.window.filter(|_| self.seat != Seat::Watcher), &mut views)
                .await?;
        }
    }

    /// Returns when the borrow has another browser, or none.
    async fn show(
        &mut self,
        screen: Option<Arc<Screen>>,
        window: Option<Arc<Window>>,
        views: &mut watch::Receiver<View>,
    ) -> Option<()> {
        let stage = |view: &View| {
            (
                view.hub.as_ref().map(|hub| Arc::as_ptr(hub).addr()),
                view.window.is_some(),
                view.borrow.state(),
            )
        };
        let mut scenes = screen.as_ref().map(|screen| screen.scene.subscribe());
        let mut pictures = screen.as_ref().map(|screen| screen.picture.subscribe());
        let mut saving = window.as_ref().map(|window| window.saving.subscribe());
        let mut blocked = window.as_ref().map(|window| window.route.blocked.subscribe());
        pictures.iter_mut().for_each(watch::Receiver::mark_changed);
        let (mut view, mut pings, mut is_news) = (views.borrow().clone(), web::pings(), true);
        let first = stage(&view);
        if first.2 == BorrowState::Ended || screen.is_none() && view.window.is_some() {
            return Some(());
        }
        loop {
            if std::mem::replace(&mut is_news, true) {
                self.say(&view, screen.as_deref()).await?;
            }
            tokio::select! {
                Ok(()) = views.changed() => {
                    view = views.borrow_and_update().clone();
                    if stage(&view) != first {
                        return Some(());
                    }
                }
                Some(()) = changed(&mut scenes) => {}
                Some(()) = changed(&mut saving) => {}
                Some(()) = changed(&mut blocked) => {}
                Some(()) = changed(&mut pictures) => {
                    is_news = false;
                    let picture = screen.as_ref()?.picture.borrow().clone();
                    if !picture.is_empty() {
                        self.socket.send(Message::Binary(picture)).await.ok()?;
                    }
                }
                _ = pings.tick() => {
                    is_news = false;
                    screen.iter().for_each(|screen| screen.refresh_titles());
                    self.socket.send(Message::Ping(Bytes::new())).await.ok()?;
                }
                message = self.socket.recv() => {
                    is_news = false;
                    if let Message::Text(text) = message?.ok()? && let Ok(act) = serde_json::from_str(&text) {
                        self.obey(act, screen.as_deref(), window.as_deref());
                    }
                }
            }
        }
    }

    fn obey(&self, act: Act, screen: Option<&Screen>, window: Option<&Window>) {
        match (act, window, self.seat) {
            (Act::ShowTab { id }, _, Seat::Watcher) => {
                screen.iter().for_each(|screen| screen.bring_forward(&id))
            }
            (.., Seat::Watcher) => {}
            (Act::Cancel, ..) => self.live.request_end(EndCause::Client, Verdict::Discard),
            (_, None, _) => {}
            (Act::Save { anyway }, Some(window), _) => {
                drop(window.requests.try_send(super::Request::Save { anyway }))
            }
            (Act::Allow { host }, Some(window), Seat::Operator) => {
                let blocked = window.route.blocked.borrow();
                if let Some((host, _)) = blocked
                    .iter()
                    .find(|(other, allowable)| *allowable && other.to_string() == host)
                {
                    let _ = window.requests.try_send(super::Request::Allow(host.clone()));
                }
            }
            (act, Some(window), _) => {
                window.saving.send_if_modified(|saving| {
                    let resumes = matches!(
                        (&*saving, &act),
                        (Saving::Doubted(_), Act::Key { .. } | Act::Go { .. })
                    );
                    if resumes {
                        *saving = Saving::NotAsked;
                    }
                    resumes
                });
                window.screen.perform(act);
            }
        }
    }

    async fn say(&mut self, view: &View, screen: Option<&Screen>) -> Option<()> {
        let mut state = describe(view, screen.is_some());
        if let Some(screen) = screen {
            state["scene"] = json!(*screen.scene.borrow());
        }
        if let Some(window) = view.window.as_ref().filter(|_| self.seat != Seat::Watcher) {
            state["saving"] = json!(*window.saving.borrow());
            let may_allow = self.seat == Seat::Operator;
            let blocked = window.route.blocked.borrow();
            state["blocked"] = blocked.iter().map(|(host, allowable)| json!({"host": host.to_string(), "allowable": *allowable && may_allow})).collect();
        }
        self.socket.send(Message::text(state.to_string())).await.ok()
    }
}

async fn changed<T>(receiver: &mut Option<watch::Receiver<T>>) -> Option<()> {
    OptionFuture::from(receiver.as_mut().map(watch::Receiver::changed)).await?.ok()
}

/// Where the borrow stands, in words for the person.
fn describe(view: &View, has_screen: bool) -> Value {
    let borrow = &view.borrow;
    let (phase, title, detail) = match (borrow.state(), &view.progress) {
        _ if has_screen => ("open", "", String::new()),
        (BorrowState::Queued, Some(Event::WaitingForLock(queued))) => {
            let holder =
                queued.holder.as_ref().map_or("another writer", |holder| &holder.description);
            ("waiting", "Waiting for the session", format!("It is in use by {holder}."))
        }
        (BorrowState::Queued, Some(Event::WaitingForBrowser(cap))) => {
            ("waiting", "Waiting for a browser", format!("Just now {cap}."))
        }
        (BorrowState::Ended, _) if !borrow.window => {
            ("ended", "The borrow has ended", String::new())
        }
        (BorrowState::Ended, _) => outcome(view),
        _ if borrow.end_cause() != EndCause::Unspecified => {
            ("waiting", "Closing the browser", String::new())
        }
        _ if borrow.run_id.is_empty() => ("waiting", "Starting the browser", String::new()),
        _ => ("waiting", "The step has no browser open", String::new()),
    };
    json!({"phase": phase, "title": title, "detail": detail})
}

fn outcome(View { borrow, .. }: &View) -> (&'static str, &'static str, String) {
    match (borrow.outcome(), borrow.end_cause(), &borrow.failure) {
        (.., Some(failure)) => ("failed", "The sign-in was not saved", failure.message.clone()),
        (BorrowOutcome::Stored, ..) if !sign_in::failed_its_check(borrow) => (
            "saved",
            "Saved",
            format!(
                "“{}” is signed in, as version {}. You can close this tab.",
                borrow.session, borrow.stored_version
            ),
        ),
        (BorrowOutcome::Stored | BorrowOutcome::SetAside, ..) => {
            ("failed", "The session is not signed in", "Its check failed.".into())
        }
        (_, EndCause::Client, _) => ("ended", "Cancelled", "Nothing was stored.".into()),
        (_, EndCause::Idle, _) => {
            ("ended", "The window was idle too long", "Nothing was stored.".into())
        }
        _ => ("ended", "The window was closed", "Nothing was stored.".into()),
    }
}
