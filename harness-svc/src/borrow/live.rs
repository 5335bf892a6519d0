//! What a running borrow shows to its streams, and what they tell it.

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use borrowser_proto::{Borrow, BorrowState, EndCause, Verdict, borrow_response::Event};
use borrowser_shared::{ids::BorrowId, secret::Secret, sync::lock};
use tokio::{
    sync::{Semaphore, mpsc, watch},
    time::{Instant, sleep_until},
};

use crate::{
    gateway::{Delivery, Hub},
    notice_list,
    window::Window,
};

/// Each has the browser encode pictures of its own.
const WATCHERS_MAX: usize = 8;

pub struct Live {
    pub id: BorrowId,
    /// The session's id, once the vault has granted it.
    pub(super) session: OnceLock<String>,
    pub(super) courier: mpsc::Sender<Delivery>,
    /// Whichever stream is attached takes the downloads from here.
    pub(super) deliveries: tokio::sync::Mutex<mpsc::Receiver<Delivery>>,
    /// Counts attachments, so that an older stream gives way to a newer one.
    pub attachments: watch::Sender<u64>,
    pub watchers: Arc<Semaphore>,
    view: watch::Sender<View>,
    end: watch::Sender<Option<Ending>>,
    last_heard: Mutex<Instant>,
}

#[derive(Clone)]
pub struct View {
    pub borrow: Borrow,
    /// The latest word on a queue or a transfer.
    pub progress: Option<Event>,
    pub cdp_url: Option<Secret>,
    /// The browser, while it may be watched.
    pub hub: Option<Arc<Hub>>,
    pub window: Option<Arc<Window>>,
}

#[derive(Clone, Copy)]
pub struct Ending {
    pub cause: EndCause,
    pub verdict: Verdict,
}

impl From<EndCause> for Ending {
    fn from(cause: EndCause) -> Self {
        Self { cause, verdict: Verdict::Keep }
    }
}

impl Live {
    pub(super) fn new(id: BorrowId, borrow: Borrow) -> Self {
        let (courier, deliveries) = mpsc::channel(1);
        Self {
            id,
            session: OnceLock::new(),
            courier,
            deliveries: deliveries.into(),
            attachments: watch::Sender::new(0),
            watchers: Arc::new(Semaphore::new(WATCHERS_MAX)),
            view: watch::Sender::new(View {
                borrow,
                progress: None,
                cdp_url: None,
                hub: None,
                window: None,
            }),
            end: watch::Sender::new(None),
            last_heard: Mutex::new(Instant::now()),
        }
    }

    pub fn borrow(&self) -> Borrow {
        self.view.borrow().borrow.clone()
    }

    pub fn watch(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub fn heard(&self) {
        *lock(&self.last_heard) = Instant::now();
    }

    /// The first request decides.
    pub fn request_end(&self, cause: EndCause, verdict: Verdict) {
        self.end.send_modify(|end| *end = end.or(Some(Ending { cause, verdict })));
    }

    pub fn end_requested(&self) -> Option<Ending> {
        *self.end.borrow()
    }

    pub fn note_end(&self, cause: EndCause) {
        self.update(|view| view.borrow.set_end_cause(cause));
    }

    pub fn has_courier(&self) -> bool {
        self.deliveries.try_lock().is_err()
    }

    pub fn notice(&self, text: String) {
        self.view.send_if_modified(|view| notice_list::add(&mut view.borrow.notices, &text));
    }

    pub fn update(&self, change: impl FnOnce(&mut View)) {
        self.view.send_modify(change);
    }

    pub(super) fn progress(&self, event: Event) {
        self.update(|view| view.progress = Some(event));
    }

    /// Resolves when somebody asks for the end, or the client has been silent for `lease`.
    pub(super) async fn ending(&self, lease: Duration) -> Ending {
        let mut end = self.end.subscribe();
        tokio::select! {
            biased;
            Ok(Some(ending)) = async { end.wait_for(Option::is_some).await.map(|end| *end) } => ending,
            () = quiet_for(lease, || *lock(&self.last_heard)) => EndCause::LeaseExpired.into(),
        }
    }

    pub async fn ended(&self) -> Borrow {
        let _ = self.watch().wait_for(|view| view.borrow.state() == BorrowState::Ended).await;
        self.borrow()
    }
}

/// Resolves once `period` has passed since `last`, which may move on meanwhile.
pub(super) async fn quiet_for(period: Duration, last: impl Fn() -> Instant) {
    while last().elapsed() < period {
        sleep_until(last() + period).await;
    }
}
