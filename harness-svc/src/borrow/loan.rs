//! A borrow that the vault has granted: materializing, lending, and storing back.
//!
//! A plain borrow lends one browser. A step's may lend none, or several in turn.

use std::{collections::HashMap, sync::Arc};

use borrowser_proto::{
    BorrowGrant, BorrowOutcome, BorrowState, Cookie, EndCause, OpenBorrowRequest, Overlay, Purpose,
    SessionStatus, Transfer, Verdict, borrow_response::Event,
};
use borrowser_shared::{
    Error, Reason, Result, auth::Caller, clock, ids::TenantId, secret::Secret, state_files::cookie,
};
use futures::future::OptionFuture;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{
    Live, Terms,
    live::{Ending, quiet_for},
    travel,
};
use crate::{
    Harness,
    browser::{Browser, Remote, Requests},
    egress::Egress,
    gateway::{Borrower, Entrance, Hub},
    runtime_dir::Workdir,
    vault::{LeaseKeeper, Unpacked},
};

/// Why a borrow stopped short of an outcome.
#[derive(Clone)]
pub enum Stop {
    /// It was asked to end before a browser was lent.
    Cancelled(EndCause),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// End it with [`Loan::close`].
pub struct Loan<'a> {
    harness: &'a Harness,
    terms: &'a Terms,
    live: &'a Arc<Live>,
    tenant: TenantId,
    /// Its version is the base of the next write-back.
    pub grant: BorrowGrant,
    pub workdir: Workdir,
    /// The base version, while it is on disk as it was stored.
    materialized: Option<Unpacked>,
    lock: Option<LeaseKeeper>,
    _slot: Option<OwnedSemaphorePermit>,
}

/// A browser that clients can reach. End it with [`Loan::settle`].
pub struct Lent {
    browser: Browser,
    restored: Unpacked,
    hub: Arc<Hub>,
    egress: Arc<Egress>,
    entrance: Entrance,
    /// What a cloud browser was given.
    travelled: Option<Overlay>,
    ends_at: Instant,
}

impl Lent {
    pub fn url(&self) -> &Secret {
        &self.entrance.url
    }
}

impl<'a> Loan<'a> {
    /// The lock comes before the slot, so that no slot is held by a borrow that waits for a lock.
    pub async fn open(
        harness: &'a Harness,
        caller: &Caller,
        terms: &'a Terms,
        live: &'a Arc<Live>,
    ) -> Result<Self, Stop> {
        let deadline = Instant::now() + terms.wait;
        let request = OpenBorrowRequest {
            voucher: caller.voucher.expose().to_owned(),
            name: terms.session.to_string(),
            borrow_id: live.id.to_string(),
            purpose: if terms.login { Purpose::Login } else { Purpose::Unspecified }.into(),
            persist: terms.persist,
            // The day is for a write-back that has to wait for the vault.
            lifetime: clock::to_proto(terms.wait + terms.max_lifetime + clock::DAY),
            run_id: live.borrow().run_id,
            ..OpenBorrowRequest::default()
        };
        let queued = |queued| live.progress(Event::WaitingForLock(queued));
        let grant = tokio::select! {
            grant = harness.vault.open_borrow(request, deadline, queued) => grant?,
            ending = live.ending(terms.lease) => return Err(Stop::Cancelled(ending.cause)),
        };
        let lock = grant.lease.clone().map(|lease| LeaseKeeper::start(&harness.vault, lease));
        live.session.get_or_init(|| grant.session.clone().unwrap_or_default().id);
        live.update(|view| {
            (view.borrow.persist, view.borrow.version) = (lock.is_some(), grant.version)
        });

        let workdir = harness.runtime.workdir(&live.id)?;
        let mut loan = Self {
            harness,
            terms,
            live,
            tenant: caller.tenant.clone(),
            grant,
            workdir,
            materialized: None,
            lock,
            _slot: None,
        };
        let waiting = |cap| live.progress(Event::WaitingForBrowser(cap));
        loan.unless_ended(harness.take_seat(
            &caller.tenant,
            loan.grant.max_browsers,
            &live.id,
            deadline,
            waiting,
        ))
        .await?;
        let slots = if terms.cloud.is_some() { &harness.cloud.slots } else { &harness.slots };
        loan._slot = Some(loan.unless_ended(slots.take(deadline, waiting)).await?);
        Ok(loan)
    }

    /// Scrubs the profile folder and writes the base version into it, unless it is there already.
    pub async fn materialize(&mut self) -> Result<&Unpacked> {
        let unpacked = self.take_materialized().await?;
        Ok(self.materialized.insert(unpacked))
    }

    async fn take_materialized(&mut self) -> Result<Unpacked> {
        if let Some(unpacked) = self.materialized.take() {
            return Ok(unpacked);
        }
        self.workdir.empty_profile().await?;
        self.harness.vault.download(&self.grant, self.workdir.profile(), self.progress()).await
    }

    pub async fn mark_active(&self) -> Result<()> {
        let mut active = self.live.borrow();
        active.set_state(BorrowState::Active);
        self.harness.save_record(&active).await?;
        self.live.update(|view| view.borrow.set_state(BorrowState::Active));
        Ok(())
    }

    /// `base_url` is where clients reach the gateway, if not at its own address.
    pub async fn launch(&mut self, base_url: Option<&str>) -> Result<Lent, Stop> {
        let (restored, egress) = (self.take_materialized().await?, self.egress());
        let policy =
            self.grant.session.clone().and_then(|session| session.policy).unwrap_or_default();
        let (mut browser, travelled, ends_at) = match &self.terms.cloud {
            None => {
                if !self.harness.sandbox.is_on()
                    && (policy.strict_hosts || !policy.proxy.is_empty())
                {
                    let why = "--proxy and --strict-hosts need the sandbox; restart without BORROWSER_NO_SANDBOX";
                    return Err(Error::new(Reason::SandboxUnavailable, why.into()).into());
                }
                let browser =
                    Browser::launch_on(self.harness, &restored, &self.workdir, egress.clone())
                        .await?;
                (browser, None, Instant::now() + self.terms.max_lifetime)
            }
            Some(order) => {
                let order = order.under(&policy, &self.grant.proxy_url)?;
                // Read out first, so that no paid browser waits for it.
                let overlay =
                    travel::outward(self.harness, &restored, &self.workdir, self.live).await?;
                self.unless_ended(async { Ok(()) }).await?;
                let ends_at = Instant::now() + self.terms.max_lifetime.min(order.lifetime());
                let (rental, url) =
                    self.harness.rent(&self.tenant, self.live.id.as_str(), &order).await?;
                (
                    Browser::adopt(Remote::connect(rental, &url, self.notices()).await?).await?,
                    Some(overlay),
                    ends_at,
                )
            }
        };
        let restoring = async {
            for notice in browser.restore(travelled.as_ref().unwrap_or(&restored.overlay)).await? {
                self.live.notice(notice);
            }
            let courier = self.terms.deliver_downloads.then(|| self.live.courier.clone());
            let requests = self.lock.as_ref().map(|_| Requests::follow(browser.cdp()));
            let borrower = Borrower { courier, notice: Box::new(self.notices()), requests };
            let (hub, ()) = tokio::try_join!(
                browser.present(&restored.overlay, &self.workdir, borrower),
                self.mark_active()
            )?;
            Ok(Arc::new(hub))
        };
        let hub = match self.unless_ended(restoring).await {
            Ok(hub) => hub,
            Err(stop) => {
                browser.kill().await;
                return Err(stop);
            }
        };
        egress.gate.open();
        let entrance = self.harness.gateway.admit(hub.clone(), base_url);
        self.live.update(|view| (view.cdp_url, view.progress) = (Some(entrance.url.clone()), None));
        Ok(Lent { browser, restored, hub, egress, entrance, travelled, ends_at })
    }

    /// Resolves when the borrow has to end, for whatever reason.
    pub async fn until_the_end(&self, lent: Option<&Lent>) -> Ending {
        let of_browser = OptionFuture::from(lent.map(async |lent| {
            tokio::select! {
                () = lent.browser.cdp().closed() => EndCause::BrowserExited,
                () = quiet_for(self.terms.idle_timeout, || lent.hub.last_command()) => EndCause::Idle,
                () = tokio::time::sleep_until(lent.ends_at) => EndCause::Lifetime,
                () = self.workdir.outgrows(self.harness.settings.sandbox_disk.as_u64()) => EndCause::DiskLimit,
            }
        }));
        tokio::select! {
            biased;
            Some(cause) = of_browser => cause.into(),
            ending = self.live.ending(self.terms.lease) => ending,
            lost = self.lock_lapsed() => match lost.reason {
                Reason::SessionNotFound => EndCause::SessionRemoved.into(),
                _ => EndCause::LockLapsed.into(),
            },
        }
    }

    /// Closes the browser, if one runs, and does with its state what the ending calls for.
    pub async fn settle(&mut self, lent: Option<Lent>, ending: Ending) -> Result<BorrowOutcome> {
        self.live.update(|view| view.cdp_url = None);
        let outcome = self.outcome_of(ending, lent.is_some());
        match lent {
            Some(lent) if ending.cause == EndCause::BrowserExited => {
                let crashed = lent.browser.why_gone().await;
                lent.browser.kill().await;
                return self.workdir.check_room().and(Err(crashed));
            }
            Some(lent) if outcome == BorrowOutcome::Stored => self.write_back(lent).await?,
            Some(Lent { browser, restored, entrance, .. }) => {
                drop(entrance);
                if outcome == BorrowOutcome::ReadOnly
                    && let Ok(cookies) = browser.cookies().await
                {
                    self.note_replaced_cookies(&restored.overlay, &cookies);
                }
                browser.kill().await;
            }
            None => {}
        }
        if outcome == BorrowOutcome::SignedOut {
            self.harness.vault.report_signed_out(&self.grant).await?;
        }
        Ok(outcome)
    }

    pub async fn close(self) {
        self.workdir.scrub().await;
    }

    /// A way out of a sandbox under the session's policy, whose blocks become notices.
    pub fn egress(&self) -> Arc<Egress> {
        Egress::new(
            self.grant.session.as_ref(),
            &self.grant.proxy_url,
            self.harness.ceiling.clone(),
            self.notices(),
        )
    }

    fn outcome_of(&self, ending: Ending, browser_ran: bool) -> BorrowOutcome {
        match ending {
            Ending { cause: EndCause::SessionRemoved, .. } => BorrowOutcome::Discarded,
            // A sign-in that did not work says nothing of the version before it.
            Ending { verdict: Verdict::SignedOut, .. } if !self.terms.login => {
                BorrowOutcome::SignedOut
            }
            _ if self.lock.is_none() => BorrowOutcome::ReadOnly,
            _ if browser_ran && self.keeps(ending) => BorrowOutcome::Stored,
            _ => BorrowOutcome::Discarded,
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

    async fn write_back(&mut self, lent: Lent) -> Result<()> {
        let Lent { browser, restored, hub, egress, entrance, travelled, .. } = lent;
        drop(entrance);
        egress.gate.close();
        hub.replies_are_in().await;
        let captured = match browser.capture(&hub).await {
            Err(cause) if cause.reason == Reason::BrowserCrashed => Err(browser.why_gone().await),
            captured => captured,
        };
        let chromium_major = browser.major_version();
        let closed = browser.close().await;
        self.workdir.check_room().and(closed)?;
        let (overlay, left_behind) = captured?;
        for what in left_behind {
            self.live.notice(format!("{what} cannot leave the cloud browser, and is not stored"));
        }
        let capture = match &travelled {
            Some(travelled) => travel::homeward(restored, travelled, overlay),
            None => Unpacked { tree: restored.tree, overlay, chromium_major },
        };
        self.grant.version =
            self.harness.vault.commit(&self.grant, capture, self.progress()).await?.get();
        self.live.update(|view| view.borrow.stored_version = self.grant.version);
        Ok(())
    }

    /// Runs a step that comes before a browser is lent.
    async fn unless_ended<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            ending = self.live.ending(self.terms.lease) => Err(Stop::Cancelled(ending.cause)),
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

    fn notices(&self) -> impl Fn(String) + Send + Sync + use<> {
        let live = Arc::clone(self.live);
        move |text| live.notice(text)
    }

    fn progress(&self) -> impl Fn(Transfer) + Clone + Send + Sync + use<> {
        let live = Arc::clone(self.live);
        move |transfer| live.progress(Event::Transfer(transfer))
    }

    fn note_replaced_cookies(&self, stored: &Overlay, now: &[Cookie]) {
        let place = |cookie: &Cookie| {
            [&cookie.name, &cookie.domain, &cookie.path, &cookie.partition_site].map(String::clone)
        };
        let before = stored.cookies.iter().filter(|cookie| cookie.http_only);
        let before: HashMap<_, _> = before.map(|cookie| (place(cookie), &cookie.value)).collect();
        if let Some(replaced) = now
            .iter()
            .find(|cookie| before.get(&place(cookie)).is_some_and(|value| **value != cookie.value))
        {
            let (replaced, name) = (cookie::describe(replaced), &self.terms.session);
            self.live.notice(format!(
                "the site replaced HttpOnly {replaced}, and a read-only borrow does not store \
                 that; if the site rotates its tokens, run `borrowser set {name} --exclusive`"
            ));
        }
    }
}
