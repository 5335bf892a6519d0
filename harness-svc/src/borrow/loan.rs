//! A borrow that the vault has granted, up to the moment when its browser is to be given back.
//!
//! A plain borrow lends one browser. A step's may lend none, or several in turn.

use std::sync::Arc;

use borrowser_proto::{
    BorrowGrant, BorrowState, EndCause, OpenBorrowRequest, Overlay, Policy, Purpose, Transfer,
    borrow_response::Event,
};
use borrowser_shared::{Error, Reason, Result, auth::Caller, clock, error, secret::Secret};
use futures::future::OptionFuture;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{
    Live, Terms,
    live::{Ending, quiet_for},
    terms::Kind,
    travel,
};
use crate::{
    Harness,
    browser::{Browser, Probe, Remote, Requests},
    egress::Route,
    gateway::{Borrower, Entrance, Hub},
    metrics::timed,
    profile::Unpacked,
    runtime_dir::Workdir,
    standby::Warm,
    vault::LeaseKeeper,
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
    pub(super) harness: &'a Harness,
    pub(super) terms: &'a Terms,
    pub(super) live: &'a Arc<Live>,
    caller: &'a Caller,
    /// Its version is the base of the next write-back.
    pub grant: BorrowGrant,
    pub policy: Policy,
    pub workdir: Workdir,
    /// The base version, while it is on disk as it was stored.
    materialized: Option<Unpacked>,
    /// A browser that was launched before the borrow was asked for.
    warm: Option<Warm>,
    pub(super) lock: Option<LeaseKeeper>,
    /// The borrow has been asked to end, and is seeing to that.
    pub(super) winding_up: bool,
    _slot: Option<OwnedSemaphorePermit>,
}

/// A browser that clients can reach. End it with [`Loan::settle`].
pub struct Lent {
    pub(super) browser: Browser,
    pub(super) restored: Unpacked,
    pub hub: Arc<Hub>,
    pub route: Arc<Route>,
    pub(super) entrance: Entrance,
    /// What a cloud browser was given.
    pub(super) travelled: Option<Overlay>,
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
        caller: &'a Caller,
        terms: &'a Terms,
        live: &'a Arc<Live>,
    ) -> Result<Self, Stop> {
        let deadline = Instant::now() + terms.wait;
        let purpose = match terms.kind {
            Kind::Lend => Purpose::Unspecified,
            Kind::Login | Kind::Window => Purpose::Login,
            Kind::Check => Purpose::Check,
        };
        let request = OpenBorrowRequest {
            voucher: caller.voucher.expose().to_owned(),
            name: terms.session.to_string(),
            borrow_id: live.id.to_string(),
            purpose: purpose.into(),
            persist: terms.persist,
            // The day is for a write-back that has to wait for the vault.
            lifetime: clock::to_proto(terms.wait + terms.max_lifetime + clock::DAY),
            run_id: live.borrow().run_id,
            ..OpenBorrowRequest::default()
        };
        let queued = |queued| live.progress(Event::WaitingForLock(queued));
        let grant = tokio::select! {
            grant = timed("grant", harness.vault.open_borrow(request, deadline, queued)) => grant?,
            ending = live.ending(terms.lease) => return Err(Stop::Cancelled(ending.cause)),
        };
        let lock = grant.lease.clone().map(|lease| LeaseKeeper::start(&harness.vault, lease));
        let session = grant.session.clone().unwrap_or_default();
        live.session.get_or_init(|| session.id.clone());
        live.update(|view| {
            (view.borrow.persist, view.borrow.version) = (lock.is_some(), grant.version)
        });
        let mut loan = Self {
            harness,
            terms,
            live,
            caller,
            grant,
            policy: session.policy.unwrap_or_default(),
            workdir: harness.runtime.workdir(&live.id)?,
            materialized: None,
            warm: None,
            lock,
            winding_up: false,
            _slot: None,
        };
        if terms.check && loan.probe().is_none() {
            return Err(super::no_check(&terms.session).into());
        }
        loan._slot = Some(timed("slot", loan.take_slot(deadline)).await?);
        Ok(loan)
    }

    /// A person who has come to sign in gets one more than the caps allow.
    async fn take_slot(&mut self, deadline: Instant) -> Result<OwnedSemaphorePermit, Stop> {
        let Self { harness, terms, live, caller: Caller { tenant, .. }, .. } = *self;
        let (waiting, is_window) =
            (|cap| live.progress(Event::WaitingForBrowser(cap)), terms.kind == Kind::Window);
        let seats = self.grant.max_browsers + u32::from(is_window && self.grant.max_browsers > 0);
        self.unless_ended(harness.take_seat(tenant, seats, &live.id, deadline, waiting)).await?;
        if terms.cloud.is_some() {
            return self
                .unless_ended(harness.cloud.slots.take(tenant, deadline, || None, waiting))
                .await;
        }
        // A step's script is shown the profile's folder before it has a browser.
        if terms.run.is_none()
            && let Some((warm, slot)) = harness.standbys.take(&self.grant, &self.workdir)
        {
            self.warm = Some(warm);
            return Ok(slot);
        }
        let taking = async {
            tokio::select! {
                biased;
                Ok(slot) = harness.window_slot.clone().acquire_owned(), if is_window => Ok(slot),
                slot = harness.take_slot(tenant, deadline, waiting) => slot,
            }
        };
        self.unless_ended(taking).await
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
        self.download().await
    }

    async fn download(&self) -> Result<Unpacked> {
        timed(
            "download",
            self.harness.vault.download(&self.grant, self.workdir.profile(), self.progress()),
        )
        .await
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
        let mut ends_at = Instant::now() + self.terms.max_lifetime;
        let (mut launched, travelled) = match &self.terms.cloud {
            None => (self.local_browser().await?, None),
            Some(order) => {
                let restored = self.take_materialized().await?;
                let order = order.under(&self.policy, &self.grant.proxy_url)?;
                // Read out first, so that no paid browser waits for it.
                let overlay =
                    travel::outward(self.harness, &restored, &self.workdir, self.live).await?;
                self.unless_ended(async { Ok(()) }).await?;
                ends_at = Instant::now() + self.terms.max_lifetime.min(order.lifetime());
                let renting = self.harness.rent(&self.caller.tenant, self.live.id.as_str(), &order);
                let (rental, url) = timed("launch", renting).await?;
                let browser =
                    Browser::adopt(Remote::connect(rental, &url, self.notices()).await?).await?;
                (Launched { browser, restored, notices: None }, Some(overlay))
            }
        };
        let presenting = timed("restore", self.present(&mut launched, travelled.as_ref()));
        let (presented, Launched { browser, restored, .. }) =
            (self.unless_ended(presenting).await, launched);
        let hub = match presented {
            Ok(hub) => Arc::new(hub),
            Err(stop) => {
                browser.kill().await;
                return Err(stop);
            }
        };
        let (route, entrance) = (self.route(), self.harness.gateway.admit(hub.clone(), base_url));
        browser.egress.open(route.clone());
        self.live.update(|view| (view.hub, view.progress) = (Some(hub.clone()), None));
        Ok(Lent { browser, restored, hub, route, entrance, travelled, ends_at })
    }

    async fn local_browser(&mut self) -> Result<Launched> {
        if !self.harness.sandbox.is_on()
            && (self.policy.strict_hosts || !self.policy.proxy.is_empty())
        {
            return Err(error!(
                SandboxUnavailable,
                "--proxy and --strict-hosts need the sandbox; restart without BORROWSER_NO_SANDBOX"
            ));
        }
        match self.warm.take() {
            Some(Warm { browser, state: Some((restored, notices)) }) => {
                return Ok(Launched { browser, restored, notices: Some(notices) });
            }
            Some(Warm { browser, state: None }) => match self.download().await {
                Ok(restored) if Warm::suits_a_spare(&restored) => {
                    return Ok(Launched { browser, restored, notices: None });
                }
                unsuited => {
                    browser.kill().await;
                    let restored = unsuited?;
                    self.workdir.empty_profile().await?;
                    self.materialized = Some(restored).filter(|restored| restored.tree.is_empty());
                }
            },
            None => {}
        }
        let (restored, device) =
            (self.take_materialized().await?, self.policy.device.clone().unwrap_or_default());
        // A step's script has the profile's folder mounted, and an earlier browser may have left downloads.
        let is_fresh = self.terms.run.is_none() && !self.winding_up;
        let paused = if is_fresh { self.harness.standbys.take_paused(&device).await } else { None };
        let browser = timed(
            "launch",
            Browser::launch_on(self.harness, &restored, &self.workdir, &device, paused),
        )
        .await?;
        Ok(Launched { browser, restored, notices: None })
    }

    async fn present(&self, launched: &mut Launched, travelled: Option<&Overlay>) -> Result<Hub> {
        let Launched { browser, restored, notices } = launched;
        let presenting = async {
            let notices = match notices.take() {
                Some(notices) => notices,
                None => {
                    let restoring = browser.restore(travelled.unwrap_or(&restored.overlay));
                    tokio::try_join!(biased; restoring, browser.open_first_tab())?.0
                }
            };
            notices.into_iter().for_each(self.notices());
            let courier = self.terms.deliver_downloads.then(|| self.live.courier.clone());
            let requests = self.lock.as_ref().map(|_| Requests::follow(browser.cdp()));
            let borrower = Borrower { courier, notice: Box::new(self.notices()), requests };
            let device = self.policy.device.clone().unwrap_or_default();
            browser.present(&restored.overlay, &self.workdir, &device, borrower).await
        };
        Ok(tokio::try_join!(presenting, self.mark_active())?.0)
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

    pub async fn close(self) {
        if let Some(unused) = self.warm {
            unused.browser.kill().await;
        }
        self.workdir.scrub().await;
    }

    /// A way out of a sandbox under the session's policy, whose blocks become notices.
    pub fn route(&self) -> Arc<Route> {
        Route::new(
            self.grant.session.as_ref(),
            &self.grant.proxy_url,
            self.harness.ceiling.clone(),
            self.notices(),
        )
    }

    pub(super) fn probe(&self) -> Option<Probe> {
        Probe::of(&self.policy, self.harness.settings.check_timeout)
    }

    /// Runs a step that comes before a browser is lent.
    async fn unless_ended<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            ending = self.live.ending(self.terms.lease), if !self.winding_up => Err(Stop::Cancelled(ending.cause)),
            lost = self.lock_lapsed() => Err(lost.into()),
            result = step => Ok(result?),
        }
    }

    pub(super) async fn lock_lapsed(&self) -> Error {
        match &self.lock {
            Some(lock) => lock.lapsed().await,
            None => std::future::pending().await,
        }
    }

    fn notices(&self) -> impl Fn(String) + Send + Sync + use<> {
        let live = Arc::clone(self.live);
        move |text| live.notice(text)
    }

    pub(super) fn progress(&self) -> impl Fn(Transfer) + Clone + Send + Sync + use<> {
        let live = Arc::clone(self.live);
        move |transfer| live.progress(Event::Transfer(transfer))
    }
}

/// A browser on its way to being lent.
struct Launched {
    browser: Browser,
    restored: Unpacked,
    /// What applying the overlay had to say, if that is done.
    notices: Option<Vec<String>>,
}
