//! A live view of a lent browser: one that a person drives to sign in, or only watches.
//!
//! `screen` follows the tabs and their pictures, and `input` turns a person's acts into CDP
//! commands. A login window's screen belongs to its borrow, so any number of sockets may come and
//! go. What is typed passes through to the browser, and is neither kept nor logged.

mod input;
mod pages;
mod screen;
mod socket;

use std::sync::Arc;

use borrowser_proto::{CheckResult, EndCause};
use borrowser_shared::{Result, auth::Caller, hosts::HostRule};
use serde::Serialize;
use tokio::sync::{mpsc, watch};

use self::screen::Screen;
pub use self::{
    pages::router,
    socket::{Seat, connect},
};
use crate::{
    Harness,
    borrow::{Ending, Lent, Live, Loan},
    egress::Route,
};

pub struct Window {
    screen: Arc<Screen>,
    route: Arc<Route>,
    saving: watch::Sender<Saving>,
    requests: mpsc::Sender<Request>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "snake_case", tag = "stage", content = "detail")]
enum Saving {
    #[default]
    NotAsked,
    Checking,
    /// With what the check found.
    Doubted(String),
}

/// What only the borrow can do.
enum Request {
    Save { anyway: bool },
    Allow(HostRule),
}

/// Opens the site in a login window, and resolves when that is to be saved.
pub async fn show(
    harness: &Harness,
    caller: &Caller,
    loan: &Loan<'_>,
    lent: &Lent,
    live: &Live,
) -> Ending {
    let Ok(screen) = Screen::start(lent.hub.clone(), Some(&loan.policy.site)).await else {
        return EndCause::BrowserExited.into();
    };
    let (requests, mut asked) = mpsc::channel(4);
    let window = Arc::new(Window {
        screen,
        route: lent.route.clone(),
        saving: watch::Sender::default(),
        requests,
    });
    live.update(|view| view.window = Some(window.clone()));
    while let Some(request) = asked.recv().await {
        match request {
            Request::Allow(host) => {
                if let Err(error) = allow(harness, caller, live, &window, host).await {
                    window.screen.tell(error.message);
                }
            }
            Request::Save { anyway: true } => {
                lent.hub.note_check(CheckResult::Unspecified);
                live.update(|view| view.borrow.check = None);
                break;
            }
            // Asked now, while the person can still finish signing in.
            Request::Save { anyway: false } => {
                window.saving.send_replace(Saving::Checking);
                if loan.check(lent).await != CheckResult::Failed {
                    break;
                }
                window.saving.send_replace(Saving::Doubted(loan.check_detail()));
            }
        }
    }
    EndCause::Client.into()
}

async fn allow(
    harness: &Harness,
    caller: &Caller,
    live: &Live,
    window: &Window,
    host: HostRule,
) -> Result<()> {
    harness.vault.allow_host(caller, &live.borrow().session, &host).await?;
    window
        .screen
        .tell(format!("{host} is allowed now. Reload the page if it needs to load again."));
    window.route.allow(host);
    Ok(())
}
