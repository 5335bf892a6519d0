//! Following a borrow to its end, over as many streams as that takes.

use std::time::Duration;

use borrowser_proto::{
    Borrow, BorrowHeartbeat, BorrowOutcome, BorrowReady, BorrowRequest, EndCause, Transfer,
    Verdict, borrow_request::Action, borrow_response::Event,
};
use borrowser_shared::{
    Result, clock, downloads::Downloads, error, fail, grpc::next_message, ids::RequestId,
    sync::Backoff,
};
use indicatif::ProgressBar;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, interval, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    client::{Client, PATIENCE},
    output,
};

const SILENCE_MAX: Duration = Duration::from_secs(9);

struct Follower {
    client: Client,
    verdicts: watch::Receiver<Option<Verdict>>,
    lent: watch::Sender<Option<BorrowReady>>,
    id: Option<String>,
    last_heard: Instant,
    /// An attach repeats what was said before.
    said: Vec<String>,
    bar: Option<ProgressBar>,
}

pub(super) async fn follow(
    client: Client,
    mut opening: Action,
    verdicts: watch::Receiver<Option<Verdict>>,
    lent: watch::Sender<Option<BorrowReady>>,
) -> Result<Borrow> {
    let patience = if client.url.is_some() { PATIENCE } else { Duration::ZERO };
    let mut follower = Follower {
        client,
        verdicts,
        lent,
        id: None,
        last_heard: Instant::now(),
        said: Vec::new(),
        bar: None,
    };
    let (mut backoff, mut queued_at) = (Backoff::default(), Instant::now());
    loop {
        let first = follower.id.clone().map_or_else(|| opening.clone(), Action::Attach);
        let result = follower.stream(first).await;
        let may_retry = follower.last_heard.elapsed() < patience;
        match (result, &follower.id) {
            // A harness that is stopping has turned it away, and another may have room.
            (Ok(borrow), _)
                if may_retry
                    && borrow.outcome() == BorrowOutcome::Cancelled
                    && borrow.end_cause() == EndCause::Shutdown
                    && follower.verdicts.borrow().is_none() =>
            {
                let Action::Start(terms) = &mut opening else { return Ok(borrow) };
                let waited = std::mem::replace(&mut queued_at, Instant::now()).elapsed();
                let wait = terms.wait.and_then(|wait| Duration::try_from(wait).ok());
                terms.wait =
                    clock::to_proto(wait.unwrap_or(clock::WAIT_DEFAULT).saturating_sub(waited));
                (terms.request_id, follower.id) = (RequestId::generate().to_string(), None);
            }
            (Err(error), None) if error.is_transient() && may_retry && !error.is_unreachable() => {
                backoff.pause().await
            }
            (Err(error), Some(_)) if error.is_transient() && may_retry => backoff.pause().await,
            (Err(error), Some(id)) if error.is_transient() => {
                let why = error.message;
                // Only a running server stops the cloud browser that a dead one has left.
                if matches!(&opening, Action::Start(terms) if terms.cloud.as_ref().is_some_and(|cloud| cloud.provider != 0))
                {
                    follower.client.reconnected().await?;
                }
                fail!(
                    Unavailable,
                    "lost the harness: {why}. `borrowser borrows show {id}` will say how the borrow ended"
                );
            }
            (result, _) => return result,
        }
    }
}

impl Follower {
    async fn stream(&mut self, first: Action) -> Result<Borrow> {
        let (requests, to_send) = mpsc::channel(16);
        let send = async |action| drop(requests.send(BorrowRequest { action: Some(action) }).await);
        send(first).await;
        let mut events =
            self.client.borrows().borrow(ReceiverStream::new(to_send)).await?.into_inner();
        let Some(Event::Accepted(accepted)) = next_message(&mut events).await?.event else {
            fail!(Internal, "the harness did not begin by accepting the borrow");
        };
        self.id = Some(accepted.id);
        let period = accepted
            .heartbeat_interval
            .and_then(|period| period.try_into().ok())
            .unwrap_or(Duration::from_secs(1));
        let period = period.max(Duration::from_millis(10));

        let mut verdicts = self.verdicts.clone();
        verdicts.mark_changed();
        let speaking = async {
            let mut heartbeats = interval(period);
            loop {
                let action = tokio::select! {
                    _ = heartbeats.tick() => Some(Action::Heartbeat(BorrowHeartbeat {})),
                    Ok(()) = verdicts.changed() => verdicts.borrow().map(|verdict| Action::Finish(verdict.into())),
                };
                if let Some(action) = action {
                    send(action).await;
                }
            }
        };
        let silence =
            if self.client.url.is_some() { SILENCE_MAX.min(period * 9) } else { Duration::MAX };
        let listening = async {
            let mut downloads = Downloads::new(dirs::download_dir());
            loop {
                self.last_heard = Instant::now();
                let message = timeout(silence, next_message(&mut events)).await;
                match message.map_err(|_| error!(Unavailable, "it answers no heartbeat"))??.event {
                    Some(Event::Ended(borrow)) => return Ok(borrow),
                    Some(Event::Download(part)) => {
                        if let Some(result) = downloads.take(part) {
                            send(Action::Download(result)).await;
                        }
                    }
                    Some(event) => self.show(event),
                    None => {}
                }
            }
        };
        tokio::select! { result = listening => result, never = speaking => never }
    }

    fn show(&mut self, event: Event) {
        let line = match event {
            Event::WaitingForLock(queued) => {
                let holder =
                    queued.holder.map_or("another writer".into(), |holder| holder.description);
                format!("waiting for the writer lock, held by {holder}")
            }
            Event::WaitingForBrowser(cap) => format!("waiting for a browser: {cap}"),
            Event::Notice(text) => format!("note: {text}"),
            Event::Transfer(Transfer { storing, done_bytes, total_bytes }) => {
                let action = if storing { "storing" } else { "restoring" };
                return self
                    .bar
                    .get_or_insert_with(|| output::progress(action, Some(total_bytes)))
                    .set_position(done_bytes);
            }
            Event::Ready(ready) => {
                self.bar = None;
                return drop(self.lent.send_replace(Some(ready)));
            }
            _ => return,
        };
        if !self.said.contains(&line) {
            output::status(&line);
            self.said.push(line);
        }
    }
}
