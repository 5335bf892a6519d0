//! One stream's attachment to a borrow. The borrow does not depend on it.

use std::time::Duration;

use borrowser_proto::{
    BorrowAccepted, BorrowHeartbeat, BorrowReady, BorrowRequest, BorrowResponse, BorrowState,
    DownloadPart, DownloadResult, EndCause, Verdict, borrow_request::Action,
    borrow_response::Event,
};
use borrowser_shared::{
    Result, clock, error, fail,
    grpc::{KEEP_ALIVE, Outbox},
};
use tokio::{sync::mpsc, time::timeout};
use tonic::Streaming;

use crate::borrow::{Live, Recipient, View};

type Events = Outbox<BorrowResponse>;

pub async fn serve(
    live: &Live,
    lease: Duration,
    messages: Streaming<BorrowRequest>,
    outbox: &Events,
) -> Result<()> {
    live.heard();
    live.attachments.send_modify(|count| *count += 1);
    let mut attachments = live.attachments.subscribe();
    let accepted = BorrowAccepted {
        id: live.id.to_string(),
        heartbeat_interval: clock::to_proto(KEEP_ALIVE.min(lease / 5)),
    };
    send(outbox, Event::Accepted(accepted)).await?;

    let (results, download_results) = mpsc::channel(1);
    tokio::select! {
        biased;
        result = report(live, outbox) => result,
        Err(error) = listen(live, messages, results, outbox) => Err(error),
        Err(error) = live.deliver_downloads(Client { outbox, results: download_results }) => Err(error),
        error = outbox.closed() => Err(error),
        _ = attachments.changed() => fail!(InvalidArgument, "another stream has attached to this borrow"),
    }
}

/// Sends what is new in the borrow's state, until its end.
async fn report(live: &Live, outbox: &Events) -> Result<()> {
    let (mut views, mut notices_sent, mut ready_sent, mut last_progress) =
        (live.watch(), 0, false, None);
    loop {
        let View { borrow, progress, cdp_url, .. } = views.borrow_and_update().clone();
        if progress != last_progress {
            last_progress.clone_from(&progress);
            if let Some(event) = progress {
                send(outbox, event).await?;
            }
        }
        for notice in borrow.notices.iter().skip(notices_sent) {
            send(outbox, Event::Notice(notice.clone())).await?;
        }
        notices_sent = borrow.notices.len();
        if borrow.state() == BorrowState::Ended {
            let failure = borrow.failure.clone();
            send(outbox, Event::Ended(borrow)).await?;
            return failure.map_or(Ok(()), |failure| Err(failure.into()));
        }
        if let Some(url) = cdp_url.filter(|_| !ready_sent) {
            ready_sent = true;
            send(
                outbox,
                Event::Ready(BorrowReady {
                    cdp_url: url.expose().to_owned(),
                    borrow: Some(borrow),
                }),
            )
            .await?;
        }
        // A client that has closed its side sends no heartbeats to echo, and proxies cut a quiet stream.
        while timeout(KEEP_ALIVE, views.changed()).await.is_err() {
            if live.end_requested().is_some() {
                beat(outbox);
            }
        }
    }
}

fn beat(outbox: &Events) {
    outbox.offer(BorrowResponse { event: Some(Event::Heartbeat(BorrowHeartbeat {})) })
}

/// A client may close its side after `finish`, and still hear the end.
async fn listen(
    live: &Live,
    mut messages: Streaming<BorrowRequest>,
    results: mpsc::Sender<DownloadResult>,
    outbox: &Events,
) -> Result<()> {
    while let Some(message) = messages.message().await? {
        live.heard();
        match message.action {
            Some(Action::Heartbeat(_)) => beat(outbox),
            Some(Action::Finish(verdict)) => {
                let verdict = Verdict::try_from(verdict)
                    .map_err(|_| error!(InvalidArgument, "the verdict is not known"))?;
                live.request_end(EndCause::Client, verdict);
            }
            Some(Action::Download(result)) => drop(results.try_send(result)),
            _ => {
                fail!(InvalidArgument, "`start` and `attach` come only first; open another stream")
            }
        }
    }
    Ok(())
}

/// The client at the other end of the stream, as the writer of downloads.
struct Client<'a> {
    outbox: &'a Events,
    results: mpsc::Receiver<DownloadResult>,
}

impl Recipient for Client<'_> {
    async fn send(&mut self, part: DownloadPart) -> Result<()> {
        send(self.outbox, Event::Download(part)).await
    }

    async fn result(&mut self) -> Result<DownloadResult> {
        let unanswered =
            || DownloadResult { error: "the client did not answer".into(), ..Default::default() };
        Ok(self.results.recv().await.unwrap_or_else(unanswered))
    }
}

async fn send(outbox: &Events, event: Event) -> Result<()> {
    outbox.send(BorrowResponse { event: Some(event) }).await
}
