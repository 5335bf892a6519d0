//! One borrow, from its grant to its write-back.

use std::{sync::Arc, time::Duration};

use borrowser_proto::{
    BorrowGrant, BorrowOutcome, BorrowState, Cookie, EndCause, OpenBorrowRequest, Overlay, Purpose,
    SessionStatus, Verdict, borrow_response::Event,
};
use borrowser_shared::{Error, Reason, Result, auth::Caller, clock, sync::retry};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{
    Live, Terms,
    live::{Ending, quiet_for},
};
use crate::{
    Harness,
    browser::{self, Browser},
    egress::{Egress, Rules},
    gateway::Hub,
    runtime_dir::Workdir,
    vault::{LeaseKeeper, Unpacked},
};

const RECORD_PATIENCE: Duration = Duration::from_secs(10);

/// Why a borrow stopped short of its outcome.
enum Stop {
    /// It was asked to end before a browser was lent.
    Cancelled(EndCause),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A borrow that the vault has granted.
struct Loan<'a> {
    harness: &'a Harness,
    terms: &'a Terms,
    live: &'a Arc<Live>,
    grant: BorrowGrant,
    lock: Option<LeaseKeeper>,
}

impl Harness {
    /// Whatever happens, the record is ended, the plaintext scrubbed and the lock released, and
    /// only then does the client hear of the end.
    pub(super) async fn run_borrow(&self, caller: &Caller, terms: &Terms, live: &Arc<Live>) {
        let result = self.lend(caller, terms, live).await;
        let mut borrow = live.borrow();
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(Stop::Cancelled(cause)) => {
                borrow.set_end_cause(cause);
                BorrowOutcome::Cancelled
            }
            Err(Stop::Failed(error))
                if error.reason == Reason::SessionNotFound
                    && borrow.state() == BorrowState::Active =>
            {
                borrow.set_end_cause(EndCause::SessionRemoved);
                BorrowOutcome::Discarded
            }
            Err(Stop::Failed(error)) => {
                borrow.failure = Some(error.into());
                BorrowOutcome::Failed
            }
        };
        borrow.set_outcome(outcome);
        borrow.set_state(BorrowState::Ended);
        borrow.end_time = Some(clock::timestamp(clock::now()));
        tracing::info!(borrow = %live.id, session = borrow.session, outcome = outcome.as_str_name(), "borrow ended");
        if let Err(error) = retry(RECORD_PATIENCE, || self.save_record(&borrow)).await {
            tracing::error!(borrow = %live.id, %error, "the borrow's outcome is not recorded");
        }
        self.vault.give_back(&live.id).await;
        live.update(|view| view.borrow = borrow);
    }

    /// The lock comes before the slot, so that no slot is held by a borrow that waits for a lock.
    async fn lend(
        &self,
        caller: &Caller,
        terms: &Terms,
        live: &Arc<Live>,
    ) -> Result<BorrowOutcome, Stop> {
        let deadline = Instant::now() + terms.wait;
        let request = OpenBorrowRequest {
            voucher: caller.voucher.expose().to_owned(),
            name: terms.session.to_string(),
            borrow_id: live.id.to_string(),
            purpose: if terms.login { Purpose::Login } else { Purpose::Unspecified }.into(),
            persist: terms.persist,
            // The day is for a write-back that has to wait for the vault.
            lifetime: clock::to_proto(terms.wait + terms.max_lifetime + clock::DAY),
            ..OpenBorrowRequest::default()
        };
        let grant = tokio::select! {
            grant = self.vault.open_borrow(request, deadline, |queued| live.progress(Event::WaitingForLock(queued))) => grant?,
            ending = live.ending(self.settings.borrow_lease) => return Err(Stop::Cancelled(ending.cause)),
        };
        let lock = grant.lease.clone().map(|lease| LeaseKeeper::start(&self.vault, lease));
        live.session.get_or_init(|| grant.session.clone().unwrap_or_default().id);
        live.update(|view| {
            (view.borrow.persist, view.borrow.version) = (lock.is_some(), grant.version)
        });

        let loan = Loan { harness: self, terms, live, grant, lock };
        let waiting = |cap| live.progress(Event::WaitingForBrowser(cap));
        loan.unless_ended(self.take_seat(caller, &live.id, deadline, waiting)).await?;
        let slot = loan.unless_ended(self.slots.take(deadline, waiting)).await?;
        let workdir = self.runtime.workdir(&live.id)?;
        let outcome = loan.run_in(&workdir, slot).await;
        workdir.scrub().await;
        outcome
    }
}

impl Loan<'_> {
    async fn run_in(
        &self,
        workdir: &Workdir,
        slot: OwnedSemaphorePermit,
    ) -> Result<BorrowOutcome, Stop> {
        let Self { harness, live, grant, .. } = self;
        let progress = {
            let live = Arc::clone(live);
            move |transfer| live.progress(Event::Transfer(transfer))
        };
        let stored = harness.vault.download(grant, workdir.profile(), progress.clone()).await?;
        let egress = self.egress();
        let mut browser = Browser::launch(harness, workdir, egress.clone()).await?;
        let lent = self.lend_browser(&mut browser, &stored, workdir, &egress).await;
        let Ok(Lent::Captured(overlay)) = lent else {
            browser.kill().await;
            return match lent? {
                Lent::SignedOut => Ok(harness
                    .vault
                    .report_signed_out(grant)
                    .await
                    .map(|()| BorrowOutcome::SignedOut)?),
                Lent::Read => Ok(BorrowOutcome::ReadOnly),
                _ => Ok(BorrowOutcome::Discarded),
            };
        };
        let chromium_major = browser.major_version();
        let closed = browser.close().await;
        drop(slot);
        workdir.check_room().and(closed)?;

        let capture = Unpacked { tree: stored.tree, overlay, chromium_major };
        let version = harness.vault.commit(grant, grant.version.into(), capture, progress).await?;
        live.update(|view| view.borrow.stored_version = version.get());
        Ok(BorrowOutcome::Stored)
    }

    async fn lend_browser(
        &self,
        browser: &mut Browser,
        stored: &Unpacked,
        workdir: &Workdir,
        egress: &Egress,
    ) -> Result<Lent, Stop> {
        let Self { harness, live, .. } = self;
        let restoring = async {
            for notice in browser.restore(&stored.overlay, stored.chromium_major).await? {
                live.notice(notice);
            }
            let hub = browser.present(&stored.overlay, workdir).await?;
            let mut active = live.borrow();
            active.set_state(BorrowState::Active);
            harness.save_record(&active).await?;
            Ok(Arc::new(hub))
        };
        let hub = self.unless_ended(restoring).await?;
        if self.terms.deliver_downloads {
            hub.downloads.courier.get_or_init(|| live.courier.clone());
        }

        egress.gate.open();
        let entrance = harness.gateway.admit(hub.clone());
        live.update(|view| {
            view.borrow.set_state(BorrowState::Active);
            (view.cdp_url, view.progress) = (Some(entrance.url.clone()), None);
        });
        let ending = self.until_the_end(browser, &hub).await;
        drop(entrance);
        live.update(|view| {
            view.borrow.set_end_cause(ending.cause);
            view.cdp_url = None;
        });

        match ending {
            Ending { cause: EndCause::BrowserExited, .. } => Err(browser::crashed().into()),
            Ending { cause: EndCause::SessionRemoved, .. } => Ok(Lent::Unwanted),
            // A sign-in that did not work says nothing of the version before it.
            Ending { verdict: Verdict::SignedOut, .. } if !self.terms.login => Ok(Lent::SignedOut),
            _ if self.lock.is_none() => {
                if let Ok(cookies) = browser.cookies().await {
                    self.note_replaced_cookies(&stored.overlay.cookies, &cookies);
                }
                Ok(Lent::Read)
            }
            _ if !self.keeps(ending) => Ok(Lent::Unwanted),
            _ => {
                egress.gate.close().await;
                Ok(Lent::Captured(browser.capture().await.map_err(|_| browser::crashed())?))
            }
        }
    }

    async fn until_the_end(&self, browser: &Browser, hub: &Hub) -> Ending {
        tokio::select! {
            biased;
            () = browser.cdp().closed() => EndCause::BrowserExited.into(),
            ending = self.live.ending(self.harness.settings.borrow_lease) => ending,
            lost = self.lock_lapsed() => match lost.reason {
                Reason::SessionNotFound => EndCause::SessionRemoved.into(),
                _ => EndCause::LockLapsed.into(),
            },
            () = quiet_for(self.terms.idle_timeout, || hub.last_command()) => EndCause::Idle.into(),
            () = tokio::time::sleep(self.terms.max_lifetime) => EndCause::Lifetime.into(),
        }
    }

    /// Whether a writer's state is stored. A login is saved only on its client's word, unless
    /// the visit may have spent the stored token.
    fn keeps(&self, ending: Ending) -> bool {
        let wanted = matches!(ending.verdict, Verdict::Keep | Verdict::Unspecified);
        if !self.terms.login {
            return wanted;
        }
        let session = self.grant.session.clone().unwrap_or_default();
        let token_may_be_spent = session.status() == SessionStatus::Ready
            && session.policy.unwrap_or_default().exclusive;
        token_may_be_spent || (wanted && ending.cause == EndCause::Client)
    }

    /// Runs a step that comes before the browser is lent.
    async fn unless_ended<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            ending = self.live.ending(self.harness.settings.borrow_lease) => Err(Stop::Cancelled(ending.cause)),
            lost = self.lock_lapsed() => Err(lost.into()),
            result = step => Ok(result?),
        }
    }

    async fn lock_lapsed(&self) -> Error {
        match &self.lock {
            Some(lock) => lock.lapsed().await,
            None => std::future::pending().await,
        }
    }

    fn egress(&self) -> Arc<Egress> {
        let policy =
            self.grant.session.clone().and_then(|session| session.policy).unwrap_or_default();
        let (live, name) = (Arc::clone(self.live), self.terms.session.clone());
        Egress::new(Rules::of(&policy), move |host| {
            live.notice(format!("blocked {host}, a private address; allow it with `borrowser set {name} --allow-host {host}`"));
        })
    }

    fn note_replaced_cookies(&self, stored: &[Cookie], now: &[Cookie]) {
        let place = |cookie: &Cookie| {
            [&cookie.name, &cookie.domain, &cookie.path, &cookie.partition_site].map(String::clone)
        };
        let before: std::collections::HashMap<_, _> = stored
            .iter()
            .filter(|cookie| cookie.http_only)
            .map(|cookie| (place(cookie), &cookie.value))
            .collect();
        let replaced = now
            .iter()
            .find(|cookie| before.get(&place(cookie)).is_some_and(|value| **value != cookie.value));
        if let Some(cookie) = replaced {
            let (cookie, name) =
                (borrowser_shared::state_files::cookie::describe(cookie), &self.terms.session);
            self.live.notice(format!(
                "the site replaced HttpOnly {cookie}, and a read-only borrow does not store that; \
                 if the site rotates its tokens, run `borrowser set {name} --exclusive`"
            ));
        }
    }
}

/// What is to become of a browser that was lent.
enum Lent {
    Captured(Overlay),
    Read,
    SignedOut,
    Unwanted,
}
