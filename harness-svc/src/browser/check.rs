//! Finding out, in a tab of its own, whether a browser is signed in.
//!
//! Only a page that has loaded whole and gone quiet can fail. Anything that looks like the site's
//! own trouble makes the result unknown, since a false alarm would park every run.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use borrowser_proto::{Check, CheckResult, Policy};
use borrowser_shared::{
    Result,
    cdp::Event,
    clock,
    hosts::{HostRule, registrable_domain},
    sync::lock,
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::{
    egress::Route,
    gateway::{Hub, Tap},
};

/// A page may draw itself a while after its last request.
const QUIET: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(25);
const REQUESTS_MAX: usize = 1000;

/// A session's check.
#[derive(Clone)]
pub struct Probe {
    url: String,
    selector: String,
    timeout: Duration,
}

/// What the tab has been doing.
struct Visit {
    frame: String,
    site: Option<String>,
    route: Arc<Route>,
    loaded_at: Option<Instant>,
    last_activity: Instant,
    /// The requests that the page may be waiting on.
    pending: HashMap<String, Need>,
    /// The page itself was answered with 401 or 403.
    refused: bool,
    trouble: Option<String>,
}

/// Whether a request's failure may be why the page is not drawn.
enum Need {
    Always,
    /// A script from elsewhere, such as a CDN. One that the policy blocks has never loaded.
    UnlessBlocked(HostRule),
    /// A call to another site, which is mostly analytics.
    Never,
}

impl Probe {
    /// `None` if the session has no check.
    pub fn of(policy: &Policy, timeout: Duration) -> Option<Self> {
        let url = if policy.check_url.is_empty() { &policy.site } else { &policy.check_url };
        let selector =
            Some(policy.check_selector.clone()).filter(|selector| !selector.is_empty())?;
        Some(Self { url: url.clone(), selector, timeout })
    }

    pub async fn run(&self, hub: &Hub, route: &Arc<Route>) -> Check {
        let (mut tabs, waited) = (HashSet::new(), humantime::format_duration(self.timeout));
        let (result, detail) = match timeout(self.timeout, self.visit(hub, route, &mut tabs)).await
        {
            Ok(Ok(found)) => found,
            Ok(Err(error)) => (CheckResult::Unknown, error.message),
            Err(_) => (CheckResult::Unknown, format!("the page was still loading after {waited}")),
        };
        hub.close_pages(tabs).await;
        Check { result: result.into(), detail, time: Some(clock::timestamp(clock::now())) }
    }

    async fn visit(
        &self,
        hub: &Hub,
        route: &Arc<Route>,
        tabs: &mut HashSet<String>,
    ) -> Result<(CheckResult, String)> {
        let tap = hub.tap().await?;
        let (cdp, root) = (&tap.cdp, Some(tap.root.as_str()));
        let frame =
            cdp.text(root, "Target.createTarget", json!({"url": super::BLANK}), "targetId").await?;
        tabs.insert(frame.clone());
        let attach = json!({"targetId": frame, "flatten": true});
        let tab = cdp.text(root, "Target.attachToTarget", attach, "sessionId").await?;
        let visit = Arc::new(Mutex::new(Visit {
            frame,
            site: site_of(&self.url),
            route: route.clone(),
            loaded_at: None,
            last_activity: Instant::now(),
            pending: HashMap::new(),
            refused: false,
            trouble: None,
        }));
        let _following = cdp.observe({
            let (cdp, visit) = (cdp.clone(), visit.clone());
            move |event| match event.method {
                "Page.javascriptDialogOpening" => {
                    cdp.send(event.session, "Page.handleJavaScriptDialog", json!({"accept": false}))
                }
                _ => lock(&visit).note(event),
            }
        });
        tokio::try_join!(
            cdp.run(Some(&tab), "Page.enable", json!({})),
            cdp.run(Some(&tab), "Network.enable", json!({})),
            cdp.run(Some(&tab), "Network.setCacheDisabled", json!({"cacheDisabled": true})),
        )?;
        let navigated: Value =
            cdp.call(Some(&tab), "Page.navigate", json!({"url": self.url})).await?;
        // An error status with no body is reported so too, and is judged by its status.
        if let Some(why) = navigated["errorText"].as_str().filter(|_| !lock(&visit).refused) {
            let why =
                lock(&visit).trouble.take().unwrap_or(format!("the page did not load ({why})"));
            return Ok((CheckResult::Unknown, why));
        }
        self.look(&tap, &tab, &visit).await
    }

    async fn look(
        &self,
        tap: &Tap,
        tab: &str,
        visit: &Mutex<Visit>,
    ) -> Result<(CheckResult, String)> {
        let selector = &self.selector;
        let expression = format!(
            "try {{ document.querySelector({}) ? 'found' : 'absent' }} catch {{ 'invalid' }}",
            Value::from(&**selector)
        );
        loop {
            let is_settled = lock(visit).is_settled(self.timeout / 2);
            // It fails while the tab changes pages.
            let seen = tap
                .cdp
                .call::<Value>(Some(tab), "Runtime.evaluate", json!({"expression": expression}))
                .await;
            match seen.unwrap_or_default()["result"]["value"].as_str() {
                Some("found") => {
                    return Ok((CheckResult::Passed, format!("the page has {selector}")));
                }
                Some("invalid") => {
                    return Ok((
                        CheckResult::Unknown,
                        format!("{selector} is not valid CSS; mend --check-selector"),
                    ));
                }
                Some("absent") if is_settled => {
                    return Ok(match lock(visit).trouble.take() {
                        Some(trouble) => (CheckResult::Unknown, trouble),
                        None => (CheckResult::Failed, format!("the page has no {selector}")),
                    });
                }
                _ => {}
            }
            if timeout(LOOK_INTERVAL, tap.cdp.closed()).await.is_ok() {
                return Err(super::process::crashed());
            }
        }
    }
}

impl Visit {
    fn note(&mut self, event: &Event) {
        let params: Value = event.parse().unwrap_or_default();
        let (id, in_main_frame) =
            (params["requestId"].as_str().unwrap_or_default(), params["frameId"] == *self.frame);
        let is_page = in_main_frame && params["type"] == "Document";
        match event.method {
            "Page.frameStartedLoading" if in_main_frame => self.loaded_at = None,
            "Page.frameStoppedLoading" if in_main_frame => self.loaded_at = Some(Instant::now()),
            "Network.requestWillBeSent"
                if is_page
                    || matches!(params["type"].as_str(), Some("XHR" | "Fetch" | "Script")) =>
            {
                // A new page waits on none of the old one's requests.
                if is_page || self.pending.len() >= REQUESTS_MAX {
                    self.pending.clear();
                }
                self.refused &= !is_page;
                let url = params["request"]["url"].as_str().unwrap_or_default();
                let need = match url::Url::parse(url).ok().as_ref().and_then(HostRule::of_url) {
                    _ if is_page || site_of(url) == self.site => Need::Always,
                    Some(host) if params["type"] == "Script" => Need::UnlessBlocked(host),
                    _ => Need::Never,
                };
                self.pending.insert(id.into(), need);
            }
            "Network.responseReceived" if self.pending.contains_key(id) => {
                match params["response"]["status"].as_u64() {
                    Some(401 | 403) if is_page => self.refused = true,
                    Some(status @ (408 | 429 | 500..)) => {
                        self.trouble = Some(format!("the site answered with status {status}"))
                    }
                    _ => {}
                }
            }
            "Network.loadingFinished" if self.pending.remove(id).is_some() => {}
            "Network.loadingFailed" if self.pending.contains_key(id) => {
                let is_needed = match self.pending.remove(id) {
                    Some(Need::Always) => true,
                    Some(Need::UnlessBlocked(host)) => !self.route.has_blocked(&host),
                    _ => false,
                };
                if is_needed && params["canceled"] != true && !self.refused {
                    let why = params["errorText"].as_str().unwrap_or_default();
                    self.trouble.get_or_insert(format!("the page did not load whole ({why})"));
                }
            }
            _ => return,
        }
        self.last_activity = Instant::now();
    }

    /// A page that polls is never quiet, so after `patience` it need only be between requests.
    fn is_settled(&self, patience: Duration) -> bool {
        self.loaded_at.is_some_and(|loaded| {
            let is_quiet =
                self.last_activity.elapsed() >= QUIET || loaded.elapsed() >= patience.max(QUIET);
            is_quiet && (self.pending.is_empty() || self.refused)
        })
    }
}

fn site_of(url: &str) -> Option<String> {
    Some(registrable_domain(url::Url::parse(url).ok()?.host_str()?).to_owned())
}
