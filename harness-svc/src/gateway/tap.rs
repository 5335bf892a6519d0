//! The harness as one more client of a lent browser, whose sessions and events are its own.

use std::sync::Arc;

use borrowser_shared::{Result, cdp::Cdp};
use serde_json::json;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Hub, Switchboard, switchboard::Line};

pub struct Tap {
    pub cdp: Cdp,
    /// The session to give for commands to the browser itself.
    pub root: String,
    browser: Cdp,
    switchboard: Arc<Switchboard>,
    line: Line,
    _carrier: AbortOnDropHandle<()>,
}

impl Hub {
    pub async fn tap(&self) -> Result<Tap> {
        let root =
            self.cdp.text(None, "Target.attachToBrowserTarget", json!({}), "sessionId").await?;
        let ((line, mut queued), (cdp, mut outgoing)) =
            (Line::new(CancellationToken::new()), Cdp::new());
        self.switchboard.connect(&root, &line);
        let (browser, ours) = (self.cdp.clone(), cdp.clone());
        let carrier = tokio::spawn(async move {
            loop {
                tokio::select! {
                    Some(command) = outgoing.recv() => browser.send_raw(command),
                    Some(queued) = queued.recv() => ours.dispatch(&queued.message),
                    () = browser.closed() => return ours.close(),
                }
            }
        });
        let (browser, switchboard) = (self.cdp.clone(), self.switchboard.clone());
        Ok(Tap { cdp, root, browser, switchboard, line, _carrier: AbortOnDropHandle::new(carrier) })
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.cdp.close();
        self.switchboard.disconnect(&self.line);
        self.browser.send(None, "Target.detachFromTarget", json!({"sessionId": self.root}));
    }
}
