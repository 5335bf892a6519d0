//! A cloud browser, and the WebSocket to it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use borrowser_shared::{
    Error, Result,
    cdp::{Observer, Socket},
    failpoint,
    secret::Secret,
    state_files::storage::web_origin,
    sync::lock,
    trust::Trust,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tokio_util::task::AbortOnDropHandle;

use crate::{cloud::Rental, gateway::Switchboard};

/// Browserbase closes a connection that has sent no command for 10 minutes.
const KEEP_ALIVE: Duration = Duration::from_secs(60);
const ORIGINS_MAX: usize = 10_000;

pub struct Remote {
    pub socket: Socket,
    pub switchboard: Arc<Switchboard>,
    pub product: String,
    pub rental: Rental,
    /// Each origin, and whether a tab has shown it, and not only a frame.
    visited: Arc<Mutex<BTreeMap<String, bool>>>,
    notice: Box<dyn Fn(String) + Send + Sync>,
    _following: Observer,
    _keep_alive: AbortOnDropHandle<()>,
}

/// A message with its fields in Chromium's order, which the switchboard relies on. A provider's
/// proxy may have written it anew.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Canonical<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    params: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    result: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    error: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<&'a str>,
}

impl Remote {
    /// Gives the rental back if it fails. `notice` hears of a browser that could not be stopped.
    pub async fn connect(
        rental: Rental,
        url: &Secret,
        notice: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<Self> {
        let switchboard = Arc::<Switchboard>::default();
        let (socket, product) = match dial(url, switchboard.clone()).await {
            Ok(connected) => connected,
            Err(cause) => {
                let error = rental
                    .failed(&format!("made a browser that cannot be reached ({})", cause.message));
                rental.give_back().await;
                return Err(error);
            }
        };
        failpoint::reached("cloud.after_connect");
        let (cdp, visited) = (socket.cdp.clone(), Arc::<Mutex<BTreeMap<String, bool>>>::default());
        let following = cdp.observe({
            let visited = visited.clone();
            move |event| {
                if event.method == "Page.frameNavigated"
                    && let Some(Value::Object(navigated)) = event.parse()
                    && let Some(frame) = navigated.get("frame")
                    && let Some(origin) = frame["securityOrigin"].as_str().and_then(web_origin)
                    && let mut visited = lock(&visited)
                    && visited.len() < ORIGINS_MAX
                {
                    *visited.entry(origin).or_default() |= frame["parentId"].is_null();
                }
            }
        });
        let keep_alive = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::time::sleep(KEEP_ALIVE).await;
                cdp.send(None, "Browser.getVersion", json!({}));
            }
        }));
        Ok(Self {
            socket,
            switchboard,
            product,
            rental,
            visited,
            notice: Box::new(notice),
            _following: following,
            _keep_alive: keep_alive,
        })
    }

    /// The origins whose storage may have changed, and whether a tab has shown each.
    pub fn visited(&self) -> BTreeMap<String, bool> {
        lock(&self.visited).clone()
    }

    /// Says why, if the browser could not be stopped now.
    pub async fn give_back(self) -> Option<Error> {
        let failure = self.rental.give_back().await?;
        (self.notice)(format!(
            "the cloud browser is not stopped yet ({}); the harness keeps trying, see `borrowser cloud ls`",
            failure.message
        ));
        Some(failure)
    }
}

async fn dial(url: &Secret, switchboard: Arc<Switchboard>) -> Result<(Socket, String)> {
    let sort = move |message: Bytes| {
        let switchboard = switchboard.clone();
        async move {
            let canonical =
                serde_json::to_vec(&serde_json::from_slice::<Canonical>(&message).ok()?).ok()?;
            switchboard.route(canonical.into()).await
        }
    };
    let socket = Socket::connect_sorting(url.expose(), Trust::System, sort).await?;
    let product = socket.cdp.text(None, "Browser.getVersion", json!({}), "product").await?;
    Ok((socket, product))
}
