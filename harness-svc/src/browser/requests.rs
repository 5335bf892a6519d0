//! The requests that a writer's pages are waiting on.
//!
//! A page that is closed or captured in mid-request never sees the token that the site has just
//! rotated, so both wait for the replies that are due.

use std::{collections::HashMap, time::Duration};

use borrowser_shared::cdp::{Cdp, Event, Observer};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};

/// How long after a request its reply is still waited for. A long poll never answers.
const REPLY_PATIENCE: Duration = Duration::from_secs(5);
/// How long a page gets to act on the last reply.
const DIGEST_TIME: Duration = Duration::from_millis(50);

pub struct Requests {
    traffic: watch::Receiver<Traffic>,
    _observer: Observer,
}

#[derive(Default)]
struct Traffic {
    /// Each request's CDP session and start, by its id.
    in_flight: HashMap<String, (String, Instant)>,
    last_reply: Option<Instant>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    request_id: Option<&'a str>,
    session_id: Option<&'a str>,
    #[serde(rename = "type")]
    kind: Option<&'a str>,
    #[serde(borrow)]
    request: Option<Request<'a>>,
}

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    url: std::borrow::Cow<'a, str>,
}

impl Requests {
    /// Call this before anything attaches to tabs, so that each is watched before it may run.
    pub fn follow(cdp: &Cdp) -> Self {
        let ((changes, traffic), commands) = (watch::channel(Traffic::default()), cdp.clone());
        let observer = cdp.observe(move |event| on_event(event, &commands, &changes));
        Self { traffic, _observer: observer }
    }

    /// Returns once the requests that are in flight now have been answered, or given up on.
    pub async fn answered(&self) {
        let (asked, mut traffic) = (Instant::now(), self.traffic.clone());
        let patience = |traffic: &Traffic| {
            let starts = traffic.in_flight.values().map(|(_, started)| *started);
            starts.filter(|started| *started <= asked).max().map(|started| started + REPLY_PATIENCE)
        };
        loop {
            let Some(until) = patience(&traffic.borrow_and_update()) else { break };
            if !matches!(timeout_at(until, traffic.changed()).await, Ok(Ok(())))
                || until <= Instant::now()
            {
                break;
            }
        }
        let last_reply = traffic.borrow().last_reply;
        if let Some(at) = last_reply {
            sleep_until(at + DIGEST_TIME).await;
        }
    }
}

fn on_event(event: &Event, cdp: &Cdp, changes: &watch::Sender<Traffic>) {
    let params = || event.parse::<Params>();
    match event.method {
        "Target.attachedToTarget" => {
            // No bodies are kept: only the events are wanted.
            let unbuffered =
                json!({"maxTotalBufferSize": 0, "maxResourceBufferSize": 0, "maxPostDataSize": 1});
            if let Some((session, _)) = event.attached() {
                cdp.send(Some(&session), "Network.enable", unbuffered);
            }
        }
        "Target.detachedFromTarget" => changes.send_modify(|traffic| {
            let gone = params().and_then(|params| params.session_id);
            traffic.in_flight.retain(|_, (session, _)| Some(session.as_str()) != gone);
        }),
        "Network.requestWillBeSent" => {
            let Some(Params { request_id: Some(id), request: Some(request), kind, .. }) = params()
            else {
                return;
            };
            if request.url.starts_with("http") && !matches!(kind, Some("EventSource" | "Media")) {
                changes.send_modify(|traffic| {
                    traffic.in_flight.retain(|_, (_, started)| started.elapsed() < REPLY_PATIENCE);
                    traffic.in_flight.insert(
                        id.into(),
                        (event.session.unwrap_or_default().into(), Instant::now()),
                    );
                });
            }
        }
        "Network.loadingFinished" | "Network.loadingFailed" => changes.send_modify(|traffic| {
            if params().and_then(|params| traffic.in_flight.remove(params.request_id?)).is_some() {
                traffic.last_reply = Some(Instant::now());
            }
        }),
        _ => {}
    }
}
