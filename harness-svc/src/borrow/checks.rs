//! What a check's result means for a borrow: before it is lent, before it is stored, or alone.

use borrowser_proto::{BorrowOutcome, CheckResult, EndCause, Verdict};
use borrowser_shared::{Error, Result, error, ids::Name, sign_in};

use super::{Ending, Lent, Loan, Stop};
use crate::metrics::timed;

pub fn no_check(session: &Name) -> Error {
    error!(
        InvalidArgument,
        "'{session}' has no check; give it one with `borrowser set {session} --check-selector CSS`"
    )
}

impl Loan<'_> {
    /// `Unspecified` if the session has no check. A holder whose lock lapses must stop visiting.
    pub async fn check(&self, lent: &Lent) -> CheckResult {
        let Some(probe) = self.probe() else { return CheckResult::Unspecified };
        let check = tokio::select! {
            biased;
            _ = self.lock_lapsed() => return CheckResult::Unknown,
            check = timed("check", probe.run(&lent.hub, &lent.route)) => check,
        };
        let result = check.result();
        lent.hub.note_check(result);
        self.live.update(|view| view.borrow.check = Some(check));
        result
    }

    /// Checks a browser that is about to be lent, if the borrow asked for that.
    pub async fn vet(&mut self, lent: Lent) -> Result<Lent, Stop> {
        if !self.terms.check {
            return Ok(lent);
        }
        let (result, name) = (self.check(&lent).await, &self.terms.session);
        if result == CheckResult::Failed {
            self.settle_failed_check(lent).await?;
            let stale = error!(
                SessionStale,
                "'{name}' failed its check ({}); {}",
                self.check_detail(),
                sign_in::advice(name)
            );
            return Err(self.about_this_login(stale).into());
        }
        if result == CheckResult::Unknown {
            self.live.notice(format!(
                "could not tell whether '{name}' is signed in: {}",
                self.check_detail()
            ));
        }
        // Its client never had this browser, so has no say in it, and the visit may have spent a token.
        if let Some(Ending { cause, .. }) =
            self.live.end_requested().filter(|_| self.lock.is_some())
        {
            self.settle(Some(lent), cause.into()).await?;
            return Err(Stop::Cancelled(cause));
        }
        Ok(lent)
    }

    /// A borrow that is only a check.
    pub(super) async fn check_and_settle(&mut self, lent: Lent) -> Result<BorrowOutcome> {
        let result = self.check(&lent).await;
        self.live.note_end(EndCause::Client);
        match result {
            CheckResult::Failed => self.settle_failed_check(lent).await,
            _ => {
                self.settle(Some(lent), Ending { cause: EndCause::Client, verdict: Verdict::Keep })
                    .await
            }
        }
    }

    /// The active version itself has failed. If the site rotates tokens, what the visit left is
    /// still the only state worth having.
    async fn settle_failed_check(&mut self, lent: Lent) -> Result<BorrowOutcome> {
        self.live.update(|view| view.hub = None);
        if self.policy.exclusive {
            return self.write_back(lent, CheckResult::Failed).await;
        }
        lent.discard().await;
        self.harness.vault.report_signed_out(&self.grant, true).await?;
        Ok(BorrowOutcome::SignedOut)
    }

    /// Checks a state before it is stored, unless nothing has been done since its last check.
    pub(super) async fn guard_and_store(&mut self, lent: Lent) -> Result<BorrowOutcome> {
        lent.hub.closed.cancel();
        let result = match lent.hub.checked() {
            None if self.probe().is_some() => {
                // A page that is left open could rotate the token under the check's.
                lent.hub.close_every_page().await;
                self.check(&lent).await
            }
            known => known.unwrap_or_default(),
        };
        let outcome = self.write_back(lent, result).await?;
        if result == CheckResult::Failed {
            let (name, detail, stored) =
                (&self.terms.session, self.check_detail(), self.live.borrow().stored_version);
            self.live.notice(match outcome {
                BorrowOutcome::SetAside => format!("the state failed its check ({detail}), so it is kept as the inactive version {stored}"),
                _ => format!("the state failed its check ({detail}), so '{name}' is stale; {}", sign_in::advice(name)),
            });
        }
        if outcome == BorrowOutcome::SetAside && self.was_ready() {
            let ours = self.live.borrow();
            self.winding_up = true;
            let verdict = match Box::pin(self.check_the_active_version()).await {
                Ok(verdict) => verdict,
                Err(Stop::Failed(error)) => format!("could not be checked: {}", error.message),
                Err(Stop::Cancelled(_)) => "was not checked".into(),
            };
            self.winding_up = false;
            self.live.update(|view| {
                (view.borrow.check, view.borrow.stored_version, view.hub) =
                    (ours.check, ours.stored_version, None);
            });
            self.live.notice(format!("the active version {verdict}"));
        }
        Ok(outcome)
    }

    /// Finds out whether the login died, or only the borrow's copy of it.
    async fn check_the_active_version(&mut self) -> Result<String, Stop> {
        let lent = self.launch(None).await?;
        let result = self.check(&lent).await;
        if result == CheckResult::Failed {
            self.settle_failed_check(lent).await?;
            return Ok(format!(
                "fails too, and is stale; {}",
                sign_in::advice(&self.terms.session)
            ));
        }
        if lent.replaced_cookie().await.is_some() {
            self.write_back(lent, result).await?;
            return Ok(format!(
                "got a new token when it was checked, and is now version {}",
                self.grant.version
            ));
        }
        lent.discard().await;
        Ok(match result {
            CheckResult::Passed => "still passes".into(),
            _ => format!("could not be checked: {}", self.check_detail()),
        })
    }

    /// Names the dead login, as the vault's refusals do, so that it makes one notice.
    pub fn about_this_login(&self, error: Error) -> Error {
        let id = self.grant.session.as_ref().map_or("", |session| &session.id);
        error.with("session_id", id).with("version", self.grant.version)
    }

    pub fn check_detail(&self) -> String {
        self.live.borrow().check.unwrap_or_default().detail
    }
}
