//! Giving a browser back, and doing with its state what the ending calls for.

use std::collections::{HashMap, HashSet};

use borrowser_proto::{BorrowOutcome, CheckResult, Cookie, EndCause, SessionStatus, Verdict};
use borrowser_shared::{Reason, Result, failpoint, ids::Version, state_files::cookie};

use super::{Ending, Lent, Loan, travel};
use crate::{metrics::timed, profile::Unpacked};

impl Loan<'_> {
    /// Closes the browser, if one runs.
    pub async fn settle(&mut self, lent: Option<Lent>, ending: Ending) -> Result<BorrowOutcome> {
        self.live.update(|view| (view.cdp_url, view.hub, view.window) = (None, None, None));
        let outcome = self.outcome_of(ending, lent.as_ref());
        match lent {
            Some(lent) if ending.cause == EndCause::BrowserExited => {
                let crashed = lent.browser.why_gone().await;
                lent.browser.kill().await;
                return self.workdir.check_room().and(Err(crashed));
            }
            Some(lent) if outcome == BorrowOutcome::Stored => {
                return self.guard_and_store(lent).await;
            }
            Some(lent) => {
                lent.hub.closed.cancel();
                if outcome == BorrowOutcome::ReadOnly
                    && let Some(replaced) = lent.replaced_cookie().await
                {
                    let name = &self.terms.session;
                    self.live.notice(format!(
                        "the site replaced HttpOnly {replaced}, and a read-only borrow does not store \
                         that; if the site rotates its tokens, run `borrowser set {name} --exclusive`"
                    ));
                }
                lent.discard().await;
            }
            None => {}
        }
        if outcome == BorrowOutcome::SignedOut {
            self.harness.vault.report_signed_out(&self.grant, false).await?;
        }
        Ok(outcome)
    }

    fn outcome_of(&self, ending: Ending, lent: Option<&Lent>) -> BorrowOutcome {
        match ending {
            Ending { cause: EndCause::SessionRemoved, .. } => BorrowOutcome::Discarded,
            // A sign-in that did not work says nothing of the version before it.
            Ending { verdict: Verdict::SignedOut, .. } if !self.terms.is_login() => {
                BorrowOutcome::SignedOut
            }
            _ if self.lock.is_none() => BorrowOutcome::ReadOnly,
            _ if lent.is_some_and(|lent| self.keeps(ending, lent)) => BorrowOutcome::Stored,
            _ => BorrowOutcome::Discarded,
        }
    }

    /// Whether a writer's state is stored. A login is saved only on its client's word, unless
    /// the visit may have spent the stored token.
    fn keeps(&self, ending: Ending, lent: &Lent) -> bool {
        let wanted = matches!(ending.verdict, Verdict::Keep | Verdict::Unspecified);
        if !self.terms.is_login() {
            // With no command since a check, there is nothing to discard but the token that it got.
            return wanted || self.policy.exclusive && lent.hub.checked().is_some();
        }
        self.was_ready() && self.policy.exclusive || (wanted && ending.cause == EndCause::Client)
    }

    pub(super) fn was_ready(&self) -> bool {
        self.grant.session.as_ref().is_some_and(|session| session.status() == SessionStatus::Ready)
    }

    /// Returns `Stored` or `SetAside`.
    pub(super) async fn write_back(
        &mut self,
        lent: Lent,
        check: CheckResult,
    ) -> Result<BorrowOutcome> {
        let capture = timed("capture", self.capture(lent)).await?;
        let committing = self.harness.vault.commit(&self.grant, capture, check, self.progress());
        let (stored, is_active): (Version, _) = timed("commit", committing).await?;
        failpoint::reached("write_back.after_commit");
        self.live.update(|view| view.borrow.stored_version = stored.get());
        if !is_active {
            return Ok(BorrowOutcome::SetAside);
        }
        self.grant.version = stored.get();
        Ok(BorrowOutcome::Stored)
    }

    async fn capture(&self, lent: Lent) -> Result<Unpacked> {
        let Lent { browser, restored, hub, entrance, travelled, .. } = lent;
        drop(entrance);
        browser.egress.gate.close();
        hub.replies_are_in().await;
        let had_storage: HashSet<_> = travelled
            .iter()
            .flat_map(|sent| &sent.origins)
            .map(|stored| stored.origin.as_str())
            .collect();
        let may_hold_login = |origin: &str, in_a_tab| {
            had_storage.contains(origin) || in_a_tab && self.terms.is_login()
        };
        let captured = match browser.capture(&hub, may_hold_login).await {
            Err(cause) if cause.reason == Reason::BrowserCrashed => Err(browser.why_gone().await),
            captured => captured,
        };
        failpoint::reached("write_back.after_capture");
        let chromium_major = browser.major_version();
        let closed = browser.close().await;
        failpoint::reached("write_back.after_close");
        if travelled.is_none() {
            self.workdir.check_room()?;
        }
        let (overlay, notices) = closed.and(captured)?;
        notices.into_iter().for_each(|text| self.live.notice(text));
        Ok(match &travelled {
            Some(travelled) => travel::homeward(restored, travelled, overlay),
            None => Unpacked { tree: restored.tree, overlay, chromium_major },
        })
    }
}

impl Lent {
    pub(super) async fn discard(self) {
        drop(self.entrance);
        self.browser.kill().await;
    }

    /// Describes an HttpOnly cookie that the site has given another value, if there is one.
    pub(super) async fn replaced_cookie(&self) -> Option<String> {
        let place = |cookie: &Cookie| {
            [&cookie.name, &cookie.domain, &cookie.path, &cookie.partition_site].map(String::clone)
        };
        let before = self.restored.overlay.cookies.iter().filter(|cookie| cookie.http_only);
        let before: HashMap<_, _> = before.map(|cookie| (place(cookie), &cookie.value)).collect();
        let is_replaced = |cookie: &&Cookie| {
            before.get(&place(cookie)).is_some_and(|value| **value != cookie.value)
        };
        self.browser.cookies().await.ok()?.iter().find(is_replaced).map(cookie::describe)
    }
}
