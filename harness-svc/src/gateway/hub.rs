//! What all the clients of one browser share.

use std::{
    collections::HashSet,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use borrowser_proto::CheckResult;
use borrowser_shared::{
    Result,
    cdp::{Cdp, Observer},
    sync::lock,
};
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, mpsc, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{Delivery, Switchboard, downloads::Downloads};
use crate::browser::Requests;

const CLIENTS_MAX: usize = 64;
const PAGE_CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// Whoever borrowed the browser, who may not be one of its CDP clients.
pub struct Borrower {
    /// Where finished downloads go. Without it, a download cannot reach its client.
    pub courier: Option<mpsc::Sender<Delivery>>,
    pub notice: Box<dyn Fn(String) + Send + Sync>,
    /// Followed only for a writer: a reader's replies are stored nowhere.
    pub requests: Option<Requests>,
}

pub struct Hub {
    pub(super) borrower: Borrower,
    pub(super) downloads: Downloads,
    pub(super) cdp: Cdp,
    pub(super) switchboard: Arc<Switchboard>,
    /// The targets that existed before any client: the harness's own.
    pub hidden: HashSet<String>,
    pub(super) places: Arc<Semaphore>,
    pub closed: CancellationToken,
    last_command: Mutex<Instant>,
    /// What a check found, until the next command makes that old news.
    checked: Mutex<Option<CheckResult>>,
    open_pages: watch::Receiver<HashSet<String>>,
    _following_pages: Observer,
}

impl Hub {
    pub async fn new(
        cdp: &Cdp,
        switchboard: Arc<Switchboard>,
        hidden: HashSet<String>,
        downloads: PathBuf,
        downloads_inside: Option<&str>,
        borrower: Borrower,
    ) -> Result<Self> {
        let (pages, open_pages) = watch::channel(HashSet::new());
        let following_pages = cdp.observe(move |event| match event.method {
            "Target.targetCreated" => pages.send_modify(|pages| {
                pages.insert(
                    target_id(&event.parse::<Value>().unwrap_or_default()["targetInfo"]).to_owned(),
                );
            }),
            "Target.targetDestroyed" => pages.send_modify(|pages| {
                pages.remove(target_id(&event.parse().unwrap_or_default()));
            }),
            _ => {}
        });
        let ((), downloads) = tokio::try_join!(
            cdp.run(
                None,
                "Target.setDiscoverTargets",
                json!({"discover": true, "filter": [{"type": "page"}]})
            ),
            Downloads::start(cdp, downloads, downloads_inside),
        )?;

        Ok(Self {
            borrower,
            downloads,
            cdp: cdp.clone(),
            switchboard,
            hidden,
            checked: Mutex::default(),
            places: Arc::new(Semaphore::new(CLIENTS_MAX)),
            closed: CancellationToken::new(),
            last_command: Mutex::new(Instant::now()),
            open_pages,
            _following_pages: following_pages,
        })
    }

    pub fn last_command(&self) -> Instant {
        *lock(&self.last_command)
    }

    pub fn checked(&self) -> Option<CheckResult> {
        *lock(&self.checked)
    }

    pub fn note_check(&self, result: CheckResult) {
        *lock(&self.checked) = Some(result);
    }

    pub fn note_command(&self) {
        *lock(&self.checked) = None;
        *lock(&self.last_command) = Instant::now();
    }

    /// Returns once the replies that a writer's pages are waiting on have come.
    pub async fn replies_are_in(&self) {
        if let Some(requests) = &self.borrower.requests {
            requests.answered().await;
        }
    }

    pub async fn close_every_page(&self) {
        let pages = self.open_pages.borrow().difference(&self.hidden).cloned().collect();
        self.close_pages(pages).await;
    }

    /// Returns once the pages are gone, and every client's events about them are queued.
    pub async fn close_pages(&self, pages: HashSet<String>) {
        if pages.is_empty() {
            return;
        }
        self.replies_are_in().await;
        for page in &pages {
            self.cdp.send(None, "Target.closeTarget", json!({"targetId": page}));
        }
        let mut open_pages = self.open_pages.clone();
        let closed = async {
            let _ = open_pages.wait_for(|open| open.is_disjoint(&pages)).await;
            self.cdp.run(None, "Browser.getVersion", json!({})).await
        };
        let _ = tokio::time::timeout(PAGE_CLOSE_TIMEOUT, closed).await;
    }
}

pub fn target_id(object: &Value) -> &str {
    object["targetId"].as_str().unwrap_or_default()
}
