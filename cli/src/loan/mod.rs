//! The client's side of a borrow.

mod child;
mod stream;

use borrowser_proto::{
    Borrow, BorrowOutcome, BorrowReady, EndCause, StartBorrow, Verdict, borrow_request::Action,
};
use borrowser_shared::{Result, clock, ids::RequestId, sign_in};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub use self::child::run_with_browser;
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
        Self::follow(client, Action::Start(terms))
    }

    pub fn attach(client: &Client, id: String) -> Self {
        Self::follow(client, Action::Attach(id))
    }

    fn follow(client: &Client, first: Action) -> Self {
        let ((verdict, verdicts), (lent, ready)) = (watch::channel(None), watch::channel(None));
        let following =
            tokio::spawn(stream::follow(client.clone(), first, verdicts, lent).in_current_span());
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
        succeeded(borrow)
    }

    /// For a borrow that ends by itself.
    pub async fn outcome(self) -> Result<Borrow> {
        succeeded(self.following.await??)
    }

    /// False if its client did not end it, or the state that it stored failed its check.
    pub fn left_a_good_login(borrow: &Borrow) -> bool {
        // A harness that died just after its commit has recorded no cause.
        let is_recovered = (borrow.end_cause(), borrow.outcome())
            == (EndCause::Unspecified, BorrowOutcome::Stored);
        (borrow.end_cause() == EndCause::Client || is_recovered)
            && !sign_in::failed_its_check(borrow)
    }
}

fn succeeded(borrow: Borrow) -> Result<Borrow> {
    borrow.failure.clone().map_or(Ok(borrow), |failure| Err(failure.into()))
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
