use std::time::Duration;

use borrowser_proto::{
    HoldLockRequest, HoldLockResponse, LockGranted, LockQueued, LockReleased, LockRenewed, Role,
    hold_lock_request::Action, hold_lock_response::Event, lock_service_server::LockService,
};
use borrowser_shared::{
    Error, Result,
    auth::Caller,
    clock, fail,
    grpc::{Outbox, ResponseStream, next_message, respond},
    ids::SessionId,
};
use tonic::{Request, Streaming};

use super::{Api, Reply};
use crate::{
    Vault,
    lock::{Lease, Waiting},
};

/// An action that the caller is allowed. A lease's token is its own authority.
enum Step {
    Acquire(SessionId, Duration),
    Renew(Lease),
    Release(Lease),
}

impl Waiting for Outbox<HoldLockResponse> {
    fn report(&self, queued: LockQueued) {
        self.offer(HoldLockResponse { event: Some(Event::Waiting(queued)) });
    }

    async fn left(&self) -> Error {
        self.closed().await
    }
}

#[tonic::async_trait]
impl LockService for Api {
    type HoldLockStream = ResponseStream<HoldLockResponse>;

    async fn hold_lock(
        &self,
        request: Request<Streaming<HoldLockRequest>>,
    ) -> Reply<Self::HoldLockStream> {
        let ((caller, mut messages), vault) = (Caller::of(request)?, self.0.clone());
        let mut step = authorise(&vault, &caller, next_message(&mut messages).await?).await?;
        Ok(respond(&self.0.tasks, async move |outbox| {
            loop {
                // Boxed, so that a stream which only waits keeps no room for either.
                Box::pin(perform(&vault, &caller, step, &outbox)).await?;
                match messages.message().await? {
                    Some(message) => step = Box::pin(authorise(&vault, &caller, message)).await?,
                    None => return Ok(()),
                }
            }
        }))
    }
}

async fn authorise(vault: &Vault, caller: &Caller, message: HoldLockRequest) -> Result<Step> {
    match message.action {
        Some(Action::Acquire(acquire)) => {
            // The stream may be far older than this message.
            let caller = vault.vouched(&caller.voucher).await?;
            caller.require_role(Role::Operator, "taking a lock outside a borrow")?;
            let wait = clock::from_proto("wait", acquire.wait, clock::DAY)?.unwrap_or_default();
            Ok(Step::Acquire(vault.session(&caller, &acquire.name).await?.id, wait))
        }
        Some(Action::Renew(lease)) => Ok(Step::Renew(Lease::parse(lease)?)),
        Some(Action::Release(lease)) => Ok(Step::Release(Lease::parse(lease)?)),
        None => fail!(InvalidArgument, "the message needs one of acquire, renew and release"),
    }
}

async fn perform(
    vault: &Vault,
    caller: &Caller,
    step: Step,
    outbox: &Outbox<HoldLockResponse>,
) -> Result<()> {
    let send = |event| outbox.send(HoldLockResponse { event: Some(event) });
    match step {
        Step::Acquire(session, wait) => {
            let granted = vault.acquire(&session, caller.name.as_str(), wait, outbox).await?;
            let answer = LockGranted {
                lease: Some(granted.proof),
                session: Some(granted.session.to_proto()),
            };
            let sent = send(Event::Granted(answer)).await;
            if sent.is_err() {
                vault.release(&session, &granted.lease.owner).await?;
            }
            sent
        }
        Step::Renew(lease) => {
            vault.renew(&lease).await?;
            send(Event::Renewed(LockRenewed {})).await
        }
        Step::Release(lease) => {
            vault.release(&lease.session, &lease.owner).await?;
            send(Event::Released(LockReleased {})).await
        }
    }
}
