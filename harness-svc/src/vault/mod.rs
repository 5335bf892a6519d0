//! The harness as the vault's client.

mod lease;
mod transfer;

use std::time::Duration;

use borrowser_proto::{
    AllowHostRequest, BorrowGrant, ClaimCheckRequest, ClaimCheckResponse, CloseBorrowRequest,
    CloseBorrowResponse, InspectSessionRequest, InspectSessionResponse, ListStandbySessionsRequest,
    LockQueued, OpenBorrowRequest, RecordEventRequest, ReportSignedOutRequest, Upkeep,
    WatchSessionsRequest, WatchSessionsResponse, WhoAmIRequest,
    access_service_client::AccessServiceClient, lending_service_client::LendingServiceClient,
    open_borrow_response::Event, session_service_client::SessionServiceClient,
};
use borrowser_shared::{
    Error, Reason, Result,
    auth::{Authenticator, Caller, Report},
    clock, error,
    grpc::{self, Link, next_message},
    hosts::HostRule,
    ids::{BorrowId, Name},
    secret::Secret,
    sync::retry,
};
use tokio::time::Instant;
use tonic::Streaming;

pub use self::lease::LeaseKeeper;

/// How long a vault may be away before a call that is not a write-back gives up.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct VaultClient {
    /// Carries heartbeats and small calls, so that no transfer can delay them.
    control: Link,
    bulk: Link,
    /// Carries callers' own calls, under their own tokens.
    pub(crate) forwarding: Link,
}

impl VaultClient {
    /// `connect` is called once for each connection.
    pub fn new(connect: impl Fn() -> Result<Link>, token: &Secret) -> Result<Self> {
        Ok(Self {
            control: connect()?.with_token(token)?,
            bulk: connect()?.with_token(token)?,
            forwarding: connect()?,
        })
    }

    /// Waits until `deadline` for the lock, through a change of replica if need be.
    pub(crate) async fn open_borrow(
        &self,
        request: OpenBorrowRequest,
        deadline: Instant,
        on_wait: impl Fn(LockQueued),
    ) -> Result<BorrowGrant> {
        let attempt = || async {
            let left = Duration::from_millis(
                (deadline - Instant::now()).as_micros().div_ceil(1000) as u64,
            );
            let request = OpenBorrowRequest { wait: clock::to_proto(left), ..request.clone() };
            let mut events =
                self.lending().open_borrow(request).await.map_err(as_harness)?.into_inner();
            loop {
                match next_message(&mut events).await?.event {
                    Some(Event::Opened(grant)) => return Ok(grant),
                    Some(Event::Waiting(queued)) => on_wait(queued),
                    None => {}
                }
            }
        };
        retry((deadline - Instant::now()).max(PATIENCE / 10), attempt).await
    }

    pub(crate) async fn report_signed_out(
        &self,
        grant: &BorrowGrant,
        by_check: bool,
    ) -> Result<()> {
        let request = ReportSignedOutRequest { grant: grant.grant.clone(), by_check };
        retry(clock::DAY, || async {
            Ok(self.lending().report_signed_out(request.clone()).await.map(drop)?)
        })
        .await
    }

    /// The vault then forgets what the borrow stored, so its record must say that first.
    pub(crate) async fn close_borrow(&self, id: &BorrowId) -> Result<()> {
        let request = CloseBorrowRequest { borrow_id: id.to_string(), lock_only: false };
        Ok(self.lending().close_borrow(request).await.map(drop)?)
    }

    /// Says what the borrow stored, as often as it is asked.
    pub(crate) async fn unlock_borrow(&self, id: &BorrowId) -> Result<CloseBorrowResponse> {
        let request = CloseBorrowRequest { borrow_id: id.to_string(), lock_only: true };
        Ok(self.lending().close_borrow(request).await?.into_inner())
    }

    /// Closes a borrow that has ended. If the vault stays away, its lock and pin expire.
    pub(crate) async fn give_back(&self, id: &BorrowId) {
        if let Err(error) = retry(PATIENCE, || self.close_borrow(id)).await {
            tracing::warn!(borrow = %id, %error, "the grant is left to expire");
        }
    }

    pub(crate) async fn watch(
        &self,
        after_position: Option<u64>,
    ) -> Result<Streaming<WatchSessionsResponse>> {
        let request = WatchSessionsRequest { name: String::new(), after_position };
        Ok(SessionServiceClient::new(self.control.clone())
            .watch_sessions(request)
            .await?
            .into_inner())
    }

    /// Reads a session with the caller's rights.
    pub(crate) async fn inspect(
        &self,
        caller: &Caller,
        name: &Name,
        require_ready: bool,
    ) -> Result<InspectSessionResponse> {
        let request = InspectSessionRequest {
            voucher: caller.voucher.expose().into(),
            name: name.to_string(),
            require_ready,
        };
        Ok(self.lending().inspect_session(request).await.map_err(as_harness)?.into_inner())
    }

    /// Fails if the caller's token has expired or been revoked. A vault that is away is no proof.
    pub(crate) async fn check_voucher(&self, caller: &Caller) -> Result<()> {
        let request =
            InspectSessionRequest { voucher: caller.voucher.expose().into(), ..Default::default() };
        match self.lending().inspect_session(request).await.map_err(Error::from) {
            Err(error) if !error.is_transient() => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) async fn until_revoked(&self, caller: &Caller) {
        while self.check_voucher(caller).await.is_ok() {
            tokio::time::sleep(PATIENCE / 2).await;
        }
    }

    pub(crate) async fn record_action(
        &self,
        caller: &Caller,
        action: &str,
        session: &str,
        detail: &str,
    ) -> Result<()> {
        let (voucher, action) = (caller.voucher.expose().into(), action.into());
        let request = RecordEventRequest {
            voucher,
            action,
            session: session.into(),
            detail: detail.into(),
            denied: false,
        };
        Ok(self.lending().record_event(request).await.map(drop)?)
    }

    pub(crate) async fn allow_host(
        &self,
        caller: &Caller,
        name: &str,
        host: &HostRule,
    ) -> Result<()> {
        let request = AllowHostRequest {
            voucher: caller.voucher.expose().into(),
            name: name.into(),
            host: host.to_string(),
        };
        Ok(self.lending().allow_host(request).await.map(drop)?)
    }

    pub(crate) async fn claim_check(&self, peek: bool) -> Result<ClaimCheckResponse> {
        Ok(self.lending().claim_check(ClaimCheckRequest { peek }).await?.into_inner())
    }

    pub(crate) async fn standby_sessions(&self, limit: u32) -> Result<Vec<Upkeep>> {
        let listed =
            self.lending().list_standby_sessions(ListStandbySessionsRequest { limit }).await?;
        Ok(listed.into_inner().sessions)
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        grpc::probe(self.control.clone(), false).await.map_err(|error| error.during("the vault"))
    }

    fn lending(&self) -> LendingServiceClient<Link> {
        LendingServiceClient::new(self.control.clone())
    }
}

/// The caller was authenticated a moment ago, so it may be the harness's token that is refused.
fn as_harness(status: tonic::Status) -> Error {
    match Error::from(status) {
        error if error.reason == Reason::Unauthenticated => error!(
            Unauthenticated,
            "the vault refused the caller's token or the harness's own BORROWSER_VAULT_TOKEN: {}",
            error.message
        ),
        error => error,
    }
}

impl Authenticator for VaultClient {
    async fn authenticate(&self, token: Secret) -> Result<Caller> {
        let access = AccessServiceClient::new(self.control.with_token(&token)?);
        let asking = || async { Ok(access.clone().who_am_i(WhoAmIRequest {}).await?) };
        retry(PATIENCE / 10, asking).await?.into_inner().try_into()
    }

    async fn record(&self, denial: Report) -> Result<()> {
        let Report { caller, action, session, detail } = denial;
        let voucher = caller.map(|caller| caller.voucher.expose().to_owned()).unwrap_or_default();
        self.lending()
            .record_event(RecordEventRequest { voucher, action, session, detail, denied: true })
            .await?;
        Ok(())
    }
}
