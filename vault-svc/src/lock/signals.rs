//! Wake-ups for this replica's waiters and watchers.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use borrowser_shared::sync::lock;
use tokio::sync::{Notify, watch};

#[derive(Default)]
pub(super) struct Signals {
    waiters: Mutex<HashMap<String, Arc<Notify>>>,
    changes: watch::Sender<()>,
}

pub struct Waiter {
    signals: Arc<Signals>,
    owner: String,
    notify: Arc<Notify>,
}

impl Signals {
    pub fn waiter(self: &Arc<Self>, owner: &str) -> Waiter {
        let notify = Arc::<Notify>::default();
        lock(&self.waiters).insert(owner.to_owned(), notify.clone());
        Waiter { signals: self.clone(), owner: owner.to_owned(), notify }
    }

    pub fn wake(&self, owner: &str) {
        if let Some(notify) = lock(&self.waiters).get(owner) {
            notify.notify_one();
        }
    }

    pub fn changed(&self) {
        self.changes.send_replace(());
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}

impl Waiter {
    pub async fn woken(&self) {
        self.notify.notified().await;
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        lock(&self.signals.waiters).remove(&self.owner);
    }
}
