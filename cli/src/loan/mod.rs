//! The client's side of a borrow.

mod child;
mod stream;

use borrowser_proto::{Borrow, BorrowOutcome, BorrowReady, EndCause, StartBorrow, Verdict};
use borrowser_shared::{Result, clock, ids::RequestId};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub use self::child::{Signals, run_with_browser};
use crate::{args::Limits, client::Client, output};

/// A borrow whose heartbeat, notices and downloads are looked after in the background.
pub struct Loan {
    verdict: watch::Sender<Option<Verdict>>,
    ready: watch::Receiver<Option<BorrowReady>>,
    following: AbortOnDropHandle<Result<Borrow>>,
}

pub fn terms(name: String, limits: &Limits) -> StartBorrow {
    StartBorrow {
        name,
        wait: limits.wait.and_then(clock::to_proto),
        idle_timeout: limits.idle_timeout.and_then(clock::to_proto),
        max_lifetime: limits.max_lifetime.and_then(clock::to_proto),
        request_id: RequestId::generate().to_string(),
        cloud: Some(limits.cloud.clone().into()),
        ..StartBorrow::default()
    }
}

impl Loan {
    pub fn start(client: &Client, terms: StartBorrow) -> Self {
        let ((verdict, verdicts), (lent, ready)) = (watch::channel(None), watch::channel(None));
        let following = tokio::spawn(stream::follow(client.clone(), terms, verdicts, lent));
        Self { verdict, ready, following: AbortOnDropHandle::new(following) }
    }

    /// `None` if the borrow ended first; [`Loan::finish`] then says how.
    pub async fn ready(&mut self) -> Option<BorrowReady> {
        self.ready.wait_for(Option::is_some).await.ok()?.clone()
    }

    /// Resolves if the borrow ends without our word.
    pub async fn ended(&self) {
        self.verdict.closed().await;
    }

    /// Returns once the write-back is durable, and says what became of it.
    pub async fn finish(self, verdict: Verdict) -> Result<Borrow> {
        self.verdict.send_replace(Some(verdict));
        let borrow = self.following.await??;
        report(&borrow);
        borrow.failure.clone().map_or(Ok(borrow), |failure| Err(failure.into()))
    }
}

fn report(borrow: &Borrow) {
    let Borrow { session: name, version, stored_version, .. } = borrow;
    let why = match borrow.end_cause() {
        EndCause::Operator => "by `borrowser borrows end`",
        EndCause::Idle => "because it was idle; raise --idle-timeout",
        EndCause::Lifetime => "because it reached its lifetime; raise --max-lifetime",
        EndCause::LeaseExpired => "because the harness heard no heartbeat from this command",
        EndCause::LockLapsed => "because its writer lock could not be renewed",
        EndCause::SessionRemoved => "because its session was removed",
        EndCause::DiskLimit => "because its profile and downloads outgrew BORROWSER_SANDBOX_DISK",
        EndCause::Shutdown => "because the harness is stopping",
        EndCause::Unspecified | EndCause::Client | EndCause::BrowserExited => "",
    };
    if !why.is_empty() {
        output::status(format_args!("the borrow was ended {why}"));
    }
    match borrow.outcome() {
        BorrowOutcome::Stored => {
            output::status(format_args!("stored version {stored_version} of '{name}'"))
        }
        BorrowOutcome::Discarded => output::status("nothing was stored"),
        BorrowOutcome::SignedOut => output::status(format_args!(
            "reported version {version} of '{name}' as signed out; sign in again with `borrowser login` or `borrowser import`"
        )),
        _ => {}
    }
}
